"""An uninterrupted segment of an Atari trial, stored in three append-only files.

A frame is written once it has been shown, and its row once the next frame has been shown.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import AwareDatetime, Field

from gazewave.core.atari import ACTIONS, FrameArray
from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json, write_json
from gazewave.core.geometry import Array
from gazewave.core.settings import Settings
from gazewave.protocols.atari.game import ActionResult, SavedGame, encode_actions
from gazewave.protocols.trial import Trial

PLAY_DIRECTORY = "play"
PRACTICE_DIRECTORY = "practice"
_ROW_DTYPE = np.dtype(
    [("flip_s", "f8"), ("end_s", "f8")]
    + [(name, "i8") for name in (*ActionResult._fields, "waited", "png_end")]
)
_HEADER = "\t".join(_ROW_DTYPE.names or ())
_PNG_END = b"IEND\xaeB`\x82"


class SegmentStart(Settings):
    """The game state and the emulator's configuration at the start of a segment."""

    saved: SavedGame
    averaged: bool
    ale_py: str = Field(default_factory=lambda: metadata.version("ale-py"))
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))


def encode_png(frame: FrameArray) -> bytes:
    """Return the RGB `frame` as a PNG file's content."""
    import cv2

    # Flat colours compress best, and fastest, without a PNG filter.
    options = (cv2.IMWRITE_PNG_COMPRESSION, 1, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
    return cv2.imencode(".png", cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), options)[1].tobytes()


@dataclass(frozen=True)
class RecordedSegment:
    """A segment's JSON start file, its TSV file of rows and its file of concatenated PNGs."""

    start_file: Path

    @property
    def rows_file(self) -> Path:
        """The TSV file with one row per frame."""
        return self.start_file.with_suffix(".tsv")

    @property
    def pngs_file(self) -> Path:
        """The file of concatenated PNG frames."""
        return self.start_file.with_suffix(".pngs")

    @cached_property
    def start(self) -> SegmentStart:
        """The content of `start_file`."""
        return SegmentStart.validate_values(read_json(self.start_file), self.start_file)

    @cached_property
    def rows(self) -> Array:
        """The complete rows that have their frame. A power cut can truncate either file."""
        try:
            content = self.rows_file.read_text("ascii").partition("\0")[0]
            lines = content.split("\n")[1:-1]
            rows = (
                np.loadtxt(lines, _ROW_DTYPE, comments=None, ndmin=1)
                if lines
                else np.empty(0, _ROW_DTYPE)
            )
            if not (
                _HEADER.startswith(content[: len(_HEADER)])
                and np.isin(rows["action"], range(len(ACTIONS))).all()
                and np.isin(rows["game_over"] | rows["waited"], (0, 1)).all()
                and (np.diff(rows["png_end"], prepend=0) > len(_PNG_END)).all()
                and (np.diff(rows["flip_s"]) > 0).all()
                and (np.isfinite(rows["end_s"]) & (rows["end_s"] > rows["flip_s"])).all()
            ):
                raise ValueError
        except ValueError:
            raise GazewaveError(
                f"{self.rows_file} is damaged. Restore it from your backup."
            ) from None
        with self.pngs_file.open("rb") as pngs_stream:
            row_count = int(
                np.searchsorted(rows["png_end"], pngs_stream.seek(0, os.SEEK_END), "right")
            )
            while row_count:
                pngs_stream.seek(rows["png_end"][row_count - 1] - len(_PNG_END))
                if pngs_stream.read(len(_PNG_END)) == _PNG_END:
                    break
                row_count -= 1
        return rows[:row_count]

    @property
    def span_s(self) -> tuple[float, float]:
        """The onset of the first frame and the offset of the last."""
        return float(self.rows["flip_s"][0]), float(self.rows["end_s"][-1])

    def iterate_pngs(self) -> Iterator[bytes]:
        """Yield the PNG content of each row's frame."""
        with self.pngs_file.open("rb") as pngs_stream:
            yield from map(pngs_stream.read, np.diff(self.rows["png_end"], prepend=0).tolist())

    def compute_final_state(self) -> SavedGame:
        """Return the game state after the segment's last row."""
        rows, saved = self.rows, self.start.saved
        if len(game_over_indices := np.flatnonzero(rows["game_over"])):
            rows = rows[game_over_indices[-1] + 1 :]
            saved = SavedGame(game=saved.game, seed=saved.seed)
        if not len(rows):
            return saved
        actions = saved.actions + encode_actions(rows["action"].astype(np.uint8).tobytes())
        final_values = {name: int(rows[name][-1]) for name in ("score", "memory_crc")}
        return saved.model_copy(update={"actions": actions, **final_values})


