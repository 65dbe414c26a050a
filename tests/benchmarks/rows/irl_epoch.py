"""An IRL epoch: one pass over the slides, with its evaluation and checkpoint."""

import tempfile
from pathlib import Path

from rows._stroop import EpochClock, estimate_author_epoch, make_study

WORK = "an IRL epoch with `preset=thesis`"
PEER = "the author's code, estimated"
TARGET = "4×"
IS_ESTIMATED = True


def prepare_inputs(directory, scale):
    make_study(directory, scale)


def run_gazewave(directory):
    from gazewave import api
    from gazewave.models.checkpoint import load_checkpoint
    from gazewave.models.run_directory import ScanpathRun
    from gazewave.models.scanpath.irl_model import IrlTrainer
    from reference_irl import compute_max_relative_difference

    with tempfile.TemporaryDirectory() as temporary_directory:
        run = ScanpathRun(Path(temporary_directory, "run"))
        clock = EpochClock()
        settings = {"preset": "thesis", "epochs": 5}
        api.train(directory / "study", "irl-eeg", run.directory, settings=settings, progress=clock)
        irl = IrlTrainer(run.record, api.datasets(directory / "study")["imported"], clock)
        load_checkpoint(run.checkpoint_file, irl.parts)
    return clock.median_epoch_s, compute_max_relative_difference(irl)


def run_peer(directory):
    return estimate_author_epoch()


def compare_results(difference, gflops):
    assert difference < 1e-3
    return f"losses and gradients within {difference:.0e} of the reference; {gflops:.0f} GFLOP/s"
