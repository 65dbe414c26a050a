"""Validate a replay export, and pass it to the exporter of its model family."""

import math
import pkgutil
from collections.abc import Iterable

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.progress import Progress, ignore_progress
from gazewave.models.run_directory import TrainingRunDirectory
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import EXPORT
from gazewave.study.sourcedata.recordings import Recording
from gazewave.workflows._arguments import PathOrStudy, ensure_list
from gazewave.workflows._operations import register_operation
from gazewave.workflows.export.pipeline import ExportResult, make_request, record_export
from gazewave.workflows.export.registry import EXPORTERS
from gazewave.workflows.export.request import ExportOutput, ExportRequest, ReplayRequest
from gazewave.workflows.families import get_family
from gazewave.workflows.preprocessing.batch import list_finished_recordings
from gazewave.workflows.runs import find_run
from gazewave.workflows.scanpath.datasets import datasets
from gazewave.workflows.scanpath.replay.heatmaps import HEATMAP_TITLES
from gazewave.workflows.study.lifecycle import open_study

# By model family: a "module:function" that takes a `ReplayRequest` and returns an `ExportOutput`.
_REPLAY_WRITERS = {
    "scanpath": "gazewave.workflows.scanpath.replay.export:export_scanpath_replay",
    "atari": "gazewave.workflows.atari.replay.export:export_atari_replay",
}


@register_operation(EXPORT)
def export_replay(
    study: PathOrStudy,
    out: PathOrStudy,
    *,
    runs: PathOrStudy | Iterable[PathOrStudy] | None = None,
    participant: str | int | None = None,
    trial: str | int | None = None,
    others: str | int | Iterable[str | int] = (),
    sample: int = 1,
    overlaid: bool = False,
    heat: str | None = None,
    belief: str | None = None,
    eeg: bool = True,
    channel: str | None = None,
    speed: float = 1.0,
    at_s: float | None = None,
    seconds: float | None = None,
    agent: int | None = None,
    data: str | None = None,
    simulated: bool = False,
    internal: bool = False,
    progress: Progress = ignore_progress,
    overwrite: bool = False,
) -> ExportResult:
    """Write the replay of one trial as a video or an image.

    The replay is of Atari play if `runs` or `data` refer to it, if `seconds` or `agent` is given,
    or if the study has no scanpaths. Only participants who consent to sharing are shown.

    Parameters
    ----------
    study : str, Path or Study
        The study.
    out : str or Path
        The output file. Its suffix selects the format: .mp4, .gif, .png or .svg.
    runs : str, Path or iterable of them, optional
        Run directories, or their names in the study's `training` directory. The default is the
        newest finished run. An empty list shows human data only.
    participant : str or int, optional
        Whose trial to show. The default is the first participant that the run held out.
    trial : str or int, optional
        The trial's number among that participant's, from 1, or a stimulus name.
    others : str, int or iterable of them
        Other participants whose scanpaths are drawn too, or `"all"`.
    sample : int
        The sample of each scanpath run to show, from 1.
    overlaid : bool
        Draw all scanpaths in one panel.
    heat : {"next", "reward", "belief"}, optional
        The heatmap of a scanpath run.
    belief : str, optional
        The class that the belief heatmap shows. The default is the largest belief in any class.
    eeg : bool
        Draw the EEG trace below the scanpaths.
    channel : str, optional
        The EEG channel to draw. The default is the good midline channels.
    speed : float
        The playback speed of a video, from 0.05 to 1000.
    at_s : float, optional
        The time in seconds that an image shows, or at which an Atari video starts. The default is
        the end of a scanpath, or the first held-out frame of Atari play.
    seconds : float, optional
        The duration of an Atari video, in seconds of game time. The default is 30.
    agent : int, optional
        Show this evaluation episode of the run's Atari policy, from 1, and no human trial.
    data : str, optional
        The dataset name. The default is the dataset of the runs.
    simulated : bool
        Export the simulated data, even if the study has real data. The two are never pooled.
    internal : bool
        Include participants without consent to share, for the lab's own use.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.
    overwrite : bool
        Replace an existing file. An input or the original of an import is never replaced.

    Returns
    -------
    ExportResult
        A dict with the path `out`, the number of `participants`, a list of `notes` on what was
        excluded, and all of these as `text`.

    Raises
    ------
    GazewaveError
        If an argument is invalid, `out` may not be written, or the trial may not be shared.
    """
    opened_study = open_study(study)
    export_request = make_request(
        EXPORTERS["video"],
        opened_study,
        out,
        data=data,
        simulated=simulated,
        internal=internal,
        progress=progress,
        overwrite=overwrite,
    )
    if belief and not heat:
        heat = "belief"
    heat = heat.strip().lower() if heat else None
    _validate_options(heat, belief, speed, at_s)
    run_directories = dict.fromkeys(
        find_run(opened_study, name).directory.resolve() for name in ensure_list(runs or ())
    )
    request = ReplayRequest(
        **vars(export_request),
        run_directories=None if runs is None else list(run_directories),
        participant=participant,
        trial=trial,
        others=ensure_list(others),
        sample=sample,
        overlaid=overlaid,
        heat=heat,
        belief=belief,
        eeg=eeg,
        channel=channel,
        speed=speed,
        at_s=at_s,
        duration_s=seconds,
        agent_episode=agent,
    )
    return record_export(request, _write_replay(request))


