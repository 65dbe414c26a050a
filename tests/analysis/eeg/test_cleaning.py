from dataclasses import replace

import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from external_data import get_external_data
from gazewave.core.eeg_findings import ComponentOverride, Overrides
from gazewave.core.errors import GazewaveError
from gazewave.formats.registry import read_signals
from ground_truth_eeg import (
    make_eeg,
    measure_alpha_ratio,
    measure_blink_reduction,
    restore_components,
    run_cleaning,
    simulate_resting_recording,
)

TIME_S = np.arange(60 * 250) / 250
FAULTS = {
    "C3": "flat",
    "Cz": "railed",
    "P5": "missing",
    "AF3": "noisy",
    "T7": "mains",
    "FP2": "drifting",
}


def make_sine(hz):
    return np.sin(2 * np.pi * hz * TIME_S)


def get_removed_kinds(clean):
    return sorted(finding.kind for finding in clean.components if finding.removed)


def has_note(clean, text):
    return any(text in note for note in clean.notes)


@pytest.fixture(scope="module")
def resting_recording():
    return simulate_resting_recording("cleaning", 120)


@pytest.fixture(scope="module")
def clean(resting_recording):
    return run_cleaning(resting_recording[1], resting_recording[2])


def test_clean_eeg_removes_offset_drift_mains_and_common_mode_and_retains_alpha():
    common, alpha = 30 * make_sine(7), 10 * make_sine(10)
    eeg = make_eeg(
        {"O1": alpha + common + 180_000 + 40 * make_sine(50), "Fz": common - alpha + 5 * TIME_S}
    )
    window_uv = run_cleaning(eeg).get_window_uv(20, 40)
    np.testing.assert_allclose(window_uv, [alpha[5000:10000], -alpha[5000:10000]], atol=0.5)


def test_clean_eeg_filter_and_reference_equal_mne(resting_recording):
    eeg = resting_recording[1]
    raw = mne.io.RawArray(
        1e-6 * eeg.values_uv.astype(float), mne.create_info(64, 250, "eeg"), verbose=0
    )
    raw.filter(0.2, 32, verbose=0).set_eeg_reference(verbose=0)
    clean = run_cleaning(eeg, task_s=(40, 60), artefacts="none")
    assert clean.time_s[[0, -1]] == pytest.approx((35, 65), abs=0.005)
    np.testing.assert_allclose(clean.raw.get_data(), raw.get_data()[:, 8750:16250], atol=5e-8)


def test_clean_eeg_step_across_gap_affects_neither_segment():
    jump_uv = 50_000 * (TIME_S >= 30)
    clean = run_cleaning(
        make_eeg(
            {"O1": 10 * make_sine(10) + jump_uv, "O2": -10 * make_sine(10)}, lost_indices=[7500]
        )
    )
    assert np.abs(clean.raw.get_data()).max() < 12e-6
    assert clean.get_window_uv(28, 33) is None and clean.get_window_uv(57, 62) is None
    assert clean.get_window_uv(30, 31) is None and clean.get_window_uv(29, 30.002) is None
    assert clean.get_window_uv(34.999, 39.999).shape == (2, 1250)
    assert clean.gaps.tolist() == [7500]


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_clean_eeg_nan_or_zero_filler_becomes_gap_and_no_bad_channel(filler):
    eeg = make_eeg({"O1": 300 + 9 * make_sine(10), "O2": 9 * make_sine(9), "Pz": 9 * make_sine(7)})
    eeg.values_uv[:, 5000:5250] = filler
    clean = run_cleaning(eeg)
    assert (clean.gaps.tolist(), len(clean.time_s), clean.raw.info["bads"]) == ([5000], 14750, [])


def test_clean_eeg_detects_exactly_the_simulated_bad_channels():
    wired, eeg, _ = simulate_resting_recording("faults", 40, FAULTS)
    clean = run_cleaning(eeg, artefacts="none")
    assert wired.eeg.get_ground_truth()["bad_channels"] == FAULTS
    assert {finding.label: finding.fault for finding in clean.channels if finding.bad} == FAULTS | {
        "FP2": "noisy"
    }
    assert np.abs(clean.get_window_uv(1, 39).mean(axis=0)).max() < 1e-6
    assert np.isfinite(clean.raw.get_data()).all()

    choices = {"T7": False, "Oz": True, "P5": False, "E9": True}
    reviewed = run_cleaning(eeg, artefacts="none", overrides=Overrides(channels=choices))
    assert {finding.label for finding in reviewed.channels if finding.bad != finding.auto_bad} == {
        "T7",
        "Oz",
    }
    assert (
        "Oz" in reviewed.raw.info["bads"]
        and has_note(reviewed, "P5, which")
        and has_note(reviewed, "E9")
    )


