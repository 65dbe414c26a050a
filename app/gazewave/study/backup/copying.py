"""Copy a study's irreplaceable files to its backup, which can itself be opened as a study."""

import filecmp
import hashlib
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.files import (
    compute_sha256,
    create_staging_directory,
    make_read_only,
    move_atomically,
    write_atomically,
)
from gazewave.core.formatting import format_list
from gazewave.study.backup.contents import (
    TABLE_FILES,
    find_import_directories,
    find_user_files,
    list_files,
)
from gazewave.study.backup.location import find_backup_root, record_owner
from gazewave.study.decisions import DecisionLog
from gazewave.study.deletion import remove_tree
from gazewave.study.layout import SETTINGS_FILE, Study
from gazewave.study.lock import acquire_lock
from gazewave.study.operations import track_operation
from gazewave.study.participants.provenance import BACKUP, PROVENANCE_FILE, ProvenanceLog
from gazewave.study.participants.subject_consent import SubjectConsent
from gazewave.study.participants.table import ParticipantTable
from gazewave.study.sourcedata.recordings import RecordingDirectory

_BLOCK_BYTES = 1 << 20
STAGING_PREFIX = ".copying-"
# A change made in the GUI must not wait for a long backup.
_METADATA_LOCK_TIMEOUT_S = 5.0
_NO_TIMEOUT = -1.0

_logger = logging.getLogger(__name__)


def describe_backup_problem(study: Study) -> str:
    """Return why no backup can be made now. Empty if one can, or if none is configured."""
    if (root := find_backup_root(study)) is None:
        return ""
    if root.is_relative_to(study.root.resolve()):
        return (
            f"A backup in {root.parent} would be inside the study, and be lost with it. "
            "Choose a directory on another drive."
        )
    try:
        # Never create the directory: if its drive is unplugged, the backup would be on the local
        # disk.
        tempfile.TemporaryFile(dir=root.parent).close()
    except FileNotFoundError, NotADirectoryError:
        return (
            f"The backup directory {root.parent} does not exist. "
            "Connect its drive, or choose another directory."
        )
    except OSError as error:
        return f"The backup cannot be written in {root.parent}: {error.strerror}."
    return ""


def get_writable_root(study: Study) -> Path:
    """Return the backup directory of `study`. Raise `GazewaveError` if it cannot be written."""
    if (root := find_backup_root(study)) is None:
        raise GazewaveError(
            f"{study.root / SETTINGS_FILE} names no backup directory. "
            "Set backup_folder under [rig]."
        )
    if problem := describe_backup_problem(study):
        raise GazewaveError(problem)
    return root


def is_backed_up(study: Study, recording: RecordingDirectory) -> bool:
    """Return whether the backup has `recording`, judged by file sizes, and its decisions."""
    if (root := find_backup_root(study)) is None or root.is_relative_to(study.root.resolve()):
        return False
    decisions_file = DecisionLog(Path("decisions", recording.name)).path
    return _has_same_sizes(recording.directory, root / "sourcedata" / recording.name) and (
        not (study.root / decisions_file).exists()
        or _is_identical(study.root / decisions_file, root / decisions_file)
    )


def back_up_recording(study: Study, recording: RecordingDirectory) -> Path:
    """Back up `recording`, the metadata and the user files. Return the recording's copy."""
    copy = back_up_directory(study, recording.directory)
    try:
        back_up_metadata(study)
        back_up_user_files(study)
    except GazewaveError as error:
        raise GazewaveError(f"A verified copy is in {copy}. {error}") from None
    return copy


def update_backup(study_root: Path, include_imports: bool = False) -> None:
    """Back up the metadata after a change, and with `include_imports` new imports and user files.

    The change itself has succeeded, so a failure is logged as a warning and not raised.
    """
    try:
        study = Study.open(study_root)
        if not study.settings.rig.backup_folder.strip():
            return
        root = get_writable_root(study)
        if not (include_imports or root.exists()) and _is_copied_study(study, root):
            raise GazewaveError(f"{study.root} is a copy, and has no backup of its own yet.")
        with track_operation(study.root, "backup"):
            if include_imports:
                _back_up_new_imports(study, root)
            else:
                back_up_metadata(study, _METADATA_LOCK_TIMEOUT_S)
    except (GazewaveError, OSError) as error:
        _logger.warning(
            "The backup is not up to date: %s Run `gazewave backup`.", format_error(error)
        )


