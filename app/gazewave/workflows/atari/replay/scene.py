"""Build the replay scene of an Atari trial: the player's gaze beside each run's heatmap."""

import io
import re
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from gazewave.analysis.atari.frame_cache import PlayArrays
from gazewave.core.atari import ACTIONS, OBSERVATION_SIZE_PX, UNKNOWN_VALUE, AtariTrial, FrameArray
from gazewave.models.atari.run import AtariRecord, AtariRun
from gazewave.reports.atari.replay_scene import AtariPanel, AtariScene

MAX_RUN_COUNT = 5
# Takes a run and a frame index. Returns None if the heatmap is not computed yet.
HeatmapGetter = Callable[[AtariRun, int], FrameArray | None]


def format_atari_trial_title(trial: AtariTrial) -> str:
    """Return a title such as `trial 4, run 1, session 1`."""
    _, relative_name = trial.name.split("/", 1)
    entities = re.findall(r"(ses|run|trial)-0*(\d+)(?![^_/])", relative_name)[::-1]
    labels = (f"{'session' if entity == 'ses' else entity} {number}" for entity, number in entities)
    return ", ".join(labels) or relative_name.rpartition("/")[2]


def is_compatible_run(run: AtariRun, trial: AtariTrial) -> bool:
    """Return whether `run` and `trial` have the same game, and are both real or both simulated."""
    return (run.record.game, run.record.simulated) == (trial.game, trial.simulated)


def select_default_runs(
    runs: Sequence[AtariRun], required_run: AtariRun | None = None
) -> list[AtariRun]:
    """Select a gaze predictor, and a policy without and with the gaze loss.

    This is the layout of Figure 1 in Saran et al. (2021). `runs` must be newest first. The two
    policies are the pair that differs least otherwise. `required_run` is always included.
    """

    def count_differences(pair: tuple[AtariRun, AtariRun]) -> tuple[bool, int]:
        baseline, gaze_policy = (run.record for run in pair)
        baseline_settings = baseline.settings.model_dump()
        gaze_settings = gaze_policy.settings.model_dump()
        difference_count = sum(
            value != gaze_settings[name] for name, value in baseline_settings.items()
        )
        difference_count += baseline.seed != gaze_policy.seed
        # Different training data outweighs any number of different settings.
        if baseline.training != gaze_policy.training:
            difference_count += 100
        return not gaze_policy.method.endswith("+cgl"), difference_count

    policies = [run for run in runs if run.record.is_policy]
    pairs = [
        (baseline, gaze_policy)
        for gaze_policy in policies
        for baseline in policies
        if baseline.record.method == gaze_policy.record.model != gaze_policy.record.method
    ]
    predictors = [run for run in runs if not run.record.is_policy]
    predictors.sort(key=lambda run: (run != required_run, run.record.model != "gaze-map"))
    if required_run and required_run.record.is_policy:
        pairs, policies = [pair for pair in pairs if required_run in pair], [required_run]
    return [*predictors[:1], *min(pairs, key=count_differences, default=policies[:1])]


def sort_for_display(runs: Sequence[AtariRun]) -> list[AtariRun]:
    """Return `runs` with the gaze predictors first, then by method and name."""
    return sorted(
        runs, key=lambda run: (run.record.is_policy, run.record.method, run.directory.name)
    )


def find_initial_position(
    runs: Sequence[AtariRun], trials: Sequence[AtariTrial]
) -> tuple[AtariTrial, int]:
    """Return the trial and frame to start at: the first that the last run held out, if any."""
    trials_by_identity = {trial.identity: trial for trial in trials}
    for run in reversed(runs):
        for frame_range in run.record.left_out:
            if frame_range.play.identity in trials_by_identity:
                return trials_by_identity[frame_range.play.identity], frame_range.first
    return trials[0], 0


