"""Read an external Atari-HEAD trial, and resolve the metadata that its rows omit."""

import contextlib
import hashlib
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gazewave.analysis.atari.frame_averaging import is_frame_averaged
from gazewave.analysis.atari.frame_cache import PlayArrays
from gazewave.core.atari import ATARI_HEAD_DEGREE_PX, AtariSteps, AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json, write_json
from gazewave.core.progress import Progress
from gazewave.core.tables import parse_boolean
from gazewave.formats.atari.frames import TrialFrameReader
from gazewave.formats.atari.labels import TrialLabels, read_labels
from gazewave.formats.atari.layout import (
    META_FILE,
    SIMULATED,
    find_frames_path,
    find_metadata_row,
    list_parent_directories,
)
from gazewave.formats.atari.meta_data import parse_trial_metadata
from gazewave.formats.numbers import parse_decimal
from gazewave.protocols.atari.emulator import resolve_game_name
from gazewave.study.atari.imported import AtariImportSettings

Checksums = NDArray[np.uint32]


@dataclass(frozen=True)
class DecodedTrial:
    """A trial whose frames have been checked and decoded."""

    arrays: PlayArrays
    # The file name of each row's frame, and the number of frame files without a row.
    frame_names: list[str]
    unused_frame_count: int
    # (frames, 2): the checksum of each row's values, and that of its frame.
    checksums: Checksums


