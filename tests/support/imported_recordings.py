"""Load the recordings of a study as preprocessing does, without running it."""

from gazewave import api
from gazewave.analysis.preprocessing.imported_recording import load_aligned_recording


def load_aligned_recordings(root):
    """Return the aligned recording of each source of the study at `root`."""
    study = api.open_study(root)
    return [
        load_aligned_recording(source, study.get_decision_log(source).read())
        for source in study.list_sources()
    ]


def import_aligned_recording(root, files, **settings):
    """Import `files` with `settings` into the empty study at `root`, and return its recording."""
    api.import_files(root, files, settings)
    (recording,) = load_aligned_recordings(root)
    return recording


def list_trials(recording):
    """Return the condition and the onset of each trial of `recording`."""
    return [(shown.trial.condition, round(shown.onset_s, 3)) for shown in recording.trials]
