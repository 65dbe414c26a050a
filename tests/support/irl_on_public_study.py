"""Train IRL on the public Stroop study, for a test and for its full-size benchmark."""

import json

from gazewave import api
from gazewave.analysis.scanpath.metrics import compute_probability_mismatch
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from synthetic_scanpaths import write_json_file

# The defaults were chosen on participants 1 to 5, so none of those is scored.
HELD_OUT_SUBJECTS = (6, 8, 9)


def train_on_public_study(directory, source, settings):
    """Return the held-out probability mismatch of `predict`'s samples, and as `train` gives it."""
    api.import_files(directory / "study", [source])
    settings = settings | {"leave_out": ",".join(map(str, HELD_OUT_SUBJECTS))}
    scores = api.train(directory / "study", "irl-eeg", directory / "run", settings=settings)
    trials = [e for e in json.loads(source.read_text()) if e["subject"] in HELD_OUT_SUBJECTS]
    path = write_json_file(directory / "held-out.json", trials)
    mismatch = compute_probability_mismatch(
        api.predict(directory / "run", path, 20), read_scanpaths(path)
    )
    return mismatch, scores["left_out"]["probability_mismatch"]
