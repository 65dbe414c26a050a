"""Separate the event and message rows of a gaze table from its sample rows."""

import re

import numpy as np

from gazewave.core.geometry import Array
from gazewave.core.tables import normalize_column_name
from gazewave.formats.gaze.columns import TableColumns

_LABEL_COLUMN = re.compile(r"(event|message|msg|marker|annotation)s?(_?(name|label|text))?")
_MESSAGE_PREFIX = re.compile(r"(?i)^#\s*message:\s*")


def find_event_columns(names: list[str]) -> dict[str, int]:
    """Return the indices in `names` of the columns that identify or label an event row."""
    keys = [normalize_column_name(name) for name in names]
    indices: dict[str, int] = {key: keys.index(key) for key in ("type", "sensor") if key in keys}
    if "type" in indices:
        # SMI writes a message in place of the first measurement, after Type and Trial.
        index = indices["type"] + 1
        if keys[index : index + 1] == ["trial"]:
            index += 1
        if index < len(keys) and not keys[index].startswith("time"):
            indices["message"] = index
    for index, key in enumerate(keys):
        if _LABEL_COLUMN.fullmatch(key):
            indices[f"label {index}"] = index
    return indices


def remove_event_rows(columns: TableColumns, position_keys: list[str]) -> list[tuple[float, str]]:
    """Remove from `columns` the rows that are not samples, and return their times and labels.

    Times are in the unit of the time column. A row with a number under any of `position_keys` is
    a sample, unless its type is `MSG`.
    """
    labels = np.full(len(columns), "", object)
    for key in columns.names:
        if key.startswith("label ") and columns.has_values(key):
            labels = np.where(labels == "", columns.get_texts(key), labels)
    is_event = np.zeros(len(columns), bool)
    if columns.has_values("type"):
        is_event = np.isin(columns.get_texts("type"), ("MSG", "msg", "Msg"))
        if "message" in columns.names:
            labels = np.where(is_event & (labels == ""), columns.get_texts("message"), labels)
    is_labelled = labels != ""
    time = columns.get_numbers("time")
    is_other_row = is_labelled & ~_is_on_sample_grid(time) if is_labelled.any() else is_labelled
    if columns.has_values("sensor"):
        # Tobii Pro Lab interleaves rows of the mouse and of events with the tracker's.
        sensors = columns.get_texts("sensor")
        is_tracker = np.isin(
            sensors,
            [sensor for sensor in set(sensors) if normalize_column_name(sensor) == "eye_tracker"],
        )
        if is_tracker.any():
            is_other_row = ~is_tracker
    if is_other_row.any():
        has_position = np.any([columns.find_numbers(key) for key in position_keys], axis=0)
        is_event |= is_other_row & ~has_position
    rows = np.flatnonzero(is_event & is_labelled)
    columns.remove_rows(is_event)
    return [(float(time[row]), _MESSAGE_PREFIX.sub("", labels[row])) for row in rows]


def _is_on_sample_grid(time: Array) -> Array:
    """Return whether each row is one sampling interval from both of its neighbours.

    A labelled row without gaze that is on the grid is a lost sample, such as one labelled `blink`.
    """
    intervals = np.diff(time)
    if not (intervals > 0).any():
        return np.zeros(len(time), bool)
    median_interval = np.median(intervals[intervals > 0])
    is_regular = np.abs(intervals - median_interval) < median_interval / 2
    return np.r_[False, is_regular] & np.r_[is_regular, False]
