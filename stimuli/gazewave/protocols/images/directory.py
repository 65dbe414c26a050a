"""Read a directory of stimulus images, and their regions of interest from `regions.tsv`."""

import math
import re
import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from PIL import ExifTags

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256
from gazewave.core.geometry import Box
from gazewave.core.scanpath import Region
from gazewave.core.tables import read_table
from gazewave.protocols.image_file import open_image
from gazewave.protocols.scene import fit_image_to_slide

REGIONS_FILE = "regions.tsv"
_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif")
_UNSUPPORTED_SUFFIXES = (".avif", ".heic", ".heif", ".jfif", ".pgm", ".ppm", ".svg", ".tga")
_MAX_IMAGE_COUNT = 5000
_MAX_PIXEL_COUNT = 80_000_000
_BOX_COLUMNS = ("x", "y", "width", "height")
_TRUE_CELLS = ("yes", "y", "true", "1", "x")
_FALSE_CELLS = ("no", "n", "false", "0", "", "n/a")


@dataclass
class StimulusImage:
    """An image file with its regions of interest and search targets."""

    path: Path
    size_px: tuple[int, int]
    sha256: str
    # In slide pixels.
    regions: list[Region] = field(default_factory=list)
    targets: list[Region] = field(default_factory=list)


def read_stimulus_images(directory: Path) -> list[StimulusImage]:
    """Return the validated images in `directory` in natural order, with their regions."""
    paths = sorted(
        (path for path in directory.glob("[!.]*") if path.suffix.lower() in _SUFFIXES),
        key=_make_natural_sort_key,
    )
    if len(paths) > _MAX_IMAGE_COUNT:
        raise GazewaveError(
            f"{directory} has {len(paths):,} images; the limit is {_MAX_IMAGE_COUNT}."
        )
    images = [StimulusImage(path, *_inspect_image(path, path.stat().st_mtime_ns)) for path in paths]
    table_paths = [
        path for path in directory.glob("*") if path.name.lower() in _list_region_table_names()
    ]
    if len(table_paths) > 1:
        raise GazewaveError(
            f"{directory} has both {table_paths[0].name} and {table_paths[1].name}. Keep one."
        )
    for table_path in table_paths:
        for row in read_table(table_path, "picture"):
            _add_region(row, images, table_path)
    return images


def find_image_files(directory: Path) -> list[Path]:
    """Return the image files of any format in `directory` and its visible subdirectories."""
    paths = []
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths += [parent / name for name in names if not name.startswith(".")]
    suffixes = (*_SUFFIXES, *_UNSUPPORTED_SUFFIXES)
    return sorted(
        (path for path in paths if path.suffix.lower() in suffixes), key=_make_natural_sort_key
    )


def _make_natural_sort_key(path: Path) -> tuple[str, str]:
    return re.sub(
        r"\d+", lambda digits: digits[0].zfill(20), _normalize_file_name(path.name)
    ), path.name


def _normalize_file_name(name: str) -> str:
    """Return `name` case-folded and in NFC, since macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", name).casefold()


def _list_region_table_names() -> list[str]:
    return [Path(REGIONS_FILE).with_suffix(suffix).name for suffix in (".tsv", ".csv", ".txt")]


@lru_cache(maxsize=2 * _MAX_IMAGE_COUNT)
def _inspect_image(path: Path, modified_ns: int) -> tuple[tuple[int, int], str]:
    """Return the size and digest of `path`. Decoding it detects damage before the session starts.

    `modified_ns` only invalidates the cache.
    """
    with open_image(path) as image:
        width_px, height_px = image.size
        if width_px * height_px > _MAX_PIXEL_COUNT:
            raise GazewaveError(f"{path} has over {_MAX_PIXEL_COUNT:,} pixels. Make it smaller.")
        # Decoding a JPEG at a reduced size is faster.
        image.draft("L", (64, 64))
        image.load()
        # EXIF orientations 5 to 8 swap the width and the height.
        is_transposed = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
    return (height_px, width_px) if is_transposed else (width_px, height_px), compute_sha256(path)


def _add_region(row: dict[str, str], images: list[StimulusImage], table_path: Path) -> None:
    if missing := [name for name in ("picture", "label", *_BOX_COLUMNS) if not row.get(name)]:
        raise GazewaveError(f"{table_path}: a row for {row.get('picture')!r} has no {missing[0]}.")
    image = _find_image(row["picture"], images, table_path)
    label = row["label"].strip()
    error_prefix = f"{table_path}: {label} in {image.path.name}"
    try:
        x, y, width, height = (float(row[name].replace(",", ".")) for name in _BOX_COLUMNS)
    except ValueError:
        raise GazewaveError(f"{error_prefix} needs numbers under x, y, width and height.") from None
    width_px, height_px = image.size_px
    for cell in (row[name] for name in _BOX_COLUMNS):
        thousands_match = re.fullmatch(r"([1-9]\d?)[.,](\d{3})", cell)
        if thousands_match and int("".join(thousands_match.groups())) <= max(image.size_px):
            raise GazewaveError(
                f"{error_prefix} has {cell}, which may be thousands. Write whole pixels."
            )
    is_inside = -1 <= x <= width_px + 1 - width and -1 <= y <= height_px + 1 - height
    if not (is_inside and min(width, height) >= 2 and math.isfinite(width + height)):
        raise GazewaveError(
            f"{error_prefix} is not a box inside its {width_px}×{height_px} pixels. Give x and y "
            "from the top left, and width and height, all in pixels."
        )
    target = row.get("target", "").strip().lower()
    if target not in _TRUE_CELLS + _FALSE_CELLS:
        raise GazewaveError(f"{error_prefix} needs yes or no under target.")
    image_box = fit_image_to_slide(width_px, height_px)
    scale = image_box.width_px / width_px
    box = Box(image_box.x_px + scale * x, image_box.y_px + scale * y, scale * width, scale * height)
    if (region := Region(label, box)) not in image.regions:
        if target in _TRUE_CELLS and label in (
            target_region.label for target_region in image.targets
        ):
            raise GazewaveError(f"{error_prefix} is a target twice. Give each a label of its own.")
        image.regions.append(region)
        if target in _TRUE_CELLS:
            image.targets.append(region)


def _find_image(name: str, images: list[StimulusImage], table_path: Path) -> StimulusImage:
    requested_name = _normalize_file_name(PureWindowsPath(name.strip()).name)
    matches = [
        image
        for image in images
        if requested_name
        in (_normalize_file_name(image.path.name), _normalize_file_name(image.path.stem))
    ]
    if len(matches) != 1:
        match_description = "more than one image" if matches else "no image"
        raise GazewaveError(
            f"{table_path} lists {name!r}, which names {match_description} in its directory."
        )
    return matches[0]
