"""Export scanpaths as one JSON file, with the stimulus images beside it."""

from collections.abc import Sequence
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import to_entry, to_image_path, write_entries
from gazewave.protocols.image_metadata import PNG_SIGNATURE, read_without_metadata


def write_scanpaths(path: Path, trials: Sequence[Scanpath]) -> None:
    """Write `trials` to `path`. Different images with the same name get a numbered suffix."""
    contents: dict[str, bytes] = {}
    # File names are case-insensitive on Windows and macOS.
    contents_by_lowercase: dict[str, bytes] = {}
    names: dict[Path, str] = {}
    for trial in trials:
        if (image_path := trial.slide.image_path) and image_path not in names:
            content = read_without_metadata(image_path)
            preferred_path = to_image_path(trial.slide.name)
            number = 1
            if content.startswith(PNG_SIGNATURE) and preferred_path.suffix.lower() in (
                ".avif",
                ".bmp",
            ):
                preferred_path = preferred_path.with_suffix(".png")
            name = preferred_path.as_posix()
            while contents_by_lowercase.setdefault(name.lower(), content) != content:
                number += 1
                name = preferred_path.with_stem(f"{preferred_path.stem}_{number}").as_posix()
            names[image_path], contents[name] = name, content
    images_directory = path.parent / "images"
    for name, content in contents.items():
        if (images_directory / name).exists() and (images_directory / name).read_bytes() != content:
            raise GazewaveError(
                f"{images_directory / name} is a different image. Export to a new directory."
            )
    for name, content in contents.items():
        if not (images_directory / name).exists():
            write_atomically(images_directory / name, content)
    write_entries(path, (to_entry(trial, _make_extra_fields(trial, names)) for trial in trials))


def _make_extra_fields(trial: Scanpath, names: dict[Path, str]) -> dict[str, object]:
    slide = trial.slide
    fields: dict[str, object] = {"name": names[slide.image_path]} if slide.image_path else {}
    # A reader recognizes a placeholder stimulus by the absence of `regions`.
    return (
        fields
        if slide.stand_in
        else fields | {"regions": [region.json_entry for region in slide.regions]}
    )
