"""Find the Atari runs that used a participant's trials."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.models.atari.run import find_atari_runs
from gazewave.workflows.atari.datasets import get_atari_participant_keys


def find_dependent_runs(
    directory: Path, participant_key: str, trial_keys: Collection[str]
) -> Iterator[Path]:
    """Yield the runs in `directory` that used `participant_key`. `trial_keys` is not needed."""
    for run in find_atari_runs(directory):
        with suppress(GazewaveError):
            if participant_key in get_atari_participant_keys(run.trials):
                yield run.directory
