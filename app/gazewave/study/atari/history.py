"""Look up a participant's Atari play in the current and all earlier sessions."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from gazewave.core.files import read_json
from gazewave.protocols.atari.game import SavedGame
from gazewave.protocols.atari.protocol import Atari
from gazewave.protocols.atari.segment import (
    PLAY_DIRECTORY,
    RecordedSegment,
    find_save_files,
    find_segments,
    sum_durations_s,
)
from gazewave.study.sourcedata.recordings import Recording, find_participant_runs


class AtariHistory:
    """The recorded Atari runs of one participant."""

    def __init__(self, sourcedata: Path, participant: str) -> None:
        self._sourcedata = sourcedata
        self._participant = participant

    def is_novice(self, game: str) -> bool:
        """Return whether the participant has played `game` only in practice, or not at all."""
        return next(self._iterate_segments(game, include_practice=False), None) is None

    def find_unfinished_game(self, game: str) -> SavedGame | None:
        """Return the state of `game` after the last frame played, unless that frame ended it."""
        segment = next(self._iterate_segments(game, include_practice=False), None)
        return (
            saved_game
            if segment and (saved_game := segment.compute_final_state()).actions
            else None
        )

    def find_saved_game(self, game: str) -> SavedGame | None:
        """Return the state of `game` that the participant last saved with F1, if any."""
        for run in self._iterate_runs(game):
            if paths := find_save_files(run.directory / PLAY_DIRECTORY):
                return SavedGame.validate_values(read_json(paths[-1]), paths[-1])
        return None

    def compute_rest_duration_s(self) -> float:
        """Return the time since the participant's last frame of any game. Infinite if none."""
        if (segment := next(self._iterate_segments(None, include_practice=True), None)) is None:
            return float("inf")
        return (datetime.now(UTC) - segment.start.at).total_seconds() - sum_durations_s([segment])

    def _iterate_runs(self, game: str | None) -> Iterator[Recording]:
        for run in reversed(find_participant_runs(self._sourcedata, self._participant, Atari.name)):
            if game is None or run.trials[0].condition == game:
                yield run

    def _iterate_segments(
        self, game: str | None, include_practice: bool
    ) -> Iterator[RecordedSegment]:
        """Yield the play segments of `game`, or of all games if it is None, newest first."""
        for run in self._iterate_runs(game):
            for trial in reversed(run.trials):
                if include_practice or not trial.practice:
                    yield from reversed(find_segments(run.directory, trial))


def needs_practice(sourcedata: Path, participant: str, protocol: Atari) -> bool:
    """Return whether `participant` is new to the game of `protocol`."""
    return AtariHistory(sourcedata, participant).is_novice(protocol.game)
