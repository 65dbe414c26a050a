"""Expand the paths of an import to data files, and group them by their kind of content."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.formats.bids.sidecars import get_run_entities
from gazewave.formats.json_array import is_json_array
from gazewave.formats.registry import detect_format
from gazewave.study.layout import SETTINGS_FILE
from gazewave.workflows.importing.registry import IMPORTERS

_MAX_FILE_COUNT = 50_000


def group_input_files(input_paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Return the data files in `input_paths` by their key in `IMPORTERS`, without sidecars.

    Directories are searched recursively. A directory of frame images counts as one file.
    """
    # The content is None for a file, until its format is detected.
    inputs = {path: content for root in input_paths for path, content in _list_inputs(root).items()}
    # A pattern such as sub-01/eeg/* also matches the sidecars.
    paths = [path for path in inputs if not _is_bids_sidecar(path)] or list(inputs)
    contents = {path: inputs[path] or detect_format(path).content for path in paths}
    sidecar_names = {name for key in contents.values() for name in IMPORTERS[key].sidecar_names}
    groups: dict[str, list[Path]] = {}
    for path, content in contents.items():
        if not (content == "signals" and path.name.lower() in sidecar_names):
            groups.setdefault(content, []).append(path)
    return groups


def _list_inputs(path: Path) -> dict[Path, str | None]:
    """Map `path`, or the data files and image directories in it, to their content if known."""
    if not path.is_dir():
        return {path: None}
    if (path / SETTINGS_FILE).exists():
        raise GazewaveError(f"{path} is a study. Open it, or import its files one by one.")
    entries: list[Path] = []
    image_directories: dict[Path, str | None] = {}
    for directory, subdirectories, names in path.walk():
        for content, importer in IMPORTERS.items():
            if importer.is_image_directory(directory, names):
                image_directories[directory] = content
                names = [name for name in names if not name.lower().endswith(".png")]
        entries += [directory / name for name in (*names, *subdirectories)]
        if len(entries) > _MAX_FILE_COUNT:
            raise GazewaveError(
                f"{path} contains over {_MAX_FILE_COUNT:,} files. Import one of its subdirectories."
            )
    files = [file for file in sorted(entries) if _is_data_file(file, path)]
    if not (files or image_directories):
        raise GazewaveError(f"{path} contains no file that gazewave reads.")
    return dict.fromkeys(files) | image_directories


def _is_data_file(file: Path, directory: Path) -> bool:
    if not file.is_file() or any(part[0] == "." for part in file.relative_to(directory).parts):
        return False
    with contextlib.suppress(GazewaveError):
        return detect_format(file).content != "scanpaths" or is_json_array(file)
    return False


def _is_bids_sidecar(path: Path) -> bool:
    is_json_file = path.suffix.lower() == ".json" and path.is_file()
    return is_json_file and bool(get_run_entities(path)) and not is_json_array(path)
