"""The text of reports and exports that depends on a recording's protocol."""

import pkgutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from gazewave.core.formatting import format_count, format_list
from gazewave.protocols.stroop.gaze import Stroop
from gazewave.reports.results import RecordingResult
from gazewave.study.sourcedata.recordings import Recording
from gazewave.study.sourcedata.session_record import SessionRecord

# Subclasses of `ProtocolText` as "module:class", for the protocols that do not present slides.
_TEXT_TYPES = {"atari": "gazewave.reports.atari.protocol_text:AtariText"}


class ProtocolText:
    """The text for a protocol that presents one slide per trial."""

    # What a BIDS export omits. Empty if it contains the whole recording.
    bids_note: ClassVar[str] = ""

    def format_title(self, record: SessionRecord) -> str:
        """Return the report section of `record`. Recordings with equal titles are pooled."""
        return record.protocol

    def describe_sessions(self, results: Sequence[RecordingResult]) -> Iterator[str]:
        """Yield the methods sentences for `results`, of which at least one was recorded here."""
        recordings = list_recordings(results)
        records = [recording.record for recording in recordings]
        protocols = [record.settings for record in records]
        slide_text = format_range(protocol.slide_s for protocol in protocols)
        if any(trial.keys for recording in recordings for trial in recording.trials):
            slide_text = f"up to {slide_text}"
        gap_text = format_range(
            protocol.gap_s + jitter_s
            for protocol in protocols
            for jitter_s in (0, protocol.gap_jitter_s)
        )
        yield describe_design(records, f"trials, slides of {slide_text} s and gaps of {gap_text} s")
        if stroops := [protocol for protocol in protocols if isinstance(protocol, Stroop)]:
            dwell_ms = format_range(1000 * stroop.answer_dwell_s for stroop in stroops)
            margin = format_range(stroop.answer_margin_deg for stroop in stroops)
            yield f"The answer was the first dwell of {dwell_ms} ms within {margin}° of a button."
        yield describe_display_latency(records)


def load_protocol_text(protocol_name: str) -> ProtocolText:
    """Return the text generator for the protocol called `protocol_name`."""
    type_path = _TEXT_TYPES.get(protocol_name)
    text_type: type[ProtocolText] = pkgutil.resolve_name(type_path) if type_path else ProtocolText
    return text_type()


def list_recordings(results: Sequence[RecordingResult]) -> list[Recording]:
    """Return the sources of `results` that were recorded with gazewave."""
    return [result.source for result in results if isinstance(result.source, Recording)]


def describe_design(records: Sequence[SessionRecord], trials_text: str) -> str:
    """Return a sentence on the versions and screens of `records`, around `trials_text`."""
    version_counts = Counter(record.version for record in records)
    versions_text = format_list(
        [f"{name}{format_subset(count, len(records))}" for name, count in version_counts.items()]
    )
    return (
        f"The protocol was {records[0].protocol} ({versions_text}), with "
        f"{format_range(record.of_trials for record in records)} {trials_text}, "
        f"on a screen {format_range(record.screen.width_cm for record in records)} cm wide at "
        f"{format_range(record.screen.distance_cm for record in records)} cm."
    )


def describe_display_latency(records: Sequence[SessionRecord]) -> str:
    """Return a sentence on the correction of the onsets in `records`."""
    if any(latencies_ms := [record.light_delay_ms for record in records]):
        return f"Onsets were corrected for a display latency of {format_range(latencies_ms)} ms."
    return "Onsets are the times of the screen flips; the display latency was not measured."


def format_range(values: Iterable[float], format_spec: str = "g") -> str:
    """Return `LOW to HIGH` for `values`, or one number if both are formatted equally."""
    all_values = list(values)
    low, high = (format(value, format_spec) for value in (min(all_values), max(all_values)))
    return low if low == high else f"{low} to {high}"


def format_subset(count: int, total_count: int) -> str:
    """Return a phrase such as ` in 2 of 3 recordings`. It is empty if `count` is all of them."""
    if count == total_count:
        return ""
    return f" in {count} of {format_count(total_count, 'recording')}"
