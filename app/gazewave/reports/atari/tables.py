"""Lay out Atari results like the tables of Saran et al. (2021), as data and as text."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from gazewave.core.formatting import format_count, format_table
from gazewave.core.grouping import group_by
from gazewave.reports.atari.published import PAPER_TABLES, PUBLISHED_GAZE, PaperTable
from gazewave.reports.atari.results import PooledAtariResult, Row
from gazewave.reports.atari.scores import format_mean_score

ResultTable = dict[str, Any]
CellRows = Iterator[list[str]]
_MISSING = "n/a"
# The protocol runs at 20 frames per second.
_FRAMES_PER_MINUTE = 20 * 60
_SCORE_COLUMNS = ("Score [95% interval]", "Over", "Random player", "The paper")
# By metric: the column title and the format.
_ACTION_METRICS = {
    "accuracy": ("Action accuracy", ".1%"),
    "log_likelihood": ("Log-likelihood (nats)", ".3f"),
    "activation_nss": ("NSS of the activations", ".2f"),
}
_GAZE_METRICS = {
    "nss": ("NSS", ".3f"),
    "auc": ("AUC", ".3f"),
    "kl": ("KL (0 is best)", ".3f"),
    "cc": ("CC", ".3f"),
}
_TRAINING_SIZE_NOTE = (
    "The paper's models were trained on hours of play, so their scores are not comparable with "
    "those of a model trained on minutes."
)
_HELD_OUT_NOTE = "On held-out play: the mean ± its standard deviation over seeds."


def build_tables(results: Sequence[PooledAtariResult]) -> list[ResultTable]:
    """Return the tables of `results`: those of real play, then separate ones of simulated play."""
    tables = []
    for simulated in (False, True):
        group = [result for result in results if result.record.simulated == simulated]
        for name, paper in PAPER_TABLES.items():
            rows = [
                _add_published_scores(result, paper)
                for result in group
                if result.rollout_metrics and _belongs_in_table(result, name)
            ]
            tables.append(
                _build_table(
                    name, paper.title, _TRAINING_SIZE_NOTE, _SCORE_COLUMNS, rows, _make_score_cells
                )
            )
        held_out_rows = [
            (result.record.is_policy, result.description | result.held_out_metrics)
            for result in group
            if result.held_out_metrics
        ]
        rows = [row for is_policy, row in held_out_rows if is_policy]
        columns = ["Seeds", *(title for title, _ in _ACTION_METRICS.values())]
        tables.append(
            _build_table("actions", "Actions", _HELD_OUT_NOTE, columns, rows, _make_action_cells)
        )
        rows = [
            row | _get_published_gaze_metrics(row["game"])
            for is_policy, row in held_out_rows
            if not is_policy
        ]
        columns = ["Seeds", *(title for title, _ in _GAZE_METRICS.values())]
        tables.append(
            _build_table("gaze", "Gaze prediction", _HELD_OUT_NOTE, columns, rows, _make_gaze_cells)
        )
    return [table for table in tables if table]


def format_tables(tables: Sequence[ResultTable], notes: Sequence[str]) -> str:
    """Return `tables` as aligned text, followed by `notes`."""
    parts = [
        [
            table["title"],
            *format_table([table["header"], *table["cells"]]),
            *textwrap.wrap(" ".join(table["notes"]), 100),
        ]
        for table in tables
    ]
    return "\n\n".join("\n".join(lines) for lines in (*parts, notes) if lines)


def _belongs_in_table(result: PooledAtariResult, table_name: str) -> bool:
    """Return whether `result` is in the table `table_name`.

    It is in each table that has its model and its game, or else in the first that has its model.
    """
    record = result.record
    candidate_names = [name for name, paper in PAPER_TABLES.items() if record.model in paper.models]
    return table_name in (
        [name for name in candidate_names if record.game in PAPER_TABLES[name].games]
        or candidate_names[:1]
    )


def _add_published_scores(result: PooledAtariResult, paper: PaperTable) -> Row:
    (low, high), means = paper.games.get(result.record.game, ((None, None), ()))
    published_score = dict(zip(paper.methods, means, strict=False)).get(result.record.method)
    published_columns = {"paper": published_score, "paper_human_low": low, "paper_human_high": high}
    return result.description | result.rollout_metrics | published_columns


def _get_published_gaze_metrics(game: str) -> Row:
    return {f"published_{name}": value for name, value in PUBLISHED_GAZE.get(game, {}).items()}


def _build_table(
    name: str,
    title: str,
    note: str,
    columns: Sequence[str],
    rows: list[Row],
    make_cell_rows: Callable[[str, list[Row]], CellRows],
) -> ResultTable:
    if not rows:
        return {}
    header = ["Play", "Method", *columns, "Settings"]
    cells = []
    notes = [note]
    blocks = group_by(rows, lambda row: (row["data"], row["split"]))
    for (data, split), block_rows in blocks.items():
        dataset_label = f"{data}, split {split}" if split > 1 else data
        for index, row_cells in enumerate(make_cell_rows(name, block_rows)):
            cells.append(
                [
                    dataset_label if index == 0 else "",
                    *row_cells,
                    *[""] * (len(header) - 1 - len(row_cells)),
                ]
            )
        training_frame_count, held_out_frame_count = (
            block_rows[0][f"{part}_frames"] for part in ("training", "held_out")
        )
        duration_min = training_frame_count / _FRAMES_PER_MINUTE
        length_text = f"{format_count(training_frame_count, 'frame')} ({duration_min:.1f} min)"
        notes.append(
            f"{dataset_label}: trained on {length_text}, with {held_out_frame_count:,} held out."
        )
    simulated = rows[0]["simulated"]
    return {
        "name": name,
        "title": f"SIMULATED PLAY. {title}" if simulated else title,
        "simulated": simulated,
        "rows": rows,
        "header": header,
        "cells": cells,
        "notes": notes,
    }


def _make_score_cells(name: str, rows: list[Row]) -> CellRows:
    first_row = rows[0]
    paper = PAPER_TABLES[name]
    scored_trial_count = first_row["trials_with_score"]
    trials_text = format_count(first_row["trials"], "trial")
    yield [
        "the script" if first_row["simulated"] else "human players",
        _format_range(first_row["human_low"], first_row["human_high"]),
        trials_text
        if scored_trial_count == first_row["trials"]
        else f"{scored_trial_count} of {trials_text}",
        "",
        ("human: " if first_row["simulated"] else "")
        + _format_range(first_row["paper_human_low"], first_row["paper_human_high"]),
    ]
    means = paper.games.get(first_row["game"], ((), ()))[1]
    published = dict(zip(paper.methods, means, strict=False))
    rows_by_method = group_by(rows, itemgetter("method"))
    for method in dict.fromkeys((*published, *rows_by_method)):
        published_text = f"{published[method]:,}" if method in published else _MISSING
        if method not in rows_by_method:
            yield [method, "no run", "", "", published_text]
        for row in rows_by_method.get(method, ()):
            sample_text = format_count(row["games"], "game")
            seed_count = len(row["seeds"])
            sample_text = f"{seed_count} seeds of {sample_text}" if seed_count > 1 else sample_text
            if row["cut_off"]:
                sample_text += f", {row['cut_off']} truncated"
            score_cells = format_mean_score(row), sample_text, format_mean_score(row, "random_")
            yield [method, *score_cells, published_text, row["settings"]]


def _make_action_cells(name: str, rows: list[Row]) -> CellRows:
    yield from (_make_metric_cells(row, _ACTION_METRICS) for row in rows)
    if baseline_row := next((row for row in rows if "usual_accuracy" in row), None):
        frequency_cells = (
            f"{baseline_row['usual_accuracy']:.1%}",
            f"{baseline_row['usual_log_likelihood']:.3f}",
        )
        yield ["by frequency", "", *frequency_cells]
        yield ["repeating the last", "", f"{baseline_row['repeat_accuracy']:.1%}"]


def _make_gaze_cells(name: str, rows: list[Row]) -> CellRows:
    yield from (_make_metric_cells(row, _GAZE_METRICS) for row in rows)
    baselines = {
        "density": ("one density", ""),
        "published": ("Zhang et al. 2020", "other play: all of Atari-HEAD's in this game"),
    }
    for prefix, (method, description) in baselines.items():
        if f"{prefix}_nss" in rows[0]:
            yield [
                method,
                "",
                *(f"{rows[0][f'{prefix}_{key}']:.3f}" for key in _GAZE_METRICS),
                description,
            ]


def _make_metric_cells(row: Row, metrics: dict[str, tuple[str, str]]) -> list[str]:
    def format_cell(key: str, format_spec: str) -> str:
        if key not in row:
            return _MISSING
        standard_deviation = row[f"{key}_sd"]
        return f"{row[key]:{format_spec}}" + (
            "" if standard_deviation is None else f" ± {standard_deviation:{format_spec}}"
        )

    metric_cells = (format_cell(key, format_spec) for key, (_, format_spec) in metrics.items())
    return [row["method"], str(len(row["seeds"])), *metric_cells, row["settings"]]


def _format_range(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return _MISSING
    return f"{low:,.0f}" if high == low else f"{low:,.0f} to {high:,.0f}"
