"""Annotated images, and their export as a COCO panoptic directory."""

import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically, write_json
from gazewave.core.geometry import Array
from gazewave.core.progress import Progress, Step
from gazewave.core.scanpath import Slide
from gazewave.models.panoptic.beliefs import get_image_path
from gazewave.models.panoptic.detector import MAX_CLASS_COUNT
from gazewave.protocols.image_file import open_image
from gazewave.protocols.image_metadata import read_without_metadata

ANNOTATIONS_FILE = "panoptic.json"
# A polygon as x, y, x, y, ..., or a box as left, top, right, bottom.
Outline = Sequence[float]


class AnnotatedImage(NamedTuple):
    """An image with labelled regions."""

    name: str
    image_path: Path
    labels: tuple[str, ...]
    # Maps a size in pixels to each pixel's one-based index into `labels`, or 0 for the background.
    # It is rendered on demand, since the maps of thousands of images would not fit in memory.
    render_ids: Callable[[tuple[int, int]], Array]


def from_slide(slide: Slide) -> AnnotatedImage:
    """Return the image of `slide`, annotated with its regions."""
    shapes = [[(x, y, x + width, y + height)] for _, (x, y, width, height) in slide.regions]
    labels = tuple(region.label for region in slide.regions)
    return AnnotatedImage(
        slide.name, get_image_path(slide), labels, partial(draw_shapes, shapes, slide.size_px)
    )


def draw_shapes(
    shapes: Sequence[Sequence[Outline]], frame_px: tuple[int, int], size_px: tuple[int, int]
) -> Array:
    """Return the one-based index of the shape at each pixel, scaled from `frame_px` to `size_px`.

    Where `shapes` overlap, the smaller one is on top, so that none is hidden.
    """
    ids = Image.new("I", size_px)
    scale = np.divide(size_px, frame_px)
    scaled = [[np.reshape(outline, (-1, 2)) * scale for outline in shape] for shape in shapes]
    areas = [np.ptp(np.concatenate(shape), axis=0).prod() for shape in scaled]
    draw = ImageDraw.Draw(ids)
    for index in np.argsort(areas, kind="stable")[::-1].tolist():
        for points in scaled[index]:
            if len(points) > 2:
                draw.polygon((points - 0.5).round().ravel().tolist(), index + 1)
                continue
            left, top, right, bottom = points.clip(0, size_px).round().astype(int).ravel().tolist()
            if right > left and bottom > top:
                draw.rectangle((left, top, right - 1, bottom - 1), index + 1)
    return np.array(ids)


def read_rgb_image(path: Path) -> Image.Image:
    """Read the image at `path` as RGB."""
    with open_image(path) as image:
        return image.convert("RGB")


def collect_classes(images: Iterable[AnnotatedImage]) -> tuple[str, ...]:
    """Return the sorted region labels of `images`, if a detector can learn that many."""
    classes = tuple(sorted({label for image in images for label in image.labels}))
    if not 0 < len(classes) <= MAX_CLASS_COUNT:
        raise GazewaveError(
            f"The images have {len(classes)} region classes, and a detector learns from 1 to "
            f"{MAX_CLASS_COUNT}. For images without regions, use `--set classes=coco`."
        )
    return classes


def write_annotations(
    annotated_images: Sequence[AnnotatedImage], directory: Path, progress: Progress
) -> None:
    """Write `annotated_images` to `directory` in the COCO panoptic format.

    Image ids start at 0. Category 0 is the background, and the classes follow in sorted order.
    """
    names = ("background", *collect_classes(annotated_images))
    images = []
    annotations = []
    for image_id, image in enumerate(annotated_images):
        progress(Step(image_id, len(annotated_images), "Writing annotations"))
        file_name = f"{image_id:06d}.png"
        size_px = read_rgb_image(image.image_path).size
        image_file_name = Path(file_name).with_suffix(image.image_path.suffix).name
        write_atomically(
            directory / "images" / image_file_name, read_without_metadata(image.image_path)
        )
        # In COCO's maps 0 means unannotated, so the background needs an id too.
        ids = image.render_ids(size_px) + 1
        # The search starts at 1, since a region may itself be labelled "background".
        categories = (0, *(names.index(label, 1) for label in image.labels))
        segments = [
            {"id": id_, "category_id": category, "iscrowd": 0, **_measure_mask(mask)}
            for id_, category in enumerate(categories, 1)
            if (mask := ids == id_).any()
        ]
        # COCO encodes a segment id as R + 256 G + 256² B, which are its three low bytes.
        colours = ids.astype("<u4")[..., None].view(np.uint8)[..., :3]
        content = io.BytesIO()
        Image.fromarray(np.ascontiguousarray(colours)).save(content, "PNG")
        write_atomically(directory / "panoptic" / file_name, content.getvalue())
        size = {"width": size_px[0], "height": size_px[1]}
        images.append({"id": image_id, "file_name": image_file_name, "slide": image.name, **size})
        annotations.append(
            {"image_id": image_id, "file_name": file_name, "segments_info": segments}
        )
    category_entries = [
        {"id": id_, "name": name, "isthing": int(id_ > 0)} for id_, name in enumerate(names)
    ]
    write_json(
        directory / ANNOTATIONS_FILE,
        {"images": images, "annotations": annotations, "categories": category_entries},
        indent=None,
    )


def _measure_mask(mask: Array) -> dict[str, object]:
    rows, columns = (np.flatnonzero(mask.any(axis=axis)).tolist() for axis in (1, 0))
    box = [columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1]
    return {"area": int(mask.sum()), "bbox": box}
