"""Run the supervisor's Atari commands in the stimulus process."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gazewave.core.errors import GazewaveError
from gazewave.protocols.atari.game import SavedGame
from gazewave.protocols.atari.protocol import Atari
from gazewave.protocols.atari.script import AtariScript
from gazewave.protocols.atari.scripted_player import ScriptedPlayer
from gazewave.protocols.stage import GameStage
from gazewave.protocols.trial import Trial


class AtariTaskHandler:
    """The `TaskHandler` for the tasks `rest`, `offer`, `drift` and `play`."""

    def __init__(self, protocol: Atari, simulated: bool) -> None:
        self._protocol = protocol
        self._is_simulated = simulated
        self._script = AtariScript(protocol)

    def run_task(self, stage: GameStage, command: Mapping[str, Any]) -> Any:
        """Run the task of `command` on `stage`, and return its JSON-compatible result."""
        trial = Trial(**command["trial"])
        match command["task"]:
            case "rest":
                return self._script.run_rest(stage, command["until_s"])
            case "offer":
                return self._script.offer_saved_game(stage, trial, command["score"])
            case "drift":
                try:
                    self._script.restore_game(stage, SavedGame(**command["saved"]))
                except GazewaveError as error:
                    return {"unrestorable": str(error)}
                return self._script.check_drift(stage, trial)
            case _:
                return self._play_trial(stage, trial, command)

    def _play_trial(self, stage: GameStage, trial: Trial, command: Mapping[str, Any]) -> None:
        player = None
        if self._is_simulated:
            rng = np.random.default_rng(list(command["name"].encode()))
            player = ScriptedPlayer(self._protocol.game, self._protocol.skill, rng)
        saved = SavedGame(**command["saved"])
        directory = Path(command["recording"])
        self._script.play_trial(stage, directory, trial, saved, command["for_s"], player)
