from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from external_data import get_external_data
from gazewave.devices.eyelink import edf_transfer as edf
from gazewave.devices.eyelink.samples import EyeLinkSampleReader
from gazewave.simulation.eyelink_host import FakeEyeData, FakeSample
from gazewave.simulation.eyelink_pylink import FakePylink
from gazewave.streams import lsl

pytestmark = pytest.mark.real_time("public")

EYE = FakeEyeData(400.0, 300.0, 900.0)


class FractionalTimeSample(FakeSample):
    def getTime(self):
        return self.time_ms


class UnflaggedSample(FakeSample):
    def getFlags(self):
        return 0


def read_samples(samples, rate_hz, tracker_us=-1.0):
    queue = samples[::-1]
    link = SimpleNamespace(
        getNextData=lambda: FakePylink.SAMPLE_TYPE if queue else 0,
        getFloatData=queue.pop,
        trackerTimeUsec=lambda: tracker_us,
    )
    return EyeLinkSampleReader(FakePylink, link, rate_hz, (800, 600)).read_samples()


@given(
    st.sampled_from([250, 500, 1000, 2000]),
    st.sampled_from([FakeSample, FractionalTimeSample]),
    st.integers(0, 2**32 - 10**5),
    st.lists(st.integers(1, 50), min_size=1),
)
def test_counter_with_any_clock_phase_shows_each_gap(rate_hz, sample_type, start_ms, steps):
    times_ms = start_ms + np.cumsum([0, *steps]) * 1000 / rate_hz
    values, time_s = read_samples([sample_type(time_ms, EYE) for time_ms in times_ms], rate_hz)
    assert np.diff(values[:, -2]).tolist() == steps
    assert np.diff(time_s) * rate_hz == pytest.approx(steps, abs=1e-3)


def test_repeated_timestamp_without_flag_is_half_a_millisecond_later():
    values, _ = read_samples([UnflaggedSample(ms, EYE) for ms in (5, 6, 6, 7, 7)], 2000)
    assert values[:, -2].tolist() == [10, 12, 13, 14, 15]


@pytest.mark.parametrize(
    ("name", "rate_hz"), [("mono2000", 2000), ("bino500_blinks", 500), ("binoRemote250", 250)]
)
def test_counter_on_real_timestamps_increments_by_one(name, rate_hz):
    recording = get_external_data(f"eyelink/{name}.asc").read_text().split("\nSTART")[1]
    times_ms = [int(line.split()[0]) for line in recording.splitlines() if line[:1].isdigit()]
    values, _ = read_samples([UnflaggedSample(time_ms, EYE) for time_ms in times_ms], rate_hz)
    assert len(values) > 1000 and set(np.diff(values[:, -2])) == {1}


@pytest.mark.parametrize(("tracker_us", "age_s"), [(9e6, 2), (-1, 0), (4e12, 0)])
def test_timestamp_with_plausible_sample_age_is_backdated(tracker_us, age_s):
    before_s = lsl.now_s()
    (timestamp_s,) = read_samples([FakeSample(7000, EYE)], 1000, tracker_us).time_s
    assert before_s <= timestamp_s + age_s <= lsl.now_s()


@given(st.text(), st.integers(1, 300))
def test_split_message_with_any_text_fits_the_limits(text, repeat_count):
    parts = [f"-99999999 {part}" for part in edf.split_message(text * repeat_count)]
    assert all(len(part) <= 130 and part.isascii() and part.isprintable() for part in parts)
    assert len(parts) <= 8 and (len(text * repeat_count) <= 920 or parts[-1].endswith("[cut]"))


def test_edf_names_are_valid_and_unique():
    names = list(islice(edf.generate_edf_names("P01_0001"), 1000))
    assert names[0] == "P01_0001.edf" and len(set(names)) == 1000
    assert {len(name) for name in names} == {12}


@pytest.mark.parametrize("size", [100, 0, RuntimeError("Link terminated")])
def test_incomplete_download_leaves_no_file(tmp_path, size):
    def receive_file(src, dest):
        Path(dest).write_text("half")
        if isinstance(size, Exception):
            raise size
        return size

    result = edf.download_files(SimpleNamespace(receiveDataFile=receive_file), ["A.edf"], tmp_path)
    assert (result["files"], len(result["failed"]), list(tmp_path.iterdir())) == ([], 1, [])


def test_staging_directory_has_the_permissions_of_the_recording(tmp_path):
    """On Windows, a file keeps the permissions of the directory in which it was created."""
    modes, directory = [], tmp_path / "recording"

    def receive_file(src, dest):
        modes.append(Path.cwd().stat().st_mode)
        return Path(dest).write_bytes(b"whole")

    result = edf.download_files(SimpleNamespace(receiveDataFile=receive_file), ["A.edf"], directory)
    assert (result["files"], modes) == (["A.edf"], [directory.stat().st_mode])
    assert [path.name for path in directory.iterdir()] == ["A.edf"]
