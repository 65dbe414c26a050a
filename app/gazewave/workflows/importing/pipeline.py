"""Plan and run the import of external files into a study."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_temporary_directory, is_missing_or_empty
from gazewave.core.formatting import format_list
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.formats.scanpath.public_datasets import STROOP_STUDY, download_file
from gazewave.study.layout import Study
from gazewave.study.settings.identity import IdentitySettings
from gazewave.study.sourcedata.staging import (
    PREVIEW_CACHE_DIRECTORY,
    discard_staging,
    make_import_lock,
)
from gazewave.workflows._arguments import PathOrStudy, ensure_list, pop_settings, resolve_path
from gazewave.workflows._operations import register_operation
from gazewave.workflows.importing.input_files import group_input_files
from gazewave.workflows.importing.plan import ImportPlan, ImportRequest, ImportResult
from gazewave.workflows.importing.registry import IMPORTERS
from gazewave.workflows.importing.skipped_files import SkippedFile
from gazewave.workflows.study.consent import format_refusal_note


@register_operation("import preview")
def preview_import(
    study: PathOrStudy,
    files: PathOrStudy | Iterable[PathOrStudy],
    settings: Mapping[str, Any] | None = None,
    progress: Progress = ignore_progress,
    keep: bool = False,
) -> list[ImportResult]:
    """Check files as `import_files` does and return its result, without copying anything.

    Parameters
    ----------
    study : path-like or Study
        The study, which need not exist.
    files : path-like or iterable of path-like
        Files, or directories to search recursively.
    settings : mapping, optional
        Import settings, as for `import_files`.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.
    keep : bool
        Whether to cache decoded Atari frames in the study until its next import.

    Returns
    -------
    list of ImportResult
        As for `import_files`, with `folder` None.

    Raises
    ------
    GazewaveError
        If `import_files` would fail.
    """
    root = resolve_path(study)
    with (
        make_import_lock(root) if keep and _open_if_exists(root) else contextlib.nullcontext(),
        _plan_imports(
            root, files, settings or {}, progress, is_preview=True, keeps_cache=keep
        ) as plans,
    ):
        results = [plan.make_result() for plan in plans]
        return _add_consent(results, _open_if_exists(root), settings or {})


def discard_preview(root: Path) -> None:
    """Delete the preview cache of the study at `root`, unless a running import will do so."""
    if (root / PREVIEW_CACHE_DIRECTORY).exists():
        with contextlib.suppress(TimeoutError), make_import_lock(root).acquire(blocking=False):
            discard_staging(root)


@register_operation("import", back_up=True)
def import_files(
    study: PathOrStudy,
    files: PathOrStudy | Iterable[PathOrStudy],
    settings: Mapping[str, Any] | None = None,
    progress: Progress = ignore_progress,
) -> list[ImportResult]:
    """Copy recordings, scanpath files and Atari-HEAD trials into a study.

    All files are checked before any is copied. Data that the study already has is not added again.

    Parameters
    ----------
    study : path-like or Study
        The study. It is created if the directory is missing or empty.
    files : path-like or iterable of path-like
        Files, or directories to search recursively.
    settings : mapping, optional
        Metadata that the files omit, such as `participant`, `trial_markers` or `screen_px`.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    list of ImportResult
        One item per recording, scanpath file or Atari trial, with its `file`, its `folder` in the
        study (None if nothing was copied), `is_new`, its contents and a `text` summary.
        `needs_consent` is true if exports exclude it until `consent_to_share` is recorded.
        `keeps_refusal` is true if that was set to yes for a participant who has refused. Unusable
        files from a directory come last, with the reason in `left_out`.

    Raises
    ------
    GazewaveError
        If a setting is invalid, a file that was named explicitly is unusable, or no file is usable.
    """
    root = resolve_path(study)
    with contextlib.ExitStack() as stack:
        # Two concurrent imports would assign the same id.
        if _open_if_exists(root):
            stack.enter_context(make_import_lock(root))
            stack.callback(discard_staging, root)
        plans = stack.enter_context(_plan_imports(root, files, settings or {}, progress))
        target_study = _open_if_exists(root) or Study.create(root)
        results = []
        for index, plan in enumerate(plans):
            progress(Step(index, len(plans), f"Copying {plan.make_result()['file']}"))
            results.append(plan.execute(target_study))
        return _add_consent(results, target_study, settings or {})


def fetch_stroop_study(
    study: PathOrStudy, url: str | None = None, progress: Progress = ignore_progress
) -> list[ImportResult]:
    """Download the public Stroop dataset of Abbasi's thesis, and import it.

    Parameters
    ----------
    study : path-like or Study
        The study. It is created if the directory is missing or empty.
    url : str, optional
        A mirror of the dataset.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    list of ImportResult
        As for `import_files`.

    Raises
    ------
    GazewaveError
        If the download fails or its checksum differs.
    """
    _open_if_exists(resolve_path(study))
    progress(Step(0, 1, f"Downloading {STROOP_STUDY.name}"))
    content = download_file(STROOP_STUDY._replace(url=url or STROOP_STUDY.url))
    with create_temporary_directory() as directory:
        path = directory / STROOP_STUDY.name
        path.write_bytes(content)
        return import_files(study, [path], progress=progress)


def _open_if_exists(root: Path) -> Study | None:
    """Open the study at `root`, or return None if one can be created there."""
    return None if is_missing_or_empty(root) else Study.open(root)


@contextlib.contextmanager
def _plan_imports(
    root: Path,
    files: PathOrStudy | Iterable[PathOrStudy],
    values: Mapping[str, Any],
    progress: Progress,
    is_preview: bool = False,
    keeps_cache: bool = False,
) -> Iterator[list[ImportPlan]]:
    """Check all `files` with the settings `values`, and yield their plans, skipped files last."""
    if not (input_paths := [resolve_path(file) for file in ensure_list(files)]):
        raise GazewaveError(f"No file was given to import into {root}.")
    study = _open_if_exists(root)
    request = ImportRequest(root, study, set(input_paths), progress, is_preview, keeps_cache)
    groups = group_input_files(input_paths)
    settings = _parse_settings(values, groups)
    plans: list[ImportPlan] = []
    skipped_files: list[SkippedFile] = []
    with contextlib.ExitStack() as stack:
        for content, importer in IMPORTERS.items():
            if content not in groups:
                continue
            planner = importer.load_planner()
            new_plans = stack.enter_context(planner(request, groups[content], settings[content]))
            plans += [plan for plan in new_plans if not isinstance(plan, SkippedFile)]
            skipped_files[:0] = [plan for plan in new_plans if isinstance(plan, SkippedFile)]
        if skipped_files and not plans:
            raise GazewaveError(f"No file can be imported. {skipped_files[0].reason}")
        yield [*plans, *skipped_files]


def _parse_settings(
    values: Mapping[str, Any], groups: Mapping[str, Sequence[Path]]
) -> dict[str, IdentitySettings]:
    """Validate `values` for each importer in `groups`, and refuse a setting without effect."""
    types = {content: importer.load_settings_type() for content, importer in IMPORTERS.items()}
    known_names = {name for content in types for name in types[content].model_fields}
    applicable_names = {name for content in groups for name in types[content].model_fields}
    settings = {}
    # The largest class comes first, since it suggests the most spellings for an unknown name.
    for content in sorted(groups, key=lambda content: -len(types[content].model_fields)):
        importer = IMPORTERS[content]
        invalid_names = (known_names - applicable_names).union(importer.refused_settings)
        if refused_names := [name for name in values if name in invalid_names]:
            raise GazewaveError(
                f"{importer.title}, such as {groups[content][0].name}, take no setting "
                f"{format_list(refused_names)}."
            )
        foreign_names = known_names - types[content].model_fields.keys()
        importer_values = {name: values[name] for name in values if name not in foreign_names}
        settings[content] = types[content].validate_values(importer_values, "Import")
    return settings


def _parse_identity_settings(values: Mapping[str, Any]) -> IdentitySettings:
    return pop_settings(dict(values), IdentitySettings, "Import")


def _add_consent(
    results: list[ImportResult], study: Study | None, values: Mapping[str, Any]
) -> list[ImportResult]:
    """Add `needs_consent`, and a note on any refusal, to the `results` that have a participant."""
    requested = _parse_identity_settings(values).consent_to_share
    participants = study.participants.read_all() if study else []
    answers = {
        participant.id: participant.screening.consent_to_share for participant in participants
    }
    for result in (result for result in results if "participant" in result):
        answer = answers.get(result["participant"])
        result["needs_consent"] = answer is None and requested is None and not result["simulated"]
        result["keeps_refusal"] = answer is False and bool(requested)
        if result["keeps_refusal"]:
            note = format_refusal_note([f"sub-{result['participant']}"])
            result["notes"] = [*result["notes"], note]
            result["text"] += f"\n  {note}"
    return results