def back_up_directory(study: Study, directory: Path) -> Path:
    """Copy what is new of a recording or import, verify all of it, and return its copy."""
    relative_path = directory.relative_to(study.root)
    with _open_backup(study, relative_path.as_posix()) as (root, staging_directory):
        _copy_append_only(staging_directory, directory, root / relative_path)
    return root / relative_path


def back_up_metadata(study: Study, lock_timeout_s: float = _NO_TIMEOUT) -> None:
    """Back up the settings, participants, provenance and review decisions."""
    with _open_backup(study, "the metadata", lock_timeout_s) as (root, staging_directory):
        errors = []
        try:
            _validate_tables(study, root)
            tables = [Path(name) for name in TABLE_FILES if (study.root / name).exists()]
            _replace_files(staging_directory, study.root, root, tables, verify=True)
        except GazewaveError as error:
            errors.append(f"The study's tables there were left as they were: {error}")
        merge_provenance(study.root, root)
        for name in list_files(study.root / "decisions"):
            path = "decisions" / name
            try:
                if not _is_identical(study.root / path, root / path):
                    _validate_decisions(study.root / path, root / path)
                    _replace_files(staging_directory, study.root, root, [path], verify=True)
            except GazewaveError as error:
                errors.append(str(error))
    if errors:
        raise GazewaveError(f"The backup in {root} is incomplete. {' '.join(errors[:3])}")


def back_up_user_files(study: Study, verify: bool = False) -> None:
    """Back up stimuli and other files of users. With `verify`, compare unmodified ones too."""
    with _open_backup(study, "stimuli and other files") as (root, staging_directory):
        _replace_files(staging_directory, study.root, root, find_user_files(study).included, verify)


def merge_provenance(study_root: Path, backup_root: Path) -> None:
    """Copy `uses.jsonl`, keeping the lines that only the backup has."""
    study_lines, backup_lines = (
        path.read_bytes().splitlines() if path.exists() else []
        for path in (study_root / PROVENANCE_FILE, backup_root / PROVENANCE_FILE)
    )
    study_line_set = set(study_lines)
    lines = [line for line in backup_lines if line not in study_line_set] + study_lines
    if lines != backup_lines:
        write_atomically(backup_root / PROVENANCE_FILE, b"\n".join(lines))


@contextmanager
def _open_backup(
    study: Study, subject: str, lock_timeout_s: float = _NO_TIMEOUT
) -> Iterator[tuple[Path, Path]]:
    """Lock the backup, and yield its root and a temporary directory in it."""
    root = get_writable_root(study)
    try:
        with acquire_lock(
            study.root / ".backup.lock", "Another backup is running.", lock_timeout_s
        ):
            root.mkdir(exist_ok=True)
            ProvenanceLog(study.root).append(BACKUP, root)
            for abandoned_directory in root.glob(f"{STAGING_PREFIX}*"):
                remove_tree(abandoned_directory)
            with create_staging_directory(root, STAGING_PREFIX) as staging_directory:
                yield root, staging_directory
            record_owner(study, root)
    except OSError as error:
        raise GazewaveError(
            f"The backup of {subject} to {root} failed: {format_error(error)} The original is "
            "intact."
        ) from None


def _back_up_new_imports(study: Study, root: Path) -> None:
    """Back up new imports, the metadata and user files. A failure does not stop the others."""
    steps: list[Callable[[Study], object]] = [
        partial(back_up_directory, directory=directory)
        for directory in find_import_directories(study)
        if not _has_same_sizes(directory, root / directory.relative_to(study.root))
    ]
    errors = []
    for step in (*steps, back_up_metadata, back_up_user_files):
        try:
            step(study)
        except GazewaveError as error:
            errors.append(str(error))
    if errors:
        raise GazewaveError(" ".join(errors[:3]))


def _is_copied_study(study: Study, root: Path) -> bool:
    """Return whether `study` is a copy of a study that has a backup beside the missing `root`."""
    return bool(study.settings.id) and any(root.parent.glob(f"*_{study.settings.id}"))


