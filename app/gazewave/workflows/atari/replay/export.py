"""Export a participant's Atari trial, or an agent's episode, as a video or an image."""

import math
from collections.abc import Sequence

from gazewave.core.atari import AtariTrial
from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_temporary_directory, write_atomically
from gazewave.core.formatting import format_list
from gazewave.models.atari.run import AtariRun
from gazewave.reports.atari.replay_scene import FRAME_MS, AtariScene
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import EXPORT
from gazewave.workflows.atari.datasets import arrays_of, get_atari_participant_keys, plays
from gazewave.workflows.atari.export import select_shareable_trials
from gazewave.workflows.atari.replay.agent import AgentEpisode, record_agent_episode
from gazewave.workflows.atari.replay.heatmaps import make_heatmap_getter
from gazewave.workflows.atari.replay.scene import (
    MAX_RUN_COUNT,
    build_atari_scene,
    find_initial_position,
    format_atari_trial_title,
    is_compatible_run,
    select_default_runs,
    sort_for_display,
)
from gazewave.workflows.atari.runs import list_current_atari_runs
from gazewave.workflows.dataset_selection import select_dataset
from gazewave.workflows.export.request import (
    ALL_SIMULATED_NOTE,
    ExportOutput,
    ReplayRequest,
)
from gazewave.workflows.study.provenance import record_run_output

DEFAULT_CLIP_DURATION_S = 30
# The limit for a GIF is low because all of its frames are in memory at once.
MAX_VIDEO_DURATION_S = {"mp4": 1200, "gif": 20}


def export_atari_replay(request: ReplayRequest) -> ExportOutput:
    """Write a participant's trial beside the heatmaps of the runs, or an episode of an agent."""
    if request.others or request.sample != 1 or request.overlaid or request.heat or request.channel:
        raise GazewaveError(
            "--with, --sample, --overlaid, --heat, --belief and --channel are for scanpaths, "
            "and this is a replay of Atari play."
        )
    directories = request.run_directories
    runs = None if directories is None else [AtariRun(directory) for directory in directories]
    if request.agent_episode is None:
        return _export_human_trial(request, runs)
    if request.participant is not None or request.trial is not None or request.dataset_name:
        raise GazewaveError("An agent plays a game of its own, with no participant or trial.")
    return _export_agent_episode(request, runs, request.agent_episode)


def _export_agent_episode(
    request: ReplayRequest, runs: Sequence[AtariRun] | None, episode_number: int
) -> ExportOutput:
    """Play and write episode `episode_number` of the one policy in `runs`."""
    if runs is None:
        current_runs = list_current_atari_runs(request.study)[0]
        runs = [run for run in current_runs if run.record.is_policy][:1]
    if len(runs) != 1:
        raise GazewaveError("An agent's game needs one finished policy. Name it with --run.")
    start_s = request.at_s or 0
    is_video = request.file_format in MAX_VIDEO_DURATION_S
    end_s = start_s + (_get_clip_duration_s(request) if is_video else 0)
    frame_count = math.ceil(end_s * 1000 / FRAME_MS) + 1
    with create_temporary_directory() as directory:
        record_agent_episode(
            runs[0].directory, episode_number, directory, request.progress, frame_count
        )
        scene = AgentEpisode(runs[0], episode_number, directory).read_scene()
        assert scene is not None
        return ExportOutput(set(), _write_clip(request, scene, start_s, runs))


def _export_human_trial(request: ReplayRequest, runs: Sequence[AtariRun] | None) -> ExportOutput:
    study = request.study
    if runs and len(runs) > MAX_RUN_COUNT:
        raise GazewaveError(f"A replay shows up to {MAX_RUN_COUNT} runs, not {len(runs)}.")
    datasets = plays(study)
    trials = datasets[_select_dataset_name(request, datasets, runs)]
    if request.participant is not None:
        trials = _select_participant_trials(trials, str(request.participant))
    trials, consent_notes = select_shareable_trials(request, trials)
    if not trials:
        raise GazewaveError(f"{study.root} has no trial for that export. {' '.join(consent_notes)}")
    runs = _resolve_runs(study, runs, trials[0])
    trial = find_initial_position(runs, trials)[0]
    if request.trial is not None:
        trial = _find_trial(request.trial, trials, trial.participant)
    start_s = request.at_s
    if start_s is None:
        start_s = find_initial_position(runs, [trial])[1] * FRAME_MS / 1000
    arrays = arrays_of(study, trial, request.progress)
    current_identities = {item.identity for dataset in datasets.values() for item in dataset}
    scene = build_atari_scene(arrays, runs, current_identities, make_heatmap_getter(arrays, runs))
    notes = _write_clip(request, scene, start_s, runs)
    return ExportOutput(get_atari_participant_keys([trial]), notes + consent_notes)


