"""Split trials into training and held-out segments. Adjacent frames are nearly identical."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from gazewave.core.atari import AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.settings import Settings

# Five seconds, which exceeds every model's temporal context.
GAP_FRAMES = 100
_MIN_TRIAL_COUNT_FOR_TRIAL_SPLIT = 5


class PlaySegment(Settings):
    """The frames of the trial `play` from `first` up to, but not including, `end`."""

    play: AtariTrial
    first: int = Field(ge=0)
    end: int = Field(ge=0)

    @classmethod
    def from_trial(cls, trial: AtariTrial) -> PlaySegment:
        """Create the segment that covers all of `trial`."""
        return cls(play=trial, first=0, end=trial.frames)

    @property
    def frame_count(self) -> int:
        """The number of frames in the segment."""
        return self.end - self.first

    def is_near(self, other: PlaySegment) -> bool:
        """Return whether `other` is in the same trial and less than `GAP_FRAMES` away."""
        is_same_trial = self.play.identity == other.play.identity
        return (
            is_same_trial and max(self.first, other.first) < min(self.end, other.end) + GAP_FRAMES
        )


def split_trials(
    trials: Sequence[AtariTrial], held_out_fraction: float, held_out_names: Sequence[str] = ()
) -> tuple[list[PlaySegment], list[PlaySegment]]:
    """Return the training segments and the held-out segments of `trials`.

    The participants or trials in `held_out_names` are held out. Without names, `held_out_fraction`
    of the trials are, evenly spaced. If there are few trials, that fraction is held out from the
    end of the last long one.
    """
    segments = [PlaySegment.from_trial(trial) for trial in trials]
    if held_out_names:
        held_out_indices = {
            index for name in held_out_names for index in _find_matching_trials(trials, name)
        }
    elif len(trials) >= _MIN_TRIAL_COUNT_FOR_TRIAL_SPLIT and held_out_fraction:
        long_indices = _find_long_trials(trials)
        held_out_count = max(1, round(len(long_indices) * held_out_fraction))
        held_out_indices = {
            long_indices[int((index + 0.5) * len(long_indices) / held_out_count)]
            for index in range(held_out_count)
        }
    else:
        return _hold_out_tail(segments, held_out_fraction)
    if len(held_out_indices) == len(trials):
        raise GazewaveError("Every trial is held out, so there is no training data.")
    training = [segment for index, segment in enumerate(segments) if index not in held_out_indices]
    return training, [segments[index] for index in sorted(held_out_indices)]


def make_trial_folds(trials: Sequence[AtariTrial], fold_count: int) -> list[list[str]]:
    """Return the names of the `trials` that each of `fold_count` folds holds out, round-robin."""
    long_indices = _find_long_trials(trials)
    return [
        [trials[index].name for index in long_indices[fold_index::fold_count]]
        for fold_index in range(fold_count)
    ]


def _find_long_trials(trials: Sequence[AtariTrial]) -> list[int]:
    """Return the indices of `trials` of at least a tenth of the median length, for testing."""
    median_frame_count = np.median([trial.frames for trial in trials])
    return [index for index, trial in enumerate(trials) if 10 * trial.frames >= median_frame_count]


def _hold_out_tail(
    segments: list[PlaySegment], held_out_fraction: float
) -> tuple[list[PlaySegment], list[PlaySegment]]:
    """Hold out the end of the last of `segments` that is at least half as long as the longest.

    Nothing is held out if at most `GAP_FRAMES` of that segment would remain for training.
    """
    max_frame_count = max(segment.frame_count for segment in segments)
    last = next(
        segment for segment in reversed(segments) if 2 * segment.frame_count >= max_frame_count
    )
    first = last.end - round(last.frame_count * held_out_fraction)
    if first == last.end or first <= 2 * GAP_FRAMES:
        return segments, []
    training = PlaySegment(play=last.play, first=0, end=first - GAP_FRAMES)
    held_out = PlaySegment(play=last.play, first=first, end=last.end)
    return [training if segment is last else segment for segment in segments], [held_out]


def _find_matching_trials(trials: Sequence[AtariTrial], name: str) -> list[int]:
    """Return the indices of participant `name`'s trials, or of trials with all words of `name`."""

    def split_words(text: str) -> set[str]:
        return set(text.lower().replace("/", "_").split("_"))

    participant = name.lower().removeprefix("sub-")
    indices = [
        index
        for index, trial in enumerate(trials)
        if trial.participant.lower() == participant or trial.name == name
    ]
    indices = indices or [
        index for index, trial in enumerate(trials) if split_words(name) <= split_words(trial.name)
    ]
    if not indices:
        raise GazewaveError(
            f"leave_out names {name!r}, but the data has "
            f"{format_list([trial.name for trial in trials], max_count=4)}."
        )
    return indices
