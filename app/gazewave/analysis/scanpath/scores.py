"""Score scanpaths against human ones: all metrics, overall and by condition, with intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gazewave.analysis.scanpath import metrics
from gazewave.analysis.scanpath.jackknife import ParticipantJackknife, compute_margin
from gazewave.analysis.scanpath.multimatch import MULTIMATCH_DIMENSIONS, compute_multimatch
from gazewave.core.geometry import Array
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath

_MAX_CONDITION_COUNT = 24
_MIN_PARTICIPANTS_FOR_INTERVAL = 3
# Above this count, each scanpath is paired with an evenly spaced subset of the human ones.
_MAX_PARTNER_COUNT = 50
# The metrics that are plain means of their stored values.
_MEAN_METRICS = (
    "gain_bits",
    "gain_to_hit_bits",
    "gain_after_hit_bits",
    "sequence_score",
    *MULTIMATCH_DIMENSIONS,
    "scanpath_ratio",
    "human_scanpath_ratio",
    "fixations",
    "human_fixations",
)
# For each other metric, the stored values that determine its participant count.
_SOURCE_METRICS = {
    "tfp_auc": "hit 0",
    "human_tfp_auc": "human_hit 0",
    "probability_mismatch": "human_hit 0",
}

_Scorers = dict[tuple[str, str], metrics.SequenceScorer]


class TrialPrediction(NamedTuple):
    """A human trial, with a model's sampled scanpaths and information gains for it."""

    trial: Scanpath
    samples: Sequence[Scanpath]
    # One value for each fixation after the first.
    gains_bits: Array


def score_scanpaths(
    scanpaths: Sequence[Scanpath],
    human_scanpaths: Sequence[Scanpath],
    predictions: Sequence[TrialPrediction] = (),
    has_durations: bool = True,
    exclude_same_participant: bool = True,
    scorers: _Scorers | None = None,
) -> dict[str, Any]:
    """Return all metrics of `scanpaths` against `human_scanpaths`, overall and by condition.

    A human scanpath is never paired with the same participant's. If `exclude_same_participant`, nor
    is a sample that starts from that participant's trial. Passing the human scanpaths as both
    arguments gives human consistency.

    `predictions` adds information gain, `has_durations` adds MultiMatch's duration dimension, and
    `scorers` reuses existing sequence scorers.
    """
    jackknife = ParticipantJackknife(human_scanpaths)
    scorers = scorers or metrics.make_sequence_scorers(human_scanpaths)
    keys = jackknife.make_keys(scanpaths)
    human_keys = jackknife.make_keys(human_scanpaths)
    _add_search_metrics(jackknife, "", scanpaths, keys)
    _add_search_metrics(jackknife, "human_", human_scanpaths, human_keys)

    pairs = _make_pairs(
        scanpaths, human_scanpaths, exclude_same_participant, keys[:, 1], human_keys[:, 1]
    )
    pair_keys = ParticipantJackknife.make_pair_keys(keys[pairs[:, 0]], human_keys[pairs[:, 1]])
    sequence_scores = [
        scorers[metrics.get_slide_key(human_scanpaths[human_index])].score(
            scanpaths[index], human_scanpaths[human_index]
        )
        for index, human_index in pairs.tolist()
    ]
    jackknife.add("sequence_score", pair_keys, sequence_scores)
    similarities = compute_multimatch(
        [*scanpaths, *human_scanpaths], pairs + np.array((0, len(scanpaths)))
    )
    for dimension, values in zip(MULTIMATCH_DIMENSIONS, similarities.T, strict=True):
        if has_durations or dimension != "duration":
            jackknife.add(dimension, pair_keys, values)
    if predictions:
        _add_gains(jackknife, predictions)

    all_tasks = list(range(len(jackknife.task_indices)))
    # With more conditions than this, the labels identify single trials, such as image names.
    reported_tasks = jackknife.task_indices if 1 < len(all_tasks) <= _MAX_CONDITION_COUNT else {}
    conditions = {
        task: _summarize_tasks(jackknife, [task_index])
        for task, task_index in reported_tasks.items()
    }
    dataset_summary = {
        "participants": list(dict.fromkeys(trial.participant for trial in human_scanpaths)),
        "trials": len(human_scanpaths),
    }
    return dataset_summary | _summarize_tasks(jackknife, all_tasks) | {"by_condition": conditions}


