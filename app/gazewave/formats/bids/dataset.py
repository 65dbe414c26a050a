"""Write BIDS datasets: raw EEG through mne-bids, and eye tracking as physio tables.

Files are generated from the samples, so no name or date in a source file's header is exported.
BIDS requires a constant rate, so each signal is placed on a regular grid and its gaps are filled.
"""

import gzip
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import mne
import mne_bids
import numpy as np
import pandas as pd

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json, write_atomically, write_json, write_table
from gazewave.core.geometry import Array, Screen
from gazewave.core.sample_grid import MAX_FILLED_S, SampleGrid, make_sample_grid
from gazewave.core.signals import TOP_LEFT, Eeg, GazeSignal
from gazewave.formats.bids.events import BOUNDARY_LABEL, SKIP_LABEL
from gazewave.formats.bids.gaze import ON_SCREEN_DESCRIPTION

# The first version that defines eye tracking.
_BIDS_VERSION = "1.11.0"
_RATE_TOLERANCE = 1e-3
# The resolution that mne-bids puts in a BrainVision header.
_STEPS_PER_UV = 10.0
_BLOCK_SAMPLE_COUNT = 16_384
# By `GazeSignal.pupil_unit`: the description and the unit in the sidecar.
_PUPIL_COLUMNS = {
    "mm": ("Pupil diameter.", "mm"),
    "px": ("Pupil diameter, in the camera's picture.", "pixel"),
    "area": ("Pupil area.", "arbitrary"),
    "diameter": ("Pupil diameter.", "arbitrary"),
}
# A longer step between gaze samples is a gap.
_MAX_GAZE_STEP_SAMPLES = 1.75


class BidsRun(NamedTuple):
    """The signals and events of one run to export."""

    participant: str
    session: str
    task: str
    run: int
    eeg: Eeg | None
    # The reason for each bad channel, by its label.
    bad_channels: Mapping[str, str]
    # On the EEG's clock, with its detected eye events.
    gaze: GazeSignal | None
    screen: Screen | None
    # Each has onset and duration in seconds, trial_type, and any of `column_descriptions`.
    events: Sequence[dict[str, Any]]
    column_descriptions: Mapping[str, str]
    simulated: bool


def write_run(root: Path, run: BidsRun) -> None:
    """Write the EEG, gaze and events of `run` into the dataset at `root`."""
    path = mne_bids.BIDSPath(
        subject=run.participant,
        session=run.session,
        task=run.task,
        run=f"{run.run:02d}",
        datatype="eeg" if run.eeg else "beh",
        root=root,
    )
    stem = path.directory / path.basename
    events = [dict(event) for event in run.events]
    # Validate both signals before any file is written.
    gaze_grid = _make_gaze_grid(run.gaze) if run.gaze else None
    if eeg := run.eeg:
        grid = _make_grid(eeg.time_s, eeg.gaps, eeg.rate_hz)
        _write_eeg(path, eeg, grid, run.bad_channels)
        if run.simulated:
            with Path(f"{stem}_eeg.vhdr").open("a", encoding="utf-8") as header:
                header.write("Simulated=true\n")
        gap_rows = _make_gap_rows(grid, eeg.gaps)
    else:
        assert run.gaze is not None
        # Without EEG, this grid only makes times relative to the first gaze sample.
        grid = SampleGrid(run.gaze.time_s[:1], np.zeros(1), 1.0)
        gap_rows = []
    sidecar: dict[str, Any] = {
        name: {"Description": text} for name, text in run.column_descriptions.items()
    }
    if run.gaze and gaze_grid:
        _write_gaze(stem, run, run.gaze, gaze_grid, grid)
    if run.screen:
        sidecar["StimulusPresentation"] = _make_stimulus_presentation(run.screen)
    elif run.gaze and run.gaze.screen_px:
        sidecar["StimulusPresentation"] = {
            "ScreenOrigin": list(TOP_LEFT),
            "ScreenResolution": list(run.gaze.screen_px),
        }
    onsets_s = grid.convert_times(np.array([event["onset"] for event in events], float)).tolist()
    rows = [event | {"onset": onset_s} for event, onset_s in zip(events, onsets_s, strict=True)]
    rows = sorted(rows + gap_rows, key=lambda row: row["onset"])
    columns = dict.fromkeys(("onset", "duration", "trial_type", *run.column_descriptions))
    write_table(Path(f"{stem}_events.tsv"), list(columns), rows)
    write_json(Path(f"{stem}_events.json"), {"TaskName": run.task, **sidecar})


