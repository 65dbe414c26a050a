"""Select the files of a study that cannot be recomputed."""

from dataclasses import dataclass, field
from pathlib import Path

from gazewave.core.files import TEMPORARY_NAME, is_file_manager_metadata
from gazewave.study.layout import SETTINGS_FILE, Study
from gazewave.study.participants.provenance import (
    EXPORT,
    INTERRUPTED_EXPORT,
    PREDICTION,
    PROVENANCE_FILE,
    RUN,
    ProvenanceLog,
)
from gazewave.study.participants.subject_consent import SUBJECT_CONSENT_FILE
from gazewave.study.sourcedata.registry import find_imports

TABLE_FILES = (SETTINGS_FILE, "participants.tsv", SUBJECT_CONSENT_FILE)
_COMPUTED_DIRECTORIES = {
    "derivatives": "preprocessing recomputes it",
    "training": "models can be trained again",
    "detectors": "detectors can be trained again",
}


@dataclass
class UserFiles:
    """What a study contains besides recordings, imports, decisions, tables and provenance."""

    # Both are relative to the study.
    included: list[Path] = field(default_factory=list)
    exclusion_reasons: dict[Path, str] = field(default_factory=dict)


def find_import_directories(study: Study) -> list[Path]:
    """Return the directory of each imported recording, Atari trial and scanpath file."""
    sources = find_imports(study.sourcedata)
    scanpath_directories = sorted(
        path for path in study.imported_directory.glob("[!.]*") if path.is_dir()
    )
    return [source.directory for source in sources] + scanpath_directories


def list_files(directory: Path) -> list[Path]:
    """Return the files below `directory`, relative to it, without locks and temporary files."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return sorted(path for path in paths if not any(map(_is_transient, path.parts)))


def find_user_files(study: Study) -> UserFiles:
    """Return the stimuli, sweep grids and other files of users, and what a backup excludes."""
    root = study.root
    user_files = UserFiles()
    reasons = {root / name: reason for name, reason in _COMPUTED_DIRECTORIES.items()}
    for record in ProvenanceLog(root).read_all():
        is_output = record.kind in (EXPORT, INTERRUPTED_EXPORT, PREDICTION, RUN)
        if is_output and record.path.is_relative_to(root.resolve()):
            reasons[root / record.path.relative_to(root.resolve())] = (
                f"{record.kind}, can be repeated"
            )
    managed_paths = {
        *(root / name for name in (*TABLE_FILES, PROVENANCE_FILE, "decisions")),
        *(recording.directory for recording in study.list_recordings()),
        *find_import_directories(study),
    }
    pending_paths = sorted(root.iterdir())
    for path in pending_paths:
        if path in managed_paths or _is_transient(path.name):
            continue
        relative_path = path.relative_to(root)
        is_link = path.is_symlink() or path.is_junction()
        if path in reasons:
            if path.is_file() or (path.is_dir() and any(path.iterdir())):
                user_files.exclusion_reasons[relative_path] = reasons[path]
        elif path.is_file():
            user_files.included.append(relative_path)
        elif is_link and not any(
            managed_path.is_relative_to(path) for managed_path in managed_paths
        ):
            user_files.exclusion_reasons[relative_path] = "link to a directory, or broken link"
        elif path.name.startswith("."):
            user_files.exclusion_reasons[relative_path] = "hidden directory"
        elif path.is_dir():
            pending_paths += sorted(path.iterdir())
    return user_files


def _is_transient(name: str) -> bool:
    """Return whether `name` is a lock, a temporary file, or the state of a running program."""
    return bool(
        TEMPORARY_NAME.fullmatch(name)
        or is_file_manager_metadata(name)
        or name.startswith((".operation-", ".importing-", ".session.", ".owner.", ".~", "._", "~$"))
        or (name.startswith(".") and name.endswith(".lock"))
    )
