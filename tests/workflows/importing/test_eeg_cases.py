"""The external data's EEG cases, from import to ERPs. Each has a response of 8.3 µV at Pz."""

import mne
import pytest

from derived import read_clean_eeg
from external_data import get_external_data
from gazewave import api


@pytest.mark.parametrize(
    ("names", "expected_counts", "expected_bad_channels"),
    [
        (["vamp/vamp.ahdr"], {"Stimulus/S  1": 6, "Stimulus/S  2": 6}, []),
        (["status_calibrated.bdf"], {"1": 6, "2": 6}, []),
        (["pair_high_byte/p1_eeg.bdf", "pair_high_byte/p1_gaze.asc"], {"1": 6, "2": 6}, []),
        (["marked_bad_raw.fif"], {"go": 3, "stop": 3}, ["C4"]),
        (["epochs_3s.set"], {"go": 6, "stop": 6}, []),
        (["unit_dotV.edf"], {"1": 6, "2": 6}, []),
    ],
)
def test_import_and_preprocess_of_case_gives_its_response(
    study, names, expected_counts, expected_bad_channels
):
    imported = api.import_files(study, [get_external_data(f"cases/{name}") for name in names])
    assert len(imported) == 1
    api.preprocess(study, workers=1)
    (recording,) = study.list_sources()
    assert read_clean_eeg(study, recording).info["bads"] == expected_bad_channels
    evokeds = mne.read_evokeds(
        study.get_derivatives_directory(recording) / "erp-ave.fif", verbose="ERROR"
    )
    assert {evoked.comment: evoked.nave for evoked in evokeds} == expected_counts
    average = mne.combine_evoked(evokeds, "nave").pick("Pz")
    _, latency_s, amplitude_v = average.get_peak(return_amplitude=True)
    assert latency_s == pytest.approx(0.3, abs=0.01)
    assert 1e6 * amplitude_v == pytest.approx(8.3, abs=1)