def describe_frame_usage(
    record: AtariRecord, trial: AtariTrial, frame_index: int, current_identities: set[str]
) -> str:
    """Return whether the run of `record` was trained on a frame, held it out or did not use it.

    `current_identities` contains the identity of each trial in the study.
    """
    for label, frame_ranges in (("held out", record.left_out), ("trained on", record.training)):
        if any(
            frame_range.play.identity == trial.identity
            and frame_range.first <= frame_index < frame_range.end
            for frame_range in frame_ranges
        ):
            return label
    run_identities = {run_trial.identity for run_trial in record.trials}
    # A trial that was removed may have been imported again as this one.
    return (
        "not used"
        if trial.identity in run_identities or run_identities <= current_identities
        else "maybe seen"
    )


def build_atari_scene(
    arrays: PlayArrays,
    runs: Sequence[AtariRun],
    current_identities: set[str],
    get_heatmap: HeatmapGetter,
) -> AtariScene:
    """Build the scene of the trial in `arrays`, with a gaze panel and one panel per run."""
    # Imported here because it loads SciPy, which the Train page does not need from this module.
    from gazewave.analysis.atari.gaze_maps import compute_heatmap, select_on_frame

    trial = arrays.play
    steps = arrays.steps

    def make_panels(frame_index: int) -> list[AtariPanel]:
        image = decode_png(arrays.read_png(frame_index))
        gaze_samples_px = select_on_frame(steps.get_frame_gaze(frame_index))
        # The middle sample, because the mean of the samples could be a position that was never
        # fixated.
        gaze_px = gaze_samples_px[len(gaze_samples_px) // 2] if len(gaze_samples_px) else None
        density = compute_heatmap(gaze_samples_px, trial.degree_px, OBSERVATION_SIZE_PX)
        gaze_heatmap = np.asarray((density * (255 / (density.max() or 1))).round(), np.uint8)
        # The stored score is the one after the action, and the frame is from before it.
        score = steps.score[frame_index] - steps.reward[frame_index]
        status = format_action_and_score(int(steps.action[frame_index]), float(score))
        caption = "Gaze" if len(gaze_samples_px) else "No gaze"
        panels = [AtariPanel(caption, image, status, gaze_heatmap, gaze_px)]
        # Greyscale, so that the colours of the game are not mistaken for the heatmap.
        grey_image = image.convert("L").convert("RGBA")
        for run in runs:
            run_heatmap = get_heatmap(run, frame_index)
            status = describe_frame_usage(run.record, trial, frame_index, current_identities)
            message = "Its heatmaps are not computed yet" if run_heatmap is None else ""
            panels.append(
                AtariPanel(_format_caption(run), grey_image, status, run_heatmap, gaze_px, message)
            )
        return panels

    notes = [
        "The ring marks the player's gaze. Each heatmap is scaled to its own peak, which is "
        "palest. Pauses between frames are omitted."
    ]
    if layers := sorted({getattr(run.record.settings, "gaze_layer", 0) for run in runs} - {0}):
        layer_text = " or ".join(map(str, layers))
        notes.append(
            f"Activations are those of convolution {layer_text}, summed over its channels."
        )
    title = f"{trial.game}: participant {trial.participant}, {format_atari_trial_title(trial)}"
    return AtariScene(title, len(steps), make_panels, "SIMULATED" if trial.simulated else "", notes)


def decode_png(png: bytes) -> Image.Image:
    """Decode the bytes `png` as an RGBA image."""
    return Image.open(io.BytesIO(png)).convert("RGBA")


def format_action_and_score(action: int, score: float) -> str:
    """Return a status such as `fire, score 120`, without the values that are unknown."""
    parts = [ACTIONS[action].lower()] if action != UNKNOWN_VALUE else []
    if np.isfinite(score):
        parts.append(f"score {score:,.0f}")
    return ", ".join(parts)


def _format_caption(run: AtariRun) -> str:
    content = f"Activations, {run.record.method}" if run.record.is_policy else "Predicted gaze"
    return f"{content} ({run.directory.name})"
