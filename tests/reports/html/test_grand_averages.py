from types import SimpleNamespace

import mne
import numpy as np

from gazewave.reports.html.grand_averages import compute_participant_averages


def test_participant_averages_keep_non_latin_condition_names(tmp_path):
    info, names = mne.create_info(["Cz"], 250, "eeg"), ["R&amp;D", "żółty", "红"]
    evoked = [mne.EvokedArray(np.zeros((1, 10)), info, comment=name) for name in names]
    mne.write_evokeds(tmp_path / "erp-ave.fif", evoked)
    result = SimpleNamespace(directory=tmp_path, participant=SimpleNamespace(id="01"))
    assert list(compute_participant_averages([result], "erp-ave.fif").epoch_counts) == names