def _copy_append_only(staging_directory: Path, source: Path, copy: Path) -> None:
    """Copy the files of `source` that are new or have grown, once all have been read back."""
    if not source.is_dir():
        raise FileNotFoundError(2, "No such directory", str(source))
    all_names = list_files(source)
    names = [name for name in all_names if _is_outdated(copy / name, source / name)]
    staged_copy = staging_directory / "recording"
    staged_copy.mkdir()
    for name in names:
        _copy_verified(source / name, staged_copy / name)
    if copy.exists():
        for name in names:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            move_atomically(staged_copy / name, copy / name)
    else:
        copy.parent.mkdir(parents=True, exist_ok=True)
        move_atomically(staged_copy, copy)
    for name in all_names:
        if not (source / name).stat().st_mode & 0o200:
            make_read_only(copy / name)


def _replace_files(
    staging_directory: Path,
    study_root: Path,
    root: Path,
    paths: Iterable[Path],
    verify: bool = False,
) -> None:
    for path in paths:
        if not _is_identical(study_root / path, root / path, verify):
            status = (study_root / path).stat()
            _copy_verified(study_root / path, staging_directory / path)
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            move_atomically(staging_directory / path, root / path)
            # Some network drives refuse this, and later comparisons then read the content.
            with suppress(OSError):
                os.utime(root / path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _validate_tables(study: Study, root: Path) -> None:
    """Raise if a table is damaged, since it must not replace the only good version."""
    Study.open(study.root)
    SubjectConsent(study.root).read_answers()
    table_names = {f"sub-{participant.id}".lower() for participant in study.participants.read_all()}
    backed_up_table = ParticipantTable(root / study.participants.path.name)
    backup_participants = backed_up_table.read_all() if backed_up_table.path.exists() else []
    backup_names = {f"sub-{participant.id}".lower() for participant in backup_participants}
    names_with_data = {path.name.lower() for path in root.glob("sourcedata/sub-*")}
    if missing_names := sorted((names_with_data & backup_names) - table_names):
        raise GazewaveError(
            f"{study.participants.path} no longer lists {format_list(missing_names)}."
        )


def _validate_decisions(path: Path, copy: Path) -> None:
    """Raise unless `path` has every decision of `copy`. Decisions are only ever appended."""
    if path != DecisionLog(path.parent).path:
        return
    decisions = DecisionLog(path.parent).read().decisions
    backup_decisions = DecisionLog(copy.parent).read().decisions
    if decisions[: len(backup_decisions)] != backup_decisions:
        raise GazewaveError(
            f"{copy} has decisions that {path} lacks, and was not replaced. "
            "Find out which is right, and move the other away."
        )


def _is_identical(source: Path, copy: Path, verify: bool = True) -> bool:
    """Compare two files. Without `verify`, equal size and modification time are enough."""
    # The cache of `filecmp` would miss a change that keeps the size and the modification time.
    filecmp.clear_cache()
    return copy.is_file() and filecmp.cmp(source, copy, shallow=not verify)


def _has_same_sizes(source: Path, copy: Path) -> bool:
    try:
        return copy.is_dir() and all(
            (copy / name).stat().st_size == (source / name).stat().st_size
            for name in list_files(source)
        )
    except OSError:
        return False


def _is_outdated(copy: Path, source: Path) -> bool:
    """Return whether `copy` is missing, or is a prefix of `source`. Raise if they conflict."""
    if not copy.exists():
        return True
    with copy.open("rb") as copy_file, source.open("rb") as original:
        while block := copy_file.read(_BLOCK_BYTES):
            if block != original.read(len(block)):
                raise GazewaveError(
                    f"{copy} differs from {source}, and neither has been changed. "
                    "If someone withdrew while this backup was not connected, withdraw them "
                    "again. Otherwise find out which is right, and move the other away."
                )
        return bool(original.read(1))


def _copy_verified(source: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with source.open("rb") as original, copy.open("xb") as file:
        while block := original.read(_BLOCK_BYTES):
            digest.update(block)
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "linux":
            # Drop the page cache, so that the verification reads from the drive.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if compute_sha256(copy) != digest.hexdigest():
        raise GazewaveError(
            f"The copy of {source} did not read back as it was written, and was discarded. "
            "The backup drive may be failing: try another."
        )
