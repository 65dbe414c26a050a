"""Control conditions that test whether EEG improves gaze prediction, and their interpretation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gazewave.analysis.statistics.confidence_interval import Estimate, estimate_mean
from gazewave.core.geometry import Array
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath

WITH_EEG = "EEG"
NO_EEG = "no EEG"
SHUFFLED_WITHIN = "shuffled within condition"
SHUFFLED_ACROSS = "shuffled across conditions"
OCULAR_ONLY = "eye signals alone"
PRE_SACCADE = "before the first saccade"
MIN_PARTICIPANT_COUNT = 3
_FEATURE_DESCRIPTIONS = {
    "thesis": "the trial's three features",
    "bands": "the trial's band powers",
    "fixation": "features from before each fixation",
}


def make_eeg_permutations(trials: Sequence[Scanpath], seed: int) -> dict[str, list[int]]:
    """Return, for each shuffled control, the index in `trials` whose EEG each trial receives.

    EEG is exchanged within a participant if they have another trial. `seed` fixes the order.
    """
    rng = np.random.default_rng(seed)
    permutations = {}
    for name in (SHUFFLED_WITHIN, SHUFFLED_ACROSS):
        source_indices = np.arange(len(trials))
        keys = [
            (trial.participant, trial.task if name == SHUFFLED_WITHIN else "") for trial in trials
        ]
        counts = Counter(keys)
        keys = [key if counts[key] > 1 else ("", key[1]) for key in keys]
        for group_indices in group_by(range(len(trials)), keys.__getitem__).values():
            # A cyclic shift gives no trial its original EEG.
            cycle = rng.permutation(group_indices)
            source_indices[cycle] = np.roll(cycle, 1)
        permutations[name] = source_indices.tolist()
    return permutations


def decode_condition(
    trials: Sequence[Scanpath], features: Array, folds: Sequence[Sequence[int]]
) -> dict[str, Any] | None:
    """Return the accuracy of logistic regression from `features` to the condition of `trials`.

    `features` has shape (trials, features), and `folds` lists the held-out indices. None if a
    training set has only one condition.
    """
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    tasks = np.array([trial.task for trial in trials])
    is_correct = np.zeros(len(trials))
    for test_indices in map(list, folds):
        train_indices = np.setdiff1d(np.arange(len(trials)), test_indices)
        if len(set(tasks[train_indices])) < 2:
            return None
        classifier = make_pipeline(
            SimpleImputer(), StandardScaler(), LogisticRegression(max_iter=1000)
        )
        is_correct[test_indices] = (
            classifier.fit(features[train_indices], tasks[train_indices]).predict(
                features[test_indices]
            )
            == tasks[test_indices]
        )
    accuracy = estimate_mean(_average_by_participant(trials, is_correct[:, None]))
    majority_accuracy = float(np.unique(tasks, return_counts=True)[1].max() / len(tasks))
    return accuracy._asdict() | {
        "chance": majority_accuracy,
        "gives_away": (accuracy.low or 0) > majority_accuracy,
    }


def summarize_eeg_controls(
    trials: Sequence[Scanpath],
    gains_bits: Mapping[str, Sequence[Array]],
    decoding: Mapping[str, Any] | None,
    features: str,
) -> dict[str, Any]:
    """Compare the model that uses EEG with each control, and state the conclusion.

    `gains_bits` maps each control to the information gain per fixation of each of `trials`.
    `decoding` comes from `decode_condition`, and `features` names the feature set. Participants
    have equal weight, and intervals are Student's t over participants.
    """
    participant_gains = {
        name: _average_by_participant(trials, gains) for name, gains in gains_bits.items()
    }
    differences = {
        name: estimate_mean(participant_gains[WITH_EEG] - values)
        for name, values in participant_gains.items()
        if name != WITH_EEG
    }
    outperformed = {name for name, difference in differences.items() if (difference.low or 0) > 0}
    beats_shuffles = {NO_EEG, SHUFFLED_WITHIN, SHUFFLED_ACROSS} <= outperformed
    helps = beats_shuffles and (OCULAR_ONLY in outperformed or OCULAR_ONLY not in differences)
    if helps:
        conclusion = "EEG helps"
        if OCULAR_ONLY not in differences:
            conclusion += ", though perhaps only through eye movements"
    elif beats_shuffles:
        conclusion = "EEG adds nothing beyond the eyes' own signals in it"
    elif NO_EEG in outperformed:
        conclusion = "EEG helps only by telling the condition or the person"
    else:
        conclusion = "There is no sign that EEG helps"
    sentence = (
        f"{conclusion}: {_FEATURE_DESCRIPTIONS[features]} give "
        f"{_format_bits(differences[NO_EEG])} bits a fixation against no EEG, and "
        f"{_format_bits(differences[SHUFFLED_WITHIN])} against EEG shuffled within each condition."
    )
    if PRE_SACCADE in participant_gains:
        early_gain = estimate_mean(participant_gains[PRE_SACCADE] - participant_gains[NO_EEG])
        sentence += f" EEG from before the first saccade gives {_format_bits(early_gain)}."
    if skipped_controls := [
        name for name in (OCULAR_ONLY, PRE_SACCADE) if name not in participant_gains
    ]:
        sentence += f" Not run, for lack of raw data: {', '.join(skipped_controls)}."
    if decoding and decoding["gives_away"]:
        sentence += (
            f" The features alone give away the condition in {decoding['mean']:.0%} of held-out "
            f"trials, where guessing gets {decoding['chance']:.0%}; looking up or down moves the "
            "EEG."
        )
    return {
        "helps": helps,
        "features": features,
        "sentence": sentence,
        "gain_bits": {
            name: estimate_mean(values)._asdict() for name, values in participant_gains.items()
        },
        "eeg_less": {name: difference._asdict() for name, difference in differences.items()},
        "eeg_less_by_participant": {
            name: (participant_gains[WITH_EEG] - participant_gains[name]).tolist()
            for name in differences
        },
        "condition_from_eeg": decoding,
    }


def _average_by_participant(trials: Sequence[Scanpath], values: Sequence[Array] | Array) -> Array:
    """Return each participant's mean of `values`, which has one array for each of `trials`."""
    indices_by_participant = group_by(range(len(trials)), lambda index: trials[index].participant)
    pooled_values = (
        np.concatenate([values[index] for index in indices])
        for indices in indices_by_participant.values()
    )
    return np.array([np.nanmean(pooled) for pooled in pooled_values if np.isfinite(pooled).any()])


def _format_bits(gain: Estimate) -> str:
    low, high = (f"{value or 0:+z.3f}" for value in gain[1:3])
    return f"{gain.mean:+z.3f} [{low}, {high}]".replace("-", "−")
