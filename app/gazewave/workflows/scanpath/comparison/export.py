"""Export the latest model comparison as a table or a figure."""

from collections.abc import Iterator, Mapping
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.files import open_atomic_file, write_table
from gazewave.reports.scanpath.comparison_table import HUMAN_KEY, METRIC_TITLES, describe_comparison
from gazewave.workflows.export.request import (
    ExportOutput,
    ExportRequest,
)
from gazewave.workflows.scanpath.comparison.cache import last_comparison
from gazewave.workflows.scanpath.datasets import datasets
from gazewave.workflows.scanpath.provenance import get_participant_keys

_TSV_COLUMNS = ("model", "condition", "measure", "value", "low", "high", "simulated")


def export_comparison(request: ExportRequest) -> ExportOutput:
    """Write the table of the latest comparison as TSV, or its figure in an image format."""
    study = request.study
    path = request.path
    file_format = request.file_format
    if (result := last_comparison(study.root)) is None:
        raise GazewaveError(f"{study.root} has no comparison of its current trials. Compare first.")
    if file_format == "tsv":
        write_table(path, _TSV_COLUMNS, _iterate_rows(result))
    else:
        from gazewave.reports.scanpath.comparison_figures import plot_comparison

        if (figure := plot_comparison(result)) is None:
            raise GazewaveError("Trials without targets give no figure. Export the table (.tsv).")
        with open_atomic_file(path) as file:
            figure.savefig(file, format=file_format, dpi=300)
    participant_keys = get_participant_keys(study, datasets(study.root)[result["data"]])
    return ExportOutput(participant_keys, [describe_comparison(result)])


def _iterate_rows(result: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for model, scores in {HUMAN_KEY: result[HUMAN_KEY], **result["models"]}.items():
        for condition, condition_scores in (("all", scores), *scores["by_condition"].items()):
            values = condition_scores | condition_scores["multimatch"]
            for key in METRIC_TITLES:
                # The probability mismatch of the human data with itself is 0 by definition.
                if values[key] is not None and (model, key) != (HUMAN_KEY, "probability_mismatch"):
                    low, high = condition_scores["intervals"].get(key, (None, None))
                    row = model, condition, key, values[key], low, high, result["simulated"]
                    yield dict(zip(_TSV_COLUMNS, row, strict=True))
