"""Convert the scanpaths and the EEG of one moment to drawing primitives."""

import math
from contextlib import suppress
from functools import lru_cache
from itertools import compress

import numpy as np
from PIL import Image

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import FRAME_PX, Array, Box
from gazewave.core.scanpath import Slide
from gazewave.protocols.image_file import convert_image, open_image
from gazewave.protocols.scene import DEFAULT_BACKGROUND, render_placeholder
from gazewave.reports.replay.primitives import (
    CHARACTER_WIDTH_RATIO,
    TEXT_COLOUR,
    Drawing,
    ImageMark,
    LineMark,
    Mark,
    ShapeMark,
    TextMark,
    apply_colormap,
    make_badge_marks,
)
from gazewave.reports.scanpath.replay_scene import EegTrace, Heatmap, ScanpathLayer, ScanpathPanel

TRACE_HEIGHT_PX = 132
# A fixation's area is proportional to its duration. This is the radius of a 1 s fixation, as a
# fraction of the stimulus width.
_ONE_SECOND_RADIUS_FRACTION = 0.036
_MIN_RADIUS_PX = 3.0
# Below this stimulus width, fixations do not shrink, so that their numbers stay legible.
_MIN_SCALING_WIDTH_PX = 400
# The margin for fixations on the edge of the stimulus, as a fraction of its height.
_MARGIN_FRACTION = 0.05
_CAPTION_HEIGHT_PX = 20
_COLORBAR_HEIGHT_PX = 22
MAX_DRAWN_FIXATION_COUNT = 100
_MAX_NUMBERED_FIXATION_COUNT = 30
_MAX_DRAWN_DURATION_MS = 20_000
_MAX_IMAGE_SIZE_PX = (1280, 1280)
_TRACE_PAGE_MS = 10_000
# A longer interval between EEG samples, relative to the median interval, is a gap.
_GAP_INTERVAL_RATIO = 1.8
_MAX_ID_LENGTH = 10
_MAX_CHANNEL_LABEL_LENGTH = 6


def choose_column_count(panels: list[ScanpathPanel], width_px: float, height_px: float) -> int:
    """Return the number of columns at which the stimuli of `panels` are largest."""

    def compute_stimulus_width_px(column_count: int) -> float:
        bounds = Box(
            0, 0, width_px / column_count, height_px / math.ceil(len(panels) / column_count)
        )
        return round(_fit_stimulus(panels[0], bounds).width_px)

    return max(range(len(panels), 0, -1), key=compute_stimulus_width_px)


def compute_panel_height_px(panel: ScanpathPanel, width_px: float) -> float:
    """Return the height that `panel` needs at `width_px`, with its caption and colour bar."""
    stimulus_width_px, stimulus_height_px = panel.layers[0].scanpath.slide.size_px
    return (
        width_px * stimulus_height_px / stimulus_width_px * (1 + 2 * _MARGIN_FRACTION)
        + _CAPTION_HEIGHT_PX
        + _COLORBAR_HEIGHT_PX
    )


def _fit_stimulus(panel: ScanpathPanel, bounds: Box) -> Box:
    """Return the box of the stimulus, centred in `bounds`."""
    width_px, height_px = panel.layers[0].scanpath.slide.size_px
    available_height_px = max(1, bounds.height_px - _CAPTION_HEIGHT_PX - _COLORBAR_HEIGHT_PX)
    zoom = min(
        bounds.width_px / width_px, available_height_px / (height_px * (1 + 2 * _MARGIN_FRACTION))
    )
    scaled_width_px, scaled_height_px = zoom * width_px, zoom * height_px
    x_px, y_px = bounds.centre_px
    return Box(
        x_px - scaled_width_px / 2, y_px - scaled_height_px / 2, scaled_width_px, scaled_height_px
    )


