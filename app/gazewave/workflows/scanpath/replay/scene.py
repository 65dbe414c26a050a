"""Build the scene of a scanpath replay, for both the GUI and the exports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count, format_list
from gazewave.core.geometry import Array
from gazewave.core.grouping import group_by
from gazewave.core.scanpath import Scanpath
from gazewave.models.run_directory import ScanpathRun
from gazewave.reports.scanpath.replay_marks import MAX_DRAWN_FIXATION_COUNT
from gazewave.reports.scanpath.replay_scene import (
    Heatmap,
    ScanpathLayer,
    ScanpathPanel,
    ScanpathScene,
)
from gazewave.workflows.scanpath.replay.eeg import RecordingIndex
from gazewave.workflows.scanpath.replay.heatmaps import (
    HeatmapArrays,
    make_heatmap,
    make_heatmap_key,
    supports_heatmap,
)
from gazewave.workflows.scanpath.replay.trials import ReplayTrial

# From the colour-blind-safe palettes of Okabe and Ito, and of Paul Tol.
_HUMAN_COLOUR = "#56b4e9"
_MODEL_COLOURS = ("#e69f00", "#ffffff", "#f0e442", "#ee8866", "#cc79a7")
_OTHER_PARTICIPANT_COLOURS = ("#44bb99", "#bbcc33", "#ffaabb", "#bbaaee", "#aaaa00", "#aaaaaa")
MAX_RUN_COUNT = len(_MODEL_COLOURS)
MAX_OTHER_PARTICIPANT_COUNT = 100


class RunSamples(NamedTuple):
    """A run, and its samples by trial key."""

    run: ScanpathRun
    trials: dict[str, ReplayTrial]


@dataclass(frozen=True)
class ReplayOptions:
    """The display options of a scanpath replay. Each is a parameter of `export_replay`."""

    sample: int = 1
    overlaid: bool = False
    heat: str | None = None
    belief: str | None = None
    eeg: bool = True
    channel: str | None = None


def format_stimulus_title(scanpath: Scanpath) -> str:
    """Return the stimulus name of `scanpath`, without its extension and layout suffix."""
    return scanpath.slide.name.rsplit(".", 1)[0].partition("_correct-")[0]


def format_trial_title(scanpath: Scanpath) -> str:
    """Return the stimulus title of `scanpath`, followed by its task if that differs."""
    return ", ".join(dict.fromkeys((format_stimulus_title(scanpath), scanpath.task)))


def find_matching_trials(trial: Scanpath, candidates: Sequence[Scanpath]) -> dict[str, Scanpath]:
    """Return each other participant's first trial with the same stimulus and layout as `trial`."""

    def get_layout(scanpath: Scanpath) -> tuple[object, ...]:
        return (
            scanpath.slide.name,
            scanpath.task,
            scanpath.target,
            scanpath.slide.regions,
            scanpath.slide.size_px,
        )

    expected_layout = get_layout(trial)
    matches = (
        t
        for t in candidates
        if t.participant != trial.participant and get_layout(t) == expected_layout
    )
    return {name: trials[0] for name, trials in group_by(matches, lambda t: t.participant).items()}


def build_scanpath_scene(
    recording_index: RecordingIndex,
    trial: Scanpath,
    other_trials: Sequence[Scanpath],
    runs: Sequence[RunSamples],
    options: ReplayOptions,
    maps: HeatmapArrays,
) -> ScanpathScene:
    """Build a scene with one panel for the human scanpaths and one for each of `runs`.

    A heatmap that is not in `maps` yet is omitted.
    """
    if len(runs) > MAX_RUN_COUNT or len(other_trials) > MAX_OTHER_PARTICIPANT_COUNT:
        raise GazewaveError(
            f"A replay shows up to {MAX_RUN_COUNT} runs and {MAX_OTHER_PARTICIPANT_COUNT} others."
        )
    human_layers = _make_human_layers(recording_index, trial, other_trials)
    sampled_trials = [
        (run_index, run, trials[trial.key])
        for run_index, (run, trials) in enumerate(runs)
        if trial.key in trials
    ]

    def get_heatmap(
        run_index: int, run: ScanpathRun, replay_trial: ReplayTrial, sample_number: int
    ) -> Heatmap | None:
        key = make_heatmap_key(run_index, replay_trial, sample_number)
        return (
            make_heatmap(run, maps[key], options.heat, options.belief)
            if options.heat and key in maps
            else None
        )

    panels = [
        ScanpathPanel(
            human_layers,
            next(
                filter(None, (get_heatmap(*sampled_trial, 0) for sampled_trial in sampled_trials)),
                None,
            ),
        )
    ]
    for run_index, run, replay_trial in sampled_trials:
        if not 1 <= options.sample <= len(replay_trial.samples):
            raise GazewaveError(
                f"{run.directory.name} has samples 1 to {len(replay_trial.samples)}."
            )
        name = f"{run.directory.name}, sample {options.sample}"
        layer = ScanpathLayer(
            replay_trial.samples[options.sample - 1],
            is_predicted=True,
            colour=_MODEL_COLOURS[run_index],
            name=name,
        )
        if options.overlaid:
            human_layers.append(layer)
        else:
            panels.append(
                ScanpathPanel([layer], get_heatmap(run_index, run, replay_trial, options.sample))
            )
    notes = _make_notes(trial, runs, options)
    trace = (
        recording_index.read_trace(trial, human_layers[0].end_ms, options.channel)
        if options.eeg
        else None
    )
    if isinstance(trace, str):
        notes.append(trace)
        trace = None
    return ScanpathScene(format_trial_title(trial), _set_common_colour_scale(panels), trace, notes)