@dataclass(frozen=True)
class TrialFiles:
    """A trial's rows, its archive or directory of frames, and its row of `meta_data.csv`."""

    rows: TrialLabels
    frames_path: Path
    metadata_path: Path | None
    metadata_row: dict[str, str]

    @classmethod
    def from_rows_file(
        cls, rows_path: Path, explicit_frame_paths: Sequence[Path] = ()
    ) -> TrialFiles:
        """Read `rows_path`, and find its frames, which may be among `explicit_frame_paths`."""
        rows = read_labels(rows_path)
        return cls(
            rows, find_frames_path(rows, explicit_frame_paths), *find_metadata_row(rows_path)
        )

    def resolve_game(self, settings: AtariImportSettings) -> str:
        """Return the game from `settings`, the metadata or a directory name, or else ""."""
        values_by_source = (
            {"the setting game": resolve_game_name(settings.game)} if settings.game else {}
        )
        if name := self._get_cell("gamename", "game_name", "game"):
            try:
                values_by_source[str(self.metadata_path)] = resolve_game_name(name)
            except GazewaveError as error:
                raise GazewaveError(f"{self.metadata_path}: {error}") from None
        # A directory can have any name, so it is ignored if the other two sources give the game.
        if len(values_by_source) < 2:
            for directory in list_parent_directories(self.rows.path)[:2]:
                with contextlib.suppress(GazewaveError):
                    values_by_source[f"the name of its directory {directory}"] = resolve_game_name(
                        directory.name
                    )
                    break
        return self._require_agreement("game", values_by_source) or ""

    def resolve_averaging(self, settings: AtariImportSettings) -> bool | None:
        """Return whether frames are averaged according to `settings` or the metadata, else None."""
        values_by_source = {"the setting averaged": settings.averaged}
        values_by_source[str(self.metadata_path)] = self._get_boolean("frame_averaging")
        return self._require_agreement(
            "colour averaging", {k: v for k, v in values_by_source.items() if v is not None}
        )

    @property
    def simulated(self) -> bool:
        """Whether the frame ids or the metadata mark the trial as simulated."""
        return SIMULATED in self.rows.prefix.lower() or bool(self._get_boolean(SIMULATED))

    @property
    def degree_px(self) -> tuple[float, float]:
        """Frame pixels per degree, horizontally and vertically. The default is Atari-HEAD's."""
        if not any(cells := [self._get_cell(f"degree_{axis}_px") for axis in "xy"]):
            return ATARI_HEAD_DEGREE_PX
        with contextlib.suppress(ValueError):
            horizontal, vertical = map(parse_decimal, cells)
            if 0.01 < horizontal < 1000 and 0.01 < vertical < 1000:
                return horizontal, vertical
        raise GazewaveError(
            f"{self.metadata_path}: degree_x_px and degree_y_px must be numbers of pixels."
        )

    def decode_frames(
        self, directory: Path, game: str, averaged: bool | None, progress: Progress
    ) -> DecodedTrial:
        """Check and decode all frames of `game` into `directory`, unless they are there.

        If `averaged` is None, it is inferred from the frames. Decoding is reported to `progress`.
        """
        steps = self.rows.steps
        manifest_path = directory.with_suffix(".json")
        trial = AtariTrial(
            name=self.frames_path.name,
            identity="",
            origin="imported",
            game=game,
            participant=self.rows.prefix.removeprefix("sub-").partition("_")[0],
            simulated=self.simulated,
            frames=len(steps),
            degree_px=self.degree_px,
        )
        arrays = PlayArrays(
            trial, directory, parse_trial_metadata(self.metadata_row, self.rows.frame_numbers)
        )
        if not (manifest_path.exists() and arrays.is_complete):
            shutil.rmtree(directory, ignore_errors=True)
            frames = TrialFrameReader(self.frames_path, self.rows)
            frame_checksums = list[int]()
            PlayArrays.create(
                trial, directory, steps, _collect_checksums(frames, frame_checksums), progress
            )
            write_json(
                manifest_path, [frames.file_names, frames.unused_count, frame_checksums], None
            )
        names, unused_count, frame_checksums = read_json(manifest_path)
        checksums = np.column_stack((compute_row_checksums(steps), frame_checksums)).astype("<u4")
        if averaged is None:
            averaged = is_frame_averaged(arrays.picture, len(steps))
        updates = {"identity": hashlib.sha256(checksums.data).hexdigest(), "averaged": averaged}
        arrays = replace(arrays, play=trial.model_copy(update=updates))
        return DecodedTrial(arrays, names, unused_count, checksums)

    def _get_cell(self, *keys: str) -> str:
        cell = next((self.metadata_row[key] for key in keys if key in self.metadata_row), "")
        return "" if cell.lower() in ("null", "n/a") else cell

    def _get_boolean(self, key: str) -> bool | None:
        if (cell := self._get_cell(key)) and parse_boolean(cell) is None:
            raise GazewaveError(
                f"{self.metadata_path}: {key} is {cell!r:.40}. Write TRUE or FALSE."
            )
        return parse_boolean(cell)

    def _require_agreement[T](self, description: str, values_by_source: dict[str, T]) -> T | None:
        if len(set(values_by_source.values())) > 1:
            claims = ", but ".join(
                f"{str(value).lower()} by {source}" for source, value in values_by_source.items()
            )
            raise GazewaveError(
                f"{self.rows.path}: its {description} is {claims}. Correct one of them."
            )
        return next(iter(values_by_source.values()), None)

    def make_missing_game_error(self) -> GazewaveError:
        """Return the error for a trial whose game is unknown."""
        return GazewaveError(
            f"{self.rows.path} does not say which game it is, and neither does a {META_FILE} or "
            "its directory's name. Give the Atari game, such as ms_pacman (--set game=ms_pacman)."
        )


def compute_row_checksums(steps: AtariSteps) -> Checksums:
    """Return the CRC-32 of each row of `steps`, including its gaze samples."""
    columns = (steps.episode, steps.action, steps.score, steps.reward, steps.duration_ms)
    # NaN and zero each have several bit patterns, so they are normalized.
    table = (np.nan_to_num(np.column_stack(columns), nan=-1e300) + 0.0).astype("<f8")
    gaze = (np.asarray(steps.gaze_px) + 0.0).astype("<f4")
    starts = steps.gaze_starts.tolist()
    pairs = zip(table, starts, starts[1:], strict=False)
    checksums = [zlib.crc32(row.tobytes() + gaze[start:end].tobytes()) for row, start, end in pairs]
    return np.array(checksums, np.uint32)


def _collect_checksums(pngs: Iterable[bytes], checksums: list[int]) -> Iterator[bytes]:
    for png in pngs:
        # Not a CRC, which cannot distinguish PNG chunks that end in their own CRC.
        checksums.append(int.from_bytes(hashlib.sha256(png).digest()[:4]))
        yield png
