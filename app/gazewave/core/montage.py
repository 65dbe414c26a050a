"""Electrode positions on a spherical head model, by their labels in the 10-05 system."""

import csv
import math
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# The head's outline is the ring through Fpz, T7, Oz and T8, at this angle from Cz.
_OUTLINE_DEG = 72
_LEGACY_LABELS = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}


def normalize_electrode_label(label: str) -> str:
    """Return `label` in lower case, with T3 to T6 replaced by their 10-05 equivalents."""
    name = label.strip(" .").lower()
    return _LEGACY_LABELS.get(name, name)


def get_electrode_direction(label: str) -> tuple[float, ...] | None:
    """Return the unit vector (right, front, up) of the electrode `label`, if it is known."""
    return _load_directions().get(normalize_electrode_label(label))


def project_electrode(label: str) -> tuple[float, float] | None:
    """Return the 2D position of the electrode `label` in a topography, or None if it is unknown.

    The azimuthal equidistant projection gives (right, back) in radii of the head's outline.
    """
    if (direction := get_electrode_direction(label)) is None:
        return None
    right, front, up = direction
    radius = math.degrees(math.acos(up)) / _OUTLINE_DEG
    angle = math.atan2(front, right)
    return radius * math.cos(angle), -radius * math.sin(angle)


@cache
def _load_directions() -> dict[str, tuple[float, ...]]:
    """Read MNE's spherical montage directly from its file, since importing MNE is slow."""
    package = find_spec("mne")
    assert package and package.origin
    file = Path(package.origin).parent / "channels/data/montages/spherical_1005.tsv"
    rows = list(csv.reader(file.read_text("utf-8").splitlines(), delimiter="\t"))[1:]
    return {name.lower(): tuple(map(float, xyz)) for name, *xyz in rows}
