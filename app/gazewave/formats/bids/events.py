"""Read a BIDS run's events.tsv as markers, trials, bad segments and discontinuities."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256
from gazewave.core.formatting import format_count
from gazewave.core.geometry import Array
from gazewave.core.signals import Event, TrialAttributes
from gazewave.core.tables import MISSING_CELL, parse_boolean, read_table
from gazewave.formats.bids.sidecars import find_sidecars, get_run_entities
from gazewave.formats.eeg.markers import split_markers
from gazewave.formats.numbers import parse_finite_decimal

SKIP_LABEL = "BAD_ACQ_SKIP"
BOUNDARY_LABEL = "EDGE boundary"
# EEGLAB's exporter can give every row the trial_type STATUS, with the event's type as its value.
_BOUNDARY = re.compile(r"((bad|edge) |status/)?boundary|new segment/?", re.IGNORECASE)
# gazewave's export has these columns, and leaves them empty for a marker that is not a trial.
_EXPORT_COLUMNS = {"trial", "practice", "excluded"}
# `write_table` prefixes an apostrophe to text that a spreadsheet would evaluate.
_FORMULA_ESCAPE = re.compile(r"^'(?=\s*[=+@-])")
# BIDS defines the first. Datasets without it mostly use one of the others.
_TYPE_COLUMNS = ("trial_type", "event_type", "condition")
_MAX_SECONDS = 1e12
_MAX_QUOTED_LENGTH = 40
_MAX_FILE_BYTES = 256 * 10**6

_Row = dict[str, str]


@dataclass(frozen=True)
class RunEvents:
    """The rows of one events.tsv, by their role."""

    # Equal for data files of one run that have the same events.
    run_key: str
    paths: tuple[Path, ...] = ()
    markers: list[Event] = field(default_factory=list)
    trials: list[Event] = field(default_factory=list)
    trial_attributes: list[TrialAttributes] = field(default_factory=list)
    bad_segments: list[Event] = field(default_factory=list)
    # Segments in which zeros replace lost samples.
    skips: list[Event] = field(default_factory=list)
    # Discontinuities at which no samples were filled in.
    boundaries: list[Event] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def convert_onsets(self, convert: Callable[[Array], Array]) -> RunEvents:
        """Return a copy in which `convert` has mapped every onset to a data file's clock."""
        changes = {}
        for name in ("markers", "trials", "bad_segments", "skips", "boundaries"):
            events = getattr(self, name)
            onsets_s = convert(np.array([event.onset_s for event in events], float)).tolist()
            changes[name] = [
                event._replace(onset_s=onset_s)
                for event, onset_s in zip(events, onsets_s, strict=True)
            ]
        return replace(self, **changes)  # type: ignore[arg-type]


def read_run_events(data_path: Path) -> RunEvents:
    """Read the events.tsv that applies to `data_path`. Without one, the result has no events."""
    run_key = str(sorted(get_run_entities(data_path).items()))
    if not (paths := find_sidecars(data_path, "events", ".tsv")):
        return RunEvents(run_key)
    path = paths[-1]
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise GazewaveError(f"{path} exceeds the limit of {_MAX_FILE_BYTES // 10**6} MB.")
    events = RunEvents(run_key + compute_sha256(path), (path,))
    # In a reading study, a word may start with a quotation mark that closes many rows later.
    all_rows = read_table(path, "onset", allow_literal_quotes=True) if path.stat().st_size else []
    rows = [row for row in all_rows if _get_cell(row, "onset")]
    if untimed_count := len(all_rows) - len(rows):
        events.warnings.append(
            f"{path.name}: skipped {format_count(untimed_count, 'row')} with no onset."
        )
    is_export = bool(rows) and rows[0].keys() >= _EXPORT_COLUMNS
    other_events = []
    conditions = set()
    for row, label in zip(rows, _make_labels(rows), strict=True):
        onset_s, duration_s = (_parse_seconds(path, row, name) for name in ("onset", "duration"))
        event = Event(onset_s, _FORMULA_ESCAPE.sub("", label), max(0.0, duration_s))
        if is_export and _get_cell(row, "trial").isdecimal():
            _add_exported_trial(events, event, row)
        elif label.upper() == SKIP_LABEL:
            events.skips.append(event)
        elif _BOUNDARY.fullmatch(label):
            events.boundaries.append(event)
        else:
            other_events.append(event)
            if _is_condition_named_bad(event):
                conditions.add(event.label)
    markers, bad_segments = split_markers(other_events, events.warnings, conditions)
    events.markers.extend(markers)
    events.bad_segments.extend(bad_segments)
    if not is_export:
        events.trials.extend(markers)
    return events


def _is_condition_named_bad(event: Event) -> bool:
    """Return whether `event` is a trial such as "bad" or "badge", and not a bad segment."""
    if not event.label.lower().startswith("bad") or event.label.startswith(("BAD", "Bad Interval")):
        return False
    return not event.label[len("bad") :].startswith(("_", " "))


def _get_cell(row: _Row, column: str) -> str:
    cell = row.get(column, "")
    return "" if cell.lower() in (MISSING_CELL, "nan") else cell


def _parse_seconds(path: Path, row: _Row, column: str) -> float:
    cell = _get_cell(row, column) or "0"
    seconds = parse_finite_decimal(cell)
    if seconds is None or abs(seconds) >= _MAX_SECONDS:
        raise GazewaveError(
            f"{path} has {cell[:_MAX_QUOTED_LENGTH]!r} under {column}, where seconds are expected."
        )
    return seconds


def _make_labels(rows: Sequence[_Row]) -> list[str]:
    """Return each row's trial_type, followed by its value where one type has several.

    mne-bids names annotations in the same way.
    """
    column = next((name for name in _TYPE_COLUMNS if any(_get_cell(row, name) for row in rows)), "")
    pairs = [(_get_cell(row, column), _get_cell(row, "value")) for row in rows]
    values_by_type = defaultdict(set)
    for trial_type, value in pairs:
        values_by_type[trial_type].add(value)
    labels = []
    for trial_type, value in pairs:
        if trial_type and value and len(values_by_type[trial_type]) > 1:
            labels.append(f"{trial_type}/{value}")
        else:
            labels.append(trial_type or value or "event")
    return labels


def _add_exported_trial(events: RunEvents, event: Event, row: _Row) -> None:
    """Add `event` as a trial, or as the continuation of a game that was paused."""
    reason = _get_cell(row, "excluded")
    attributes = TrialAttributes(
        number=int(row["trial"]),
        is_practice=bool(parse_boolean(row["practice"])),
        is_superseded=reason == "shown again",
        exclusion_reason="" if reason in ("practice", "shown again") else reason,
    )
    previous = events.trial_attributes[-1] if events.trials else None
    if previous and "game_frames" in row and previous._replace(pauses_s=()) == attributes:
        trial = events.trials[-1]
        resumed_s = event.onset_s - trial.onset_s
        pauses_s = (*previous.pauses_s, (trial.duration_s, resumed_s))
        events.trials[-1] = trial._replace(duration_s=resumed_s + event.duration_s)
        events.trial_attributes[-1] = previous._replace(pauses_s=pauses_s)
    else:
        events.markers.append(event)
        events.trials.append(event)
        events.trial_attributes.append(attributes)
