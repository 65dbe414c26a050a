"""Export the tidy tables of a study."""

from gazewave.core.files import create_atomic_directory
from gazewave.reports.export.tables import write_tables
from gazewave.workflows.export.request import ExportOutput, ExportRequest
from gazewave.workflows.export.selection import select_export_data
from gazewave.workflows.scanpath.datasets import datasets


def export_tables(request: ExportRequest) -> ExportOutput:
    """Write the tables of the recordings and of the imported scanpath files."""
    selection = select_export_data(request)
    imported_datasets = datasets(request.study.root, preprocessed=False)
    has_real_data = selection.has_real_recordings or "imported" in imported_datasets
    simulated = request.simulated or not has_real_data
    results = selection.filter_results(simulated)
    trials, consent_notes = selection.select_trials(
        imported_datasets.get("simulated" if simulated else "imported", [])
    )
    selection.notes += consent_notes
    if not (results or trials):
        raise selection.make_empty_error()
    with create_atomic_directory(request.path.absolute()) as directory:
        write_tables(directory, results, trials, internal=not request.consent.is_enforced)
    selection.add_simulation_note(simulated)
    return selection.make_output(results, trials)
