"""Load a study's Atari datasets. Simulated and real gameplay are never in the same dataset."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from gazewave.core.atari import AtariSteps, AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256, create_temporary_directory
from gazewave.core.progress import Progress, ignore_progress
from gazewave.study.atari.imported import (
    AtariImportSettings,
    ImportedAtariTrial,
    find_imported_atari_trials,
)
from gazewave.study.layout import Study
from gazewave.study.lock import read_session_address
from gazewave.study.operations import track_operation
from gazewave.study.participants.provenance import ProvenanceLog, make_participant_key
from gazewave.study.sourcedata.recordings import Recording
from gazewave.workflows._arguments import PathOrStudy
from gazewave.workflows.study.lifecycle import list_excluded_ids, open_study

if TYPE_CHECKING:
    from gazewave.analysis.atari.frame_cache import PlayArrays


def plays(study: PathOrStudy) -> dict[str, list[AtariTrial]]:
    """Return the study's Atari datasets.

    There is one for each game and origin, such as `recorded-breakout`, `imported-ms_pacman` and
    `simulated-breakout`. Participants who withdrew or refused consent are excluded, as are trials
    rejected in review.

    Parameters
    ----------
    study : path or Study
        The study.

    Returns
    -------
    dict of str to list of AtariTrial
        The trials of each dataset, in the order they were played. Pass one to `arrays_of`.

    Raises
    ------
    GazewaveError
        If `study` is not a study, or one of its records is damaged.
    """
    opened_study = _ensure_study(study)
    trials_by_name: dict[str, list[AtariTrial]] = {}
    excluded_ids = list_excluded_ids(opened_study)
    for trial in (*list_recorded_trials(opened_study), *_list_imported_trials(opened_study)):
        if trial.participant.lower() not in excluded_ids:
            trials_by_name.setdefault(get_dataset_name(trial), []).append(trial)
    return dict(sorted(trials_by_name.items()))


def list_atari_trials(study: PathOrStudy) -> list[AtariTrial]:
    """Return the trials of all Atari datasets of `study`."""
    return [trial for trials in plays(study).values() for trial in trials]


def get_dataset_name(trial: AtariTrial) -> str:
    """Return the name of the dataset that `trial` belongs to."""
    return f"{'simulated' if trial.simulated else trial.origin}-{trial.game}"


def arrays_of(
    study: PathOrStudy, play: AtariTrial, progress: Progress = ignore_progress
) -> PlayArrays:
    """Return the frames, gaze and actions of an Atari trial.

    They are decoded into the study's `derivatives` directory on first use.

    Parameters
    ----------
    study : path or Study
        The study.
    play : AtariTrial
        One of the trials that `plays` returns.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    PlayArrays
        `steps` has one row per frame, with its action, reward, score and gaze. `picture(n)` is
        frame `n` as RGB, of shape (210, 160, 3). `small` is all frames as downscaled RGB, of shape
        (frames, 84, 84, 3).

    Raises
    ------
    GazewaveError
        If the trial's source files have been removed or changed.
    """
    opened_study = _ensure_study(study)
    arrays = locate_arrays(opened_study, play)
    if arrays.is_complete:
        return arrays
    with track_operation(opened_study.root, "frame decoding"):
        if not any((opened_study.sourcedata / f"sub-{play.participant}").glob("*")):
            raise GazewaveError(f"{opened_study.root} no longer contains {play.name}.")
        with lock_arrays_directory(arrays.directory):
            if not arrays.is_complete:
                shutil.rmtree(arrays.directory, ignore_errors=True)
                arrays.create(
                    play, arrays.directory, *read_trial_source(opened_study, play), progress
                )
    return arrays


def locate_arrays(study: Study, trial: AtariTrial) -> PlayArrays:
    """Return the arrays of `trial` without creating them, so they may be incomplete."""
    from gazewave.analysis.atari.frame_cache import PlayArrays
    from gazewave.formats.atari.meta_data import parse_trial_metadata

    source = ImportedAtariTrial(study.sourcedata / trial.name)
    metadata = None
    if trial.origin == "imported" and source.directory.is_dir():
        metadata = parse_trial_metadata(source.record.listing, source.record.frame_numbers)
    return PlayArrays(trial, get_arrays_directory(study, trial), metadata)


def get_arrays_directory(study: Study, trial: AtariTrial) -> Path:
    """Return the cache directory of `trial`, among the derivatives that a withdrawal removes."""
    return study.root / "derivatives" / f"sub-{trial.participant}" / "play" / trial.identity[:16]


@contextmanager
def lock_arrays_directory(directory: Path) -> Iterator[None]:
    """Lock the frame cache that contains `directory`, and delete its temporary directories.

    Only the lock's holder writes there, so any temporary directory is left over from a crash.
    """
    with FileLock(directory.with_name(".lock")):
        for leftover in directory.parent.glob(".draft-*"):
            shutil.rmtree(leftover)
        yield


def read_trial_source(study: Study, trial: AtariTrial) -> tuple[AtariSteps, Iterable[bytes]]:
    """Return the per-frame rows and PNG frames of `trial`, from `sourcedata`."""
    from gazewave.formats.atari.frames import TrialFrameReader
    from gazewave.formats.atari.labels import read_labels

    if trial.origin == "recorded":
        from gazewave.analysis.atari.recordings import iter_pngs, read_steps

        recording = Recording(study.sourcedata / trial.name.rpartition("_trial-")[0])
        return read_steps(recording, trial), iter_pngs(recording, trial)
    source = ImportedAtariTrial(study.sourcedata / trial.name)
    for path in (source.rows_file, source.frames_path):
        if path.is_file() and compute_sha256(path) != source.record.sha256.get(path.name):
            raise GazewaveError(f"{path} has changed since it was imported. Restore it.")
    rows = read_labels(source.rows_file)
    return rows.steps, TrialFrameReader(source.frames_path, rows)


def record_atari_provenance(
    study: PathOrStudy, kind: str, path: Path, trials: Iterable[AtariTrial]
) -> None:
    """Record that `path` contains data of `trials`, or a model trained on them."""
    ProvenanceLog(_ensure_study(study).root).append(kind, path, get_atari_participant_keys(trials))


def get_atari_participant_keys(trials: Iterable[AtariTrial]) -> set[str]:
    """Return the provenance keys of the participants of `trials`.

    An imported player has a row in participants.tsv, like a recorded one.
    """
    return {make_participant_key(trial.participant, imported=False) for trial in trials}


@contextmanager
def open_external_trial(path: Path, progress: Progress = ignore_progress) -> Iterator[PlayArrays]:
    """Yield the arrays of the Atari-HEAD trial at `path`, which need not be in a study.

    Its game is empty if the files do not name it.
    """
    from gazewave.formats.atari.frames import ARCHIVE_SUFFIX
    from gazewave.formats.atari.layout import find_label_file
    from gazewave.workflows.atari.trial_files import TrialFiles

    is_frame_source = path.is_dir() or path.name.lower().endswith(ARCHIVE_SUFFIX)
    files = TrialFiles.from_rows_file(find_label_file(path) if is_frame_source else path)
    default_settings = AtariImportSettings()
    game = files.resolve_game(default_settings)
    averaged = files.resolve_averaging(default_settings)
    with create_temporary_directory() as directory:
        yield files.decode_frames(directory / "arrays", game, averaged, progress).arrays


def _ensure_study(study: PathOrStudy) -> Study:
    return study if isinstance(study, Study) else open_study(study)


def list_recorded_trials(study: Study) -> list[AtariTrial]:
    """Return the trials recorded in `study`, except rejected ones and a recording in progress."""
    from gazewave.analysis.atari.recordings import list_recorded_trials as list_recording_trials

    active_recording = (read_session_address(study.root) or {}).get("recording")
    recordings = [
        recording
        for recording in study.list_recordings()
        if recording.directory.name.startswith("task-atari_")
    ]
    # Shorter names come first, so that run 100 follows run 99.
    recordings.sort(
        key=lambda recording: (recording.directory.parent, len(recording.name), recording.name)
    )
    return [
        trial
        for recording in recordings
        if recording.name != active_recording
        and not (decisions := study.get_decision_log(recording).read()).is_excluded
        for trial in list_recording_trials(recording, decisions)
    ]


def _list_imported_trials(study: Study) -> list[AtariTrial]:
    sources = list_current_imports(find_imported_atari_trials(study.sourcedata))
    return [source.trial for source in sources if not source.decision_log.read().is_excluded]


def list_current_imports(sources: list[ImportedAtariTrial]) -> list[ImportedAtariTrial]:
    """Return `sources` in playing order, except those that a later import replaced."""
    replaced_identities = get_replaced_identities(sources)
    return sorted(
        (source for source in sources if source.record.identity not in replaced_identities),
        key=get_import_sort_key,
    )


def get_replaced_identities(sources: list[ImportedAtariTrial]) -> set[str]:
    """Return the identities of the imports that any of `sources` replaces."""
    return {identity for source in sources for identity in source.record.replaces}


def get_import_sort_key(source: ImportedAtariTrial) -> tuple[int, int, datetime]:
    """Return the key that sorts imported trials in the order they were played."""
    return source.record.trial or 0, source.record.first_frame, source.record.imported
