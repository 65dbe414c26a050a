"""Default IRL training. At the default size, preparation trains `preset=thesis` for its scores."""

import json
import tempfile
import time

from rows._stroop import estimate_author_epoch, make_study

WORK = "default IRL training"
PEER = "150 of the author's epochs, estimated"
TARGET = "20×"
IS_ESTIMATED = True
# The defaults were chosen on participants 1 to 5.
_HELD_OUT_SUBJECTS = "8,9,10,11"
_SCORES = {"gain_bits": "bits", "probability_mismatch": "mismatch", "sequence_score": "sequence"}


def _train_and_score(directory, **settings):
    from gazewave import api

    with tempfile.TemporaryDirectory() as run:
        scores = api.train(
            directory / "study", "irl-eeg", run, 0, settings | {"leave_out": _HELD_OUT_SUBJECTS}
        )
    return {name: scores["left_out"][name] for name in _SCORES}


def prepare_inputs(directory, scale):
    make_study(directory, scale)
    # With copies of each participant, none would really be held out.
    scores = _train_and_score(directory, preset="thesis") if scale == 1 else None
    (directory / "thesis.json").write_text(json.dumps(scores))


def run_gazewave(directory):
    start_s = time.perf_counter()
    scores = _train_and_score(directory)
    return time.perf_counter() - start_s, scores


def run_peer(directory):
    return 150 * estimate_author_epoch()[0], json.loads((directory / "thesis.json").read_text())


def compare_results(scores, thesis_scores):
    if thesis_scores is None:
        return "scored at the default size"
    assert scores["gain_bits"] >= thesis_scores["gain_bits"]
    pairs = (
        f"{word} {scores[name]:.2f} ({thesis_scores[name]:.2f})" for name, word in _SCORES.items()
    )
    return f"held out, with the preset's: {', '.join(pairs)}"
