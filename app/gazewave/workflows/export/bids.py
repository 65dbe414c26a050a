"""Export the recordings of a study as a BIDS dataset."""

from gazewave.core.files import create_atomic_directory
from gazewave.reports.export.bids import write_bids
from gazewave.workflows.export.request import ExportOutput, ExportRequest
from gazewave.workflows.export.selection import select_export_data


def export_bids(request: ExportRequest) -> ExportOutput:
    """Write the raw EEG, the gaze and the events of each recording."""
    selection = select_export_data(request)
    simulated = request.simulated or not selection.has_real_recordings
    if not (results := selection.filter_results(simulated)):
        raise selection.make_empty_error()
    with create_atomic_directory(request.path.absolute()) as directory:
        results = write_bids(directory, request.study, results, selection.notes, request.progress)
    selection.add_simulation_note(simulated)
    return selection.make_output(results)