def write_dataset_metadata(
    root: Path,
    name: str,
    readme: str,
    participants: Sequence[dict[str, Any]],
    column_descriptions: dict[str, Any],
) -> None:
    """Write the top-level files of the dataset `name` at `root`, including `readme`.

    `participants` are the rows of participants.tsv, and `column_descriptions` is its sidecar.
    Call this after `write_run`, because it replaces the files that mne-bids has written.
    """
    generated_by = {"Name": "gazewave", "Version": metadata.version("gazewave")}
    description = {
        "Name": name,
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "raw",
        "GeneratedBy": [generated_by],
    }
    write_json(root / "dataset_description.json", description)
    write_atomically(root / "README", readme)
    write_table(root / "participants.tsv", ("participant_id", *column_descriptions), participants)
    write_json(root / "participants.json", column_descriptions)
    for lock in root.rglob("*.lock"):
        lock.unlink()


def _make_grid(time_s: Array, gaps: Array, nominal_hz: float) -> SampleGrid:
    """Return the grid of a BIDS file, whose rate is the measured one if `nominal_hz` is wrong."""
    steps_s = np.diff(time_s)
    if steps_s[gaps - 1].sum() > MAX_FILLED_S:
        raise GazewaveError(f"Its pauses add up to over {MAX_FILLED_S // 3600} hours.")
    periods_s = np.delete(steps_s, gaps - 1)
    measured_hz = 1 / periods_s.mean() if len(periods_s) else nominal_hz
    is_nominal = abs(measured_hz / nominal_hz - 1) < _RATE_TOLERANCE
    return make_sample_grid(
        time_s, gaps, float(nominal_hz if is_nominal else round(measured_hz, 4))
    )


def _make_gap_rows(grid: SampleGrid, gaps: Array) -> list[dict[str, Any]]:
    """Return an event for each of `gaps`: the filled samples, or a boundary if there are none."""
    return [
        {
            "onset": (int(last_index) + 1) / grid.rate_hz,
            "duration": int(next_index - last_index - 1) / grid.rate_hz,
            "trial_type": SKIP_LABEL if next_index - last_index > 1 else BOUNDARY_LABEL,
        }
        for last_index, next_index in zip(grid.indices[gaps - 1], grid.indices[gaps], strict=True)
    ]


def _write_eeg(
    path: mne_bids.BIDSPath, eeg: Eeg, grid: SampleGrid, bad_channels: Mapping[str, str]
) -> None:
    """Write `eeg` as BrainVision.

    mne-bids writes only the metadata, because it would make five copies of the samples.
    """
    with mne.use_log_level("ERROR"):
        info = mne.create_info(list(eeg.labels), grid.rate_hz, list(eeg.kinds))
        # MNE gives a misc channel no unit, and the header must state microvolts for every one.
        for channel in info["chs"]:
            channel["unit"] = mne.io.constants.FIFF.FIFF_UNIT_V
        # Two placeholder samples. The data file is overwritten below.
        raw = mne.io.RawArray(np.zeros((len(eeg.labels), 2)), info)
        mne_bids.write_raw_bids(
            raw, path, format="BrainVision", allow_preload=True, verbose="ERROR"
        )
        if bad_channels:
            names = list(bad_channels)
            reasons = list(bad_channels.values())
            mne_bids.mark_channels(
                path, ch_names=names, status="bad", descriptions=reasons, verbose="ERROR"
            )
    stem = path.directory / path.basename
    sample_count = grid.sample_count
    with Path(f"{stem}_eeg.eeg").open("wb") as file:
        for start in range(0, sample_count, _BLOCK_SAMPLE_COUNT):
            block = np.zeros(
                (min(_BLOCK_SAMPLE_COUNT, sample_count - start), len(eeg.labels)), "<f4"
            )
            span = slice(*np.searchsorted(grid.indices, (start, start + len(block))))
            block[grid.indices[span] - start] = eeg.values_uv[:, span].T * _STEPS_PER_UV
            file.write(block.data)
    sidecar = Path(f"{stem}_eeg.json")
    metadata = read_json(sidecar) | {"RecordingDuration": (sample_count - 1) / grid.rate_hz}
    if eeg.epoch_window_s:
        start_s, end_s = eeg.epoch_window_s
        metadata["RecordingType"] = "epoched"
        metadata["EpochLength"] = end_s - start_s + 1 / grid.rate_hz
        # BIDS has no key for an epoch's position relative to its event.
        metadata["EpochWindow"] = [start_s, end_s]
    write_json(sidecar, metadata)


