"""One XDF file whose streams are on different clocks."""

import json

import numpy as np
import pytest

from external_data import get_external_data
from gazewave.analysis.preprocessing.imported_recording import align_imported_files
from gazewave.cli.main import main
from gazewave.core.errors import GazewaveError
from gazewave.formats.registry import describe_file, read_signals
from gazewave.study.sourcedata.imported import ImportMetadata
from synthetic_ocular_eeg import START_S, OcularScenario, simulate_eeg_and_gaze
from xdf_files import make_stream, write_streams

UNIX_OFFSET_S = 1_700_000_000.25
ONSETS_S = START_S + 2 + np.arange(12) ** 1.6


@pytest.fixture(scope="module")
def streams():
    eeg, gaze = simulate_eeg_and_gaze(
        OcularScenario(duration_s=60, channel_count=8, eye_uv_per_deg=8)
    )
    position = [("x", "ScreenX", "pixels"), ("y", "ScreenY", "pixels")]
    return {
        "amp": make_stream("amp", "EEG", eeg.labels, eeg.values_uv.T, eeg.time_s, 250),
        "eye": make_stream("eye", "Gaze", position, np.c_[gaze.x, gaze.y], gaze.time_s, 60),
        "stim": make_stream("stim", "Markers", ["1"], [["1"], ["2"]] * 6, ONSETS_S),
    }


@pytest.fixture
def write_file(tmp_path, streams):
    """Return a function that writes the named streams, each with its clock error in seconds."""

    def write(has_offsets=True, **errors_s):
        selected = [
            streams[name]._replace(clock_error_s=error_s) for name, error_s in errors_s.items()
        ]
        return write_streams(tmp_path / "a.xdf", *selected, has_offsets=has_offsets)

    return write


def import_file(path, **settings):
    return align_imported_files([read_signals(path)], ImportMetadata(**settings))


def get_onsets_s(aligned):
    """Return the trial onsets as if the EEG began at `START_S`."""
    return [trial.onset_s - aligned.eeg.time_s[0] + START_S for trial in aligned.trials]


@pytest.mark.parametrize("has_offsets", [True, False])
@pytest.mark.parametrize("error_s", [UNIX_OFFSET_S, -START_S])
@pytest.mark.parametrize("odd_name", ["amp", "stim"])
def test_import_markers_on_another_clock_gives_no_trials(
    write_file, odd_name, error_s, has_offsets
):
    path = write_file(has_offsets, **{"amp": 0, "stim": 0} | {odd_name: error_s})
    aligned = import_file(path)
    assert [trial.trial.condition for trial in aligned.trials] == ["whole"] and not aligned.markers
    for text in (" ".join(aligned.notes), " ".join(describe_file(path).warnings)):
        assert "different clocks" in text and "clock_offsets" in text
        assert "the recorder's LSL clock" in text
        assert ("Unix time" if error_s > 0 else "the sender's own clock") in text
    with pytest.raises(GazewaveError, match="clock_offsets=stim:SECONDS"):
        import_file(path, trial_markers=("1", "2"))


def test_import_clocks_that_partly_overlap_are_distinguished(write_file):
    aligned = import_file(write_file(amp=-45, stim=0))
    assert not aligned.markers and "different clocks" in aligned.notes[0]


@pytest.mark.parametrize(
    ("odd_name", "entry"), [("amp", "AMP:-{}"), ("amp", "stim:{}"), ("stim", "stim:-{}")]
)
def test_import_clock_offsets_give_exact_onsets(write_file, odd_name, entry):
    path = write_file(**{"amp": 0, "stim": 0} | {odd_name: UNIX_OFFSET_S})
    aligned = import_file(path, clock_offsets=(entry.format(UNIX_OFFSET_S),))
    assert get_onsets_s(aligned) == pytest.approx(ONSETS_S, abs=1e-4)
    assert aligned.has_exact_onsets


@pytest.mark.parametrize(
    ("entry", "cause"),
    [("amp:5", "do not overlap"), ("other:5", "amp and stim"), ("amp:nan", "STREAM:SECONDS")],
)
def test_import_wrong_clock_offsets_are_refused(write_file, entry, cause):
    with pytest.raises(GazewaveError, match=cause):
        import_file(write_file(amp=UNIX_OFFSET_S, stim=0), clock_offsets=(entry,))


def test_import_start_times_give_trials_but_no_exact_onsets(write_file):
    aligned = import_file(write_file(amp=UNIX_OFFSET_S, stim=0), align="start-times")
    assert get_onsets_s(aligned) == pytest.approx(ONSETS_S, abs=0.5)
    assert not aligned.has_exact_onsets


