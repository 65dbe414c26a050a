"""Plot the target fixation probability curves and the EEG controls of a comparison."""

from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from gazewave.reports.html.figures import STYLE
from gazewave.reports.scanpath.comparison_table import HUMAN_KEY, HUMAN_LABEL

_MAX_PANEL_COUNT = 3
_MAX_TITLE_LENGTH = 30


def plot_comparison(
    result: Mapping[str, Any], size_in: tuple[float, float] = (9, 2.8)
) -> Figure | None:
    """Plot the comparison `result`. Return None if it has neither targets nor EEG controls."""
    human_scores = result[HUMAN_KEY]
    conditions = [name for name, scores in human_scores["by_condition"].items() if scores["tfp"]]
    panels: list[str] = []
    if human_scores["tfp"]:
        # The empty name is the panel of all conditions together.
        panels = [""]
        if len(conditions) < _MAX_PANEL_COUNT:
            panels += conditions
    if not (panel_count := len(panels) + bool(result["eeg"])):
        return None
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=size_in, layout="constrained")
        all_axes = figure.subplots(1, panel_count, squeeze=False)[0]
        for axes, condition in zip(all_axes, panels, strict=False):
            for name, scores in {HUMAN_LABEL: human_scores, **result["models"]}.items():
                curve = (scores["by_condition"][condition] if condition else scores)["tfp"]
                style = (
                    {"color": "black", "marker": "o", "zorder": 3} if name == HUMAN_LABEL else {}
                )
                axes.plot(curve, label=name, markersize=4, **style)
            axes.set(
                title=condition[:_MAX_TITLE_LENGTH] or "all",
                ylim=(0, 1),
                xlabel="Fixations after the first",
            )
        if panels:
            all_axes[0].set_ylabel("Target fixation probability")
            figure.legend(
                *all_axes[0].get_legend_handles_labels(),
                loc="outside upper center",
                ncols=6,
                frameon=False,
            )
        if eeg_result := result["eeg"]:
            axes = all_axes[-1]
            for index, (name, difference) in enumerate(eeg_result["eeg_less"].items()):
                participant_values = eeg_result["eeg_less_by_participant"][name]
                axes.plot(
                    participant_values, [index + 0.2] * len(participant_values), "|", color="0.6"
                )
                axes.plot((difference["low"], difference["high"]), (index, index), color="black")
                axes.plot(difference["mean"], index, "D", color="black", markersize=4)
            axes.axvline(0, color="0.5", linewidth=0.8)
            names = [name.replace("shuffled ", "shuffled\n") for name in eeg_result["eeg_less"]]
            axes.set_yticks(range(len(names)), names)
            axes.set(title="EEG against", xlabel="Bits per fixation", ylim=(len(names) - 0.4, -0.5))
        if result["simulated"]:
            figure.supxlabel("Simulated data", fontsize="medium", fontweight="bold")
    return figure
