"""Find a participant's directories in a study and its backups, and abandoned temporary files."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gazewave.core.files import TEMPORARY_NAME, UNTRACKED_OPERATION_ID
from gazewave.study.backup.copying import STAGING_PREFIX
from gazewave.study.backup.location import (
    find_backup_root,
    find_other_owner,
    find_recorded_backups,
    has_owner,
)
from gazewave.study.layout import SETTINGS_FILE, Study
from gazewave.study.lock import SESSION_SCRATCH_DIRECTORY
from gazewave.study.operations import (
    find_abandoned_system_directories,
    find_operations,
    find_temporary_paths,
)
from gazewave.study.sourcedata.staging import PREVIEW_CACHE_DIRECTORY

_PARTICIPANT_PARENTS = ("sourcedata", "decisions", "derivatives")


@dataclass
class BackupSearchResult:
    """The backups that a withdrawal must edit, and those that it cannot."""

    # The backups that this study may change, and the participant's directories in them.
    roots: list[Path] = field(default_factory=list)
    directories: list[Path] = field(default_factory=list)
    # For each backup of another copy of this study, the location of that copy.
    other_owners: dict[Path, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def find_participant_directories(root: Path, participant: str) -> list[Path]:
    """Return the directories of `participant` in deletion order.

    Recordings are first, so that the derivatives cannot be computed from them again.
    """
    name = f"sub-{participant}".lower()
    paths = (path for parent in _PARTICIPANT_PARENTS for path in sorted(root.glob(f"{parent}/*")))
    return [path for path in paths if path.name.lower() == name]


def find_backups(study: Study, participant: str | None) -> BackupSearchResult:
    """Find the current and earlier backups. `participant` is None for a scanpath file's subject."""
    current_root = find_backup_root(study)
    recorded_roots = find_recorded_backups(study)
    backups = BackupSearchResult()
    for root in dict.fromkeys(filter(None, (current_root, *recorded_roots))):
        is_recorded = root in recorded_roots
        if root.is_relative_to(study.root.resolve()):
            continue
        if not root.is_dir():
            if is_recorded or not root.parent.is_dir():
                backups.errors.append(
                    f"The backup in {root} cannot be reached. Connect its drive and withdraw "
                    "again, unless that backup no longer exists."
                )
            continue
        directories = find_participant_directories(root, participant) if participant else []
        other_owner = find_other_owner(study, root)
        is_verified = has_owner(root) or (is_recorded and root == current_root)
        records = [
            path for directory in directories for path in directory.glob("ses-*/*/session.json")
        ]
        if not all(
            _matches_original(path, study.root / path.relative_to(root), is_verified)
            for path in records
        ):
            backups.errors.append(
                f"{directories[0]} has a recording that does not match this study's, and may be "
                "someone else's. Check it, and remove it and its row of participants.tsv by hand."
            )
        elif other_owner:
            backups.other_owners[root] = other_owner
        elif is_verified or is_recorded or records:
            backups.roots.append(root)
            backups.directories += directories
    return backups


def find_abandoned_paths(study_root: Path, backup_roots: Iterable[Path] = ()) -> list[Path]:
    """Return the temporary paths that killed processes left. Requires `lock_for_session`."""
    paths = find_abandoned_system_directories(Path(tempfile.gettempdir()))
    roots = (study_root.resolve(), *backup_roots)
    candidates = [candidate for root in roots for candidate in _walk_temporary_paths(root)]
    running_ids = set()
    for operation in find_operations(study_root):
        if operation.is_running():
            running_ids.add(operation.id)
        elif operation.was_killed():
            paths += find_temporary_paths(operation)
    for path, operation_id in candidates:
        # Such as the training of a detector, which takes hours and has no participant data.
        is_untracked = operation_id == UNTRACKED_OPERATION_ID and path.is_dir()
        # A session's backup is untracked too, but no session is running.
        may_be_in_use = is_untracked and not path.name.startswith(STAGING_PREFIX)
        if operation_id not in running_ids and not may_be_in_use:
            paths.append(path)
    return list(dict.fromkeys(paths))


def _walk_temporary_paths(root: Path) -> Iterator[tuple[Path, str]]:
    """Yield each temporary path below `root`, with the id of the operation that created it."""
    for name in (PREVIEW_CACHE_DIRECTORY, SESSION_SCRATCH_DIRECTORY):
        if (root / name).exists():
            yield root / name, ""
    # `walk` follows no links, and a lab may keep its recordings on another drive.
    linked_roots = (root / name for name in _PARTICIPANT_PARENTS if (root / name).is_symlink())
    for top in (root, *linked_roots):
        for directory, directory_names, file_names in top.walk():
            if directory != root and SETTINGS_FILE in file_names:
                # A nested study has its own operations.
                directory_names.clear()
                continue
            for name in (*directory_names, *file_names):
                if match := TEMPORARY_NAME.fullmatch(name):
                    yield directory / name, match["suffix"][: len(UNTRACKED_OPERATION_ID)]
            directory_names[:] = [
                name for name in directory_names if not TEMPORARY_NAME.match(name)
            ]


def _matches_original(copy: Path, original: Path, if_deleted: bool) -> bool:
    """Compare a record with its backup. A copied study reuses the original's participant ids."""
    return copy.read_bytes() == original.read_bytes() if original.is_file() else if_deleted
