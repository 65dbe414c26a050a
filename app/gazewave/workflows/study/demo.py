"""Create a study of simulated participants, for use without hardware."""

from platformdirs import user_data_path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import create_atomic_directory, is_missing_or_empty, write_atomically
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.study.sourcedata.planning import plan_session
from gazewave.workflows._arguments import PathOrStudy, resolve_path
from gazewave.workflows.preprocessing.batch import preprocess
from gazewave.workflows.study.lifecycle import new_study, open_study

_SCREEN_PX = (1280, 720)
_NOTE_FILE = "gazewave-demo.txt"


def make_demo(
    folder: PathOrStudy | None = None, participants: int = 4, progress: Progress = ignore_progress
) -> str:
    """Create and preprocess a simulated study.

    An existing demo in `folder` is left unchanged.

    Parameters
    ----------
    folder : path-like, optional
        A missing or empty directory. The default is `demo` in the user's data directory.
    participants : int
        The number of simulated participants, each with one Stroop recording.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    str
        The study directory.

    Raises
    ------
    GazewaveError
        If `folder` is neither empty nor a demo.
    """
    root = resolve_path(folder) if folder else user_data_path("gazewave", appauthor=False) / "demo"
    if not is_missing_or_empty(root):
        if (root / _NOTE_FILE).exists():
            return str(open_study(root).root)
        raise GazewaveError(f"{root} is neither empty nor a demo. Choose a new directory for it.")

    from gazewave.simulation.offline import simulate_recording

    with create_atomic_directory(root.absolute()) as temporary_directory:
        study = new_study(temporary_directory)
        write_atomically(
            temporary_directory / _NOTE_FILE,
            "This study began as the demo, with simulated participants.\n",
        )
        screen = study.settings.screen.to_screen(*_SCREEN_PX)
        for index in range(participants):
            progress(Step(index, participants, f"Simulating participant {index + 1}"))
            participant = study.participants.add(
                study.participants.suggest_id(simulated=True), simulated=True
            )
            plan = plan_session(study, participant, study.settings.protocols.stroop)
            simulate_recording(study, plan, screen)
    preprocess(root, progress)
    return str(root.absolute())
