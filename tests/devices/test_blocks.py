import re

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from external_data import get_external_data
from gazewave.core.stream import Channel, StreamHeader
from gazewave.devices.blocks import Block, FreezeDetector

pytestmark = pytest.mark.real_time("public")


def run_freeze_detector(values, kind, rate_hz, repeats_for_s, split_indices):
    channels = tuple(Channel(f"E{number}") for number in range(values.shape[1]))
    detector = FreezeDetector(StreamHeader("s", kind, channels, rate_hz, "double64"), repeats_for_s)
    parts = (part for part in np.split(np.arange(len(values)), split_indices) if len(part))
    blocks = [detector.process_block(Block(values[part], part / rate_hz)) for part in parts]
    return Block(*map(np.concatenate, zip(*blocks, strict=True)))


@given(
    st.lists(st.integers(0, 12), min_size=1, max_size=12),
    st.integers(0, 8),
    st.lists(st.integers(0, 150)).map(sorted),
)
def test_freeze_detector_with_any_block_split_blanks_long_repeats(
    repeats, max_repeat_count, split_indices
):
    runs = [*repeats, 0]
    values = np.repeat(np.arange(2.0 * len(runs)).reshape(-1, 2), np.add(runs, 1), axis=0)
    is_lost = np.concatenate([[False] + [run > max_repeat_count] * run for run in runs])
    block = run_freeze_detector(values, "EEG", 1, max_repeat_count, split_indices)
    np.testing.assert_array_equal(block.values, np.where(is_lost[:, None], np.nan, values))
    assert (block.time_s == np.arange(len(values))).all()


def test_freeze_detector_with_blink_or_flat_electrode_changes_nothing():
    blink = np.column_stack((np.full((100, 2), np.nan), np.ones(100)))
    flat = np.column_stack((np.zeros(100), np.arange(100)))
    for kind, values in (("Gaze", blink), ("EEG", flat)):
        np.testing.assert_array_equal(
            run_freeze_detector(values, kind, 60, 0.1, [30]).values, values
        )


def test_freeze_detector_on_real_eeg_blanks_only_the_frozen_end():
    values = (
        mne.io.read_raw(get_external_data("eeg/bci2000_64ch_blinks.edf"), verbose="error")
        .get_data()
        .T
    )
    block = run_freeze_detector(values, "EEG", 128, 0.1, range(0, len(values), 8))
    assert np.isnan(block.values[-63:]).all() and np.isfinite(block.values[:-63]).all()


def load_real_gaze(path):
    if path.suffix == ".asc":
        rows = re.findall(r"(?m)^\d+\s+(\S+)\s+(\S+)", path.read_text("latin-1"))
        return np.array([["nan" if v == "." else v for v in row] for row in rows], float)
    table = np.genfromtxt(path, names=True, delimiter="," if path.suffix == ".csv" else "\t")
    if "x_px" in table.dtype.names:
        xy = np.column_stack((table["x_px"], table["y_px"]))
        return np.where(xy.any(axis=1, keepdims=True), xy, np.nan)
    xy = np.column_stack((table["BPOGX"], table["BPOGY"]))
    return np.where(table["BPOGV"][:, None] == 1, xy, np.nan)


@pytest.mark.parametrize(
    ("name", "rate_hz"),
    [
        ("gazepoint/pyopengaze_2017.tsv", 60),
        ("eyelink/binoRemote250.asc", 250),
        ("eyelink/bino500_blinks.asc", 500),
        ("lund2013/TH34_img_Europe.csv", 500),
        ("eyelink/atari_pong.asc", 1000),
        ("eyelink/mono2000.asc", 2000),
    ],
)
def test_freeze_detector_on_real_gaze_changes_nothing(name, rate_hz):
    xy = load_real_gaze(get_external_data(name))
    block = run_freeze_detector(xy, "Gaze", rate_hz, 0.1, range(0, len(xy), 16))
    assert len(block.values) > max(100, len(xy) - 0.1 * rate_hz)
    np.testing.assert_array_equal(block.values, xy[: len(block.values)])
