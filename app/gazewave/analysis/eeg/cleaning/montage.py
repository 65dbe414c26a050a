"""Positions and scalp regions of 10-05 electrodes, and their distance from the eyes."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import mne
import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.montage import get_electrode_direction, normalize_electrode_label

# Towards the left and the right eye: 30° to the side of the nasion and 10° below it.
_EYE_DIRECTIONS = np.array([[-0.492, 0.853, -0.174], [0.492, 0.853, -0.174]])
# Fz is the farthest electrode at which a blink is still prominent.
_MAX_PERIOCULAR_DEG = 65
_PERIOCULAR_MARGIN_DEG = 20
REGIONS = {
    "frontal": "fp|af[pf]?|f",
    "central": "[fc]?fc|fcc|c|ccp",
    "temporal": "f?ft|ftt|t|t?tp|tpp",
    "parietal": "cpp?|p",
    "occipital": "p?poo?|o|oi|i",
}


@cache
def _load_template() -> dict[str, Any]:
    return mne.channels.make_standard_montage("colin27_1005").get_positions()


def make_montage(labels: Sequence[str]) -> mne.channels.DigMontage:
    """Return a montage with the template position of each of `labels` that has one.

    Applying the complete standard montage is slow in MNE.
    """
    template_positions = {
        name.lower(): position for name, position in _load_template()["ch_pos"].items()
    }
    positions = {
        label: template_positions[normalize_electrode_label(label)]
        for label in labels
        if normalize_electrode_label(label) in template_positions
    }
    return mne.channels.make_dig_montage(**_load_template() | {"ch_pos": positions})


def get_directions(labels: Sequence[str]) -> Array:
    """Return unit vectors (right, anterior, up) for `labels`, as (labels, 3). NaN if unknown."""
    return np.array([get_electrode_direction(label) or (np.nan,) * 3 for label in labels])


def compute_eye_distances_deg(labels: Sequence[str]) -> Array:
    """Return the angle between each electrode in `labels` and the nearer eye. NaN if unknown."""
    return np.degrees(np.arccos((get_directions(labels) @ _EYE_DIRECTIONS.T).max(axis=1)))


def find_periocular_channels(labels: Sequence[str]) -> Array:
    """Return a boolean mask of the electrodes in `labels` that are nearest to the eyes."""
    # An unknown electrode counts as farthest from the eyes.
    distances_deg = np.nan_to_num(compute_eye_distances_deg(labels), nan=180)
    return distances_deg <= min(distances_deg.min() + _PERIOCULAR_MARGIN_DEG, _MAX_PERIOCULAR_DEG)


def get_region(label: str) -> str | None:
    """Return the key in `REGIONS` for the electrode `label`, or None if it has none."""
    if get_electrode_direction(label) is None:
        return None
    for region, prefix_pattern in REGIONS.items():
        if re.fullmatch(rf"({prefix_pattern})(z|\d+h?)", normalize_electrode_label(label)):
            return region
    return None
