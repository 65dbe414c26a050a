"""Split trials into cross-validation folds that share no participant or no stimulus."""

from collections.abc import Sequence

from gazewave.core.errors import GazewaveError
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath


def group_slides(trials: Sequence[Scanpath]) -> dict[str, str]:
    """Map each slide name in `trials` to its stimulus. All layouts of a word and ink are one."""
    return {
        slide.name: next(
            (region.label for region in slide.regions if region.label.startswith("word-")),
            slide.name,
        )
        for slide in (trial.slide for trial in trials)
    }


def make_folds(trials: Sequence[Scanpath], group_type: str, max_fold_count: int) -> list[list[int]]:
    """Return the indices of the `trials` that each of up to `max_fold_count` folds holds out.

    `group_type` is "participant" or "slide". If there are few groups, each is one fold.
    """
    stimulus_by_slide = group_slides(trials)
    group_keys = [
        trial.participant if group_type == "participant" else stimulus_by_slide[trial.slide.name]
        for trial in trials
    ]
    indices_by_group = group_by(range(len(trials)), group_keys.__getitem__)
    # Groups are assigned round-robin in task order, so that no fold has all trials of one task.
    sorted_groups = sorted(
        indices_by_group,
        key=lambda group: sorted({trials[index].task for index in indices_by_group[group]}),
    )
    fold_by_group = {group: number % max_fold_count for number, group in enumerate(sorted_groups)}
    if len(fold_by_group) < 2:
        raise GazewaveError(
            f"Holding out a {group_type} requires at least two, and the data has one."
        )
    folds: list[list[int]] = [[] for _ in range(min(max_fold_count, len(fold_by_group)))]
    for index, group in enumerate(group_keys):
        folds[fold_by_group[group]].append(index)
    return folds
