"""An imported scanpath file's directory in a study."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256, read_json

IMPORTED_FILE = "scanpaths.json"
METADATA_FILE = "import.json"


@dataclass(frozen=True)
class ScanpathDirectory:
    """The directory that contains one imported scanpath file, its images and its metadata."""

    directory: Path

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The content of `import.json`, which is empty if the file was deleted."""
        path = self.directory / METADATA_FILE
        metadata = read_json(path) if path.exists() else {}
        if not isinstance(metadata, dict):
            raise GazewaveError(f"{path} is not a JSON object. Restore it from the backup.")
        return metadata

    @property
    def subject_ids(self) -> dict[str, str]:
        """The study's id for each `subject` of the file that was given another one."""
        return dict(self.metadata.get("subject_ids", {}))

    def list_digests(self) -> set[str]:
        """Return the SHA-256 of the original file and of each of its images."""
        images = (path for path in self.directory.glob("images/**/*") if path.is_file())
        return {str(self.metadata.get("sha256")), *map(compute_sha256, images)}


def find_scanpath_imports(root: Path) -> list[ScanpathDirectory]:
    """Return the scanpath imports of the study in `root`, sorted by name."""
    paths = (root / "sourcedata" / "imported").glob(f"*/{IMPORTED_FILE}")
    directories = sorted(path.parent for path in paths if not path.parent.name.startswith("."))
    return [ScanpathDirectory(directory) for directory in directories]