def draw_panel(panel: ScanpathPanel, bounds: Box, time_ms: float) -> Drawing:
    """Return the stimulus, heatmap and scanpaths of `panel` at `time_ms`, inside `bounds`."""
    stimulus_box = _fit_stimulus(panel, bounds)
    trial = panel.layers[0].scanpath
    left, top, _, height = stimulus_box
    zoom = stimulus_box.width_px / trial.slide.size_px[0]
    marks = _build_caption_marks(
        panel, bounds, top - _MARGIN_FRACTION * height - _CAPTION_HEIGHT_PX / 2
    )
    marks.append(ShapeMark(stimulus_box, DEFAULT_BACKGROUND))
    if image := _load_stimulus_image(trial.slide):
        marks.append(ImageMark(stimulus_box, image))
    else:
        note = "This trial has no stimulus image"
        marks.append(TextMark(left + 8, top + height - 14, note, colour="#b3b3b3"))
    if heatmap := panel.heatmap:
        fixation_index = panel.layers[0].count_started_fixations(time_ms) - 1
        marks += [
            ShapeMark(stimulus_box, "#000000", opacity=0.35),
            ImageMark(stimulus_box, _render_heatmap(heatmap, fixation_index), smooth=False),
        ]
        marks += _build_colorbar_marks(
            heatmap, bounds, top + (1 + _MARGIN_FRACTION) * height + _COLORBAR_HEIGHT_PX / 2
        )
    if trial.target:
        x_px, y_px, *size_px = (zoom * value for value in trial.target)
        marks.append(
            ShapeMark(
                Box(left + x_px, top + y_px, *size_px), fill=None, edge="#00d098", edge_px=2.5
            )
        )
    badges = ["SIMULATED"] if trial.simulated else []
    if trial.slide.stand_in:
        badges.append("PLACEHOLDER")
    for index, badge in enumerate(badges):
        marks += make_badge_marks(
            Box(left, top + 14 * index, max(68, 7 * len(badge) + 5), 13), badge
        )
    layers = sorted(panel.layers, key=lambda layer: not layer.is_secondary)
    return Drawing(
        marks,
        [mark for layer in layers for mark in _build_scanpath_marks(layer, stimulus_box, time_ms)],
    )


def _build_caption_marks(panel: ScanpathPanel, bounds: Box, y_px: float) -> list[Mark]:
    character_counts = [len(name) + 3 for _, _, name in panel.legend_entries]
    size_px = min(12.5, bounds.width_px / (CHARACTER_WIDTH_RATIO * sum(character_counts)))
    x_px = bounds.centre_px[0] - CHARACTER_WIDTH_RATIO * size_px * sum(character_counts) / 2
    marks = list[Mark]()
    for (symbol, colour, name), count in zip(panel.legend_entries, character_counts, strict=True):
        swatch = Box(x_px, y_px - 0.4 * size_px, 0.8 * size_px, 0.8 * size_px)
        marks.append(ShapeMark(swatch, colour, "#101010", 0.6, oval=symbol == "●"))
        marks.append(TextMark(x_px + 1.2 * size_px, y_px, name, size_px))
        x_px += CHARACTER_WIDTH_RATIO * size_px * count
    return marks


def _build_colorbar_marks(heatmap: Heatmap, bounds: Box, y_px: float) -> list[Mark]:
    low, high = f"{heatmap.low:z.3g}", f"{heatmap.high:z.2g}"
    # The widths, in characters, of the left label, the bar and the right label.
    character_counts = len(heatmap.name) + len(low), 8, len(high) + 1
    size_px = min(11, bounds.width_px / (CHARACTER_WIDTH_RATIO * sum(character_counts)))
    before_px, bar_px, after_px = (
        CHARACTER_WIDTH_RATIO * size_px * count for count in character_counts
    )
    bar = Box(bounds.centre_px[0] + (before_px - bar_px - after_px) / 2, y_px - 5, bar_px, 10)
    return [
        TextMark(bar.x_px - 4, y_px, f"{heatmap.name}: {low}", size_px, "right"),
        ShapeMark(bar, "#2a2a2a"),
        ImageMark(bar, _COLORBAR_IMAGE),
        TextMark(bar.x_px + bar_px + 4, y_px, high, size_px),
    ]