def _make_human_layers(
    recording_index: RecordingIndex, trial: Scanpath, other_trials: Sequence[Scanpath]
) -> list[ScanpathLayer]:
    def get_onset_ms(scanpath: Scanpath) -> Array | None:
        recording = recording_index.find_recording(scanpath)
        return recording.onset_ms if recording else None

    name = f"{'Simulated participant' if trial.simulated else 'Participant'} {trial.participant}"
    return [
        ScanpathLayer(
            trial,
            is_predicted=False,
            colour=_HUMAN_COLOUR,
            name=name,
            measured_onset_ms=get_onset_ms(trial),
        ),
        *(
            ScanpathLayer(
                scanpath,
                is_predicted=False,
                colour=colour,
                name=format_count(len(other_trials), "other"),
                measured_onset_ms=get_onset_ms(scanpath),
                is_secondary=True,
            )
            for scanpath, colour in zip(other_trials, cycle(_OTHER_PARTICIPANT_COLOURS))
        ),
    ]


def _set_common_colour_scale(panels: list[ScanpathPanel]) -> list[ScanpathPanel]:
    if not (heatmaps := [panel.heatmap for panel in panels if panel.heatmap]):
        return panels
    low, high = min(heatmap.low for heatmap in heatmaps), max(heatmap.high for heatmap in heatmaps)
    return [
        ScanpathPanel(layers, heatmap and replace(heatmap, low=low, high=high))
        for layers, heatmap in panels
    ]


def _make_notes(trial: Scanpath, runs: Sequence[RunSamples], options: ReplayOptions) -> list[str]:
    run_notes = []
    for run, trials in runs:
        if trial.key not in trials:
            run_notes.append((run, "{}: no sample, since this trial was not used."))
            continue
        if trials[trial.key].left_out:
            held_out_unit = "participant" if trial.participant in run.record.left_out else "slide"
            run_notes.append((run, f"{{}}: trained without this {held_out_unit}."))
        else:
            run_notes.append(
                (run, "{}: trained on this trial, so agreement with it is not a test of the model.")
            )
        if not run.record.predicts_durations:
            run_notes.append((run, "{}: durations are the training median, not predicted."))
        if options.heat and not supports_heatmap(run, options.heat):
            run_notes.append((run, f"{{}}: not IRL, so no {options.heat} map."))
    notes = ["Simulated data."] if trial.simulated else []
    if trial.slide.stand_in:
        notes.append("The stimulus is a placeholder, drawn from the published geometry.")
    return notes + [
        template.format(format_list([run.directory.name for run, _ in group]))
        for template, group in group_by(run_notes, lambda run_note: run_note[1]).items()
    ]


def format_legend(scene: ScanpathScene) -> str:
    """Return the sentences that explain the marks of `scene`."""
    text = "Area shows duration."
    if scene.human_layer.scanpath.target:
        text += " The target is outlined; fixations after its first hit are faint."
    if any(
        len(layer.scanpath) > MAX_DRAWN_FIXATION_COUNT
        for panel in scene.panels
        for layer in panel.layers
    ):
        text += f" Only the latest {MAX_DRAWN_FIXATION_COUNT} fixations are drawn."
    if heatmap := next((panel.heatmap for panel in scene.panels if panel.heatmap), None):
        owner = "the participant’s" if len(scene.panels) == 1 else "its own panel’s"
        text += f" The heatmap follows {owner} scanpath"
        text += (
            ": each patch’s probability of the next fixation, on a log scale."
            if heatmap.logarithmic
            else "."
        )
    return text
