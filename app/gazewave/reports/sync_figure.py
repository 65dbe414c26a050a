"""Plot the lag between EEG and gaze over one recording."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from gazewave.core.lag import Lag

_TITLE_LINE_LENGTH = 88
_MESSAGE_LINE_LENGTH = 60


def plot_sync(lag: Lag, title: str) -> Figure:
    """Plot each window's lag and the fitted line. Without windows, show only `title`."""
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    wrapped_title = textwrap.fill(
        title, _TITLE_LINE_LENGTH if lag.stretches else _MESSAGE_LINE_LENGTH
    )
    if not lag.stretches:
        axes.set_axis_off()
        axes.text(0.5, 0.5, wrapped_title, ha="center", va="center")
        return figure
    time_s = np.array([window.time_s for window in lag.stretches])
    axes.errorbar(
        (time_s - lag.start_s) / 60,
        [window.lag_ms for window in lag.stretches],
        [window.uncertainty_ms for window in lag.stretches],
        fmt="o",
        capsize=3,
        label="each window alone, with its 95% interval",
    )
    if lag.lag_ms is not None and lag.at_s is not None:
        # `at_s` is the recording's midpoint, so these reach its start and its end.
        offsets_s = np.array([-1, 1]) * (lag.at_s - lag.start_s)
        line_ms = lag.lag_ms + lag.compute_drift_ms(offsets_s)
        axes.plot((offsets_s - offsets_s[0]) / 60, line_ms, color="C1", label="whole recording")
    # A range of at least 10 ms, so that a fraction of a millisecond does not look like a fault.
    low_ms, high_ms = axes.get_ylim()
    margin_ms = max(0, 10 - (high_ms - low_ms)) / 2
    axes.set_ylim(low_ms - margin_ms, high_ms + margin_ms)
    axes.set_xlim(left=0)
    axes.set(xlabel="Time in the recording (min)", ylabel="Gaze later than EEG (ms)")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.set_title(wrapped_title, fontsize="medium", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