def find_segments(recording_directory: Path, trial: Trial) -> list[RecordedSegment]:
    """Return the segments of `trial` in `recording_directory`, in order, without empty ones."""
    return [
        segment
        for segment in _find_started_segments(recording_directory, trial)
        if len(segment.rows)
    ]


def sum_durations_s(segments: Sequence[RecordedSegment]) -> float:
    """Return the total duration of `segments`."""
    return sum(end_s - start_s for start_s, end_s in (segment.span_s for segment in segments))


def find_save_files(directory: Path) -> list[Path]:
    """Return the games that were saved with F1 in `directory`, oldest first."""
    return _sort_numbered_paths(directory.glob("save-*.json"))


def get_next_save_path(directory: Path) -> Path:
    """Return the path in `directory` for the next game that is saved with F1."""
    return directory / f"save-{len(find_save_files(directory)) + 1:02d}.json"


def _sort_numbered_paths(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (len(path.name), path))


def _get_segment_stem(recording_directory: Path, trial: Trial) -> Path:
    directory = recording_directory / (PRACTICE_DIRECTORY if trial.practice else PLAY_DIRECTORY)
    return directory / f"trial-{trial.number:03d}_part"


def _find_started_segments(recording_directory: Path, trial: Trial) -> list[RecordedSegment]:
    stem = _get_segment_stem(recording_directory, trial)
    return [
        RecordedSegment(path)
        for path in _sort_numbered_paths(stem.parent.glob(f"{stem.name}-*.json"))
    ]


class SegmentWriter:
    """Creates the files of a trial's next segment, and appends to them."""

    def __init__(self, recording_directory: Path, trial: Trial, start: SegmentStart) -> None:
        stem = _get_segment_stem(recording_directory, trial)
        stem.parent.mkdir(exist_ok=True)
        # The PNG file is created first, so a writer that was killed has already reserved its
        # number.
        number = len(list(stem.parent.glob(f"{stem.name}-*.pngs"))) + 1
        self.segment = RecordedSegment(stem.with_name(f"{stem.name}-{number:02d}.json"))
        self._pngs = self.segment.pngs_file.open("xb")
        self._rows = self.segment.rows_file.open("xb")
        self._rows.write(f"{_HEADER}\n".encode())
        write_json(self.segment.start_file, start.model_dump(mode="json"))
        self._png_end = 0

    def add_frame(self, png: bytes) -> tuple[int, int]:
        """Append `png`, and return its start and end offset in bytes."""
        self._png_end += self._pngs.write(png)
        self._pngs.flush()
        return self._png_end - len(png), self._png_end

    def add_row(self, flip_s: float, end_s: float, result: ActionResult, waited: bool) -> None:
        """Append the row of the last frame, which was shown from `flip_s` to `end_s`.

        `result` is that of the action that ended it. `waited` is whether the game paused for a key.
        """
        integer_cells = "\t".join(str(int(value)) for value in (*result, waited, self._png_end))
        self._rows.write(f"{flip_s:.6f}\t{end_s:.6f}\t{integer_cells}\n".encode())
        self._rows.flush()

    def sync(self) -> None:
        """Flush both files to disk, so that they survive a power cut and not only a crash."""
        for file in (self._pngs, self._rows):
            os.fsync(file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pngs, self._rows:
            self._rows.flush()
            self.sync()
