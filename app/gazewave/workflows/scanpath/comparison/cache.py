"""Read the comparison that a study stores for the GUI and the report, with few imports."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_json
from gazewave.study.layout import Study
from gazewave.workflows._arguments import PathOrStudy
from gazewave.workflows.scanpath.datasets import datasets
from gazewave.workflows.scanpath.digests import compute_trials_digest
from gazewave.workflows.study.lifecycle import open_study

_BOOTSTRAP_NOTE = (
    "This comparison was stored with bootstrap intervals, which are too narrow with few "
    "participants. Compare again before you report them."
)


class ComparisonResult(TypedDict):
    """The result of `compare` and `last_comparison`."""

    data: str
    simulated: bool
    # "participant", "slide" or "runs".
    by: str
    folds: int
    seed: int
    settings: dict[str, str]
    # The metrics of human consistency.
    people: dict[str, Any]
    models: dict[str, dict[str, Any]]
    eeg: dict[str, Any] | None
    notes: list[str]
    # Missing from comparisons that were stored with bootstrap intervals.
    interval_method: NotRequired[str]
    # The digest of the dataset's trials.
    inputs: str
    # Only in the result of `compare`.
    text: NotRequired[str]


def last_comparison(study: PathOrStudy) -> ComparisonResult | None:
    """Return the study's most recent comparison, if its trials have not changed since.

    Parameters
    ----------
    study : path or Study
        The study.

    Returns
    -------
    ComparisonResult or None
        The result of `compare` without its `text`. None if there is no current comparison.

    Raises
    ------
    GazewaveError
        If the stored comparison is damaged.
    """
    if not (path := get_comparison_path(open_study(study))).exists():
        return None
    result = read_json(path)
    if not (isinstance(result, dict) and {"data", "inputs", "models"} <= result.keys()):
        raise GazewaveError(f"{path} is damaged. Delete it, and compare again.")
    if "interval_method" not in result:
        result["notes"] = [*result.get("notes", []), _BOOTSTRAP_NOTE]
    is_current = result["inputs"] == compute_trials_digest(datasets(study).get(result["data"], []))
    return cast(ComparisonResult, result) if is_current else None


def get_comparison_path(study: Study) -> Path:
    """Return the path of the file that stores the most recent comparison of `study`."""
    return study.training_directory / "comparison.json"
