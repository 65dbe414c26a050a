"""The registry of importers. Each is imported on first use, so that commands start quickly."""

import pkgutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gazewave.study.settings.identity import IdentitySettings
from gazewave.workflows.importing.plan import ImportPlan, ImportRequest

# Checks the files with the importer's settings, and yields their plans. Any staged data is valid
# until the context exits.
type Planner = Callable[
    [ImportRequest, Sequence[Path], Any], AbstractContextManager[Sequence[ImportPlan]]
]


@dataclass(frozen=True)
class ImporterSpec:
    """The importer of one kind of data."""

    # A plural noun phrase for messages.
    title: str
    # "module:name" of its settings class, and of its `Planner`. The class extends
    # `IdentitySettings`, the consent and id settings of all imports.
    settings_import_path: str
    planner_import_path: str
    # Settings that are an error even if other files of the same import accept them.
    refused_settings: tuple[str, ...] = ()
    # The lower-case names of tables that the planner reads by itself, and that are not gaze files.
    sidecar_names: tuple[str, ...] = ()
    # "module:name" of a function of a directory and its file names, which returns whether the
    # directory's PNG files together are one input.
    image_directory_predicate_import_path: str | None = None

    def load_settings_type(self) -> type[IdentitySettings]:
        """Import and return the settings class."""
        settings_type: type[IdentitySettings] = pkgutil.resolve_name(self.settings_import_path)
        return settings_type

    def is_image_directory(self, directory: Path, file_names: Sequence[str]) -> bool:
        """Return whether this importer reads `directory`, which has `file_names`, as one input."""
        if self.image_directory_predicate_import_path is None:
            return False
        predicate = pkgutil.resolve_name(self.image_directory_predicate_import_path)
        return bool(predicate(directory, file_names))

    def load_planner(self) -> Planner:
        """Import and return the function that plans the import."""
        planner: Planner = pkgutil.resolve_name(self.planner_import_path)
        return planner


# Keyed by `FormatSpec.content`. The results of an import are listed in this order.
IMPORTERS = {
    "scanpaths": ImporterSpec(
        "Scanpath files",
        "gazewave.study.settings.identity:IdentitySettings",
        "gazewave.workflows.scanpath.importing:plan_scanpaths",
        # Each trial in the file names its own participant.
        refused_settings=("participant",),
    ),
    "signals": ImporterSpec(
        "EEG and gaze recordings",
        "gazewave.study.sourcedata.imported:ImportSettings",
        "gazewave.workflows.importing.recordings:plan_recordings",
    ),
    "atari": ImporterSpec(
        "Atari-HEAD trials",
        "gazewave.study.atari.imported:AtariImportSettings",
        "gazewave.workflows.atari.importing:plan_atari_imports",
        sidecar_names=("meta_data.csv", "action_enums.txt"),
        image_directory_predicate_import_path="gazewave.formats.atari.layout:is_frame_directory",
    ),
}