def score_predictions(
    predictions: Sequence[TrialPrediction], has_durations: bool, scorers: _Scorers | None = None
) -> dict[str, Any]:
    """Return `score_scanpaths` of the samples in `predictions` against their human trials.

    `has_durations` and `scorers` are passed on.
    """
    samples = [sample for prediction in predictions for sample in prediction.samples]
    human_scanpaths = [prediction.trial for prediction in predictions]
    return score_scanpaths(samples, human_scanpaths, predictions, has_durations, scorers=scorers)


def score_run(
    training: Sequence[TrialPrediction], held_out: Sequence[TrialPrediction], has_durations: bool
) -> dict[str, Any]:
    """Return the scores of the `training` and `held_out` predictions, with human consistency.

    The result also has each sample's sequence score against its trial. `has_durations` is whether
    the model predicts fixation durations.
    """
    scorers = metrics.make_sequence_scorers(
        [prediction.trial for prediction in (*training, *held_out)]
    )
    scores: dict[str, Any] = {}
    for name, predictions in (("training", training), ("left_out", held_out)):
        if human_scanpaths := [prediction.trial for prediction in predictions]:
            consistency = score_scanpaths(human_scanpaths, human_scanpaths, scorers=scorers)
            scores[name] = score_predictions(predictions, has_durations, scorers) | {
                "human_sequence_score": consistency["sequence_score"],
                "human_multimatch": consistency["multimatch"],
            }
    scores["sequence_score_by_trial"] = {
        trial.key: [
            round(scorers[metrics.get_slide_key(trial)].score(sample, trial), 4)
            for sample in samples
        ]
        for trial, samples, _ in (*training, *held_out)
    }
    return scores


def _add_search_metrics(
    jackknife: ParticipantJackknife, prefix: str, scanpaths: Sequence[Scanpath], keys: Array
) -> None:
    """Add the target hits, scanpath ratio and length of `scanpaths`, named with `prefix`."""
    hit_steps = np.array(
        [_get_hit_step(scanpath, metrics.STEP_COUNT) for scanpath in scanpaths], float
    )
    for step in range(metrics.STEP_COUNT):
        has_hit = np.where(np.isnan(hit_steps), np.nan, hit_steps <= step)
        jackknife.add(f"{prefix}hit {step}", keys, has_hit)
    ratios = [metrics.compute_scanpath_ratio(scanpath) for scanpath in scanpaths]
    jackknife.add(f"{prefix}scanpath_ratio", keys, ratios)
    jackknife.add(f"{prefix}fixations", keys, [len(scanpath) for scanpath in scanpaths])


def _get_hit_step(scanpath: Scanpath, miss_step: int) -> float:
    """Return the step of the first target fixation: `miss_step` if never, NaN with no target."""
    if not scanpath.target:
        return np.nan
    return miss_step if scanpath.first_hit_index is None else scanpath.first_hit_index


def _make_pairs(
    scanpaths: Sequence[Scanpath],
    human_scanpaths: Sequence[Scanpath],
    exclude_same_participant: bool,
    participants: Array,
    human_participants: Array,
) -> Array:
    """Return (pairs, 2) indices into `scanpaths` and `human_scanpaths` that share a slide.

    `participants` and `human_participants` have the participant index of each.
    """
    indices_by_slide = group_by(
        range(len(human_scanpaths)),
        lambda human_index: metrics.get_slide_key(human_scanpaths[human_index]),
    )
    partners_by_slide = {slide: np.array(indices) for slide, indices in indices_by_slide.items()}
    human_trial_keys = (
        {trial.key for trial in human_scanpaths} if not exclude_same_participant else set()
    )
    pairs = []
    for index, scanpath in enumerate(scanpaths):
        partners = partners_by_slide.get(metrics.get_slide_key(scanpath), np.empty(0, int))
        if exclude_same_participant or scanpath.key in human_trial_keys:
            partners = partners[human_participants[partners] != participants[index]]
        stride = 1 + max(0, len(partners) - 1) // _MAX_PARTNER_COUNT
        pairs += [
            (index, human_index) for human_index in partners[index % stride :: stride].tolist()
        ]
    return np.array(pairs, int).reshape(-1, 2)


