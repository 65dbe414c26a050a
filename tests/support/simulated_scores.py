"""Simulated studies, to measure how often the scores' 95% intervals contain the true value."""

import numpy as np

from gazewave.analysis.scanpath.scores import TrialPrediction, score_predictions
from gazewave.core.scanpath import Slide
from synthetic_scanpaths import make_scanpath

TARGET_CENTRE_PX = (255, 26)


def simulate_scanpath(rng, subject, slide, centre_px, hit_probability):
    """Return fixations around `centre_px` that end on the target after a geometric step count."""
    points_px = rng.normal(centre_px, 15, (min(9, 2 + rng.geometric(hit_probability)), 2))
    points_px[-1] = rng.normal(TARGET_CENTRE_PX, 4)
    return make_scanpath(points_px, subject=subject, slide=slide)


def simulate_scores(rng, participant_count, slide_count):
    """Score a fixed model against participants who differ in position, speed and likelihood."""
    predictions = []
    for subject in range(participant_count):
        centre_px, hit_probability = rng.normal((256, 180), 25), rng.uniform(0.25, 0.75)
        mean_gain_bits = rng.normal(3, 0.5)
        for slide in (Slide(f"slide{index}") for index in range(slide_count)):
            trial = simulate_scanpath(rng, subject, slide, centre_px, hit_probability)
            sample = simulate_scanpath(rng, subject, slide, (256, 180), 0.4)
            gains_bits = rng.normal(mean_gain_bits, 1, len(trial) - 1)
            predictions.append(TrialPrediction(trial, [sample], gains_bits))
    return score_predictions(predictions, has_durations=False)


def measure_coverage(participant_count, study_count, slide_count, seed=0):
    """Return each metric's coverage. The true value is the mean over all simulated studies."""
    rng = np.random.default_rng(seed)
    studies = [simulate_scores(rng, participant_count, slide_count) for _ in range(study_count)]
    true_values = {
        name: np.mean([(scores | scores["multimatch"])[name] for scores in studies])
        for name in studies[0]["intervals"]
    }
    model, human = (np.mean([s[key] for s in studies], axis=0) for key in ("tfp", "human_tfp"))
    true_values["probability_mismatch"] = np.abs(model - human).sum()
    coverage = {}
    for name, true_value in true_values.items():
        lows, highs = np.array([scores["intervals"][name] for scores in studies]).T
        coverage[name] = float(np.mean((lows <= true_value) & (true_value <= highs)))
    return coverage
