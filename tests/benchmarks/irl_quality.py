"""Train IRL at full size, and check what it learns.

python tests/benchmarks/irl_quality.py
"""

import sys
import tempfile
from pathlib import Path

from gazewave import api

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from external_data import EXTERNAL_DATA_DIRECTORY
from irl_on_public_study import train_on_public_study
from synthetic_scanpaths import make_entries, write_json_file


def check_held_out_participants(directory):
    source = EXTERNAL_DATA_DIRECTORY / "stroop/fixation_data.json"
    mismatch, reported_mismatch = train_on_public_study(directory, source, {})
    print(f"Held-out probability mismatch: {mismatch:.2f}; `train` reports {reported_mismatch:.2f}")
    assert mismatch <= 0.8
    assert abs(reported_mismatch - mismatch) <= 0.3


def check_target_timing(directory):
    """Every synthetic scanpath reaches the target at step 3, so the policy must learn when."""
    api.import_files(
        directory / "study",
        [write_json_file(directory / "trials.json", make_entries(participant_count=8))],
    )
    settings = {"epochs": 80, "scanpaths_per_slide": 24}
    scores = api.train(directory / "study", "irl-image", directory / "run", settings=settings)
    print(f"Synthetic probability mismatch: {scores['training']['probability_mismatch']:.2f}")
    assert scores["training"]["human_tfp"] == [0, 0, 0, 1, 1, 1, 1]
    assert scores["training"]["probability_mismatch"] < 0.6


if __name__ == "__main__":
    for check in (check_held_out_participants, check_target_timing):
        with tempfile.TemporaryDirectory() as directory:
            check(Path(directory))
