"""The text of reports and exports for recordings of the Atari protocol."""

from collections.abc import Iterator, Sequence

from gazewave.core.formatting import format_count
from gazewave.protocols.atari.protocol import FRAME_S, Atari
from gazewave.reports.protocol_text import (
    ProtocolText,
    describe_design,
    describe_display_latency,
    format_range,
    list_recordings,
)
from gazewave.reports.results import RecordingResult, read_included_trials
from gazewave.study.sourcedata.session_record import SessionRecord


class AtariText(ProtocolText):
    """The text for Atari play, whose trials are minutes of one game."""

    bids_note = "The games' frames and actions are not in it. Export those to atari-head."

    def format_title(self, record: SessionRecord) -> str:
        """Return a title that separates the games, and demonstrations from sessions."""
        title = f"{record.protocol}, {_get_settings(record).game}"
        return f"{title}, demonstrations" if record.is_demonstration else title

    def describe_sessions(self, results: Sequence[RecordingResult]) -> Iterator[str]:
        """Yield the methods sentences for `results`, which are all of one game."""
        records = [recording.record for recording in list_recordings(results)]
        protocols = [_get_settings(record) for record in records]
        game = protocols[0].game
        if any(record.is_demonstration for record in records):
            yield f"A script played {game} faster than real time, with no screen."
            yield from _describe_included_trials(results)
            return
        play_text = format_range(protocol.play_s for protocol in protocols)
        rest_text = format_range(protocol.rest_s for protocol in protocols)
        yield describe_design(
            records,
            f"trials of {game} of up to {play_text} s each and rests of at least {rest_text} s",
        )
        yield f"The game waited at each frame; a held key gave a nominal {1 / FRAME_S:g} Hz."
        yield from _describe_included_trials(results)
        yield describe_display_latency(records)


def _get_settings(record: SessionRecord) -> Atari:
    assert isinstance(record.settings, Atari)
    return record.settings


def _describe_included_trials(results: Sequence[RecordingResult]) -> Iterator[str]:
    if len(trials := read_included_trials(results)):
        frames_text = format_count(sum(map(int, trials.game_frames)), "frame")
        duration_min = trials.duration_s.astype(float).sum() / 60
        yield (
            f"The included trials contain {frames_text} in {duration_min:.1f} min, and the highest "
            f"score in each was {format_range(trials.highest_score.astype(int), ',')}."
        )
