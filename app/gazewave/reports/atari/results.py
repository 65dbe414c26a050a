"""Pool the metrics of Atari runs that differ only in their seed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gazewave.analysis.statistics.confidence_interval import estimate_mean
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.grouping import group_by
from gazewave.models.atari.run import AtariRecord, AtariRun
from gazewave.models.atari.settings import SCORE_ROWS

Row = dict[str, Any]
_POOLED_METRICS = ("accuracy", "log_likelihood", "activation_nss", "nss", "auc", "kl", "cc")
# These depend only on the dataset, so they are equal for all seeds.
_BASELINE_METRICS = (
    "usual_accuracy",
    "usual_log_likelihood",
    "repeat_accuracy",
    "density_nss",
    "density_auc",
    "density_kl",
    "density_cc",
)


class AtariRunScores(NamedTuple):
    """The record and the scores of one finished Atari run."""

    name: str
    record: AtariRecord
    predictor: AtariRecord | None
    held_out_metrics: dict[str, float]
    # The score of each episode of the policy, and of a random policy.
    scores: list[float]
    random_scores: list[float]
    truncated_count: int
    # Whether T-REX ranked snippets by their own points, and not by the score of their game.
    ranks_snippets: bool

    @classmethod
    def from_run(cls, run: AtariRun) -> AtariRunScores:
        """Read the record and the scores of `run`."""
        predictor = run.predictor.record if run.record.has_predictor else None
        try:
            scores = run.read_scores()
            rollouts = scores.get("rollouts", {"scores": [], "random_scores": [], "cut_off": 0})
            held_out_metrics = {
                name: float(value) for name, value in scores.get("left_out", {}).items()
            }
            policy_scores, random_scores = (
                [*map(float, rollouts[key])] for key in ("scores", "random_scores")
            )
            truncated_count = int(rollouts["cut_off"])
        except KeyError, TypeError, ValueError, AttributeError:
            raise GazewaveError(f"The scores in {run.directory} are damaged.") from None
        ranks_snippets = scores.get("ranked") == "snippets"
        return cls(
            run.directory.name,
            run.record,
            predictor,
            held_out_metrics,
            policy_scores,
            random_scores,
            truncated_count,
            ranks_snippets,
        )

    @property
    def conditions(self) -> tuple[object, ...]:
        """The models, settings and splits: everything that defines the run except its seed."""
        records = filter(None, (self.record, self.predictor))
        return tuple((record.model, record.settings, _get_split_key(record)) for record in records)


class PooledAtariResult(NamedTuple):
    """The metrics of one configuration, pooled over its seeds."""

    record: AtariRecord
    # The method, its settings and its dataset.
    description: Row
    # Each is empty if the runs have no such metrics.
    rollout_metrics: Row
    held_out_metrics: Row


def pool_results(
    run_scores: Sequence[AtariRunScores], human_scores: Mapping[str, float], notes: list[str]
) -> list[PooledAtariResult]:
    """Pool `run_scores`, which must be newest first. Append a note per duplicate to `notes`.

    `human_scores` contains the best score of each trial, by trial identity.
    """
    splits: dict[str, list[object]] = {}
    for run in reversed(run_scores):
        dataset_splits = splits.setdefault(run.record.data, [])
        if (split := _get_split_key(run.record)) not in dataset_splits:
            dataset_splits.append(split)
    results = []
    for replicates in group_by(run_scores, lambda run: run.conditions).values():
        runs_by_seed = group_by(replicates, lambda run: run.record.seed)
        for newest, *duplicates in runs_by_seed.values():
            notes += [f"{run.name} is excluded: {newest.name} repeats it." for run in duplicates]
        runs = [runs_by_seed[seed][0] for seed in sorted(runs_by_seed)]
        record = replicates[0].record
        description = {
            "data": record.data,
            "game": record.game,
            "simulated": record.simulated,
            "split": splits[record.data].index(_get_split_key(record)) + 1,
            "training_frames": sum(frame_range.frame_count for frame_range in record.training),
            "held_out_frames": sum(frame_range.frame_count for frame_range in record.left_out),
            "method": record.method,
            "settings": _format_changed_settings(runs[0]),
            "runs": [run.name for run in runs],
            "seeds": [run.record.seed for run in runs],
        }
        results.append(
            PooledAtariResult(
                record,
                description,
                _pool_rollouts(runs, human_scores),
                _pool_held_out_metrics(runs),
            )
        )
    order = ("data", "split", "method", "settings")
    return sorted(results, key=lambda result: [result.description[name] for name in order])


def _get_split_key(record: AtariRecord) -> object:
    parts = (record.training, record.left_out)
    return tuple(
        frozenset(
            (frame_range.play.identity, frame_range.first, frame_range.end) for frame_range in part
        )
        for part in parts
    )


def get_changed_settings(record: AtariRecord) -> dict[str, object]:
    """Return the settings that differ from the preset, except `gaze`, which the method names."""
    settings = record.settings.model_dump()
    defaults = type(record.settings).model_validate({"preset": settings["preset"]}).model_dump()
    defaults |= {"preset": "gazewave", "mask_rows": SCORE_ROWS.get(record.game)}
    return {
        name: value
        for name, value in settings.items()
        if value != defaults[name] and name != "gaze"
    }


def _format_changed_settings(run: AtariRunScores) -> str:
    def format_assignments(settings: Mapping[str, object]) -> str:
        return " ".join(f"{name}={value}".replace(" ", "") for name, value in settings.items())

    ranking = {"rank_by": "snippets"} if run.ranks_snippets else {}
    text = format_assignments(get_changed_settings(run.record) | ranking) or "default"
    if predictor := run.predictor:
        predictor_text = format_assignments(
            get_changed_settings(predictor) | {"epochs": predictor.settings.epochs}
        )
        frames_text = format_count(
            sum(frame_range.frame_count for frame_range in predictor.training), "frame"
        )
        split_text = (
            f" on {frames_text}" if _get_split_key(predictor) != _get_split_key(run.record) else ""
        )
        text += f"; {predictor.model} {predictor_text}{split_text}"
    return text


def _pool_rollouts(runs: Sequence[AtariRunScores], human_scores: Mapping[str, float]) -> Row:
    """Pool game scores. All seeds play the same episodes, so several are averaged first."""
    first_run = runs[0]
    if not first_run.scores:
        return {}
    policy_estimate = estimate_mean(
        [np.mean(run.scores) for run in runs] if len(runs) > 1 else first_run.scores
    )
    random_estimate = estimate_mean(first_run.random_scores)
    trial_identities = {frame_range.play.identity for frame_range in first_run.record.training}
    trial_scores = [
        human_scores[identity] for identity in trial_identities if identity in human_scores
    ]
    return {
        "mean": policy_estimate.mean,
        "low": policy_estimate.low,
        "high": policy_estimate.high,
        "interval_over": "seeds" if len(runs) > 1 else "games",
        "games": len(first_run.scores),
        "cut_off": sum(run.truncated_count for run in runs),
        "random_mean": random_estimate.mean,
        "random_low": random_estimate.low,
        "random_high": random_estimate.high,
        "human_low": min(trial_scores, default=None),
        "human_high": max(trial_scores, default=None),
        "trials": len(trial_identities),
        "trials_with_score": len(trial_scores),
    }


def _pool_held_out_metrics(runs: Sequence[AtariRunScores]) -> Row:
    metrics: Row = {}
    for name in _POOLED_METRICS:
        if all(name in run.held_out_metrics for run in runs):
            values = [run.held_out_metrics[name] for run in runs]
            standard_deviation = float(np.std(values, ddof=1)) if len(runs) > 1 else None
            metrics |= {name: float(np.mean(values)), f"{name}_sd": standard_deviation}
    if not metrics:
        return {}
    first_metrics = runs[0].held_out_metrics
    return metrics | {
        name: first_metrics[name] for name in _BASELINE_METRICS if name in first_metrics
    }
