"""Export the scanpaths of one trial as a video or an image."""

from collections.abc import Sequence
from contextlib import suppress

from gazewave.core.errors import GazewaveError
from gazewave.core.files import write_atomically
from gazewave.core.formatting import format_list
from gazewave.core.geometry import Array
from gazewave.core.progress import Step
from gazewave.core.scanpath import Scanpath
from gazewave.models.run_directory import ScanpathRun
from gazewave.reports.replay.writers import VIDEO_ENCODERS, ScanpathCanvas
from gazewave.reports.scanpath.replay_scene import ScanpathScene
from gazewave.study.participants.provenance import EXPORT
from gazewave.workflows.dataset_selection import select_dataset
from gazewave.workflows.export.request import (
    ExportOutput,
    ReplayRequest,
)
from gazewave.workflows.export.selection import select_export_data
from gazewave.workflows.scanpath.datasets import datasets, select_scanpath_dataset
from gazewave.workflows.scanpath.provenance import get_participant_keys
from gazewave.workflows.scanpath.replay.eeg import RecordingIndex
from gazewave.workflows.scanpath.replay.heatmaps import compute_heatmaps, supports_heatmap
from gazewave.workflows.scanpath.replay.scene import (
    ReplayOptions,
    RunSamples,
    build_scanpath_scene,
    find_matching_trials,
    format_legend,
    format_stimulus_title,
)
from gazewave.workflows.scanpath.replay.trials import find_finished_scanpath_runs, load_run_trials
from gazewave.workflows.study.provenance import record_run_output

# A longer replay is sped up to fit. All frames of a GIF are in memory at once.
_MAX_VIDEO_DURATION_S = {"mp4": 120, "gif": 20}


def export_scanpath_replay(request: ReplayRequest) -> ExportOutput:
    """Write one human trial beside the samples of the runs."""
    study = request.study
    selection = select_export_data(request)
    all_datasets = datasets(study.root)
    selections = {name: selection.select_trials(trials) for name, trials in all_datasets.items()}
    shareable_datasets = {name: trials for name, (trials, _) in selections.items()}
    directories = request.run_directories
    runs = None if directories is None else [ScanpathRun(directory) for directory in directories]
    dataset_name = _select_dataset_name(request, all_datasets, shareable_datasets, runs)
    all_trials = all_datasets[dataset_name]
    trials, subject_notes = selections[dataset_name]
    consent_notes = selection.notes + subject_notes
    if not trials:
        raise GazewaveError(
            f"{study.root} has no trial for that export. {' '.join(consent_notes)}".strip()
        )

    participant_id = None
    if request.participant is not None:
        participant_id = _resolve_participant(
            request.participant, all_trials, trials, consent_notes
        )
    if runs is None:
        usable_keys = {trial.key for trial in trials if participant_id in (None, trial.participant)}
        current_keys = {trial.key for trial in all_trials}
        runs = [
            run
            for run in find_finished_scanpath_runs(study)
            if _is_compatible_run(run, dataset_name, usable_keys, current_keys)
        ][:1]
    trial = _find_trial(all_trials, trials, runs, participant_id, request.trial)
    other_trials = _find_other_trials(request.others, trial, all_trials, trials, consent_notes)

    scene = _build_scene(request, all_datasets, trial, other_trials, runs)
    notes = [
        f"It shows participant {trial.participant} of the dataset {dataset_name}: {scene.title}.",
        *scene.notes,
        *consent_notes,
    ]
    notes += _write_scene(request, scene._replace(notes=[*scene.notes, format_legend(scene)]))
    for run in runs:
        record_run_output(run.directory, EXPORT, request.path)
    return ExportOutput(get_participant_keys(study, [trial, *other_trials]), notes)


def _build_scene(
    request: ReplayRequest,
    all_datasets: dict[str, list[Scanpath]],
    trial: Scanpath,
    other_trials: list[Scanpath],
    runs: list[ScanpathRun],
) -> ScanpathScene:
    heatmap_kind = request.heat
    if heatmap_kind and not any(supports_heatmap(run, heatmap_kind) for run in runs):
        run_kind = "run" if heatmap_kind == "next" else "IRL run"
        raise GazewaveError(
            f"A {heatmap_kind} map needs a finished {run_kind}. Name one with --run."
        )
    run_samples = []
    heatmaps: dict[str, Array] = {}
    for run_index, run in enumerate(runs):
        run_trials = load_run_trials(request.study.root, all_datasets, run, {trial.key})
        run_samples.append(RunSamples(run, {item.human.key: item for item in run_trials}))
        if heatmap_kind and run_trials and supports_heatmap(run, heatmap_kind):
            label = f"Computing the heatmaps of {run.directory.name}"
            request.progress(Step(run_index, len(runs), label))
            heatmaps |= compute_heatmaps(run, run_index, run_trials, heatmap_kind)
    options = ReplayOptions(
        sample=request.sample,
        overlaid=request.overlaid,
        heat=heatmap_kind,
        belief=request.belief,
        eeg=request.eeg,
        channel=request.channel,
    )
    recording_index = RecordingIndex(request.study)
    return build_scanpath_scene(
        recording_index, trial, other_trials, run_samples, options, heatmaps
    )


