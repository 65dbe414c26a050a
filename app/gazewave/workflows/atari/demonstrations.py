"""Generate scripted Atari games of known skill, to test the Atari models without a participant."""

from collections.abc import Mapping
from typing import Any, Self, TypedDict

import numpy as np
from filelock import FileLock
from pydantic import Field, field_validator, model_validator

from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_staging_directory, make_read_only, move_atomically
from gazewave.core.formatting import format_count, format_list
from gazewave.core.progress import Progress, ignore_progress
from gazewave.core.settings import Settings
from gazewave.protocols.atari.emulator import resolve_game_name
from gazewave.protocols.atari.protocol import FRAME_S, Atari
from gazewave.protocols.atari.scripted_player import SCRIPTED_GAMES
from gazewave.protocols.atari.segment import find_segments
from gazewave.protocols.protocol import DEMONSTRATIONS_VERSION
from gazewave.study.sourcedata.session_record import SessionDesign
from gazewave.workflows._arguments import PathOrStudy
from gazewave.workflows._operations import register_operation
from gazewave.workflows.study.lifecycle import open_study

_MAX_TOTAL_FRAME_COUNT = 5_000_000


class DemonstrationSettings(Settings):
    """The number, skill and length of the scripted games."""

    games: int = Field(30, ge=1, le=999)
    # The games' skills are interpolated evenly from the first of these values to the last.
    skills: tuple[float, ...] = Field((0.2, 1.0), min_length=1)
    frames: int = Field(3000, ge=1, le=144_000, title="Maximum frames per game")

    @field_validator("skills", mode="before")
    @classmethod
    def _wrap_single_skill(cls, skills: object) -> object:
        return (skills,) if isinstance(skills, int | float) else skills

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if not all(0 <= skill <= 1 for skill in self.skills):
            raise ValueError("skills must be between 0 and 1")
        if self.games * self.frames > _MAX_TOTAL_FRAME_COUNT:
            raise ValueError(f"games times frames can be {_MAX_TOTAL_FRAME_COUNT:,} at most")
        return self


class DemonstrationResult(TypedDict):
    """The result of `demonstrate`."""

    recording: str
    game: str
    # Each game's `skill`, `score` and `frames`.
    games: list[dict[str, Any]]


@register_operation("demonstration", back_up=True)
def demonstrate(
    study: PathOrStudy,
    game: str = "breakout",
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> DemonstrationResult:
    """Add a simulated participant who plays scripted games, in order of skill.

    Parameters
    ----------
    study : path or Study
        The study to add the recording to.
    game : str
        "breakout" or "pong".
    settings : mapping, optional
        The number of `games`; their `skills`, from 0 to 1; and the maximum `frames` per game.
    seed : int
        The random seed.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    DemonstrationResult
        `recording`: the new recording's name. `game`. `games`: each game's `skill`, `score` in game
        points, and number of `frames`.

    Raises
    ------
    GazewaveError
        If the scripted player does not support `game`, or a setting is invalid.
    """
    opened_study = open_study(study)
    demonstration_settings = DemonstrationSettings.validate_values(
        dict(settings or {}), "Demonstrations"
    )
    if (game := resolve_game_name(game)) not in SCRIPTED_GAMES:
        raise GazewaveError(
            f"The scripted player knows {format_list(SCRIPTED_GAMES)}, and not {game}."
        )
    protocol_values = {
        "game": game,
        "trials": demonstration_settings.games,
        "play_s": demonstration_settings.frames * FRAME_S,
        "seed": seed,
    }
    protocol = Atari.validate_values(
        protocol_values | {"practice_trials": 0, "rest_s": 0}, "Demonstrations"
    )
    skill_positions = np.linspace(
        0, len(demonstration_settings.skills) - 1, demonstration_settings.games
    )
    skills = (
        np.interp(
            skill_positions,
            range(len(demonstration_settings.skills)),
            demonstration_settings.skills,
        )
        .round(3)
        .tolist()
    )

    from gazewave.simulation.atari import record_demonstrations

    opened_study.sourcedata.mkdir(exist_ok=True)
    with (
        FileLock(opened_study.root / ".demonstrations.lock"),
        create_staging_directory(opened_study.sourcedata) as staging_directory,
    ):
        # A separate prefix, so that a session that starts concurrently is not offered the same id.
        participant_id = opened_study.participants.suggest_id(simulated=True, prefix="script")
        trials = [
            trial.model_copy(update={"facts": {"skill": f"{skill:g}"}})
            for trial, skill in zip(
                protocol.plan_trials(participant_id, group="A", run=1), skills, strict=True
            )
        ]
        design = SessionDesign(
            participant=participant_id,
            simulated=True,
            group="A",
            protocol=protocol.name,
            version=DEMONSTRATIONS_VERSION,
            settings=protocol,
            run=1,
            of_trials=len(trials),
        )
        recording = record_demonstrations(staging_directory, design, trials, progress)
        game_rows = [find_segments(recording.directory, trial)[0].rows for trial in trials]
        for path in recording.directory.rglob("*.*"):
            make_read_only(path)
        opened_study.participants.add(participant_id, simulated=True, needs_group=False)
        move_atomically(
            recording.directory.parents[1], opened_study.sourcedata / f"sub-{participant_id}"
        )
    games = [
        {"skill": skill, "score": int(rows["score"][-1]), "frames": len(rows)}
        for skill, rows in zip(skills, game_rows, strict=True)
    ]
    return {"recording": recording.name, "game": game, "games": games}


def format_demonstration_summary(result: Mapping[str, Any]) -> str:
    """Return a one-line summary of the `result` of `demonstrate`."""
    scores = [game["score"] for game in result["games"]]
    games_text = f"{format_count(len(scores), 'simulated game')} of {result['game']}"
    frame_count = sum(game["frames"] for game in result["games"])
    return (
        f"{games_text}, with {frame_count:,} frames and scores from {min(scores)} to "
        f"{max(scores)}, in {result['recording']}."
    )
