"""Small synthetic trials in Atari-HEAD's layout."""

import io
import tarfile

import numpy as np
from PIL import Image

HEADER = "frame_id,episode_id,score,duration(ms),unclipped_reward,action,gaze_positions\n"
STEM = "7_AB_123_Aug-05-15-35-12"


def make_frame(number, size=(210, 160)):
    """Return an RGB frame of `size` that differs for each `number`."""
    frame = np.full((*size, 3), (0, 28, 136), np.uint8)
    frame[number % 200 : number % 200 + 9, 3 * number % 150 :][:, :7] = (210, 164, number % 256)
    return frame


def encode_frame(frame, **options):
    """Return `frame` as PNG content, saved with Pillow's `options`."""
    Image.fromarray(frame).save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def make_rows_text(numbers, prefix="AB_123"):
    """Return the `.txt` content for the frame `numbers`, whose ids start with `prefix`."""
    return HEADER + "".join(
        f"{prefix}_{n},0,{1000 + 10 * n},2,10,{n % 18},{n}.25,-3.5,{n}.75,215.25\n" for n in numbers
    )


def make_archive_entries(numbers, prefix="AB_123"):
    """Return the name and PNG content of each of the frame `numbers`, named with `prefix`."""
    return [(f"{STEM}/{prefix}_{n}.png", encode_frame(make_frame(n))) for n in numbers]


def write_archive(path, entries):
    """Write `entries` to the `.tar.bz2` file `path`, and return `path`."""
    with tarfile.open(path, "w:bz2") as archive:
        for name, content in entries:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def write_trial(directory, numbers=range(1, 13), entries=None, stem=STEM):
    """Write a trial to `directory` and return its `.txt` path.

    The archive is sorted by name, so frame 10 comes before frame 2.
    """
    directory.mkdir(parents=True, exist_ok=True)
    prefix = "_".join(stem.split("_")[1:3])
    write_archive(
        directory / f"{stem}.tar.bz2",
        sorted(make_archive_entries(numbers, prefix)) if entries is None else entries,
    )
    (directory / f"{stem}.txt").write_text(make_rows_text(numbers, prefix))
    return directory / f"{stem}.txt"


def assert_same_arrays(actual, expected):
    """Assert that the trials `actual` and `expected` have the same steps, frames and metadata."""
    np.testing.assert_equal(vars(actual.steps), vars(expected.steps))
    np.testing.assert_array_equal(actual.small, expected.small)
    assert all(actual.read_png(n) == expected.read_png(n) for n in range(actual.play.frames))
    compared_fields = {"game", "participant", "simulated", "frames", "averaged", "degree_px"}
    assert actual.play.model_dump(include=compared_fields) == expected.play.model_dump(
        include=compared_fields
    )