def _add_gains(jackknife: ParticipantJackknife, predictions: Sequence[TrialPrediction]) -> None:
    trials = [prediction.trial for prediction in predictions]
    gains = np.concatenate([prediction.gains_bits for prediction in predictions])
    keys = jackknife.make_keys(trials).repeat([len(trial) - 1 for trial in trials], axis=0)
    steps_after_hit = np.concatenate(
        [np.arange(1, len(trial)) - _get_hit_step(trial, len(trial)) for trial in trials]
    )
    jackknife.add("gain_bits", keys, gains)
    jackknife.add("gain_to_hit_bits", keys, np.where(steps_after_hit <= 0, gains, np.nan))
    jackknife.add("gain_after_hit_bits", keys, np.where(steps_after_hit > 0, gains, np.nan))


def _get_range(name: str) -> tuple[float, float]:
    """Return the lowest and highest value that the metric `name` can have."""
    if name.endswith("_bits"):
        return -np.inf, np.inf
    if name.endswith("fixations"):
        return 1, np.inf
    return 0, metrics.STEP_COUNT if name.endswith(("tfp_auc", "mismatch")) else 1


def _compute_tfp_replicates(
    jackknife: ParticipantJackknife, prefix: str, tasks: list[int]
) -> Array:
    """Return the target fixation probability (TFP) over `tasks`, as (steps, replicates)."""
    names = [f"{prefix}hit {step}" for step in range(metrics.STEP_COUNT)]
    return np.array([jackknife.compute_task_average(name, tasks) for name in names])


def _summarize_tasks(jackknife: ParticipantJackknife, tasks: list[int]) -> dict[str, Any]:
    """Return each metric over `tasks`, with its 95% interval if there are enough participants."""
    # Along the last axis: the estimate, and then its value without each participant.
    replicates = {name: jackknife.compute_means(name, tasks) for name in _MEAN_METRICS}
    model = _compute_tfp_replicates(jackknife, "", tasks)
    human = _compute_tfp_replicates(jackknife, "human_", tasks)
    replicates |= {"tfp_auc": model.sum(axis=0), "human_tfp_auc": human.sum(axis=0)}
    replicates["probability_mismatch"] = np.abs(model - human).sum(axis=0)
    summary: dict[str, Any] = {
        name: float(values[0]) if np.isfinite(values[0]) else None
        for name, values in replicates.items()
    }
    intervals = {}
    for name, values in replicates.items():
        participant_count = jackknife.count_participants(_SOURCE_METRICS.get(name, name), tasks)
        if summary[name] is None or participant_count < _MIN_PARTICIPANTS_FOR_INTERVAL:
            continue
        # A sum of absolute differences is not smooth, so each step's margin is added up instead.
        terms = model - human if name == "probability_mismatch" else values
        if np.isfinite(margin := compute_margin(terms, participant_count).sum()):
            bounds = values[0] - margin, values[0] + margin
            intervals[name] = np.clip(bounds, *_get_range(name)).tolist()
    dimensions = {dimension: summary.pop(dimension) for dimension in MULTIMATCH_DIMENSIONS}
    pair_count = jackknife.count_values("sequence_score", tasks)
    return summary | {
        "multimatch": dimensions,
        "tfp": model[:, 0].tolist() if summary["tfp_auc"] is not None else None,
        "human_tfp": human[:, 0].tolist() if summary["human_tfp_auc"] is not None else None,
        "scored_fixations": jackknife.count_values("gain_bits", tasks),
        "pairs": pair_count,
        "pairs_without_multimatch": pair_count - jackknife.count_values("shape", tasks),
        "intervals": intervals,
    }
