"""The interface of the imports that are stored in a participant's `sourcedata` directory."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from gazewave.study.sourcedata.recordings import RecordingDirectory


@dataclass(frozen=True)
class ImportDirectory(RecordingDirectory, ABC):
    """One import. Backup, withdrawal and the output checks use only this interface."""

    # Matches the directories of this kind of import, relative to `sourcedata`.
    glob_pattern: ClassVar[str]

    @classmethod
    def find_all(cls, sourcedata: Path) -> list[Self]:
        """Return the imports of this kind in `sourcedata`, sorted by path."""
        return [cls(path) for path in sorted(sourcedata.glob(cls.glob_pattern)) if path.is_dir()]

    @abstractmethod
    def read_file_digests(self) -> set[str]:
        """Return the SHA-256 of each original file, which no output may replace."""

    @abstractmethod
    def read_provenance_keys(self) -> set[str]:
        """Return the keys by which a later import recognizes this data after a withdrawal."""
