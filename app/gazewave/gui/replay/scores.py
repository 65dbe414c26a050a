"""The table below a replay, with the metrics of each displayed scanpath."""

from collections.abc import Sequence

from gazewave.analysis.scanpath.metrics import compute_optional_mean, compute_scanpath_ratio
from gazewave.core.formatting import format_number
from gazewave.core.scanpath import Scanpath
from gazewave.gui.widgets import ReadOnlyTable
from gazewave.workflows.scanpath.replay.trials import ReplayTrial

_ROW_HEIGHT_PX = 21
_MAX_VISIBLE_ROW_COUNT = 5


class ReplayScoreTable(ReadOnlyTable):
    """One row per human scanpath, and two per run: the selected sample and the mean."""

    def __init__(self) -> None:
        super().__init__(
            "Scanpath",
            "Fixations",
            "First hit at fixation",
            "Scanpath ratio",
            "Sequence Score vs. human",
        )
        self.setAccessibleName("Scores")
        self.verticalHeader().setMinimumSectionSize(_ROW_HEIGHT_PX)
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT_PX)

    def show_scores(
        self,
        human_scanpath: Scanpath,
        other_scanpaths: Sequence[Scanpath],
        runs: Sequence[tuple[str, ReplayTrial]],
        sample_number: int,
    ) -> None:
        """Show the metrics of `human_scanpath`, `other_scanpaths` and the predictions of `runs`.

        `runs` contains pairs of a run's name and its trial.
        `sample_number` selects a sample of each run, counting from 1.
        """
        rows = [["Human", *_format_metrics(human_scanpath), ""]]
        for name, trial in runs:
            samples = trial.samples
            scores = trial.sequence_scores
            sample = samples[sample_number - 1]
            score = format_number(scores[sample_number - 1])
            rows += [
                [f"{name}, sample {sample_number}", *_format_metrics(sample), score],
                [
                    f"{name}, mean of {len(samples)}",
                    *_format_mean_metrics(samples),
                    format_number(compute_optional_mean(scores)),
                ],
            ]
        rows += [
            [f"Participant {scanpath.participant}", *_format_metrics(scanpath), ""]
            for scanpath in other_scanpaths
        ]
        self.set_rows(rows)
        rows_px = _ROW_HEIGHT_PX * min(len(rows), _MAX_VISIBLE_ROW_COUNT)
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + rows_px + 4)


def _format_metrics(scanpath: Scanpath) -> list[object]:
    first_hit = "never" if scanpath.first_hit_index is None else scanpath.first_hit_index + 1
    return [
        len(scanpath),
        first_hit if scanpath.target else "no target",
        format_number(compute_scanpath_ratio(scanpath)),
    ]


def _format_mean_metrics(scanpaths: Sequence[Scanpath]) -> list[object]:
    first_hits = [
        scanpath.first_hit_index + 1
        for scanpath in scanpaths
        if scanpath.first_hit_index is not None
    ]
    return [
        format_number(compute_optional_mean(map(len, scanpaths))),
        f"{format_number(compute_optional_mean(first_hits))} ({len(first_hits)} hit)"
        if scanpaths[0].target
        else "no target",
        format_number(compute_optional_mean(map(compute_scanpath_ratio, scanpaths))),
    ]