def _build_scanpath_marks(layer: ScanpathLayer, stimulus_box: Box, time_ms: float) -> list[Mark]:
    scanpath = layer.scanpath
    elapsed_ms = layer.compute_elapsed_ms(time_ms)
    zoom = stimulus_box.width_px / scanpath.slide.size_px[0]
    layer_opacity = 0.75 if layer.is_secondary else 1.0
    indices = range(len(elapsed_ms))[-MAX_DRAWN_FIXATION_COUNT:]
    positions_px = (
        np.column_stack((scanpath.x_px[indices], scanpath.y_px[indices])) * zoom + stimulus_box[:2]
    )
    # A fixation far outside the stimulus has no mark, and its lines end before the next panel.
    clip_box = stimulus_box.expand(_MARGIN_FRACTION * stimulus_box.height_px)
    clipped_px = positions_px.clip(clip_box[:2], np.add(clip_box[:2], clip_box[2:]))
    points = dict(zip(indices, map(tuple, clipped_px.tolist()), strict=True))
    clipped_indices = set(compress(indices, (clipped_px != positions_px).any(axis=1)))
    last_scored_index = (
        len(scanpath) if scanpath.first_hit_index is None else scanpath.first_hit_index
    )
    scored_indices = [index for index in indices if index <= last_scored_index]
    post_hit_indices = [index for index in indices if index > last_scored_index]
    marks: list[Mark] = [
        LineMark(
            [points[i] for i in part],
            layer.colour,
            width_px=1 if layer.is_secondary else 2,
            opacity=line_opacity * layer_opacity,
            dashed=layer.is_predicted,
        )
        for part, line_opacity in (
            (scored_indices, 1.0),
            (scored_indices[-1:] + post_hit_indices, 0.4),
        )
        if len(part) > 1
    ]
    size_px = min(12, max(8, stimulus_box.width_px / FRAME_PX[0] * 13))
    one_second_radius_px = _ONE_SECOND_RADIUS_FRACTION * max(
        stimulus_box.width_px, _MIN_SCALING_WIDTH_PX
    )
    # Fixations after the first hit are not scored, so they are drawn underneath.
    for index in post_hit_indices + scored_indices:
        if index in clipped_indices:
            continue
        x_px, y_px = points[index]
        is_scored = index <= last_scored_index
        radius_px = one_second_radius_px * math.sqrt(
            min(elapsed_ms[index], _MAX_DRAWN_DURATION_MS) / 1000
        )
        half_size_px = max(_MIN_RADIUS_PX, radius_px)
        if layer.is_predicted:
            # A square with the area of the circle.
            half_size_px *= math.sqrt(math.pi) / 2
        box = Box(x_px - half_size_px, y_px - half_size_px, 2 * half_size_px, 2 * half_size_px)
        opacity = (0.92 if is_scored else 0.5) * layer_opacity
        marks.append(
            ShapeMark(box, layer.colour, "#101010", 1, opacity, oval=not layer.is_predicted)
        )
        if not layer.is_secondary and index in indices[-_MAX_NUMBERED_FIXATION_COUNT:]:
            number = str(index + 1)
            opacity = 1.0 if is_scored else 0.7
            marks.append(
                TextMark(
                    x_px, y_px, number, size_px, "center", "#101010", bold=True, opacity=opacity
                )
            )
    if layer.is_secondary and indices:
        x_px, y_px = points[indices[-1]]
        name = scanpath.participant[:_MAX_ID_LENGTH]
        tag = Box(x_px + 8, y_px - 6, 7 * len(name) + 4, 13)
        marks += [
            ShapeMark(tag, layer.colour),
            TextMark(*tag.centre_px, name, 10, "center", "#101010"),
        ]
    return marks