def _make_gaze_grid(gaze: GazeSignal) -> SampleGrid:
    gaps = np.flatnonzero(np.diff(gaze.time_s) > _MAX_GAZE_STEP_SAMPLES / gaze.rate_hz) + 1
    return _make_grid(gaze.time_s, gaps, gaze.rate_hz)


def _write_gaze(
    stem: Path, run: BidsRun, gaze: GazeSignal, gaze_grid: SampleGrid, eeg_grid: SampleGrid
) -> None:
    time_s = eeg_grid.convert_times(gaze.time_s)
    unit = "pixel" if gaze.unit == "px" else "screen fraction"
    # The values, description and unit of each column.
    columns = {
        "x_coordinate": (gaze.x, "From the screen's left edge.", unit),
        "y_coordinate": (gaze.y, "From the screen's top edge.", unit),
    }
    if gaze.pupil is not None:
        columns["pupil_size"] = (
            gaze.pupil,
            *_PUPIL_COLUMNS.get(gaze.pupil_unit, _PUPIL_COLUMNS["diameter"]),
        )
    all_indices = np.arange(gaze_grid.indices[-1] + 1)
    table = pd.DataFrame({name: column[0] for name, column in columns.items()}, gaze_grid.indices)
    table = table.reindex(all_indices)
    table.insert(0, "timestamp", np.interp(all_indices, gaze_grid.indices, time_s))
    rate_hz = round(all_indices[-1] / np.ptp(time_s), 6) if all_indices[-1] else gaze.rate_hz
    coordinate_description = ON_SCREEN_DESCRIPTION
    if gaze.screen_px:
        coordinate_description += f" It has {gaze.screen_px[0]} by {gaze.screen_px[1]} pixels."
    sidecar = {
        "SamplingFrequency": rate_hz,
        "StartTime": round(float(time_s[0]), 6),
        "Columns": list(table),
        "PhysioType": "eyetrack",
        "TaskName": run.task,
        "Simulated": run.simulated,
        "RecordedEye": gaze.eye if gaze.eye in ("left", "right") else "cyclopean",
        # BIDS allows gaze-on-screen only with the complete screen geometry.
        "SampleCoordinateSystem": "gaze-on-screen" if run.screen else "custom",
        "SampleCoordinateSystemDescription": coordinate_description,
        "TimestampCorrections": [correction.text for correction in gaze.corrections],
        "timestamp": {"Description": "On the clock of the events' onsets.", "Units": "s"},
        **{
            name: {"Description": text, "Units": column_unit}
            for name, (_, text, column_unit) in columns.items()
        },
    }
    _write_compressed_table(Path(f"{stem}_recording-eye1_physio"), table, sidecar)
    if gaze.events:
        kinds, onsets_s, durations_s, *_ = zip(*gaze.events, strict=True)
        table = pd.DataFrame(
            {
                "onset": eeg_grid.convert_times(np.array(onsets_s)),
                "duration": durations_s,
                "trial_type": kinds,
            }
        )
        sidecar = {
            "Columns": list(table),
            "TaskName": run.task,
            "Description": "Eye events. A pso is a post-saccadic oscillation.",
            "OnsetSource": "timestamp",
        }
        _write_compressed_table(Path(f"{stem}_recording-eye1_physioevents"), table, sidecar)


def _write_compressed_table(stem: Path, table: pd.DataFrame, sidecar: dict[str, Any]) -> None:
    text = table.round(6).to_csv(
        sep="\t", header=False, index=False, na_rep="n/a", lineterminator="\n"
    )
    # By default, the gzip header would contain today's date.
    write_atomically(Path(f"{stem}.tsv.gz"), gzip.compress(text.encode(), compresslevel=3, mtime=0))
    write_json(Path(f"{stem}.json"), sidecar)


def _make_stimulus_presentation(screen: Screen) -> dict[str, Any]:
    return {
        "ScreenOrigin": list(TOP_LEFT),
        "ScreenResolution": [screen.width_px, screen.height_px],
        "ScreenDistance": round(screen.distance_cm / 100, 4),
        "ScreenSize": [round(cm / 100, 4) for cm in (screen.width_cm, screen.height_cm)],
    }
