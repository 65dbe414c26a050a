"""Export a study's Atari trials in the layout of the Atari-HEAD dataset."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path

from gazewave.core.atari import AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_atomic_directory
from gazewave.core.formatting import format_count, format_list
from gazewave.core.progress import Progress, Step
from gazewave.formats.atari.frames import ARCHIVE_SUFFIX, write_frame_archive
from gazewave.formats.atari.labels import format_label_lines
from gazewave.formats.atari.layout import SIMULATED
from gazewave.formats.atari.meta_data import make_metadata_row, write_metadata_tables
from gazewave.study.atari.imported import AtariImportRecord, ImportedAtariTrial
from gazewave.study.layout import Study
from gazewave.workflows.atari.datasets import (
    arrays_of,
    get_atari_participant_keys,
    plays,
    read_trial_source,
)
from gazewave.workflows.atari.overview import summarize_atari_imports
from gazewave.workflows.dataset_selection import match_datasets
from gazewave.workflows.export.request import (
    ALL_SIMULATED_NOTE,
    SIMULATED_EXCLUDED_NOTE,
    ExportOutput,
    ExportRequest,
)

# The file names require a date, and shared data must not reveal the real one.
_PLACEHOLDER_DATE = "Jan-01-00-00-00"


def export_atari_head(request: ExportRequest) -> ExportOutput:
    """Write the rows, the frames and the metadata tables of the selected Atari trials."""
    study = request.study
    trials, notes = _select_trials(request)
    trials, consent_notes = select_shareable_trials(request, trials)
    if not trials:
        raise GazewaveError(f"{study.root} has no play that may be shared. {consent_notes[0]}")
    total_frame_count = sum(trial.frames for trial in trials)
    with create_atomic_directory(request.path.absolute()) as directory:
        _write_trials(study, trials, directory, request.progress)
    games = format_list(sorted({trial.game for trial in trials}))
    summary = (
        f"{format_count(len(trials), 'trial')} of {games}, "
        f"{format_count(total_frame_count, 'frame')}."
    )
    return ExportOutput(get_atari_participant_keys(trials), [summary, *notes, *consent_notes])


def select_shareable_trials(
    request: ExportRequest, trials: Iterable[AtariTrial]
) -> tuple[list[AtariTrial], list[str]]:
    """Return the `trials` that pass the consent filter of `request`, and a note on the others."""
    return request.consent.select_items(trials, lambda trial: (trial.participant, trial.simulated))


def describe_imported_trials(study: Study) -> dict[str, str]:
    """Return the reason that imported Atari trials are in no other export, by their label."""
    trial_count = sum(not trial.exclusion_reason for trial in summarize_atari_imports(study))
    if not trial_count:
        return {}
    return {
        f"Imported play ({format_count(trial_count, 'trial')})": (
            "Imported Atari play has no timestamps, so no fixations are detected in it. "
            "Export it to atari-head."
        )
    }


def _select_trials(request: ExportRequest) -> tuple[list[AtariTrial], list[str]]:
    """Return the trials of the named dataset, or else of all real or all simulated datasets."""
    root = request.study.root
    dataset_name = request.dataset_name or None
    if not (datasets := plays(request.study)):
        raise GazewaveError(f"{root} has no Atari play. Run a session or import a trial.")
    names = match_datasets(datasets, dataset_name, request.simulated, root)
    trials = [trial for name in names for trial in datasets[name]]
    if trials[0].simulated:
        return trials, [ALL_SIMULATED_NOTE]
    if request.simulated:
        raise GazewaveError(f"{root} has no simulated play in {names[0]}.")
    omits_simulated = dataset_name is None and len(names) < len(datasets)
    return trials, [SIMULATED_EXCLUDED_NOTE] if omits_simulated else []


def _write_trials(
    study: Study, trials: Sequence[AtariTrial], directory: Path, progress: Progress
) -> None:
    records = [
        ImportedAtariTrial(study.sourcedata / trial.name).record
        if trial.origin == "imported"
        else None
        for trial in trials
    ]
    total_frame_count = sum(trial.frames for trial in trials)
    written_frame_count = 0
    metadata_rows = []
    for trial, record, trial_id in zip(trials, records, _assign_trial_ids(records), strict=True):
        prefix = _make_frame_prefix(trial, record)
        first_frame = record.first_frame if record else 1
        stem = f"{trial_id}_{prefix}_{_PLACEHOLDER_DATE}"
        steps, pngs = read_trial_source(study, trial)
        game_directory = directory / trial.game
        game_directory.mkdir(exist_ok=True)
        with (game_directory / f"{stem}.txt").open("w", encoding="utf-8", newline="") as file:
            file.writelines(format_label_lines(steps, prefix, first_frame))
        first_step = Step(written_frame_count, total_frame_count, f"Writing {stem}")
        write_frame_archive(
            game_directory / f"{stem}{ARCHIVE_SUFFIX}",
            prefix,
            first_frame,
            _iterate_with_progress(pngs, first_step, progress),
        )
        # The arrays of an import have the inferred episode ids and scores.
        steps = arrays_of(study, trial).steps if record else steps
        original_row = record.listing if record else {}
        metadata_rows.append(make_metadata_row(trial, trial_id, steps, original_row))
        written_frame_count += trial.frames
    write_metadata_tables(directory, metadata_rows)


def _assign_trial_ids(records: Sequence[AtariImportRecord | None]) -> Iterator[int]:
    """Yield a unique trial_id per record. An import keeps its id unless an earlier one has it."""
    original_ids = [record.trial if record else None for record in records]
    unused_ids = count(
        max((trial_id for trial_id in original_ids if trial_id is not None), default=0) + 1
    )
    for index, trial_id in enumerate(original_ids):
        yield next(unused_ids) if trial_id is None or trial_id in original_ids[:index] else trial_id


def _make_frame_prefix(trial: AtariTrial, record: AtariImportRecord | None) -> str:
    """Return the frame id prefix, with the study's id: the original may be someone's initials."""
    match = re.search(r"_\D*([0-9]{1,12})$", record.prefix) if record else None
    number = match[1] if match else int(trial.identity[:12], 16) % 10**9
    return f"{trial.participant}_{SIMULATED if trial.simulated else ''}{number}"


def _iterate_with_progress(
    pngs: Iterable[bytes], first_step: Step, progress: Progress
) -> Iterator[bytes]:
    for frame_index, png in enumerate(pngs):
        if frame_index % 500 == 0:
            progress(first_step._replace(done=first_step.done + frame_index))
        yield png
