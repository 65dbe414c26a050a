"""Tabulate the runs of a sweep, with their means over seeds and folds."""

import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count, format_table, sanitize_for_terminal
from gazewave.core.grouping import group_by

Row = dict[str, Any]
# The title and format of each. The other metrics are only in the TSV file.
_DISPLAYED_METRICS = {
    "gain_bits": ("Gain (bits)", ".2f"),
    "probability_mismatch": ("Mismatch", ".2f"),
    "sequence_score": ("Sequence Score", ".3f"),
    "score": ("Game score", ",.1f"),
    "accuracy": ("Action accuracy", ".1%"),
    "log_likelihood": ("Log-likelihood", ".2f"),
    "rank_correlation": ("Rank correlation", ".2f"),
    "nss": ("NSS", ".2f"),
    "auc": ("AUC", ".3f"),
}
_METRIC_COLUMNS = (
    "trials",
    "frames",
    "gain_bits",
    "tfp_auc",
    "human_tfp_auc",
    "probability_mismatch",
    "sequence_score",
    "human_sequence_score",
    "scanpath_ratio",
    *(f"multimatch_{name}" for name in ("shape", "direction", "length", "position")),
    "nss",
    "auc",
    "kl",
    "cc",
    "density_nss",
    "accuracy",
    "usual_accuracy",
    "log_likelihood",
    "usual_log_likelihood",
    "activation_nss",
    "rank_correlation",
    "mean_rank_correlation",
    "score",
    "score_low",
    "score_high",
    "random_score",
    "cut_off",
)
_ROLLOUT_COLUMNS = {"mean": "score", "low": "score_low", "high": "score_high"}
_ROLLOUT_COLUMNS |= {"random_mean": "random_score", "cut_off": "cut_off"}
_STATES = ("finished", "training", "queued", "stopped", "failed", "new")
_TRAINING_DATA_LABEL = "what it was trained on"


def extract_metrics(scores: Mapping[str, Any], run_directory: Path) -> Row:
    """Return the table columns of `scores`: those of the held-out data, if the run has any."""
    try:
        split_scores = dict(scores.get("left_out") or scores["training"])
        split_scores |= {
            f"multimatch_{name}": value
            for name, value in split_scores.get("multimatch", {}).items()
        }
        split_scores |= {
            column: scores.get("rollouts", {}).get(key) for key, column in _ROLLOUT_COLUMNS.items()
        }
        metrics = {
            name: split_scores[name] + 0
            for name in _METRIC_COLUMNS
            if split_scores.get(name) is not None
        }
    except KeyError, TypeError, ValueError, AttributeError:
        raise GazewaveError(
            f"The scores in {run_directory} are damaged. Delete that directory."
        ) from None
    return {
        "scored_on": "held-out data" if scores.get("left_out") else _TRAINING_DATA_LABEL
    } | metrics


def format_state_counts(state_counts: Mapping[str, int]) -> str:
    """Return a line such as `3 runs: 2 finished, 1 failed`."""
    parts = (f"{state_counts[state]:,} {state}" for state in _STATES if state_counts.get(state))
    return f"{format_count(sum(state_counts.values()), 'run')}: {', '.join(parts)}"


def summarize_sweep(
    rows: list[Row],
    conditions: Sequence[str],
    setting_names: Sequence[str],
    notes: Sequence[str],
    table_path: Path | None,
) -> dict[str, Any]:
    """Return the result of a sweep with one of `rows` per run.

    Rows whose entries in `conditions` are equal are averaged. `setting_names` are columns of
    `rows`.
    """
    groups: dict[tuple[str, bool], list[Row]] = {}
    for row, condition in zip(rows, conditions, strict=True):
        groups.setdefault((condition, row["serves_policies"]), []).append(row)
    key_columns = ["model", "serves_policies", "data", "simulated", *setting_names]
    means = [_average_rows(group, [*key_columns, "folds"]) for group in groups.values()]
    metric_columns = [
        name for name in ("scored_on", *_METRIC_COLUMNS) if any(name in row for row in rows)
    ]
    status_columns = ("seed", "fold", "folds", "state", "epochs_done", "of_epochs")
    state_counts = Counter(row["state"] for row in rows)

    requested_rows = [row for row in rows if not row["serves_policies"]]
    varied_settings = [name for name in setting_names if _is_varied(name, requested_rows)]
    displayed_metrics = {
        name: display for name, display in _DISPLAYED_METRICS.items() if name in metric_columns
    }
    text_tables = {
        "runs": _format_cells(rows, varied_settings, displayed_metrics, _make_run_columns(rows))
    }
    if displayed_metrics and len(means) < len(rows):
        count_columns = {"Finished": lambda row: f"{row['finished']} of {row['runs']}"}
        text_tables["means"] = _format_cells(
            means, varied_settings, displayed_metrics, count_columns
        )
    notes = [*_list_warnings(rows), *notes, *_list_failures(rows)]
    parts = [format_table(text_tables["runs"])]
    if "means" in text_tables:
        title = "Means ± standard deviations over seeds and folds:"
        parts.append([title, *format_table(text_tables["means"])])
    parts.append(
        [
            *notes,
            f"{format_state_counts(state_counts)}."
            + (f" The table is in {table_path}" if table_path else ""),
        ]
    )
    return {
        "rows": rows,
        "columns": [*key_columns, *status_columns, *metric_columns, "run", "error"],
        "means": means,
        "states": dict(state_counts),
        "notes": notes,
        "table": table_path and str(table_path),
        "words": text_tables,
        "text": sanitize_for_terminal("\n\n".join("\n".join(lines) for lines in parts)),
    }


