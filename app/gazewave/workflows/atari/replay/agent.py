"""Record an agent's episode in a directory, and read it while it is still being written."""

import io
import json
from pathlib import Path

from PIL import Image

from gazewave.core.atari import FrameArray
from gazewave.core.errors import GazewaveError
from gazewave.core.progress import Progress
from gazewave.models.atari.run import AtariRun
from gazewave.models.atari.settings import MAX_EPISODE_COUNT
from gazewave.reports.atari.replay_scene import AtariPanel, AtariScene
from gazewave.workflows.atari.replay.scene import decode_png, format_action_and_score

_FRAMES_FILE, _INDEX_FILE = "pictures.bin", "rows.jsonl"


def record_agent_episode(
    run: Path | str,
    episode_number: int,
    directory: Path | str,
    progress: Progress,
    frame_limit: int | None = None,
) -> None:
    """Play evaluation episode `episode_number` (from 1) of `run`, and store it in `directory`.

    `frame_limit` ends the episode before the run's `rollout_frames`.
    """
    atari_run = AtariRun(Path(run))
    settings = atari_run.get_policy_settings()
    atari_run.require_finished(settings.total_epoch_count)
    if not 0 < episode_number <= MAX_EPISODE_COUNT:
        raise GazewaveError(
            f"There is no game {episode_number}. Ask for one from 1 to {MAX_EPISODE_COUNT:,}."
        )
    from gazewave.models.atari.inference import record_episode
    from gazewave.models.atari.loading import load_policy

    max_frame_count = min(frame_limit or settings.rollout_frames, settings.rollout_frames)
    # Unbuffered, so that a reader never sees an index row before its frame.
    with (
        Path(directory, _FRAMES_FILE).open("wb", 0) as frames_file,
        Path(directory, _INDEX_FILE).open("wb", 0) as index_file,
    ):

        def write_frame(frame: FrameArray, action: int, score: int) -> None:
            png = io.BytesIO()
            offset_bytes = frames_file.tell()
            Image.fromarray(frame).save(png, "PNG", compress_level=3)
            index_file.write(
                f"{[offset_bytes, frames_file.write(png.getvalue()), action, score]}\n".encode()
            )

        outcome = record_episode(
            load_policy(atari_run), episode_number - 1, max_frame_count, write_frame, progress
        )
        if outcome.is_over or max_frame_count == settings.rollout_frames:
            ending = "Game over" if outcome.is_over else f"Truncated at {max_frame_count:,} frames"
            index_file.write(f'"{ending}"\n'.encode())


class AgentEpisode:
    """An incremental reader of the files of `record_agent_episode`."""

    def __init__(self, run: AtariRun, episode_number: int, directory: Path) -> None:
        self._run = run
        self._episode_number = episode_number
        self._directory = directory
        self._rows: list[list[int]] = []
        self._offset_bytes, self._end_message = 0, ""

    def read_scene(self) -> AtariScene | None:
        """Return a scene of the frames that have been recorded so far, or None if there is none."""
        if (path := self._directory / _INDEX_FILE).exists():
            with path.open("rb") as file:
                file.seek(self._offset_bytes)
                lines = file.read().split(b"\n")[:-1]
            self._offset_bytes += sum(map(len, lines)) + len(lines)
            self._rows += map(json.loads, lines)
        if not self._rows:
            return None
        if isinstance(self._rows[-1], str):
            self._end_message = self._rows.pop()
        record = self._run.record
        notes = ["Playback is at the human rate of 20 frames per second."]
        if self._end_message:
            notes.append(f"{self._end_message}, with a score of {self._rows[-1][-1]:,}.")
        title = f"{record.game}: {self._run.directory.name} plays its game {self._episode_number}"
        badge = "TRAINED ON SIMULATED PLAY" if record.simulated else ""
        return AtariScene(title, len(self._rows), self._make_panels, badge, notes)

    def _make_panels(self, frame_index: int) -> list[AtariPanel]:
        offset_bytes, size_bytes, action, score = self._rows[frame_index]
        with (self._directory / _FRAMES_FILE).open("rb") as frames_file:
            frames_file.seek(offset_bytes)
            image = decode_png(frames_file.read(size_bytes))
        message = self._end_message if frame_index == len(self._rows) - 1 else ""
        caption = f"The agent, {self._run.record.method}"
        return [AtariPanel(caption, image, format_action_and_score(action, score), message=message)]
