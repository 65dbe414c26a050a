"""The figures of the HTML report. Text from users' files is never parsed as mathtext."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.rcsetup import cycler
from scipy import ndimage, stats

from gazewave.analysis.statistics.confidence_interval import Estimate
from gazewave.analysis.statistics.stroop_effect import StroopEffect
from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.lag import Lag
from gazewave.core.scanpath import Scanpath
from gazewave.protocols.image_file import convert_image, open_image
from gazewave.reports.fonts import FONT_FAMILIES

# The colour-blind-safe palette of Okabe and Ito.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.family": FONT_FAMILIES,
    "font.size": 9,
}
MAX_LINE_COUNT = len(_COLOURS)
# The standard deviation of a heatmap's blur, as a fraction of the stimulus width.
BLUR_FRACTION = 1 / 50
_HEATMAP_WIDTH_CELLS = 160
_HEATMAP_COLUMN_COUNT = 4
_MAX_OUTLINE_COUNT = 20
_MAX_LABEL_LENGTH = 40
_BACKGROUND_SIZE_PX = (480, 480)


class ConditionWaveform(NamedTuple):
    """Each participant's average waveform for one condition and channel."""

    label: str
    time_s: Array
    # (participants, samples)
    values_uv: Array


def to_data_uri(figure: Figure, is_photographic: bool = False) -> str:
    """Encode `figure` as a data URI: JPEG if `is_photographic`, otherwise PNG."""
    content = io.BytesIO()
    image_format = "jpeg" if is_photographic else "png"
    figure.savefig(content, format=image_format, dpi=130)
    return f"data:image/{image_format};base64,{base64.b64encode(content.getvalue()).decode()}"


