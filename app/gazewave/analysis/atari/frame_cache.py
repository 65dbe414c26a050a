"""Cache an Atari trial as memory-mapped arrays, so that memory use is independent of its length."""

import mmap
import os
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gazewave.analysis.atari.episodes import infer_games
from gazewave.core.atari import (
    ATARI_FRAME_HEIGHT_PX,
    ATARI_FRAME_WIDTH_PX,
    OBSERVATION_SIZE_PX,
    AtariSteps,
    AtariTrial,
    FrameArray,
    TrialMetadata,
)
from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_atomic_directory
from gazewave.core.progress import Progress, Step

_FRAME_SHAPE = (ATARI_FRAME_HEIGHT_PX, ATARI_FRAME_WIDTH_PX, 3)
# Each band of five rows is downscaled to two rows, independently of the other bands.
_BAND_COUNT = 42
_BATCH_FRAME_COUNT = 128
_MAX_THREAD_COUNT = 4


def downscale_frame(frame: FrameArray) -> FrameArray:
    """Return the RGB `frame` downscaled to (84, 84, 3).

    Training data and an agent's observations both use this, so that they match.
    """
    return _resize_frame(frame, OBSERVATION_SIZE_PX)


def _resize_frame(frame: FrameArray, row_count: int) -> FrameArray:
    return np.asarray(
        cv2.resize(frame, (OBSERVATION_SIZE_PX, row_count), interpolation=cv2.INTER_AREA), np.uint8
    )


def decode_png(png: bytes) -> FrameArray:
    """Return `png` as an RGB array. Raises `ValueError` if it is damaged."""
    frame = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB)
    if frame is None:
        raise ValueError("The PNG image is damaged.")
    return np.asarray(frame, np.uint8)