def _write_scene(request: ReplayRequest, scene: ScanpathScene) -> list[str]:
    """Write `scene` as a video or an image. Return a note if the video had to be sped up."""
    notes = []
    if encode_video := VIDEO_ENCODERS.get(request.file_format):
        max_duration_s = _MAX_VIDEO_DURATION_S[request.file_format]
        speed = max(request.speed, scene.length_ms / 1000 / max_duration_s)
        if speed > request.speed:
            notes.append(f"It plays at {speed:.3g}× speed, so as to last {max_duration_s} s.")
        content = encode_video(ScanpathCanvas(scene, speed), request.progress)
    else:
        time_ms = scene.length_ms
        if request.at_s is not None:
            time_ms = min(1000 * request.at_s, time_ms)
        content = ScanpathCanvas(scene).render_image(time_ms, request.file_format)
    write_atomically(request.path, content)
    return notes


def _is_compatible_run(
    run: ScanpathRun, dataset_name: str, trial_keys: set[str], current_keys: set[str] | None = None
) -> bool:
    """Return whether `run` used the dataset and one of `trial_keys`.

    With `current_keys`, a run that used a trial that has been removed, as by a withdrawal, is not
    compatible.
    """
    with suppress(GazewaveError):
        used_keys = run.record.training_trials + run.record.left_out_trials
        return (
            run.record.data == dataset_name
            and not trial_keys.isdisjoint(used_keys)
            and (current_keys is None or current_keys.issuperset(used_keys))
        )
    return False


def _select_dataset_name(
    request: ReplayRequest,
    all_datasets: dict[str, list[Scanpath]],
    shareable_datasets: dict[str, list[Scanpath]],
    runs: list[ScanpathRun] | None,
) -> str:
    """Return the dataset to show. One trial pools nothing, so any dataset may be the default."""
    study = request.study
    requested_names = [run.record.data for run in runs or ()]
    if request.dataset_name:
        requested_names.append(request.dataset_name.strip().lower())
    if len(requested_names := list(dict.fromkeys(requested_names))) > 1:
        raise GazewaveError(
            f"One replay cannot show the datasets {format_list(requested_names)} together."
        )
    requested_name = next(iter(requested_names), None)
    if not all_datasets:
        # This raises the error that explains why the study has no scanpaths.
        return select_scanpath_dataset(all_datasets, requested_name, study.root)

    def select_default(names: Sequence[str]) -> str:
        names = [name for name in names if shareable_datasets[name]] or names
        if runs is not None:
            return names[0]
        for run in find_finished_scanpath_runs(study):
            for name in names:
                if _is_compatible_run(run, name, {trial.key for trial in shareable_datasets[name]}):
                    return name
        return names[0]

    return select_dataset(
        all_datasets, requested_name, request.simulated, select_default, study.root
    )


def _resolve_participant(
    user_input: str | int,
    all_trials: list[Scanpath],
    shareable_trials: list[Scanpath],
    consent_notes: list[str],
) -> str:
    names = list(dict.fromkeys(trial.participant for trial in all_trials))
    text = str(user_input).strip()
    names_by_lowercase = {name.lower(): name for name in names}
    name = text if text in names else names_by_lowercase.get(text.lower().removeprefix("sub-"))
    if name is None:
        raise GazewaveError(
            f"There is no participant {text!r}. Choose from {format_list(names, max_count=30)}."
        )
    if all(trial.participant != name for trial in shareable_trials):
        raise GazewaveError(
            f"Participant {name} cannot be exported. {' '.join(consent_notes)}".strip()
        )
    return name


def _find_trial(
    all_trials: list[Scanpath],
    shareable_trials: list[Scanpath],
    runs: list[ScanpathRun],
    participant_id: str | None,
    user_input: str | int | None,
) -> Scanpath:
    """Return the trial in `user_input`. The default is one that the first run held out or used."""
    trials_by_key = {t.key: t for t in shareable_trials if participant_id in (None, t.participant)}
    used_keys = runs[0].record.left_out_trials + runs[0].record.training_trials if runs else ()
    ranked_trials = [
        trials_by_key[key] for key in (*used_keys, *trials_by_key) if key in trials_by_key
    ]
    if user_input is None:
        return ranked_trials[0]
    participant_id = ranked_trials[0].participant
    text = str(user_input).strip().lower()
    participant_trials = [trial for trial in all_trials if trial.participant == participant_id]
    number_matches = [
        trial for number, trial in enumerate(participant_trials, 1) if str(number) == text
    ]
    name_matches = [
        t for t in ranked_trials if text in (t.slide.name.lower(), format_stimulus_title(t).lower())
    ]
    if matches := [trial for trial in number_matches or name_matches if trial.key in trials_by_key]:
        return matches[0]
    raise GazewaveError(
        f"Participant {participant_id} has no trial {str(user_input)!r} that can be exported. "
        f"Give a number from 1 to {len(participant_trials)}, or a slide's name such as "
        f"{format_stimulus_title(participant_trials[0])}."
    )


def _find_other_trials(
    user_inputs: Sequence[str | int],
    trial: Scanpath,
    all_trials: list[Scanpath],
    shareable_trials: list[Scanpath],
    consent_notes: list[str],
) -> list[Scanpath]:
    matching_trials = find_matching_trials(trial, shareable_trials)
    if [str(name).strip().lower() for name in user_inputs] == ["all"]:
        return list(matching_trials.values())
    names = dict.fromkeys(
        _resolve_participant(name, all_trials, shareable_trials, consent_notes)
        for name in user_inputs
    )
    if missing_names := [
        name for name in names if name not in matching_trials and name != trial.participant
    ]:
        raise GazewaveError(
            f"Participant {format_list(missing_names)} has no trial on {trial.slide.name}."
        )
    return [matching_trials[name] for name in names if name in matching_trials]