def plot_stroop_effect(effect: StroopEffect) -> Figure:
    """Plot each participant's Stroop effect and the mean, with 95% intervals."""
    rows = [(f"sub-{name}", estimate) for name, estimate in effect.slower_ms_by_participant.items()]
    figure = Figure(figsize=(7.5, 1.3 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for index, (_, estimate) in enumerate(rows):
        _plot_interval(axes, index, estimate, "o", "C0")
    if len(rows) > 1:
        _plot_interval(axes, len(rows), effect.slower_ms, "D", "C1")
        rows.append(("mean", effect.slower_ms))
    axes.axvline(0, color="0.5", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="Incongruent minus congruent latency (ms)")
    return figure


def _plot_interval(
    axes: Axes, row_index: int, estimate: Estimate, marker: str, colour: str
) -> None:
    if estimate.low is not None and estimate.high is not None:
        axes.plot((estimate.low, estimate.high), (row_index, row_index), color=colour)
    axes.plot(estimate.mean, row_index, marker, color=colour)


def plot_lags(lags: Mapping[str, Lag]) -> Figure:
    """Plot the lag of gaze behind EEG over time, with one line per recording in `lags`."""
    figure = Figure(figsize=(7.5, 2.4), layout="constrained")
    axes = figure.subplots()
    for name, lag in lags.items():
        minutes = [(window.time_s - lag.start_s) / 60 for window in lag.stretches]
        axes.plot(minutes, [window.lag_ms for window in lag.stretches], ".-", label=name)
    low_ms, high_ms = axes.get_ylim()
    axes.set(xlabel="Time in the recording (min)", ylabel="Gaze later than EEG (ms)")
    axes.set(xlim=(0, None), ylim=(min(low_ms, -5), max(high_ms, 5)))
    if len(lags) <= MAX_LINE_COUNT:
        figure.legend(loc="outside right center", frameon=False)
    return figure


def plot_grand_averages(
    panels: Mapping[str, Sequence[ConditionWaveform]], event_name: str
) -> Figure:
    """Plot each channel's grand average, with a 95% interval from three participants up."""
    figure = Figure(figsize=(9, 3.1), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    lines = {}
    colours = {label: f"C{index}" for index, label in enumerate(_list_labels(panels))}
    for axes, (channel, waveforms) in zip(all_axes, panels.items(), strict=True):
        for label, time_s, values_uv in waveforms:
            mean_uv = values_uv.mean(axis=0)
            participant_count = len(values_uv)
            (lines[label],) = axes.plot(1000 * time_s, mean_uv, color=colours[label], linewidth=1.3)
            if participant_count > 2:
                half_width_uv = stats.t.ppf(0.975, participant_count - 1) * stats.sem(values_uv)
                band = 1000 * time_s, mean_uv - half_width_uv, mean_uv + half_width_uv
                axes.fill_between(*band, color=colours[label], alpha=0.15, linewidth=0)
        axes.axhline(0, color="0.6", linewidth=0.6)
        axes.axvline(0, color="0.6", linewidth=0.6)
        axes.set(title=channel, xlabel=f"Time from {event_name} (ms)")
    all_axes[0].set_ylabel("Potential (µV)")
    # The leading space keeps matplotlib from hiding a label that starts with an underscore.
    labels = [f" {label[:_MAX_LABEL_LENGTH]}" for label in lines]
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _list_labels(panels: Mapping[str, Sequence[ConditionWaveform]]) -> list[str]:
    return list(
        dict.fromkeys(waveform.label for waveforms in panels.values() for waveform in waveforms)
    )


def plot_fixation_heatmaps(groups: Sequence[tuple[str, Sequence[Scanpath]]]) -> Figure:
    """Plot one fixation heatmap for each pair of a title and trials in `groups`."""
    column_count = min(len(groups), _HEATMAP_COLUMN_COUNT)
    row_count = math.ceil(len(groups) / column_count)
    width_in = min(4.0, 9 / column_count)
    figure = Figure(
        figsize=(column_count * width_in, row_count * (0.7 * width_in + 0.4)), layout="constrained"
    )
    for position, (title, trials) in enumerate(groups, 1):
        _plot_heatmap(figure.add_subplot(row_count, column_count, position), title, trials)
    return figure


def compute_fixation_density(trials: Sequence[Scanpath]) -> Array:
    """Return the blurred fixation time in ms per grid cell. Off-screen fixations are excluded."""
    width_px, height_px = trials[0].slide.size_px
    x_px, y_px, duration_ms = np.hstack([(t.x_px, t.y_px, t.duration_ms) for t in trials])
    grid_shape = max(1, round(_HEATMAP_WIDTH_CELLS * height_px / width_px)), _HEATMAP_WIDTH_CELLS
    time_ms, *_ = np.histogram2d(
        y_px, x_px, grid_shape, ((0, height_px), (0, width_px)), weights=duration_ms
    )
    return ndimage.gaussian_filter(time_ms, BLUR_FRACTION * _HEATMAP_WIDTH_CELLS, mode="constant")


def _plot_heatmap(axes: Axes, title: str, trials: Sequence[Scanpath]) -> None:
    slide = trials[0].slide
    density = compute_fixation_density(trials)
    extent = (0, slide.size_px[0], slide.size_px[1], 0)
    if slide.image_path and len({trial.slide.name for trial in trials}) == 1:
        # A damaged image only removes the background. It must not fail the report.
        with suppress(GazewaveError), open_image(slide.image_path) as image:
            image.draft("L", _BACKGROUND_SIZE_PX)
            grey_image = convert_image(image, "L")
            grey_image.thumbnail(_BACKGROUND_SIZE_PX)
            # A `vmax` above 255 darkens the image, so that the heatmap stands out.
            axes.imshow(grey_image, "gray", extent=extent, vmin=0, vmax=400)
    intensity = np.sqrt(density / (density.max() or 1))
    opacity = (1.6 * intensity).clip(0, 0.85)
    axes.imshow(
        intensity, "inferno", extent=extent, alpha=opacity, vmin=-0.2, interpolation="bilinear"
    )
    for _, (x_px, y_px, width_px, height_px) in slide.regions[:_MAX_OUTLINE_COUNT]:
        outline = Rectangle((x_px, y_px), width_px, height_px, fill=False, color="0.75", lw=0.7)
        axes.add_patch(outline)
    axes.set(xticks=[], yticks=[], facecolor="0.12")
    axes.set_title(title, fontsize=8)