def draw_trace(
    trace: EegTrace, human_layer: ScanpathLayer, bounds: Box, time_ms: float, length_ms: float
) -> Drawing:
    """Return the 10 s page of `trace` at `time_ms`, positive up, with fixations as bands."""
    span_ms = min(max(length_ms, 1), _TRACE_PAGE_MS)
    start_ms = min(time_ms, max(0, length_ms - 1)) // span_ms * span_ms
    plot_box = Box(bounds.x_px + 48, bounds.y_px + 18, bounds.width_px - 122, bounds.height_px - 36)
    right, bottom = plot_box.x_px + plot_box.width_px, plot_box.y_px + plot_box.height_px

    def to_x_px(times_ms: Array | float) -> Array:
        return plot_box.x_px + np.clip((times_ms - start_ms) / span_ms, 0, 1) * plot_box.width_px

    marks: list[Mark] = [TextMark(plot_box.x_px, bounds.y_px + 8, trace.title, 11)]
    edges_px = zip(
        to_x_px(human_layer.onset_ms),
        to_x_px(human_layer.onset_ms + human_layer.scanpath.duration_ms),
        strict=True,
    )
    for start, end in (edges for edges in edges_px if edges[1] > edges[0]):
        band = Box(start, plot_box.y_px, end - start, plot_box.height_px)
        marks.append(ShapeMark(band, human_layer.colour, opacity=0.22))
    start_index, end_index = np.searchsorted(trace.time_ms, (start_ms, start_ms + span_ms))
    sample_times_ms = trace.time_ms[start_index:end_index]
    values_uv = trace.values_uv[:, start_index:end_index]
    row_height_px = plot_box.height_px / len(trace.labels)
    row_range_uv = _round_up(2 * np.percentile(np.abs(values_uv), 98) if values_uv.size else 1)
    # Break the line where samples were lost.
    intervals_ms = np.diff(sample_times_ms)
    gap_indices = (
        np.flatnonzero(
            intervals_ms > _GAP_INTERVAL_RATIO * np.median(np.diff(trace.time_ms[:1000]))
        )
        + 1
    )
    for row_index, (label, row_uv) in enumerate(zip(trace.labels, values_uv, strict=True)):
        centre_px = plot_box.y_px + (row_index + 0.5) * row_height_px
        y_px = (centre_px - row_uv / row_range_uv * row_height_px).clip(
            bounds.y_px, bounds.y_px + bounds.height_px
        )
        marks.append(
            TextMark(plot_box.x_px - 6, centre_px, label[:_MAX_CHANNEL_LABEL_LENGTH], 11, "right")
        )
        for segment in np.split(np.column_stack((to_x_px(sample_times_ms), y_px)), gap_indices):
            if len(segment) > 1:
                marks.append(LineMark(segment.tolist(), TEXT_COLOUR, 1, 0.85))
    marks.append(
        LineMark(
            [(right + 8, plot_box.y_px), (right + 8, plot_box.y_px + row_height_px)], TEXT_COLOUR, 2
        )
    )
    marks.append(
        TextMark(right + 14, plot_box.y_px + row_height_px / 2, f"{row_range_uv:g} µV", 11)
    )
    tick_ms = _round_up(span_ms / 10)
    for tick in np.arange(start_ms, start_ms + span_ms + 1e-6, tick_ms):
        x_px = float(to_x_px(tick))
        marks.append(LineMark([(x_px, bottom), (x_px, bottom + 3)], TEXT_COLOUR))
        marks.append(TextMark(x_px, bottom + 11, f"{tick / 1000:g} s", 10, "center"))
    cursor_px = float(to_x_px(time_ms))
    return Drawing(
        marks, [LineMark([(cursor_px, plot_box.y_px), (cursor_px, bottom)], "#d55e00", 2)]
    )


def _round_up(value: float) -> float:
    """Round `value` up to 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(max(value, 1e-3)))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= value)


@lru_cache(maxsize=4)
def _load_stimulus_image(slide: Slide) -> Image.Image | None:
    if slide.stand_in:
        return render_placeholder(slide, zoom=2.5).convert("RGBA")
    if slide.image_path:
        with suppress(GazewaveError), open_image(slide.image_path) as source_image:
            image = convert_image(source_image, "RGBA")
            image.thumbnail(_MAX_IMAGE_SIZE_PX)
            return image
    return None


@lru_cache(maxsize=16)
def _render_heatmap(heatmap: Heatmap, fixation_index: int) -> Image.Image:
    return apply_colormap(heatmap.normalize_map(fixation_index))


_COLORBAR_IMAGE = apply_colormap(np.linspace(0, 1, 64)[None])
