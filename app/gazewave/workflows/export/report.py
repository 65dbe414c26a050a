"""Export the HTML report of a study."""

from collections.abc import Iterator

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.reports.html.study_report import ReportSection, render_study_report
from gazewave.study.sourcedata.scanpath_imports import find_scanpath_imports
from gazewave.workflows.export.request import ExportOutput, ExportRequest
from gazewave.workflows.export.selection import ExportSelection, select_export_data
from gazewave.workflows.scanpath.comparison.cache import last_comparison
from gazewave.workflows.scanpath.datasets import read_imported_trials
from gazewave.workflows.study.consent import list_consent


def export_report(request: ExportRequest) -> ExportOutput:
    """Write the report, which names the participants in it who lack consent to share."""
    study = request.study
    selection = select_export_data(request)
    file_sections = list(_iterate_file_sections(selection))
    if not (selection.results or selection.exclusion_reasons or file_sections):
        raise GazewaveError(f"{study.root} has nothing to report. Run a session or import data.")
    unshared_labels = [
        f"sub-{result.participant.id}"
        for result in selection.results
        if not request.consent.may_share(result.participant.id, result.summary.simulated)
    ]
    unshared_labels += [
        f"subject {entry.id}"
        for entry in list_consent(study)
        if entry.files and not entry.is_shared
    ]
    html = render_study_report(
        study,
        selection.results,
        selection.exclusion_reasons,
        file_sections,
        last_comparison(study.root),
        unshared_labels,
    )
    write_atomically(request.path, html)
    imported_trials = [trial for section in file_sections for trial in section.scanpaths]
    return selection.make_output(selection.results, imported_trials)


def _iterate_file_sections(selection: ExportSelection) -> Iterator[ReportSection]:
    """Yield one section for the real and one for the simulated trials of each scanpath file."""
    for scanpath_import in find_scanpath_imports(selection.request.study.root):
        directory, metadata = scanpath_import.directory, scanpath_import.metadata
        title = str(metadata.get("file", directory.name))
        credits = [metadata["credit"]] if metadata.get("credit") else []
        all_trials = selection.drop_excluded_trials(read_imported_trials(directory))
        for simulated in (False, True):
            if trials := [trial for trial in all_trials if trial.simulated == simulated]:
                yield ReportSection(title, simulated, [], trials, credits)
