"""Format a comparison of scanpath models as a table, for the terminal, GUI and report."""

from collections.abc import Mapping
from typing import Any

from gazewave.core.formatting import format_count, format_list, format_number, format_table

# Human consistency is the participants' score against each other. Its key is stored and exported.
HUMAN_KEY = "people"
HUMAN_LABEL = "human consistency"
METRIC_TITLES = {
    "gain_bits": "Gain (bits)",
    "gain_to_hit_bits": "to the hit",
    "gain_after_hit_bits": "after it",
    "tfp_auc": "TFP-AUC",
    "probability_mismatch": "Mismatch",
    "sequence_score": "Sequence Score",
    "scanpath_ratio": "Ratio",
    "shape": "Shape",
    "direction": "Direction",
    "length": "Length",
    "position": "Position",
    "duration": "Duration",
    "fixations": "Fixations",
}
_Scores = Mapping[str, Any]


def build_comparison_rows(
    result: _Scores, interval_separator: str | None, include_conditions: bool = True
) -> list[list[str]]:
    """Return the header and the rows of `result`.

    `interval_separator` precedes each confidence interval. If it is None, intervals are omitted.
    """
    scores_by_name = {HUMAN_LABEL: result[HUMAN_KEY], **result["models"]}
    keys = [
        key
        for key in METRIC_TITLES
        if any(_get_metric(scores, key) is not None for scores in scores_by_name.values())
    ]
    interval_template = None if interval_separator is None else interval_separator + "{}"
    rows = [["", "Condition", *(METRIC_TITLES[key] for key in keys)]]
    for name, scores in scores_by_name.items():
        parts = [("all", scores)]
        if include_conditions:
            parts += scores["by_condition"].items()
        for index, (condition, condition_scores) in enumerate(parts):
            cells = [
                ""
                if (name, key) == (HUMAN_LABEL, "probability_mismatch")
                else _format_cell(condition_scores, key, interval_template)
                for key in keys
            ]
            rows.append([name if index == 0 else "", condition, *cells])
    return rows


def describe_comparison(result: _Scores) -> str:
    """Return a caption that gives the dataset, the split and the settings of `result`."""
    human_scores = result[HUMAN_KEY]
    settings = result["settings"]
    participants_text = format_count(
        len(human_scores["participants"]),
        "simulated participant" if result["simulated"] else "participant",
    )
    split_text = f"held out by {result['by']} in {result['folds']} folds"
    split_text = "that every run held out" if result["by"] == "runs" else split_text
    assignments = [f"{name}={value}" for name, value in settings.items()]
    settings_text = f" Settings: {format_list(assignments)}." if settings else ""
    caveats = " Intervals are 95%, over participants." if human_scores["intervals"] else ""
    short_pair_texts = [
        f"{scores['pairs_without_multimatch'] / scores['pairs']:.1%} for {name}"
        for name, scores in {HUMAN_LABEL: human_scores, **result["models"]}.items()
        if scores["pairs_without_multimatch"]
    ]
    if short_pair_texts:
        caveats += f" Pairs too short for MultiMatch: {format_list(short_pair_texts)}."
    return (
        f"{format_count(human_scores['trials'], 'trial')} of {participants_text} "
        f"({result['data']}), {split_text}.{settings_text}{caveats}"
    )


def format_comparison(result: _Scores) -> str:
    """Return `result` as a text table, with each interval on the line below its value."""
    rows = []
    for row in build_comparison_rows(result, "\n"):
        values = [cell.partition("\n")[0] for cell in row]
        intervals = [cell.partition("\n")[2].partition("\n")[0] for cell in row]
        rows += [line for line in (values, intervals) if any(line)]
    eeg_lines = ["", result["eeg"]["sentence"]] if result["eeg"] else []
    return "\n".join(
        (describe_comparison(result), "", *format_table(rows), *eeg_lines, *result["notes"])
    )


def format_scanpath_scores(scores: _Scores) -> str:
    """Return `scores` as text, with one line per metric."""
    lines = ["Simulated data."] if scores["simulated"] else []
    for key, title in METRIC_TITLES.items():
        if _get_metric(scores, key) is not None:
            human_text = (
                f", human {format_number(scores[f'human_{key}'])}"
                if f"human_{key}" in scores
                else ""
            )
            title = f"MultiMatch {key}" if key in scores["multimatch"] else title
            lines.append(f"{title}: {_format_cell(scores, key, ' [{}]')}{human_text}")
    if scores["intervals"]:
        lines.append("In brackets are 95% intervals over participants.")
    short_pair_count = scores["pairs_without_multimatch"]
    pairs_text = format_count(scores["pairs"], "pair")
    lines.append(
        f"Of {pairs_text} on one slide, {short_pair_count:,} have too few fixations for MultiMatch."
    )
    if unmatched_count := scores["unmatched_scanpaths"]:
        lines.append(
            f"Excluded, on slides that one file lacks: {format_count(unmatched_count, 'scanpath')}."
        )
    return "\n".join(lines)


def _get_metric(scores: _Scores, key: str) -> float | None:
    value: float | None = scores["multimatch"][key] if key in scores["multimatch"] else scores[key]
    return value


def _format_cell(scores: _Scores, key: str, interval_template: str | None) -> str:
    """Format the metric `key`. `interval_template` has `{}` in place of the interval."""
    if (value := _get_metric(scores, key)) is None:
        return ""
    format_spec = "z.1f" if key == "fixations" else "z.2f"
    if interval_template is None or key not in scores["intervals"]:
        return format(value, format_spec)
    low, high = scores["intervals"][key]
    return format(value, format_spec) + interval_template.format(
        f"{low:{format_spec}}–{high:{format_spec}}"
    )
