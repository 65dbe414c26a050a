"""Export tidy tables. Times are relative to each recording's first sample, to hide its date."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gazewave.analysis.gaze.measures import get_patch_index
from gazewave.core.files import write_table
from gazewave.core.scanpath import Scanpath
from gazewave.reports.results import RecordingResult

_TABLES = ("trials", "fixations", "regions", "eye_events")
# Higher ages are rare enough to identify a participant.
MAX_REPORTED_AGE_YEARS = 89


def write_tables(
    output_directory: Path,
    results: Sequence[RecordingResult],
    imported_trials: Sequence[Scanpath],
    internal: bool,
) -> None:
    """Write the tables of `results` and `imported_trials` to `output_directory`.

    The reviewers' reasons for exclusions are included only if `internal` is set.
    """
    if results:
        for name in _TABLES:
            _concatenate_tables(output_directory / f"{name}.tsv", name, results, internal)
    tables = {
        "participants": make_participant_rows(results),
        "recordings": [_make_recording_row(result) for result in results],
        "imported_fixations": list(_iterate_fixation_rows(imported_trials)),
    }
    for name, rows in tables.items():
        if rows:
            write_table(output_directory / f"{name}.tsv", list(rows[0]), rows)


def make_participant_rows(results: Sequence[RecordingResult]) -> list[dict[str, Any]]:
    """Return each participant's screening answers, without consent and the lab's own columns."""
    rows = []
    for participant in dict.fromkeys(result.participant for result in results):
        answers = participant.screening.model_dump(exclude={"consent", "consent_to_share"})
        if answers["age_years"]:
            answers["age_years"] = min(answers["age_years"], MAX_REPORTED_AGE_YEARS)
        rows.append(
            {
                "participant": participant.id,
                "simulated": participant.simulated,
                "group": participant.group,
            }
            | answers
        )
    return rows


def redact_review_reasons(excluded: pd.Series[str]) -> pd.Series[str]:
    """Remove the reviewer's free text from the column `excluded`, since it may name someone."""
    return excluded.where(~excluded.str.startswith("by review"), "by review")


def _concatenate_tables(
    path: Path, name: str, results: Sequence[RecordingResult], internal: bool
) -> None:
    """Write the table `name` one recording at a time, so that memory use is constant."""
    headers = (
        pd.read_csv(result.directory / f"{name}.tsv", sep="\t", nrows=0) for result in results
    )
    columns = list(dict.fromkeys(column for header in headers for column in header))
    with path.open("w", encoding="utf-8", newline="") as file:
        for index, result in enumerate(results):
            table = result.read_table(name).reindex(columns=columns, fill_value="n/a")
            if "onset_s" in table:
                # The recording's own clock can be Unix time, which would reveal the date.
                onsets_s = table.pop("recording_onset_s").astype(float)
                table["onset_s"] = (onsets_s - result.summary.start_s).round(6)
            if "excluded" in table and not internal:
                table["excluded"] = redact_review_reasons(table.excluded)
            table.to_csv(file, sep="\t", index=False, header=not index, lineterminator="\n")


def _make_recording_row(result: RecordingResult) -> dict[str, Any]:
    record = result.source.record
    summary = result.summary
    eeg = summary.eeg
    gaze = summary.gaze
    lag = summary.lag
    return {
        "participant": record.participant,
        "simulated": record.simulated,
        "task": record.task,
        "session": result.source.session,
        "run": record.run,
        "trials": summary.trial_count,
        "excluded_trials": len(summary.excluded),
        "eeg_rate_hz": eeg and eeg.rate_hz,
        "eeg_channels": eeg and eeg.channels,
        "bad_channels": eeg and (", ".join(eeg.bad_channels) or "none"),
        "components_removed": eeg and sum(eeg.removed.values()),
        "gaze_rate_hz": gaze and gaze.rate_hz,
        "gaze_lost_share": gaze and gaze.lost_share,
        **{
            name: lag and getattr(lag, name)
            for name in ("lag_ms", "lag_uncertainty_ms", "drift_ppm", "drift_uncertainty_ppm")
        },
    }


def _iterate_fixation_rows(trials: Sequence[Scanpath]) -> Iterator[dict[str, Any]]:
    for number, trial in enumerate(trials, 1):
        trial_columns = {
            "subject": trial.participant,
            "simulated": trial.simulated,
            "scanpath": number,
        }
        trial_columns |= {"slide": trial.slide.name, "task": trial.task}
        values = zip(
            trial.x_px.tolist(), trial.y_px.tolist(), trial.duration_ms.tolist(), strict=True
        )
        hits = trial.target.contains(trial.x_px, trial.y_px).tolist() if trial.target else None
        for index, (x_px, y_px, duration_ms) in enumerate(values):
            yield trial_columns | {
                "fixation": index + 1,
                "duration_s": duration_ms / 1000,
                "x_px": x_px,
                "y_px": y_px,
                "patch": get_patch_index(x_px, y_px, trial.slide.size_px),
                "on_target": hits and hits[index],
            }
