"""Run an exporter: validate the output path, write it, and record its provenance."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from gazewave.core.errors import GazewaveError
from gazewave.core.files import is_missing_or_empty
from gazewave.core.formatting import format_count, format_list
from gazewave.core.progress import Progress, ignore_progress
from gazewave.study.layout import Study, refuse_source_data
from gazewave.study.participants.provenance import EXPORT, ProvenanceLog
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows._operations import register_operation
from gazewave.workflows._output_paths import validate_output_file
from gazewave.workflows.export.consent import ConsentFilter
from gazewave.workflows.export.registry import EXPORTERS, ConsentPolicy, ExportSpec
from gazewave.workflows.export.request import ExportOutput, ExportRequest
from gazewave.workflows.study.lifecycle import open_study


class ExportResult(TypedDict):
    """The output path, the number of participants in it, the notes, and all of these as text."""

    out: str
    participants: int
    notes: list[str]
    text: str


@register_operation(EXPORT)
def export(
    study: PathOrStudy,
    to: str,
    out: PathOrStudy,
    data: str | None = None,
    simulated: bool = False,
    internal: bool = False,
    progress: Progress = ignore_progress,
    overwrite: bool = False,
) -> ExportResult:
    """Export a study in the format `to`.

    The report and the comparison include all participants. The other formats are intended for
    sharing: they contain only participants who consent to that, and either the real data or, if the
    study has none, the simulated data.

    Parameters
    ----------
    study : str, Path or Study
        The study. Its preprocessing is updated first where the format needs it.
    to : str
        `report`, `tables`, `scanpaths`, `bids`, `atari-head`, `comparison` or `video`.
        `export_replay` has more options for a video.
    out : str or Path
        The output file, or a new or empty directory. For `comparison`, .tsv selects the table of
        the latest comparison, and .png, .svg or .pdf its figure.
    data : str, optional
        The dataset name, for `scanpaths`, `atari-head` and `video`.
    simulated : bool
        Export the simulated data, even if the study has real data. The two are never pooled.
    internal : bool
        Include participants without consent to share, for the lab's own use.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.
    overwrite : bool
        Replace an existing file. An input or the original of an import is never replaced.

    Returns
    -------
    ExportResult
        A dict with the path `out`, the number of `participants`, a list of `notes` on what was
        excluded, and all of these as `text`.

    Raises
    ------
    GazewaveError
        If an argument is invalid, `out` may not be written, or there is no data to export.
    """
    opened_study = open_study(study)
    format_name = to.strip().lower().replace("_", "-")
    if (spec := EXPORTERS.get(format_name)) is None:
        names_text = format_list(list(EXPORTERS), max_count=None)
        raise GazewaveError(f"There is no export to {format_name!r}. Choose from {names_text}.")
    if data and not spec.accepts_dataset_name:
        names = sorted(name for name, other in EXPORTERS.items() if other.accepts_dataset_name)
        raise GazewaveError(f"Only an export to {_format_choices(names)} takes a dataset name.")
    request = make_request(
        spec,
        opened_study,
        out,
        data=data,
        simulated=simulated,
        internal=internal,
        progress=progress,
        overwrite=overwrite,
    )
    return record_export(request, pkgutil.resolve_name(spec.writer)(request))


def make_request(
    spec: ExportSpec,
    study: Study,
    out: PathOrStudy,
    *,
    data: str | None,
    simulated: bool,
    internal: bool,
    progress: Progress,
    overwrite: bool,
) -> ExportRequest:
    """Validate `out`, and apply the consent policy of `spec`. See `export` for the arguments."""
    path = resolve_path(out)
    if spec.suffixes:
        path = _resolve_output_file(spec, path)
        validate_output_file(path, overwrite, [study.root])
    else:
        refuse_source_data(path)
        if not is_missing_or_empty(path):
            raise GazewaveError(f"{path} is not an empty directory. Choose a new or empty one.")
    needs_consent = spec.consent_policy is ConsentPolicy.CONSENTING_ONLY and not internal
    return ExportRequest(
        study=study,
        path=path,
        dataset_name=data,
        simulated=simulated,
        consent=ConsentFilter(study, is_enforced=needs_consent),
        progress=progress,
    )


def record_export(request: ExportRequest, output: ExportOutput) -> ExportResult:
    """Record the provenance of `output`, so that a withdrawal lists it, and return the result."""
    path = request.path
    participant_count = len(output.participant_keys)
    ProvenanceLog(request.study.root).append(EXPORT, path, output.participant_keys)
    headline = f"Wrote {path}"
    if participant_count:
        headline += f", of {format_count(participant_count, 'participant')}"
    text = "\n  ".join((f"{headline}.", *output.notes))
    return ExportResult(
        out=str(path), participants=participant_count, notes=output.notes, text=text
    )


def _resolve_output_file(spec: ExportSpec, path: Path) -> Path:
    if path.is_dir() or not path.suffix:
        path /= spec.default_stem + spec.suffixes[0]
    refuse_source_data(path)
    if path.suffix.lower() not in spec.suffixes:
        if spec.suffix_selects_format:
            raise GazewaveError(
                f"{path} must end in {_format_choices(spec.suffixes)}, which selects the format."
            )
        if path.exists():
            raise GazewaveError(
                f"{path} exists and is no {spec.suffixes[0]} file. Choose another name."
            )
    return path


def _format_choices(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, (", ".join(choices[:-1]), choices[-1])))
