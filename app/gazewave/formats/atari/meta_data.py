"""The tables above the games' directories: `meta_data.csv` and `action_enums.txt`."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gazewave.core.atari import ACTIONS, UNKNOWN_VALUE, AtariSteps, AtariTrial, TrialMetadata
from gazewave.core.tables import normalize_column_name
from gazewave.formats.atari.layout import ACTIONS_FILE, META_FILE, SIMULATED

_STATISTIC_COLUMNS = (
    "load_trial",
    "highest_score",
    "total_frame",
    "total_game_play_time",
    "total_episode",
    "max_error",
    "avg_error",
    "low_sample_rate",
)
# Atari-HEAD's columns, followed by those that gazewave adds.
_COLUMNS = (
    "GameName",
    "trial_id",
    "subject_id",
    *_STATISTIC_COLUMNS,
    "frame_averaging",
    "fps",
    SIMULATED,
    "degree_x_px",
    "degree_y_px",
)
# A spreadsheet may group thousands, or append zero decimals.
_INTEGER = re.compile(r"([0-9]{1,12}|[0-9]{1,3}(?:[.,'\s][0-9]{3}){1,3})(?:[.,]00?)?")
_STATISTIC_VALUE = re.compile(r"[0-9]+(\.[0-9]+)?%?")


def parse_trial_metadata(row: Mapping[str, str], frame_numbers: range) -> TrialMetadata:
    """Return what `row` of `meta_data.csv` states about the frames in `frame_numbers`."""
    counts = {
        name: int(re.sub(r"\D", "", match[1]))
        for name, cell in row.items()
        if (match := _INTEGER.fullmatch(cell))
    }
    frame_count = len(frame_numbers)
    is_complete = frame_numbers.start <= 1 and counts.get("total_frame", frame_count) == frame_count
    game_count = counts.get("total_episode") or None
    return TrialMetadata(
        first_frame=frame_numbers.start,
        is_continued=counts.get("load_trial", 0) != 0,
        game_count=game_count if is_complete or game_count == 1 else None,
        highest_score=counts.get("highest_score") if is_complete else None,
    )


def make_metadata_row(
    trial: AtariTrial, trial_number: int, steps: AtariSteps, imported_row: Mapping[str, str]
) -> dict[str, object]:
    """Return the `meta_data.csv` row of `trial`, with the ID `trial_number` and the frames `steps`.

    The statistics in `imported_row`, the row that the trial was imported with, are retained only
    if `steps` contains all of its frames.
    """
    episodes = np.unique(steps.episode)
    computed = {
        "highest_score": np.fmax.reduce(steps.score),
        "total_frame": len(steps),
        "total_game_play_time": (
            np.nan if np.isnan(steps.duration_ms).all() else np.nansum(steps.duration_ms)
        ),
        "total_episode": np.nan if UNKNOWN_VALUE in episodes else len(episodes),
    }
    row: dict[str, object] = {
        name: round(value) for name, value in computed.items() if np.isfinite(value)
    }
    is_complete = imported_row.get("total_frame") == str(len(steps))
    retained_columns = _STATISTIC_COLUMNS if is_complete else ("load_trial",)
    for name in (*retained_columns, "fps"):
        if _STATISTIC_VALUE.fullmatch(cell := imported_row.get(normalize_column_name(name), "")):
            row[name] = cell
    return row | {
        "GameName": trial.game,
        "trial_id": trial_number,
        "subject_id": trial.participant,
        "frame_averaging": str(trial.averaged).upper(),
        SIMULATED: str(trial.simulated).upper(),
        "degree_x_px": trial.degree_px[0],
        "degree_y_px": trial.degree_px[1],
    }


def write_metadata_tables(directory: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write `meta_data.csv` with `rows`, and `action_enums.txt`, to `directory`."""
    with (directory / META_FILE).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, _COLUMNS, restval="null", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    lines = (f"PLAYER_A_{name} = {number}\n" for number, name in enumerate(ACTIONS))
    (directory / ACTIONS_FILE).write_text("".join(lines), encoding="utf-8", newline="")