def _select_dataset_name(
    request: ReplayRequest, datasets: dict[str, list[AtariTrial]], runs: Sequence[AtariRun] | None
) -> str:
    """Return the requested dataset, or else that of the first run, or of the newest run."""
    study = request.study
    if not datasets:
        raise GazewaveError(f"{study.root} has no Atari play.")

    def select_default(names: Sequence[str]) -> str:
        trained_names = (run.record.data for run in list_current_atari_runs(study)[0])
        return next((name for name in trained_names if name in names), names[0])

    name = request.dataset_name or (runs[0].record.data if runs else None)
    return select_dataset(datasets, name, request.simulated, select_default, study.root)


def _select_participant_trials(trials: list[AtariTrial], user_input: str) -> list[AtariTrial]:
    participant_id = user_input.strip().lower().removeprefix("sub-")
    if matches := [trial for trial in trials if trial.participant.lower() == participant_id]:
        return matches
    ids_text = format_list(list(dict.fromkeys(trial.participant for trial in trials)), max_count=30)
    raise GazewaveError(f"There is no participant {user_input!r}. Choose from {ids_text}.")


def _resolve_runs(
    study: Study, runs: Sequence[AtariRun] | None, trial: AtariTrial
) -> list[AtariRun]:
    """Return `runs`, or else the default runs for `trial`, validated and in display order."""
    if runs is None:
        current_runs = list_current_atari_runs(study)[0]
        runs = select_default_runs([run for run in current_runs if is_compatible_run(run, trial)])
    for run in runs:
        run.require_finished(run.record.settings.total_epoch_count)
        if not is_compatible_run(run, trial):
            raise GazewaveError(
                f"{run.directory} was trained on {run.record.data}, which cannot be shown with "
                "this trial: the game must be the same, and simulated and real play are never "
                "mixed."
            )
    return sort_for_display(runs)


def _find_trial(user_input: str | int, trials: list[AtariTrial], participant: str) -> AtariTrial:
    """Return the trial of `participant` with that list position, or else that Atari-HEAD id."""
    trials = [trial for trial in trials if trial.participant == participant]
    text = str(user_input).strip().lower()
    for number, trial in enumerate(trials, 1):
        if str(number) == text:
            return trial
    title_part = f"trial {text.removeprefix('trial').strip(' -')}"
    for trial in trials:
        if title_part in format_atari_trial_title(trial).split(", "):
            return trial
    raise GazewaveError(
        f"Participant {participant} has no trial {str(user_input)!r}. Give one from 1 to "
        f"{len(trials)}."
    )


def _get_clip_duration_s(request: ReplayRequest) -> float:
    """Return the duration of the video in game time, within the limit of its file format."""
    max_duration_s = MAX_VIDEO_DURATION_S[request.file_format] * request.speed
    if request.duration_s is None:
        return min(DEFAULT_CLIP_DURATION_S, max_duration_s)
    if not 0 < request.duration_s <= max_duration_s:
        raise GazewaveError(
            f"--seconds is {request.duration_s:g}. At this speed, one "
            f"{request.file_format.upper()} can contain over 0 and up to {max_duration_s:g} s "
            "of a game."
        )
    return request.duration_s


def _write_clip(
    request: ReplayRequest, scene: AtariScene, start_s: float, runs: Sequence[AtariRun]
) -> list[str]:
    """Write `scene` from `start_s`, record it as an output of `runs`, and return the notes."""
    # Imported here because the GUI imports this module's limits, and these load matplotlib.
    from gazewave.reports.atari.replay_canvas import AtariCanvas
    from gazewave.reports.replay.writers import VIDEO_ENCODERS

    start_ms = round(1000 * start_s)
    if start_ms >= scene.frame_count * FRAME_MS:
        raise GazewaveError(
            f"The time (--at) is {start_s:g} s, and the game ends at {scene.length_ms / 1000:g} s."
        )
    start_ms = min(start_ms, scene.length_ms)
    if encode_video := VIDEO_ENCODERS.get(request.file_format):
        end_ms = min(start_ms + 1000 * _get_clip_duration_s(request), scene.length_ms)
        canvas = AtariCanvas(scene, request.speed, (start_ms, end_ms))
        content = encode_video(canvas, request.progress)
        time_text = f"from {start_ms / 1000:g} to {end_ms / 1000:g} s"
    else:
        canvas = AtariCanvas(scene, 1, (start_ms, start_ms))
        content = canvas.render_image(start_ms, request.file_format)
        time_text = f"at {start_ms / 1000:g} s"
    write_atomically(request.path, content)
    for run in runs:
        record_run_output(run.directory, EXPORT, request.path)
    notes = [f"It shows {scene.title}, {time_text}."]
    if scene.badge:
        notes.append(ALL_SIMULATED_NOTE)
    return notes
