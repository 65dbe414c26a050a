"""Small synthetic scanpaths and scanpath files."""

import json

import numpy as np

from gazewave.core.geometry import Box
from gazewave.core.scanpath import Scanpath, Slide
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.session_record import SessionRecord

BUTTONS = {"congruent": [181, 10, 149, 33], "incongruent": [181, 276, 149, 34]}


def make_entries(participant_count=3, slide_count=4, seed=0):
    """Return file entries with two fixations near the word, and then one on the correct button."""
    rng, entries = np.random.default_rng(seed), []
    for subject in range(1, participant_count + 1):
        for slide in range(slide_count):
            task = list(BUTTONS)[slide % 2]
            points = [(256, 160), (215, 160), (295, 160), (256, BUTTONS[task][1] + 18)]
            x, y = (np.array(points) + rng.uniform(-8, 8, (4, 2))).round(2).T.tolist()
            entries.append(
                {
                    "name": f"slide{slide}.jpg",
                    "subject": subject,
                    "task": task,
                    "bbox": BUTTONS[task],
                    "X": x,
                    "Y": y,
                    "T": rng.integers(150, 500, 4).tolist(),
                    "eeg_data": rng.normal(size=3).tolist(),
                }
            )
    return entries


def write_json_file(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def make_scanpath(points, target=(181, 10, 149, 33), task="congruent", subject=1, slide=None):
    x_px, y_px = np.array(points, dtype=float).T
    box = Box(*target) if target else None
    return Scanpath(slide or Slide("s"), subject, task, box, x_px, y_px, np.full(len(x_px), 200.0))


def create_empty_recording(study, plan):
    """Create a recording's directory for `plan`, with no data in it."""
    record = SessionRecord(**dict(plan.design), screen=study.settings.screen.to_screen(800, 600))
    return Recording.create(study.sourcedata, record, plan.trials)
