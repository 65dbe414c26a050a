"""Exported images keep their pixels and lose everything that can identify someone."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from gazewave import api
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from synthetic_scanpaths import make_entries, write_json_file

SECRET = b"identifying-text"


def write_image(path, mode, orientation, options):
    pixels = np.random.default_rng(0).integers(256, size=(40, 64, 4), dtype=np.uint8)
    image = Image.fromarray(pixels)
    if mode == "P":
        image = image.convert("RGB")
    elif mode == "I;16":
        image = Image.fromarray(pixels[..., 0].astype(np.uint16) * 251)
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = SECRET.decode()
    exif[ExifTags.Base.Orientation] = orientation
    png_info = PngInfo()
    png_info.add_text("Author", SECRET.decode())
    png_info.add(b"prIv", SECRET)
    metadata = {"exif": exif, "xmp": SECRET, "comment": SECRET, "pnginfo": png_info}
    image.convert(mode).save(path, icc_profile=SECRET * 10, **metadata, **options)
    if path.suffix != ".avif":
        # Cameras and editors append data after the image.
        path.write_bytes(path.read_bytes() + SECRET)


def read_pixels(path):
    """Return the pixels as stored, and as a viewer that applies the orientation shows them."""
    with Image.open(path) as image:
        mode = "I" if image.mode == "I;16" else "RGBA"
        return [
            np.array(variant.convert(mode)) for variant in (image, ImageOps.exif_transpose(image))
        ]


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.tif", "RGB", {"description": SECRET.decode()}),
        ("a.tif", "I;16", {}),
        ("a.tif", "P", {}),
        ("a.jpg", "RGB", {"progressive": True, "restart_marker_blocks": 1}),
        ("a.jpg", "CMYK", {}),
        ("a.jpg", "RGB", {"keep_rgb": True}),
        ("a.mpo", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("a.png", "RGBA", {}),
        ("a.png", "P", {"transparency": 3}),
        ("a.gif", "P", {"transparency": 3}),
        ("a.bmp", "RGB", {}),
        ("a.webp", "RGBA", {}),
        ("a.avif", "RGB", {"speed": 10}),
    ],
)
def test_export_image_has_same_pixels_and_no_metadata(
    study, tmp_path, name, mode, options, orientation
):
    source = tmp_path / "in" / "images" / name
    source.parent.mkdir(parents=True)
    write_image(source, mode, orientation, options)
    assert SECRET in source.read_bytes()
    api.import_files(
        study, write_json_file(tmp_path / "in/a.json", [make_entries()[0] | {"name": name}])
    )
    api.export(study, "scanpaths", tmp_path / "out/a.json", internal=True)
    exported = read_scanpaths(tmp_path / "out/a.json")[0].slide.image_path
    assert SECRET not in exported.read_bytes()
    np.testing.assert_equal(read_pixels(exported), read_pixels(source))


@pytest.mark.parametrize(("to", "name"), [("video", "out.svg"), ("report", "out.html")])
def test_export_embedded_images_have_no_metadata(study, tmp_path, to, name):
    (tmp_path / "images").mkdir()
    write_image(tmp_path / "images/a.jpg", "RGB", 1, {})
    api.import_files(
        study, write_json_file(tmp_path / "a.json", [make_entries()[0] | {"name": "a.jpg"}])
    )
    api.export(study, to, tmp_path / name, internal=True)
    payloads = re.findall(r';base64,([^"]+)"', (tmp_path / name).read_text("utf-8"))
    assert payloads
    for content in map(base64.b64decode, payloads):
        assert SECRET not in content
        assert SECRET.decode() not in str(Image.open(io.BytesIO(content)).info)
