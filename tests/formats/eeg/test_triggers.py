"""Trigger channels: scaling, idle inputs and analog signals."""

import mne
import numpy as np
import pytest

import synthetic_eeg as synthetic
from gazewave.formats.eeg.channels import detect_trigger_events
from gazewave.formats.registry import read_signals

EEG = synthetic.make_microvolts(2)
EXPECTED_EVENTS = [(0.8, "1"), (1.6, "2"), (2.8, "1"), (3.2, "2")]


def make_codes():
    codes = np.zeros(1000, int)
    for onset_s, label in EXPECTED_EVENTS:
        codes[round(250 * onset_s) :][:10] = int(label)
    return codes


def write_edf(path, label, digital, **options):
    return synthetic.write_edf(path, np.vstack((EEG, digital)), ("Cz", "Pz", label), **options)


def read_codes(path):
    events = read_signals(path).events
    return [(round(event.onset_s, 6), event.label) for event in events if event.label.isdecimal()]


@pytest.mark.parametrize("suffix", [".bdf", ".edf"])
@pytest.mark.parametrize("label", ["Status", "Trigger"])
@pytest.mark.parametrize("physical_range", [(-3276.8, 3276.7), (-3000, 3000), (-1, 1)])
def test_trigger_channel_with_eeg_calibration_gives_digital_codes(
    tmp_path, suffix, label, physical_range
):
    path = write_edf(
        tmp_path / f"a{suffix}", label, make_codes(), physical_ranges={label: physical_range}
    )
    assert read_codes(path) == EXPECTED_EVENTS


@pytest.mark.parametrize("physical_range", [(-187500, 187500), (-262144, 262143)])
def test_calibrated_status_equals_mne(tmp_path, physical_range):
    codes = 32 * make_codes()
    path = write_edf(
        tmp_path / "a.bdf", "Status", codes, physical_ranges={"Status": physical_range}
    )
    expected = mne.find_events(mne.io.read_raw(path, verbose="ERROR"), verbose="ERROR")
    assert len(expected) == 4
    assert read_codes(path) == [(index / 250, str(code)) for index, _, code in expected]


@pytest.mark.parametrize(("suffix", "digital_max"), [(".edf", 2**15 - 1), (".bdf", 2**23 - 1)])
@pytest.mark.parametrize("label", ["Status", "Marker"])
def test_trigger_channel_scaled_by_exporter_gives_physical_codes(
    tmp_path, suffix, digital_max, label
):
    digital = (make_codes() / 255 * 2 * digital_max - digital_max).round()
    path = write_edf(tmp_path / f"a{suffix}", label, digital, physical_ranges={label: (0, 255)})
    assert read_codes(path) == EXPECTED_EVENTS


@pytest.mark.parametrize("suffix", [".bdf", ".edf"])
@pytest.mark.parametrize("idle_bits", [0xFF00, 0xF800, 0x0100, 0xFFF0, 0x1CFF00])
def test_status_with_idle_inputs_gives_codes_without_them(tmp_path, suffix, idle_bits):
    path = write_edf(tmp_path / f"a{suffix}", "Status", make_codes() | idle_bits)
    assert read_codes(path) == EXPECTED_EVENTS


@pytest.mark.parametrize(
    ("levels", "expected_labels"),
    [
        pytest.param([65280, 65281, 65280, 65024, 65280, 65282, 65280], "1 256 2", id="button"),
        pytest.param([65535, 65283, 65535, 65289, 65535], "3 9", id="low byte rests at 255"),
        pytest.param([65535, 3, 65535, 9, 65535], "3 9", id="both bytes driven"),
        pytest.param([0, 257, 0, 258, 0], "257 258", id="16-bit codes"),
    ],
)
def test_trigger_events_with_high_byte_removes_only_idle_inputs(levels, expected_labels):
    codes = np.repeat(levels, [50, 5] * (len(levels) // 2) + [50])
    events = detect_trigger_events(np.arange(len(codes)) / 250, codes)
    assert [event.label for event in events] == expected_labels.split()


@pytest.mark.parametrize(
    ("levels", "expected_labels"),
    [([65281, 65282, 65283, 65284], "2 3 4"), ([1001, 1002, 1003, 1004], "1002 1003 1004")],
)
def test_trigger_events_with_sustained_codes_removes_only_a_full_high_byte(levels, expected_labels):
    events = detect_trigger_events(np.arange(200) / 250, np.repeat(levels, 50))
    assert [event.label for event in events] == expected_labels.split()


def test_status_with_zero_padded_end_gives_no_event_for_the_idle_level(tmp_path):
    status = make_codes() | 0xFF00
    status[-50:] = 0
    assert read_codes(write_edf(tmp_path / "a.bdf", "Status", status)) == EXPECTED_EVENTS


def test_trigger_channel_at_another_rate_gives_events(tmp_path):
    path = write_edf(tmp_path / "a.edf", "Marker", make_codes(), slow_labels=["Marker"])
    assert read_codes(path) == EXPECTED_EVENTS
    assert read_signals(path).warnings == ()


@pytest.mark.parametrize("name", ["a.bdf", "a.edf", "a.fif", "a.set"])
@pytest.mark.parametrize("step_sd", [2.0, 0.4])
def test_analog_trigger_channel_gives_no_events_and_a_warning(tmp_path, name, step_sd):
    drift = 900 + np.random.default_rng(1).normal(0, step_sd, 1000).cumsum().round()
    labels = ("Cz", "Pz", "Trigger")
    if name == "a.fif":
        path = synthetic.write_fif(tmp_path / name, np.vstack((EEG, 1e6 * drift)), labels)
    else:
        path = synthetic.WRITERS[name](tmp_path / name, np.vstack((EEG, drift)), labels)
    signals = read_signals(path)
    assert [event.label for event in signals.events] == ["go", "stop"]
    assert signals.warnings == ("The channel Trigger is an analog signal, so it gives no events.",)


def test_trigger_events_with_a_pulse_in_every_frame_is_not_analog():
    codes = np.tile(np.repeat([0, 1], 8), 100)
    assert len(detect_trigger_events(np.arange(len(codes)) / 1000, codes)) == 100
