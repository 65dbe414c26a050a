"""Read COCO annotations: panoptic ones, or the boxes and polygons that labelling tools export."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import ConfigDict, Field

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json
from gazewave.core.geometry import Array
from gazewave.core.settings import Settings
from gazewave.models.panoptic.coco import AnnotatedImage, Outline, draw_shapes, read_rgb_image

_MAX_FILE_BYTES = 500_000_000
_Id = int | str
_Px = Annotated[float, Field(ge=-1e6, le=1e6)]


class _CocoEntry(Settings):
    model_config = ConfigDict(extra="ignore")


class _CocoImage(_CocoEntry):
    id: _Id
    file_name: str
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    slide: str | None = None
    # Roboflow stores the original image's name here for each augmented copy.
    extra: dict[str, Any] = Field(default_factory=dict)


class _CocoCategory(_CocoEntry):
    id: _Id
    name: str = Field(min_length=1)
    isthing: bool = True


class _CocoSegment(_CocoEntry):
    id: int
    category_id: _Id


class _CocoAnnotation(_CocoEntry):
    image_id: _Id
    file_name: str | None = None
    segments_info: list[_CocoSegment] = Field(default_factory=list)
    category_id: _Id | None = None
    bbox: tuple[_Px, _Px, _Px, _Px] | None = None
    segmentation: list[list[_Px]] | dict[str, Any] | None = None


class _CocoFile(_CocoEntry):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def read_annotations(path: Path) -> list[AnnotatedImage]:
    """Read the COCO file at `path`, whose images are next to it or in `images/`.

    COCO's stuff classes count as background.
    """
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise GazewaveError(f"{path} is larger than 500 MB. Split it.")
    file = _CocoFile.validate_values(read_json(path), f"{path} is not COCO annotations")
    categories = {category.id: category for category in file.categories}
    by_image = defaultdict(list)
    for annotation in file.annotations:
        by_image[annotation.image_id].append(annotation)
        # Only panoptic annotations name a file, which is their map of segment ids.
        if annotation.file_name:
            used_categories: set[_Id | None] = {
                segment.category_id for segment in annotation.segments_info
            }
        else:
            used_categories = {annotation.category_id}
        for category in used_categories:
            if category not in categories:
                raise GazewaveError(f"{path} does not list the category {category!r}.")
    if unlisted_ids := by_image.keys() - {image.id for image in file.images}:
        raise GazewaveError(
            f"{path} annotates the image {unlisted_ids.pop()!r} but does not list it."
        )

    annotated_images = []
    for image in file.images:
        image_path = _find_referenced_file(path, image.file_name, "images", ".")
        annotations = by_image[image.id]
        frame_px = (image.width, image.height)
        if (size_px := read_rgb_image(image_path).size) != frame_px:
            raise GazewaveError(
                f"{image_path} is {size_px[0]}×{size_px[1]} pixels, but {path.name} annotates it "
                f"as {image.width}×{image.height}. Use the images that were exported with it."
            )
        if annotations and annotations[0].file_name:
            things = [
                segment
                for segment in annotations[0].segments_info
                if categories[segment.category_id].isthing
            ]
            labels = tuple(categories[thing.category_id].name for thing in things)
            id_map_path = _find_referenced_file(
                path, annotations[0].file_name, "panoptic", path.stem
            )
            render_ids = partial(_decode_id_map, id_map_path, [thing.id for thing in things])
        else:
            labels = tuple(
                categories[annotation.category_id or 0].name for annotation in annotations
            )
            render_ids = partial(
                draw_shapes,
                [_parse_outlines(annotation, path) for annotation in annotations],
                frame_px,
            )
        name = str(image.slide or image.extra.get("name") or image.file_name)
        annotated_images.append(AnnotatedImage(name, image_path, labels, render_ids))
    return annotated_images


def _find_referenced_file(path: Path, name: str, *directories: str) -> Path:
    relative = Path(name.replace("\\", "/"))
    # `name` comes from the file, and must not escape the file's directory.
    if not relative.anchor and ".." not in relative.parts:
        for directory in directories:
            if (candidate := path.parent / directory / relative).is_file():
                return candidate
    raise GazewaveError(f"{path} names {name!r}, which is not in {path.parent / directories[0]}.")


def _parse_outlines(annotation: _CocoAnnotation, path: Path) -> list[Outline]:
    location = f"{path}: a region of image {annotation.image_id!r}"
    outlines = annotation.segmentation
    if outlines and isinstance(outlines, dict):
        raise GazewaveError(f"{location} is run-length coded. Export polygons, boxes or panoptic.")
    if outlines and isinstance(outlines, list):
        if any(len(outline) < 6 or len(outline) % 2 for outline in outlines):
            raise GazewaveError(f"{location} has a polygon that is not three or more x, y pairs.")
        return list(outlines)
    if not annotation.bbox or min(annotation.bbox[2:]) <= 0:
        raise GazewaveError(f"{location} has no polygon, and no bbox with a width and a height.")
    x_px, y_px, width_px, height_px = annotation.bbox
    return [(x_px, y_px, x_px + width_px, y_px + height_px)]


def _decode_id_map(path: Path, thing_ids: Sequence[int], size_px: tuple[int, int]) -> Array:
    colours = np.array(read_rgb_image(path).resize(size_px, Image.Resampling.NEAREST))
    # COCO encodes a segment id as R + 256 G + 256² B.
    segment_ids = colours @ [1, 256, 256**2]
    ids = np.zeros(segment_ids.shape, np.int32)
    for label_index, thing_id in enumerate(thing_ids, 1):
        ids[segment_ids == thing_id] = label_index
    return ids
