"""Load a study's scanpath datasets. Simulated and real trials are never in the same dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.scanpath import Scanpath
from gazewave.formats.scanpath.coco_search18 import read_scanpaths
from gazewave.study.derivatives.summary import get_scanpaths_path, read_current_summary
from gazewave.study.layout import Study
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.scanpath_imports import (
    IMPORTED_FILE,
    ScanpathDirectory,
    find_scanpath_imports,
)
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows.dataset_selection import select_dataset
from gazewave.workflows.study.lifecycle import list_excluded_ids, open_study


def datasets(study: PathOrStudy, preprocessed: bool = True) -> dict[str, list[Scanpath]]:
    """Return the study's scanpath datasets, without practice trials.

    `recorded` contains the preprocessed real sessions of `stroop`, `imported` all real scanpath
    files, and `simulated` the simulated trials of both. Other protocols and imported recordings
    have their own datasets, such as `recorded-pictures` and `imported-TASK`. If there are several
    scanpath files, each is also a dataset.

    Parameters
    ----------
    study : path or Study
        The study. Recordings whose preprocessing is missing or outdated are omitted.
    preprocessed : bool
        If False, read only the imported scanpath files.

    Returns
    -------
    dict of str to list of Scanpath
        The trials of each non-empty dataset, with fixations as `x_px`, `y_px` and `duration_ms`.

    Raises
    ------
    GazewaveError
        If `study` is not a study, or one of its scanpath files is damaged.
    """
    opened_study = open_study(study)
    preprocessed_trials = {
        "recorded": [],
        **(_load_preprocessed_trials(opened_study) if preprocessed else {}),
    }
    imports = {
        directory.name: read_imported_trials(directory)
        for directory in list_import_directories(opened_study)
    }
    imported_trials = [trial for trials in imports.values() for trial in trials]
    trials_by_name = {
        name: _select_real_trials(trials)
        for name, trials in (preprocessed_trials | {"imported": imported_trials}).items()
    }
    if len(imports) > 1:
        trials_by_name |= {name: _select_real_trials(trials) for name, trials in imports.items()}
    # Simulated trials from scanpath files join those of the simulated Stroop sessions.
    pooled_trials = {"recorded": preprocessed_trials["recorded"] + imported_trials}
    for name, trials in (preprocessed_trials | pooled_trials).items():
        trials_by_name[_get_simulated_dataset_name(name)] = _deduplicate_trials(
            trial for trial in trials if trial.simulated
        )
    return {name: trials for name, trials in trials_by_name.items() if trials}


def _get_simulated_dataset_name(name: str) -> str:
    if name.startswith("recorded"):
        return f"simulated{name.removeprefix('recorded')}"
    return f"simulated-{name}"


def _load_preprocessed_trials(study: Study) -> dict[str, list[Scanpath]]:
    """Return the preprocessed trials by dataset name, before simulated trials are separated."""
    trials_by_name: dict[str, list[Scanpath]] = {}
    excluded_ids = list_excluded_ids(study)
    for recording in study.list_sources():
        if (
            read_current_summary(study, recording)
            and not study.get_decision_log(recording).read().is_excluded
        ):
            if recording.record.participant.lower() in excluded_ids:
                continue
            name = (
                f"recorded-{recording.record.protocol}".removesuffix("-stroop")
                if isinstance(recording, Recording)
                else f"imported-{recording.record.task.lower()}"
            )
            trials_by_name.setdefault(name, []).extend(
                read_scanpaths_cached(get_scanpaths_path(study, recording))
            )
    return trials_by_name


def list_import_directories(study: Study) -> list[Path]:
    """Return the directory of each scanpath import in `study`."""
    return [scanpath_import.directory for scanpath_import in find_scanpath_imports(study.root)]


def read_imported_trials(directory: Path) -> list[Scanpath]:
    """Return the trials of the scanpath import in `directory`, with the study's subject ids."""
    trials = read_scanpaths_cached(directory / IMPORTED_FILE)
    return rename_subjects(trials, ScanpathDirectory(directory).subject_ids)


def rename_subjects(trials: Iterable[Scanpath], subject_ids: Mapping[str, str]) -> list[Scanpath]:
    """Return `trials` with each subject in `subject_ids` replaced. Their keys do not change."""
    return [
        replace(trial, subject=subject_ids[trial.participant], source_subject=trial.participant)
        if trial.participant in subject_ids
        else trial
        for trial in trials
    ]


def select_scanpath_dataset(
    study_datasets: dict[str, list[Scanpath]],
    name: str | None,
    study: PathOrStudy,
    option: str = "--set data=",
) -> str:
    """Return `name`, or else the only real dataset, or else the only simulated one.

    `option` is how the error message tells the user to name a dataset.
    """
    root = resolve_path(study)
    if not study_datasets and any(root.glob("sourcedata/sub-*/ses-*/task-atari_*")):
        raise GazewaveError(f"{root} has no scanpaths: its Atari play gives none.")
    if not study_datasets:
        raise GazewaveError(f"{root} has no trials yet. Run a session or import a scanpath file.")

    def require_single_dataset(names: list[str]) -> str:
        # Single scanpath files are part of `imported`, and imported recordings rank below both.
        candidates = [key for key in names if key.startswith("recorded") or key == "imported"]
        candidates = candidates or names
        if len(candidates) > 1:
            raise GazewaveError(
                f"{root} has {format_list(candidates)} trials, which come from different rigs or "
                f"protocols and are not pooled. Choose one, as in {option}{candidates[0]}."
            )
        return candidates[0]

    return select_dataset(
        study_datasets, name, simulated=False, default=require_single_dataset, root=root
    )


def _select_real_trials(trials: Iterable[Scanpath]) -> list[Scanpath]:
    return _deduplicate_trials(trial for trial in trials if not trial.simulated)


def _deduplicate_trials(trials: Iterable[Scanpath]) -> list[Scanpath]:
    """Return `trials` with one trial per key, since two imported files can overlap."""
    return list({trial.key: trial for trial in trials}.values())


def read_scanpaths_cached(path: Path) -> list[Scanpath]:
    """Return the scanpaths in `path`, cached until the file changes.

    The GUI requests them each time a page opens, and few files change in between.
    """
    file_status = path.stat()
    return _read_file_version(path, file_status.st_mtime_ns, file_status.st_size)


@lru_cache(maxsize=4096)
def _read_file_version(path: Path, modified_ns: int, size_bytes: int) -> list[Scanpath]:
    """Read `path`. `modified_ns` and `size_bytes` are only part of the cache key."""
    return read_scanpaths(path)
