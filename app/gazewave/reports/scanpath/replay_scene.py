"""The data model of a scanpath replay. Time 0 is the onset of the first fixation."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.scanpath import Scanpath


@dataclass(frozen=True, eq=False)
class ScanpathLayer:
    """One scanpath and the style in which it is drawn."""

    scanpath: Scanpath
    is_predicted: bool
    colour: str
    # The caption entry. Layers with the same name share one entry.
    name: str
    # Known only for recordings. If None, each fixation starts when the previous one ends.
    measured_onset_ms: Array | None = None
    # Drawn faintly behind the main scanpath, and labelled with its participant.
    is_secondary: bool = False

    @cached_property
    def onset_ms(self) -> Array:
        """The onset of each fixation."""
        if self.measured_onset_ms is not None:
            return self.measured_onset_ms
        return np.concatenate(([0.0], np.cumsum(self.scanpath.duration_ms)[:-1]))

    @property
    def end_ms(self) -> float:
        """The end of the last fixation."""
        return float(self.onset_ms[-1] + self.scanpath.duration_ms[-1])

    def count_started_fixations(self, time_ms: float) -> int:
        """Return the number of fixations with an onset at or before `time_ms`."""
        return int(np.searchsorted(self.onset_ms, time_ms, side="right"))

    def compute_elapsed_ms(self, time_ms: float) -> list[float]:
        """Return how long each started fixation has lasted at `time_ms`."""
        elapsed_ms = np.minimum(self.scanpath.duration_ms, time_ms - self.onset_ms)
        return elapsed_ms[: self.count_started_fixations(time_ms)].tolist()


@dataclass(frozen=True, eq=False)
class Heatmap:
    """One map per fixation, and a colour scale from `low` to `high`."""

    # (fixations, 20, 32). Map i applies from the onset of fixation i of the panel's first layer.
    maps: Array
    name: str
    low: float
    high: float
    logarithmic: bool = False

    def normalize_map(self, fixation_index: int) -> Array:
        """Return each patch's position on the colour scale, from 0 to 1."""
        scale = np.log if self.logarithmic else np.asarray
        low, high = scale((self.low, self.high))
        return (scale(self.maps[fixation_index].clip(self.low, self.high)) - low) / (
            (high - low) or 1
        )


class ScanpathPanel(NamedTuple):
    """The layers that are drawn on one stimulus."""

    layers: list[ScanpathLayer]
    heatmap: Heatmap | None = None

    @property
    def legend_entries(self) -> list[tuple[str, str, str]]:
        """The symbol, colour and name of each caption entry."""
        first_layers = {layer.name: layer for layer in reversed(self.layers)}
        names = dict.fromkeys(layer.name for layer in self.layers)
        return [
            ("■" if first_layers[name].is_predicted else "●", first_layers[name].colour, name)
            for name in names
        ]


class EegTrace(NamedTuple):
    """The EEG channels that are drawn below the panels."""

    title: str
    labels: tuple[str, ...]
    time_ms: Array
    # (channels, samples)
    values_uv: Array


class ScanpathScene(NamedTuple):
    """The replay of one trial."""

    title: str
    panels: list[ScanpathPanel]
    trace: EegTrace | None
    # Sentences that are shown below the panels.
    notes: list[str]

    @property
    def human_layer(self) -> ScanpathLayer:
        """The layer of the participant whose trial is shown."""
        return self.panels[0].layers[0]

    @property
    def length_ms(self) -> float:
        """The end of the longest scanpath."""
        return max(layer.end_ms for panel in self.panels for layer in panel.layers)
