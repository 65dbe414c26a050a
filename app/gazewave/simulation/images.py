"""Sample images of shapes, for trying the `pictures` protocol without the lab's own images."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

from gazewave.core.files import create_atomic_directory, write_table
from gazewave.protocols.fonts import load_font
from gazewave.protocols.images.directory import REGIONS_FILE
from gazewave.protocols.stroop.colour_words import DEFAULT_INKS

SAMPLE_DIRECTORY = "derivatives/sample-pictures"
_IMAGE_COUNT = 8
_SIZE_PX = (1024, 640)
_SHAPE_PX = 120
_VERTEX_COUNTS = {"circle": 60, "triangle": 3, "square": 4, "hexagon": 6}
_SHAPE_COUNT = len(_VERTEX_COUNTS)
_POSITIONS_PX = [(x, y) for x in (70, 290, 620, 840) for y in (50, 260, 440)]


def write_sample_images(study_directory: Path) -> None:
    """Write the deterministic sample images to `study_directory`, unless they exist."""
    if (study_directory / SAMPLE_DIRECTORY).exists():
        return
    rng = random.Random(0)
    rows = []
    radius_px = _SHAPE_PX / 2
    with create_atomic_directory(study_directory / SAMPLE_DIRECTORY) as directory:
        for number in range(_IMAGE_COUNT):
            name = f"shapes-{number + 1}.png"
            image = Image.new("RGB", _SIZE_PX, "#585858")
            draw = ImageDraw.Draw(image)
            font = load_font("", 18, bold=False)
            draw.text((12, 628), "Sample picture", fill="#b3b3b3", font=font, anchor="ld")
            positions = rng.sample(_POSITIONS_PX, _SHAPE_COUNT)
            inks = rng.sample(list(DEFAULT_INKS.values()), _SHAPE_COUNT)
            for index, (shape, vertex_count) in enumerate(_VERTEX_COUNTS.items()):
                x, y = positions[index]
                circle = (x + radius_px, y + radius_px, radius_px)
                draw.regular_polygon(circle, vertex_count, fill=inks[index])
                box = {"x": x, "y": y, "width": _SHAPE_PX, "height": _SHAPE_PX}
                rows.append(
                    {
                        "picture": name,
                        "label": shape,
                        **box,
                        "target": index == number % _SHAPE_COUNT,
                    }
                )
            image.save(directory / name)
        write_table(directory / REGIONS_FILE, list(rows[0]), rows)
