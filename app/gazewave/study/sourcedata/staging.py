"""The lock and the temporary directories of imports into a study."""

from pathlib import Path

from filelock import FileLock

from gazewave.core.files import remove_directory

IMPORT_STAGING_PREFIX = ".importing-"
# Contains what the GUI's preview decoded, which the following import reuses.
PREVIEW_CACHE_DIRECTORY = f"{IMPORT_STAGING_PREFIX}previewed"


def make_import_lock(root: Path) -> FileLock:
    """Return the lock that serializes the imports into the study at `root`."""
    return FileLock(root / ".import.lock")


def discard_staging(root: Path, keep_name: str = "") -> None:
    """Delete what a preview or a killed import left in `root`, except `keep_name`.

    The caller must hold the import lock.
    """
    for directory in root.glob(f"{IMPORT_STAGING_PREFIX}*"):
        if directory.name != keep_name:
            remove_directory(directory)