class IncrementalDownscaler:
    """Applies `downscale_frame` to consecutive frames, recomputing only the bands that changed."""

    def __init__(self) -> None:
        self._previous_bands = np.zeros(_FRAME_SHAPE, np.uint8).reshape(_BAND_COUNT, -1)
        self._downscaled = np.zeros(
            (_BAND_COUNT, OBSERVATION_SIZE_PX // _BAND_COUNT, OBSERVATION_SIZE_PX, 3), np.uint8
        )

    def __call__(self, frame: FrameArray) -> FrameArray:
        """Return `frame` downscaled. The next call overwrites the result."""
        if frame.shape != _FRAME_SHAPE:
            return downscale_frame(frame)
        bands = frame.reshape(_BAND_COUNT, -1)
        changed_bands = (
            (bands.view(np.uint64) != self._previous_bands.view(np.uint64)).any(axis=1).nonzero()[0]
        )
        if len(changed_bands):
            rows = _resize_frame(
                bands[changed_bands].reshape(-1, *_FRAME_SHAPE[1:]),
                len(changed_bands) * OBSERVATION_SIZE_PX // _BAND_COUNT,
            )
            self._downscaled[changed_bands] = rows.reshape(-1, *self._downscaled.shape[1:])
        self._previous_bands = bands
        return self._downscaled.reshape(OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX, 3)


def _decode_batch(
    trial_name: str, batch: Sequence[tuple[int, bytes]]
) -> tuple[list[bytes], FrameArray]:
    """Return the PNGs in `batch`, and their downscaled frames as (frames, 84, 84, 3)."""
    downscaled = np.empty((len(batch), OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX, 3), np.uint8)
    downscale = IncrementalDownscaler()
    for index, (frame_index, png) in enumerate(batch):
        try:
            downscaled[index] = downscale(decode_png(png).reshape(_FRAME_SHAPE))
        except ValueError, cv2.error:
            raise GazewaveError(
                f"{trial_name}: the image of row {frame_index + 1:,} is damaged."
            ) from None
    return [png for _, png in batch], downscaled


@dataclass(frozen=True)
class PlayArrays:
    """The cached frames, actions, scores and gaze of one Atari trial."""

    play: AtariTrial
    directory: Path
    # None for recorded play, whose rows always have episode ids and scores.
    metadata: TrialMetadata | None = None

    @classmethod
    def create(
        cls,
        play: AtariTrial,
        directory: Path,
        steps: AtariSteps,
        pngs: Iterable[bytes],
        progress: Progress,
    ) -> PlayArrays:
        """Write the `steps` and `pngs` of `play` to `directory`, reporting to `progress`.

        Raises `GazewaveError` if an image is damaged or the counts differ.
        """
        thread_count = min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)
        offsets = [0]
        header = {
            "descr": "|u1",
            "fortran_order": False,
            "shape": (len(steps), OBSERVATION_SIZE_PX, OBSERVATION_SIZE_PX, 3),
        }
        # Written and not memory-mapped, since writing to a map on a full disk kills the process.
        with (
            create_atomic_directory(directory) as temporary_directory,
            (temporary_directory / "small.npy").open("wb") as downscaled_file,
            (temporary_directory / "pictures.bin").open("wb") as png_file,
            ThreadPoolExecutor(thread_count) as pool,
        ):
            np.lib.format.write_array_header_1_0(downscaled_file, header)
            batches = batched(enumerate(pngs), _BATCH_FRAME_COUNT, strict=False)
            for batch, downscaled in pool.map(
                partial(_decode_batch, play.name), batches, buffersize=thread_count * 2
            ):
                progress(Step(len(offsets) - 1, len(steps), f"Unpacking {play.name}"))
                downscaled_file.write(downscaled.data)
                for png in batch:
                    offsets.append(offsets[-1] + png_file.write(png))
            if len(offsets) - 1 != len(steps):
                raise GazewaveError(
                    f"{play.name} has {len(steps):,} rows, but {len(offsets) - 1:,} images."
                )
            np.save(temporary_directory / "picture_starts.npy", np.array(offsets))
            for field in fields(steps):
                np.save(temporary_directory / f"{field.name}.npy", getattr(steps, field.name))
        return cls(play, directory)

    @property
    def is_complete(self) -> bool:
        """False if a file is missing or truncated, as after a power failure."""
        try:
            size_bytes = (self.directory / "pictures.bin").stat().st_size
            reopened = PlayArrays(self.play, self.directory)
            return (
                len(reopened.steps) == len(reopened.small)
                and size_bytes == reopened._png_offsets[-1]
            )
        except OSError, ValueError, EOFError:
            # Windows reports a truncated file as an out-of-memory error when mapping it.
            return False

    @cached_property
    def steps(self) -> AtariSteps:
        """The rows, with episode ids and scores inferred if the source has only rewards."""
        steps = AtariSteps(*(self._map_array(field.name) for field in fields(AtariSteps)))
        if self.metadata is None:
            return steps
        return infer_games(steps, self.play.game, self.metadata, self._find_initial_frames)

    def _find_initial_frames(self) -> list[int]:
        """Return the rows that show the first frame again after a different one."""
        # Equal frames have PNGs of equal size, so few frames need to be read.
        sizes = np.diff(self._png_offsets)
        candidates = np.flatnonzero(sizes == sizes[0]).tolist()
        rows = {row for row in candidates if np.array_equal(self.small[row], self.small[0])}
        return sorted(row for row in rows if row and row - 1 not in rows)

    @cached_property
    def small(self) -> FrameArray:
        """The downscaled RGB frames, with shape (frames, 84, 84, 3)."""
        return np.asarray(self._map_array("small"))

    def read_png(self, frame: int) -> bytes:
        """Return the PNG bytes of the frame at index `frame`."""
        start, end = self._png_offsets[frame : frame + 2]
        with (self.directory / "pictures.bin").open("rb") as png_file:
            png_file.seek(start)
            return png_file.read(end - start)

    def picture(self, frame: int) -> FrameArray:
        """Return the RGB image at index `frame` as it was displayed, with shape (210, 160, 3)."""
        return decode_png(self.read_png(frame))

    @cached_property
    def _png_offsets(self) -> Any:
        return np.load(self.directory / "picture_starts.npy")

    def _map_array(self, name: str) -> Any:
        mapped = np.load(path := self.directory / f"{name}.npy", mmap_mode="r")
        if sys.platform == "win32":
            return mapped
        # NumPy's memory map keeps its file open, and a process may be limited to a few hundred.
        with path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        return np.ndarray(mapped.shape, mapped.dtype, memory, mapped.offset)
