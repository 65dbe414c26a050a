"""Find the backup directory of a study, and distinguish a moved study from a copied one.

A copy has the original's id and `uses.jsonl`, so each backup stores which study directory owns it.
"""

import os
import platform
from contextlib import suppress
from itertools import count
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json, write_json
from gazewave.core.settings import Settings
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import BACKUP, ProvenanceLog

OWNER_FILE = ".owner.json"


class BackupOwner(Settings):
    """The study directory that a backup belongs to, as stored in `.owner.json`."""

    path: str
    host: str
    # Unchanged by a rename or a move within a drive. 0 where the file system has none.
    inode: int


def find_backup_root(study: Study) -> Path | None:
    """Return the existing or future backup of `study`, or None if `backup_folder` is empty."""
    if not (configured_directory := study.settings.rig.backup_folder.strip()):
        return None
    root = study.root.resolve()
    # Unlike Path.expanduser, this never raises.
    parent = (root / os.path.expanduser(configured_directory)).resolve()  # noqa: PTH111
    suffix = f"_{study.settings.id}" if study.settings.id else ""
    default_root = parent / f"{root.name}{suffix}"
    if default_root == root or _read_owner(default_root) == _describe_owner(study):
        return default_root
    recorded_names = [path.name for path in reversed(find_recorded_backups(study))]
    candidates = [default_root, *(parent / name for name in recorded_names)]
    for candidate in dict.fromkeys(candidates):
        if candidate != root and candidate.is_dir() and not find_other_owner(study, candidate):
            return candidate
    if not default_root.exists():
        return default_root
    numbered_roots = (parent / f"{root.name}-{number}{suffix}" for number in count(2))
    return next(
        path
        for path in numbered_roots
        if not path.exists() or _read_owner(path) == _describe_owner(study)
    )


def find_recorded_backups(study: Study) -> list[Path]:
    """Return the backups in `uses.jsonl`, oldest first. A copied study lists the original's."""
    return [record.path for record in ProvenanceLog(study.root).read_all() if record.kind == BACKUP]


def find_other_owner(study: Study, backup_root: Path) -> str | None:
    """Return the location of another copy of `study` that owns `backup_root`, if there is one."""
    owner = _read_owner(backup_root)
    current = _describe_owner(study)
    if owner is None:
        # Version 0.2.0 stored only the study's name, in the name of the backup.
        name = backup_root.name.removesuffix(f"_{study.settings.id}")
        owner = BackupOwner(path=str(Path(current.path).parent / name), host=current.host, inode=0)
    owner_root = Path(owner.path)
    has_same_inode = owner.inode != 0 and owner.inode == current.inode
    if _is_other_copy(study, owner_root):
        # The owner may have been renamed, and a copy put at its former path.
        is_replaced = has_same_inode and owner_root.stat().st_ino != owner.inode
        return None if is_replaced else owner.path
    if has_same_inode:
        return None
    if owner.host != current.host:
        return f"{owner.path} on {owner.host}"
    # The owner is gone or offline. An outdated copy lacks the participants that were added since.
    return None if _has_all_participants(study, backup_root) else owner.path


def has_owner(backup_root: Path) -> bool:
    """Return whether `backup_root` has a valid owner file."""
    return _read_owner(backup_root) is not None


def record_owner(study: Study, backup_root: Path) -> None:
    """Store `study` as the owner of `backup_root`."""
    if _read_owner(backup_root) != (owner := _describe_owner(study)):
        write_json(backup_root / OWNER_FILE, owner.model_dump())


def _has_all_participants(study: Study, backup_root: Path) -> bool:
    """Return whether `study` has each participant and scanpath import of `backup_root`."""
    backed_up_names, study_names = (
        {
            path.name.lower()
            for pattern in ("sourcedata/sub-*", "sourcedata/imported/[!.]*/")
            for path in root.glob(pattern)
        }
        for root in (backup_root, study.root)
    )
    with suppress(GazewaveError, OSError):
        study_names |= {
            f"sub-{participant.id}".lower() for participant in study.participants.read_all()
        }
    return backed_up_names <= study_names


def _is_other_copy(study: Study, root: Path) -> bool:
    with suppress(GazewaveError, OSError):
        return not root.samefile(study.root) and Study.open(root).settings.id == study.settings.id
    return False


def _describe_owner(study: Study) -> BackupOwner:
    root = study.root.resolve()
    return BackupOwner(path=str(root), host=platform.node(), inode=root.stat().st_ino)


def _read_owner(backup_root: Path) -> BackupOwner | None:
    path = backup_root / OWNER_FILE
    with suppress(GazewaveError, OSError):
        return BackupOwner.validate_values(read_json(path), path)
    return None