def _is_varied(setting: str, rows: list[Row]) -> bool:
    """Return whether `setting` varies among the models that have it."""
    models_with_setting = {row["model"] for row in rows if row[setting] is not None}
    return len({row[setting] for row in rows if row["model"] in models_with_setting}) > 1


def _average_rows(rows: list[Row], key_columns: Sequence[str]) -> Row:
    finished_rows = [row for row in rows if row["state"] == "finished"]
    mean_row = {name: rows[0][name] for name in key_columns} | {
        "runs": len(rows),
        "finished": len(finished_rows),
    }
    mean_row["scored_on"] = finished_rows[0]["scored_on"] if finished_rows else None
    for name in _DISPLAYED_METRICS:
        # A mean over only some of the finished runs would be mistaken for the mean of all.
        if finished_rows and all(name in row for row in finished_rows):
            values = [row[name] for row in finished_rows]
            standard_deviation = statistics.stdev(values) if len(values) > 1 else None
            mean_row |= {name: statistics.fmean(values), f"{name}_sd": standard_deviation}
    return mean_row


def _make_run_columns(rows: list[Row]) -> dict[str, Callable[[Row], str]]:
    def format_state(row: Row) -> str:
        if row["state"] != "finished" and row["epochs_done"]:
            return f"{row['state']}, {row['epochs_done']} of {row['of_epochs']}"
        return str(row["state"])

    def format_fold(row: Row) -> str:
        return f"{row['fold']} of {row['folds']}" if row["fold"] else ""

    fold_columns = {"Fold": format_fold} if any(row["fold"] for row in rows) else {}
    return {"Seed": lambda row: str(row["seed"]), **fold_columns, "State": format_state}


def _format_cells(
    rows: list[Row],
    varied_settings: Sequence[str],
    displayed_metrics: Mapping[str, tuple[str, str]],
    extra_columns: Mapping[str, Callable[[Row], str]],
) -> list[list[str]]:
    """Return the header, followed by the cells of each of `rows`."""

    def format_metric(row: Row, name: str, format_spec: str) -> str:
        if name not in row:
            return ""
        standard_deviation = row.get(f"{name}_sd")
        is_training_score = row["scored_on"] == _TRAINING_DATA_LABEL and name != "score"
        deviation_text = (
            "" if standard_deviation is None else f" ± {standard_deviation:{format_spec}}"
        )
        return f"{row[name]:{format_spec}}{deviation_text}{'*' if is_training_score else ''}"

    header = [
        "Model",
        "Data",
        *varied_settings,
        *extra_columns,
        *(title for title, _ in displayed_metrics.values()),
    ]
    return [header] + [
        [
            row["model"] + (" (predictor)" if row["serves_policies"] else ""),
            row["data"],
            *("" if row[name] is None else str(row[name]) for name in varied_settings),
            *(format_cell(row) for format_cell in extra_columns.values()),
            *(
                format_metric(row, name, format_spec)
                for name, (_, format_spec) in displayed_metrics.items()
            ),
        ]
        for row in rows
    ]


def _list_warnings(rows: list[Row]) -> list[str]:
    simulated_datasets = sorted({row["data"] for row in rows if row["simulated"]})
    notes = [f"SIMULATED DATA: {', '.join(simulated_datasets)}."] if simulated_datasets else []
    if any(row.get("scored_on") == _TRAINING_DATA_LABEL for row in rows):
        notes.append(
            f"* On {_TRAINING_DATA_LABEL}, so the value is optimistic. Set folds to hold data out."
        )
    if truncated_count := sum(row.get("cut_off", 0) for row in rows):
        notes.append(
            "Games that were truncated at rollout_frames, with their score so far: "
            f"{truncated_count:,}."
        )
    return notes


def _list_failures(rows: list[Row]) -> list[str]:
    rows_by_error = group_by((row for row in rows if row["error"]), lambda row: row["error"])
    return [
        f"{first_row['run']}{f' and {len(other_rows):,} more' if other_rows else ''} failed: "
        f"{error}"
        for error, (first_row, *other_rows) in rows_by_error.items()
    ]
