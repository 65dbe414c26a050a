"""The import plan of an unusable file in an imported directory."""

from pathlib import Path
from typing import NamedTuple

from gazewave.study.layout import Study
from gazewave.workflows.importing.plan import ImportResult


class SkippedFile(NamedTuple):
    """A file that is not imported, with the reason."""

    path: Path
    reason: str

    def make_result(self) -> ImportResult:
        """Return this file's item of the import's result."""
        text = f"{self.path.name} is skipped. {self.reason}"
        return {
            "file": self.path.name,
            "folder": None,
            "is_new": False,
            "left_out": self.reason,
            "text": text,
        }

    def execute(self, study: Study) -> ImportResult:
        """Return the result without changing `study`."""
        return self.make_result()