def test_clean_eeg_large_blinks_without_labels_make_no_channel_bad(resting_recording):
    wired, eeg, _ = resting_recording
    field = np.exp(-np.arange(64) / 4)
    values_uv = eeg.values_uv + 500 * np.outer(
        field, wired.participant.compute_lid_closure(eeg.time_s)
    )
    unnamed = replace(eeg, values_uv=values_uv, labels=tuple(map(str, range(64))))
    clean = run_cleaning(unnamed, artefacts="none")
    assert clean.channels[0].low_db > 12 and not clean.raw.info["bads"]


def test_clean_eeg_briefly_railed_channel_is_bad(resting_recording):
    values_uv = resting_recording[1].values_uv.copy()
    values_uv[30, 9000:9400] = 187_500
    clean = run_cleaning(replace(resting_recording[1], values_uv=values_uv), artefacts="none")
    assert clean.raw.info["bads"] == [resting_recording[1].labels[30]]


def test_clean_eeg_removes_ocular_and_cardiac_components_and_retains_alpha(clean):
    assert get_removed_kinds(clean) == ["blink", "heartbeat", "saccade"]
    assert "the tracker's" in clean.components[0].reason
    assert measure_blink_reduction(clean) > 0.9 and measure_alpha_ratio(clean) == pytest.approx(
        1, abs=0.05
    )
    assert clean.raw.info["description"] == "Simulated data" and not clean.notes
    assert clean.display_sources_uv.shape == (len(clean.components), len(clean.display_time_s))


def test_clean_eeg_restored_components_equal_no_removal(resting_recording, clean):
    without_removal = run_cleaning(resting_recording[1], artefacts="none")
    np.testing.assert_allclose(
        restore_components(clean).get_data(), without_removal.raw.get_data(), atol=1e-12
    )


@pytest.mark.parametrize("method", ["ica", "projectors"])
def test_clean_eeg_misaligned_tracker_uses_frontal_references(resting_recording, method):
    _, eeg, gaze = resting_recording
    clean = run_cleaning(eeg, replace(gaze, time_s=gaze.time_s + 7.3), artefacts=method)
    assert {"blink", "saccade"} <= set(get_removed_kinds(clean)) and measure_blink_reduction(
        clean
    ) > 0.8


def test_clean_eeg_without_labels_needs_tracker_or_eog(resting_recording):
    wired, eeg, gaze = resting_recording
    unnamed = replace(eeg, labels=tuple(map(str, range(64))))
    assert get_removed_kinds(run_cleaning(unnamed)) == []
    assert get_removed_kinds(run_cleaning(unnamed, gaze)) == ["blink", "saccade"]
    noise_uv = np.random.default_rng(0).normal(0, 5, (2, len(eeg.time_s)))
    beat = np.exp(
        -0.5 * ((eeg.time_s % wired.eeg.get_ground_truth()["heartbeat_s"] - 0.1) / 0.012) ** 2
    )
    channels = dict(zip(unnamed.labels, eeg.values_uv, strict=True))
    channels["VEOG"] = noise_uv[0] - 200 * wired.participant.compute_lid_closure(eeg.time_s)
    channels["ECG"] = noise_uv[1] + 800 * beat
    assert get_removed_kinds(run_cleaning(make_eeg(channels))) == ["blink", "heartbeat"]


def test_clean_eeg_periodic_stimuli_without_artifacts_removes_nothing(resting_recording):
    wired, eeg, gaze = resting_recording
    rng, fields_uv = np.random.default_rng(1), wired.eeg._topographies_uv
    brain_uv = 30 * wired.eeg._mixing.T @ rng.standard_normal((24, len(eeg.time_s)))
    flashes = np.exp(-0.5 * ((eeg.time_s % 1 - 0.1) / 0.015) ** 2)
    values_uv = brain_uv + 10 * np.outer(fields_uv[6], flashes) + rng.normal(0, 2, brain_uv.shape)
    assert get_removed_kinds(run_cleaning(replace(eeg, values_uv=values_uv), gaze)) == []