def export_default_replay(request: ExportRequest) -> ExportOutput:
    """Write the replay that `export_replay` writes if no display option is given."""
    return _write_replay(ReplayRequest(**vars(request)))


def _write_replay(request: ReplayRequest) -> ExportOutput:
    family_name = "atari" if _is_atari_replay(request) else "scanpath"
    output: ExportOutput = pkgutil.resolve_name(_REPLAY_WRITERS[family_name])(request)
    return output


def _is_atari_replay(request: ReplayRequest) -> bool:
    if request.agent_episode is not None or request.duration_s is not None:
        return True
    if request.run_directories:
        return any(TrainingRunDirectory(path).is_atari for path in request.run_directories)
    if not (atari_datasets := get_family("atari").load_datasets(request.study)):
        return False
    if request.dataset_name:
        name = request.dataset_name.strip().lower()
        return name in atari_datasets or not _list_scanpath_participants(request.study)
    scanpath_ids = _list_scanpath_participants(request.study)
    if request.participant is not None:
        participant_id = str(request.participant).strip().lower().removeprefix("sub-")
        trials = (trial for dataset in atari_datasets.values() for trial in dataset)
        if any(trial.participant.lower() == participant_id for trial in trials):
            return participant_id not in scanpath_ids
    return not scanpath_ids


def _list_scanpath_participants(study: Study) -> set[str]:
    """Return the lower-case ids that have scanpaths, or will have them after preprocessing."""
    ids = {trial.participant for trials in datasets(study.root).values() for trial in trials}
    ids |= {
        source.record.participant
        for source in list_finished_recordings(study)
        if not isinstance(source, Recording) or source.record.settings.yields_scanpaths
    }
    return {participant_id.lower() for participant_id in ids}


def _validate_options(
    heat: str | None, belief: str | None, speed: float, at_s: float | None
) -> None:
    if heat and heat not in HEATMAP_TITLES:
        raise GazewaveError(
            f"There is no heatmap {heat!r}. Choose from {format_list(list(HEATMAP_TITLES))}."
        )
    if belief and heat != "belief":
        raise GazewaveError("Only the belief map takes the name of a class.")
    if not 0.05 <= speed <= 1000:
        raise GazewaveError(f"The speed is {speed:g}. It must be from 0.05 to 1000.")
    if at_s is not None and not 0 <= at_s < math.inf:
        raise GazewaveError(f"The time (--at) is {at_s:g} s. It must be 0 or later.")
