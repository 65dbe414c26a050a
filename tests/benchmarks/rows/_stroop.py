"""The public Stroop study, and an estimate of its author's training time on this machine."""

import json
import time

from external_data import EXTERNAL_DATA_DIRECTORY

# The author's code performs this many operations in an epoch, at 40% of the peak float32 rate.
_AUTHOR_FLOP = 1.98e12
_AUTHOR_OVERHEAD = 2.5


def make_study(directory, scale):
    """Import the study with `scale` copies of each participant, under new subject numbers."""
    from gazewave import api

    entries = json.loads((EXTERNAL_DATA_DIRECTORY / "stroop" / "fixation_data.json").read_text())
    replicated = [
        e | {"subject": e["subject"] + 100 * copy} for copy in range(scale) for e in entries
    ]
    (directory / "trials.json").write_text(json.dumps(replicated))
    api.import_files(directory / "study", [directory / "trials.json"])
    return directory / "study"


def measure_duration_s(function):
    start_s = time.perf_counter()
    function()
    return time.perf_counter() - start_s


def estimate_author_epoch():
    """Return the estimated seconds per epoch of the author's code, and the measured GFLOP/s."""
    import torch

    squares = [torch.randn(side, side) for side in (1024, 2048, 4096) for _ in range(3)]
    rate = max(2 * len(s) ** 3 / measure_duration_s(lambda s=s: torch.mm(s, s)) for s in squares)
    return _AUTHOR_OVERHEAD * _AUTHOR_FLOP / rate, rate / 1e9


class EpochClock:
    """A progress callback that records when each epoch starts, so that all of its work is timed."""

    def __init__(self):
        self._start_times_s = {}

    def __call__(self, step):
        if step.label.startswith("Epoch"):
            self._start_times_s.setdefault(step.label, time.perf_counter())

    @property
    def median_epoch_s(self):
        import numpy as np

        return float(np.median(np.diff(list(self._start_times_s.values()))))