def test_component_choice_after_changed_settings_and_channels_still_matches(
    resting_recording, clean
):
    saccade = next(finding for finding in clean.components if finding.kind == "saccade")
    unmatched_weights = dict(
        zip(saccade.weights, np.random.default_rng(0).normal(size=64).tolist(), strict=True)
    )
    choices = tuple(
        ComponentOverride(weights=weights, remove=False)
        for weights in (saccade.weights, unmatched_weights)
    )
    stored = Overrides(channels={"F9": True, "Cz": True}, components=choices).model_dump_json()
    reviewed = run_cleaning(
        resting_recording[1], overrides=Overrides.model_validate_json(stored), lowpass_hz=40
    )
    assert [
        finding.kind for finding in reviewed.components if finding.removed != finding.auto_removed
    ] == ["saccade"]
    assert sum("matches none" in note for note in reviewed.notes) == 1
    assert reviewed.raw.get_data("F10").std() > 1.15 * clean.raw.get_data("F10").std()


def test_clean_eeg_low_rate_skips_lowpass_with_note():
    clean = run_cleaning(make_eeg({"O1": 9 * make_sine(10), "O2": 9 * make_sine(9)}, rate_hz=50.0))
    assert has_note(clean, "low-pass") and "above 0.2 Hz" in clean.steps[0]
    assert clean.raw.info["lowpass"] == 25


@pytest.mark.parametrize(
    ("channels", "task_s", "message"),
    [
        ({"O1": 0 * TIME_S, "O2": 187_500 + 0 * TIME_S}, None, r"O1 \(flat\) and O2 \(railed\)"),
        ({"O1": make_sine(10)[:200]}, None, "too little"),
        ({"O1": make_sine(10)}, (100, 200), "time of the task"),
        ({"VEOG": make_sine(10)}, None, "no scalp channel"),
    ],
)
def test_clean_eeg_unusable_input_raises(channels, task_s, message):
    with pytest.raises(GazewaveError, match=message):
        run_cleaning(make_eeg(channels), task_s=task_s)


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from([10, 10, 10, 0, 1e5, np.nan, np.inf, "twin"]), min_size=1, max_size=14
    ),
    st.sampled_from([1.0, 10.0, 41.0, 64.0, 200.0]),
    st.sampled_from([0, 0.01, 3, 25]),
    st.lists(st.floats(0, 0.99), max_size=4),
    st.sampled_from(["ica", "projectors"]),
)
def test_clean_eeg_any_input_gives_finite_values_or_error(sizes, rate_hz, length_s, lost, method):
    labels = [
        "Fp1",
        "Fp2",
        "F7",
        "F8",
        "x",
        "Cz",
        "Pz",
        "O1",
        "O2",
        "T3",
        "T4",
        "C3",
        "VEOG",
        "ECG",
    ]
    noise = np.random.default_rng(0).laplace(size=(14, int(length_s * rate_hz)))
    rows = [
        10 * noise[0] if size == "twin" else size * row
        for size, row in zip(sizes, noise, strict=False)
    ]
    lost = [int(fraction * noise.shape[1]) for fraction in lost if noise.size]
    try:
        clean = run_cleaning(
            make_eeg(dict(zip(labels, rows, strict=False)), rate_hz, lost), artefacts=method
        )
    except GazewaveError:
        return
    assert np.isfinite(restore_components(clean).get_data()).all()


@pytest.mark.parametrize("name", ["bci2000_64ch_blinks.edf", "eeglab_tutorial_32ch_raw.fif"])
def test_clean_eeg_real_data_reduces_blinks_and_retains_alpha(name):
    clean = run_cleaning(read_signals(get_external_data(f"eeg/{name}")).eeg[0])
    assert measure_blink_reduction(clean) >= 0.8 and not clean.raw.info["bads"]
    assert 0.9 <= measure_alpha_ratio(clean) <= 1.05
    assert 0.9 <= measure_alpha_ratio(clean, blink_free=True) <= 1.05


@pytest.mark.parametrize(
    ("name", "expected_notes"),
    [
        ("eeg/asalab/asalab_export_bv.vhdr", ("M1 (flat)", "there are 9 s")),
        ("gtec/grecorder_hiamp_a.hdf5", ("one good channel", "10-05")),
        ("gtec/unicorn17_markers.xdf", ("Oz (railed)", "implausible for EEG")),
        ("gtec/nautilus32/sub-01_ses-04_task-leftright_eeg.vhdr", ("32 (railed)", "10-05")),
        ("xdf/clock_resets.xdf", ("timestamps give 93", "gaps")),
    ],
)
def test_clean_eeg_problematic_real_files_give_notes(name, expected_notes):
    clean = run_cleaning(read_signals(get_external_data(name)).eeg[0])
    assert all(has_note(clean, text) for text in expected_notes) and not get_removed_kinds(clean)
