"""Score one scanpath file against another."""

from dataclasses import replace
from typing import Any, TypedDict, cast

from gazewave.analysis.scanpath.metrics import get_slide_key
from gazewave.analysis.scanpath.scores import score_scanpaths
from gazewave.core.errors import GazewaveError
from gazewave.formats.scanpath.coco_search18 import count_predicted, parse_scanpaths, read_entries
from gazewave.reports.scanpath.comparison_table import format_scanpath_scores
from gazewave.workflows._arguments import PathOrStudy, resolve_path


class ScoreResult(TypedDict):
    """The result of `score`. A metric is None if it is undefined for these scanpaths."""

    participants: list[str]
    trials: int
    gain_bits: float | None
    gain_to_hit_bits: float | None
    gain_after_hit_bits: float | None
    tfp_auc: float | None
    human_tfp_auc: float | None
    probability_mismatch: float | None
    sequence_score: float | None
    scanpath_ratio: float | None
    human_scanpath_ratio: float | None
    fixations: float | None
    human_fixations: float | None
    multimatch: dict[str, float | None]
    # The target fixation probability at steps 0 to 6.
    tfp: list[float] | None
    human_tfp: list[float] | None
    scored_fixations: int
    pairs: int
    pairs_without_multimatch: int
    # The bounds of each metric's 95% confidence interval.
    intervals: dict[str, list[float]]
    by_condition: dict[str, dict[str, Any]]
    simulated: bool
    unmatched_scanpaths: int
    text: str


def score(predicted: PathOrStudy, human: PathOrStudy) -> ScoreResult:
    """Compute the scanpath metrics of predictions against human scanpaths.

    Only the slides and tasks that occur in both files are scored.

    Parameters
    ----------
    predicted : path
        A scanpath JSON file of a model's predictions.
    human : path
        A scanpath JSON file of participants' trials.

    Returns
    -------
    ScoreResult
        The metrics by name, such as `tfp_auc`, `sequence_score` and `multimatch`; whether any trial
        is `simulated`; the number of `unmatched_scanpaths`; and `text` for printing.

    Raises
    ------
    GazewaveError
        If the files share no slide and task, or `human` contains predictions or mixes simulated and
        real trials.
    """
    human_entries = read_entries(resolve_path(human))
    predicted_entries = read_entries(resolve_path(predicted))
    human_trials = parse_scanpaths(human_entries, resolve_path(human))
    if count_predicted(human_entries):
        raise GazewaveError(
            f"{human} contains a model's predictions. Name those first, and the human file second."
        )
    targets = {get_slide_key(trial): trial.target for trial in human_trials}
    predicted_trials = [
        scanpath
        if scanpath.target
        else replace(scanpath, target=targets.get(get_slide_key(scanpath)))
        for scanpath in parse_scanpaths(
            predicted_entries, resolve_path(predicted), reference_trials=human_trials
        )
    ]
    shared_slides = set(map(get_slide_key, human_trials)) & set(
        map(get_slide_key, predicted_trials)
    )
    if not shared_slides:
        raise GazewaveError(f"{predicted} and {human} have no slide and task in common.")
    matched_predicted, matched_human = (
        [scanpath for scanpath in side if get_slide_key(scanpath) in shared_slides]
        for side in (predicted_trials, human_trials)
    )
    matched = matched_predicted + matched_human
    if len({trial.simulated for trial in matched_human}) > 1:
        raise GazewaveError(
            f"{human} contains both simulated and real trials. Score them separately."
        )
    # A model without durations marks its entries with `"durations": "not predicted"`.
    has_durations = not any("durations" in entry for entry in predicted_entries)
    scores = score_scanpaths(
        matched_predicted,
        matched_human,
        has_durations=has_durations,
        exclude_same_participant=False,
    ) | {
        "simulated": any(scanpath.simulated for scanpath in matched),
        "unmatched_scanpaths": len(predicted_trials) + len(human_trials) - len(matched),
    }
    return cast(ScoreResult, scores | {"text": format_scanpath_scores(scores)})
