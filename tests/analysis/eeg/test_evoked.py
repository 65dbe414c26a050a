import json

import numpy as np
import pytest

from gazewave.analysis.eeg.deconvolution import deconvolve_responses
from gazewave.analysis.eeg.epochs import average_by_condition, extract_epochs
from gazewave.core.errors import GazewaveError
from gazewave.formats.registry import read_signals
from gazewave.simulation.eeg import ERP_COMPONENTS, LAMBDA_RESPONSE
from gazewave.simulation.offline import simulate_recording
from gazewave.study.settings.eeg import EegSettings
from gazewave.study.sourcedata.planning import plan_session
from ground_truth_eeg import SCREEN, compute_true_erp_uv, make_eeg, run_cleaning

SETTINGS = EegSettings()
TIME_S = np.arange(200 * 250) / 250


def make_response_uv(elapsed_s, peak_s, amplitude_uv):
    """Return a biphasic response, which the high-pass does not distort."""
    phase = (elapsed_s - peak_s) / 0.04
    return amplitude_uv * phase * np.exp(0.5 - 0.5 * phase**2)


def make_clean_eeg(*event_types, lost_indices=()):
    """Return EEG in which Oz has each event type's response after each of its onsets."""
    oz_uv = np.random.default_rng(0).normal(0, 1, len(TIME_S))
    for onsets_s, peak_s, amplitude_uv in event_types:
        for first in np.round(np.array(onsets_s) * 250).astype(int):
            oz_uv[first : first + 250] += make_response_uv(TIME_S[:250], peak_s, amplitude_uv)
    return run_cleaning(make_eeg({"Oz": oz_uv, "Fz": -oz_uv}, lost_indices=lost_indices))


def measure_error_uv(evoked, peak_s, amplitude_uv):
    return np.abs(1e6 * evoked.data[0] - make_response_uv(evoked.times, peak_s, amplitude_uv)).max()


def test_extract_epochs_gives_drop_reasons_and_counts_retained_epochs():
    onsets_s = [0.1, 10, 20, 30, 40.1, 45, 50.1, 60, 60, 70, 500]
    labels = ["a", "a", "a/b", "a", "a", "c", "c", "a", "a", "a/b", "a"]
    clean = make_clean_eeg(
        (onsets_s[1:8], 0.2, 10), ([30], 0.5, 300), lost_indices=range(10000, 11500)
    )
    epoching = extract_epochs(clean, onsets_s, labels, SETTINGS)
    lost = "lost data"
    assert epoching.drop_reasons == (
        lost,
        None,
        None,
        "amplitude",
        lost,
        lost,
        None,
        None,
        "repeated onset",
        None,
        lost,
    )
    assert epoching.epochs.selection.tolist() == [1, 2, 6, 7, 9]
    averages = average_by_condition(epoching)
    assert {name: evoked.nave for name, evoked in averages.items()} == {"a": 2, "a/b": 2, "c": 1}
    assert (
        measure_error_uv(averages["a"], 0.2, 10) < 1.5
        and measure_error_uv(averages["c"], 0.2, 10) < 2
    )
    assert (
        average_by_condition(extract_epochs(clean, [500], ["a"], SETTINGS))
        == average_by_condition(extract_epochs(clean, [], [], SETTINGS))
        == {}
    )


@pytest.fixture(scope="module")
def events_s():
    rng = np.random.default_rng(1)
    slides_s = np.arange(5, 190, 2.0)
    fixations_s = slides_s[:, None] + np.cumsum(rng.uniform(0.2, 0.3, (len(slides_s), 4)), axis=1)
    return slides_s, fixations_s.ravel()


def test_deconvolution_recovers_overlapping_responses(events_s):
    slides_s, fixations_s = events_s
    true_responses = (slides_s, 0.35, 12), (fixations_s, 0.12, 6), ([50.2], 0.3, 2000)
    clean = make_clean_eeg(*true_responses, lost_indices=range(25290, 25400))
    responses = deconvolve_responses(clean, fixations_s, {"slide": slides_s, "none": []}, SETTINGS)
    for name, wave in (("slide", (0.35, 12)), ("fixation", (0.12, 6))):
        assert (
            measure_error_uv(responses[name].corrected, *wave)
            < 0.6
            < 2
            < measure_error_uv(responses[name].uncorrected, *wave)
        )
    usable = extract_epochs(clean, fixations_s, ["f"] * len(fixations_s), SETTINGS)
    assert responses["fixation"].corrected.nave == len(usable.epochs) < len(fixations_s)
    np.testing.assert_allclose(
        responses["fixation"].uncorrected.data, average_by_condition(usable)["f"].data, atol=1e-12
    )


def test_deconvolution_collinear_event_types_are_omitted_without_affecting_others(events_s):
    slides_s, fixations_s = events_s
    clean = make_clean_eeg((slides_s, 0.35, 12), (fixations_s, 0.12, 6))
    responses = deconvolve_responses(
        clean, fixations_s, {"a": slides_s, "b": slides_s + 0.5}, SETTINGS
    )
    assert (
        list(responses) == ["fixation"]
        and measure_error_uv(responses["fixation"].corrected, 0.12, 6) < 0.6
    )
    with pytest.raises(GazewaveError, match="evenly timed"):
        deconvolve_responses(clean, slides_s + 0.3, {"a": slides_s}, SETTINGS)


def test_simulated_session_recovers_bad_channels_and_responses(study):
    faults, participant = (
        {"C4": "noisy", "F3": "flat"},
        study.participants.add("sim01", simulated=True),
    )
    protocol = study.settings.protocols.stroop.copy_with(
        {"trials": 40, "slide_s": 1.5, "gap_s": 0.5}, ""
    )
    recording = simulate_recording(
        study, plan_session(study, participant, protocol), SCREEN, faults
    )
    truth, signals = (
        json.loads(recording.ground_truth_file.read_text()),
        read_signals(recording.parts[0]),
    )
    clean = run_cleaning(signals.eeg[0], signals.gaze[0])
    assert set(clean.raw.info["bads"]) == set(truth["eeg"]["bad_channels"]) == set(faults)

    slides_s = [trial["onset_s"] for trial in truth["trials"]]
    landings_s = [saccade["end_s"] for saccade in truth["saccades"]]
    responses = deconvolve_responses(clean, landings_s, {"slide": slides_s}, SETTINGS)
    for name, waves in (("slide", ERP_COMPONENTS[:3]), ("fixation", [LAMBDA_RESPONSE])):
        evoked = responses[name].corrected
        true_uv = compute_true_erp_uv(waves, "Oz", clean.good_labels, evoked.times)
        estimated_uv = 1e6 * evoked.get_data("Oz")[0]
        assert estimated_uv @ true_uv / (true_uv @ true_uv) == pytest.approx(1, abs=0.3)
        assert evoked.times[estimated_uv[:100].argmax()] == pytest.approx(
            waves[0].latency_s, abs=0.012
        )
