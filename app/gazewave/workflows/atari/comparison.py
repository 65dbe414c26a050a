"""Tabulate a study's Atari runs in the layout of the tables of Saran et al. (2021)."""

from collections.abc import Collection
from typing import TypedDict

import numpy as np

from gazewave.analysis.atari.episodes import find_games
from gazewave.core.errors import GazewaveError, format_error
from gazewave.core.files import write_table
from gazewave.reports.atari.results import AtariRunScores, pool_results
from gazewave.reports.atari.tables import ResultTable, build_tables, format_tables
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import EXPORT
from gazewave.workflows._arguments import PathOrStudy, format_setting_value, resolve_path
from gazewave.workflows._output_paths import validate_output_file
from gazewave.workflows.atari.datasets import (
    arrays_of,
    list_atari_trials,
    locate_arrays,
    read_trial_source,
    record_atari_provenance,
)
from gazewave.workflows.atari.runs import list_current_atari_runs
from gazewave.workflows.study.lifecycle import open_study

_NO_RESULTS_NOTE = "There are no Atari results yet. Train an Atari model first, and let it finish."


class AtariTablesResult(TypedDict):
    """The result of `atari_tables`."""

    tables: list[ResultTable]
    notes: list[str]
    text: str


def atari_tables(
    study: PathOrStudy, out: PathOrStudy | None = None, overwrite: bool = False
) -> AtariTablesResult:
    """Tabulate the scores of a study's finished Atari runs beside the published ones.

    Parameters
    ----------
    study : path or Study
        The study whose runs are tabulated.
    out : path, optional
        A `.tsv` file to write the rows of all tables to.
    overwrite : bool
        Whether to replace an existing `out`.

    Returns
    -------
    AtariTablesResult
        `tables`: the paper's four tables of game scores, and those of held-out actions and gaze.
        Each has numeric `rows`, and their formatted text as `header` and `cells`. `notes`: which
        runs were skipped, and why. `text`: the tables and notes, for printing.

    Raises
    ------
    GazewaveError
        If `out` is not a `.tsv` file, exists without `overwrite`, or would have no rows.
    """
    opened_study = open_study(study)
    path = None if out is None else resolve_path(out)
    if path:
        if path.suffix.lower() != ".tsv" or path.is_dir():
            raise GazewaveError(f"{path} must be a file whose name ends in .tsv.")
        validate_output_file(path, overwrite, [opened_study.root])
    runs, notes = list_current_atari_runs(opened_study)
    run_results = []
    for run in runs:
        try:
            run_results.append(AtariRunScores.from_run(run))
        except (GazewaveError, OSError) as error:
            notes.append(f"{run.directory.name} is skipped: {format_error(error)}")
    for run_result in run_results:
        if not (run_result.scores or run_result.held_out_metrics):
            notes.append(f"{run_result.name} is skipped: it has no held-out play and no rollouts.")
    used_trials = {
        trial.identity: trial for run_result in run_results for trial in run_result.record.trials
    }
    results = pool_results(run_results, _find_best_scores(opened_study, used_trials, notes), notes)
    tables = build_tables(results)
    if not tables and not notes:
        notes.append(_NO_RESULTS_NOTE)
    if path:
        rows = [{"table": table["name"]} | row for table in tables for row in table["rows"]]
        if not rows:
            raise GazewaveError(f"{path} was not written. {' '.join(notes)}")
        formatted_rows = [
            {column: format_setting_value(value) for column, value in row.items()} for row in rows
        ]
        write_table(path, list(dict.fromkeys(name for row in rows for name in row)), formatted_rows)
        record_atari_provenance(opened_study, EXPORT, path, used_trials.values())
    return {"tables": tables, "notes": notes, "text": format_tables(tables, notes)}


def _find_best_scores(
    study: Study, identities: Collection[str], notes: list[str]
) -> dict[str, float]:
    """Return the best game score of each trial in `identities` that exists and has a score.

    Trials that cannot be read are reported in `notes`.
    """
    best_scores = {}
    for trial in list_atari_trials(study):
        if trial.identity not in identities:
            continue
        arrays = locate_arrays(study, trial)
        try:
            if arrays.is_complete:
                steps = arrays.steps
            else:
                steps, _ = read_trial_source(study, trial)
            if np.isnan(steps.score).all() and np.isfinite(steps.reward).any():
                # Inferring the games needs the frames.
                steps = arrays_of(study, trial).steps
        except (GazewaveError, OSError) as error:
            notes.append(f"The score of {trial.name} is not known: {format_error(error)}")
            continue
        games = find_games(steps, range(len(steps)))
        if scores := [game.score for game in games if np.isfinite(game.score)]:
            best_scores[trial.identity] = max(scores)
    return best_scores
