"""Describe the scores of an Atari run in sentences."""

from collections.abc import Mapping
from typing import Any

from gazewave.core.formatting import format_count


def describe_atari_scores(scores: Mapping[str, Any]) -> list[str]:
    """Return one sentence per part of `scores`, the content of a run's `scores.json`."""
    lines = []
    for part, title in (("left_out", "Held out"), ("training", "Trained on")):
        if metrics := scores.get(part):
            frames_text = format_count(
                metrics["frames"], "simulated frame" if scores["simulated"] else "frame"
            )
            lines.append(
                f"{title}, {frames_text}: "
                f"{', '.join(_format_metrics(metrics)) or 'nothing to score'}."
            )
    if scores.get("ranked") == "snippets":
        lines.append("Snippets were ranked by their own points, and not by their games'.")
    if "left_out" not in scores:
        lines.append("No play was held out, so these metrics are optimistic.")
    if "rollouts" in scores:
        lines.append(describe_rollouts(scores["rollouts"], scores["game"], scores["simulated"]))
    return lines


def describe_rollouts(rollouts: Mapping[str, Any], game: str, simulated: bool) -> str:
    """Return a sentence that compares the mean score of `rollouts` with a random player's."""
    subject = "Trained on simulated play, it" if simulated else "It"
    truncation_text = ""
    if rollouts["cut_off"]:
        truncation_text = f" {rollouts['cut_off']} truncated at {rollouts['most_frames']:,} frames."
    return (
        f"{subject} scores {format_mean_score(rollouts)} in "
        f"{format_count(len(rollouts['scores']), 'game')} of {game}, and a random player "
        f"{format_mean_score(rollouts, 'random_')}.{truncation_text}"
    )


def format_mean_score(scores: Mapping[str, Any], prefix: str = "") -> str:
    """Format the mean in `scores` whose keys start with `prefix`, with its interval if any."""
    mean, low, high = (scores[prefix + name] for name in ("mean", "low", "high"))
    return f"{mean:z,.1f}" + ("" if low is None else f" [{low:z,.1f}, {high:z,.1f}]")


def _format_metrics(metrics: Mapping[str, Any]) -> list[str]:
    def format_metric(
        name: str, key: str, format_spec: str, *baselines: tuple[str, str]
    ) -> list[str]:
        if key not in metrics:
            return []
        baseline_text = "; ".join(
            f"{label} {metrics[baseline_key]:{format_spec}}"
            for label, baseline_key in baselines
            if baseline_key in metrics
        )
        return [
            f"{name} {metrics[key]:{format_spec}}"
            + (f" ({baseline_text})" if baseline_text else "")
        ]

    return [
        *format_metric("NSS", "nss", ".2f", ("one density", "density_nss")),
        *format_metric("AUC", "auc", ".3f"),
        *format_metric("KL", "kl", ".2f"),
        *format_metric("CC", "cc", ".3f"),
        *format_metric(
            "action accuracy",
            "accuracy",
            ".1%",
            ("most frequent action", "usual_accuracy"),
            ("repeating the last", "repeat_accuracy"),
        ),
        *format_metric(
            "log-likelihood", "log_likelihood", ".2f", ("by frequency", "usual_log_likelihood")
        ),
        *format_metric("inferred action accuracy", "inverse_accuracy", ".1%"),
        *format_metric(
            f"rank correlation over {metrics.get('games')} games",
            "rank_correlation",
            ".2f",
            ("by a frame's mean reward", "mean_rank_correlation"),
            ("by length alone", "length_rank_correlation"),
        ),
        *format_metric("NSS of the activations", "activation_nss", ".2f"),
    ]