def test_import_trigger_channel_aligns_markers_and_bad_segments(tmp_path, streams):
    amp = streams["amp"]
    codes = np.zeros(len(amp.time_s))
    codes[np.searchsorted(amp.time_s, ONSETS_S)] = [1, 2] * 6
    values = np.c_[amp.values[:, 0], codes]
    bad_markers = [["BAD_motion_start"], ["BAD_motion_end"]]
    path = write_streams(
        tmp_path / "a.xdf",
        make_stream(
            "amp", "EEG", ["Cz", "Trigger"], values, amp.time_s, 250, clock_error_s=UNIX_OFFSET_S
        ),
        make_stream("stim", "Markers", ["1"], [["go"], ["stop"]] * 6, ONSETS_S),
        make_stream("notes", "Markers", ["1"], bad_markers, [START_S + 20, START_S + 23]),
    )
    aligned = import_file(path, trial_markers=("go", "stop"))
    assert get_onsets_s(aligned) == pytest.approx(ONSETS_S, abs=0.004)
    (segment,) = aligned.eeg.bad_segments
    assert (segment.onset_s - aligned.eeg.time_s[0], segment.duration_s) == pytest.approx(
        (20, 3), abs=0.004
    )


@pytest.mark.parametrize("odd_name", ["amp", "eye"])
def test_import_and_sync_saccades_align_gaze(write_file, streams, odd_name, capsys):
    path = write_file(**{"amp": 0, "eye": 0, "stim": 0} | {odd_name: UNIX_OFFSET_S})
    aligned = import_file(path)
    gaze_time_s = aligned.gaze.time_s - aligned.eeg.time_s[0] + START_S
    np.testing.assert_allclose(gaze_time_s, streams["eye"].time_s, atol=0.005, rtol=0)
    assert get_onsets_s(aligned) == pytest.approx(ONSETS_S, abs=0.005)
    assert main(["sync", str(path), "--json"]) == 0
    expected_s = UNIX_OFFSET_S if odd_name == "eye" else -UNIX_OFFSET_S
    assert json.loads(capsys.readouterr().out)["offset_s"] == pytest.approx(expected_s, abs=0.005)


def test_import_streams_all_on_unix_time_keep_their_timestamps(write_file):
    aligned = import_file(write_file(amp=UNIX_OFFSET_S, stim=UNIX_OFFSET_S))
    assert get_onsets_s(aligned) == pytest.approx(ONSETS_S, abs=1e-4)
    assert not aligned.notes


def test_read_unix_time_of_two_computers_is_two_clocks(tmp_path, streams):
    amp, stim = (streams[name]._replace(clock_error_s=UNIX_OFFSET_S) for name in ("amp", "stim"))
    signals = read_signals(write_streams(tmp_path / "a.xdf", amp, stim._replace(hostname="other")))
    assert [clock.stream_names for clock in signals.clocks] == [("amp",), ("stim",)]


@pytest.mark.parametrize("has_offsets", [True, False])
def test_read_streams_that_start_late_or_restart_are_on_one_clock(tmp_path, streams, has_offsets):
    amp, eye = streams["amp"], streams["eye"]
    later = [stream._replace(time_s=stream.time_s + 200) for stream in (amp, eye)]
    path = write_streams(tmp_path / "a.xdf", amp, *later, streams["stim"], has_offsets=has_offsets)
    signals = read_signals(path)
    assert not signals.clocks and len(signals.events) == 12


def test_import_unix_timestamps_case_is_aligned_by_reported_estimate():
    path = get_external_data("cases/unix_stamps.xdf")
    assert "it is 1699999000 s" in " ".join(import_file(path).notes)
    aligned = import_file(path, clock_offsets=("stim:1699999000",))
    assert len(aligned.trials) == 12 and aligned.has_exact_onsets
    assert aligned.trials[0].onset_s - aligned.eeg.time_s[0] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("error_s", [0, UNIX_OFFSET_S])
def test_import_code_sent_as_trigger_and_marker_is_one_trial(tmp_path, streams, error_s):
    time_s = streams["amp"].time_s
    values = np.zeros((len(time_s), 2))
    values[np.searchsorted(time_s, ONSETS_S), 1] = [1, 2] * 6
    amp = make_stream("amp", "EEG", ["Cz", "Trigger"], values, time_s, 250, clock_error_s=error_s)
    aligned = import_file(write_streams(tmp_path / "a.xdf", amp, streams["stim"]))
    assert get_onsets_s(aligned) == pytest.approx(ONSETS_S, abs=0.005)
