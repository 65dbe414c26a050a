"""Export one scanpath dataset in the format of COCO-Search18."""

from gazewave.reports.export.scanpaths import write_scanpaths
from gazewave.workflows.export.request import ExportOutput, ExportRequest
from gazewave.workflows.export.selection import describe_exclusive_data, select_export_data
from gazewave.workflows.scanpath.datasets import datasets, select_scanpath_dataset


def export_scanpaths(request: ExportRequest) -> ExportOutput:
    """Write the trials of the selected dataset, and their stimulus images."""
    root = request.study.root
    selection = select_export_data(request)
    candidates = {
        name: trials
        for name, trials in datasets(root).items()
        if trials[0].simulated or not request.simulated
    }
    if not candidates and describe_exclusive_data(request.study):
        raise selection.make_empty_error()
    name = select_scanpath_dataset(candidates, request.dataset_name, root, "--data ")
    trials, consent_notes = selection.select_trials(candidates[name])
    selection.notes += consent_notes
    if not trials:
        raise selection.make_empty_error()
    write_scanpaths(request.path, trials)
    selection.add_simulation_note(trials[0].simulated)
    return selection.make_output([], trials)
