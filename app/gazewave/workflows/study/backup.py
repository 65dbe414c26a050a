"""Update and verify the backup of a study."""

from functools import partial
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.study.backup import copying
from gazewave.study.backup.contents import find_import_directories, find_user_files
from gazewave.study.layout import Study
from gazewave.study.lock import read_session_address
from gazewave.study.sourcedata.recordings import Recording
from gazewave.workflows._arguments import PathOrStudy
from gazewave.workflows._operations import register_operation
from gazewave.workflows.study.lifecycle import open_study


@register_operation("backup")
def back_up(study: PathOrStudy, progress: Progress = ignore_progress) -> list[Path]:
    """Copy and verify everything in `study` that cannot be recomputed.

    Parameters
    ----------
    study : str, Path or Study
        The study. Its `backup_folder` setting names the destination.
    progress : callable
        Called with each `Step`. It may raise `Cancelled`.

    Returns
    -------
    list of Path
        The backup directory of each finished recording and each import.

    Raises
    ------
    GazewaveError
        If the destination is not writable, or a copy failed. A failed copy does not stop the
        other copies, and is raised at the end.
    """
    opened_study = open_study(study)
    copying.get_writable_root(opened_study)
    directories = [recording.directory for recording in _find_finished_recordings(opened_study)]
    directories += find_import_directories(opened_study)
    copies, errors = [], []
    for index, directory in enumerate(directories):
        name = directory.relative_to(opened_study.sourcedata).as_posix()
        progress(Step(index, len(directories) + 1, f"Copying {name}"))
        try:
            copies.append(copying.back_up_directory(opened_study, directory))
        except GazewaveError as error:
            errors.append(str(error))
    progress(Step(len(directories), len(directories) + 1, "Copying the other files"))
    for copy_files in (copying.back_up_metadata, partial(copying.back_up_user_files, verify=True)):
        try:
            copy_files(opened_study)
        except GazewaveError as error:
            errors.append(str(error))
    if errors:
        raise GazewaveError(
            f"{' '.join(errors[:3])} Copied and verified: {len(copies)} of {len(directories)} "
            "recordings and imports."
        )
    return copies


def back_up_and_summarize(study: PathOrStudy, progress: Progress = ignore_progress) -> str:
    """Call `back_up`, and return a summary of what the backup contains and excludes."""
    copy_count = len(back_up(study, progress))
    opened_study = open_study(study)
    import_count = len(find_import_directories(opened_study))
    recording_count = copy_count - import_count
    user_files = find_user_files(opened_study)
    exclusions = [
        f"{path.as_posix()} ({reason})" for path, reason in user_files.exclusion_reasons.items()
    ]
    if len(opened_study.list_recordings()) > recording_count:
        exclusions.append("unfinished recordings, while a session is running")
    lines = [
        f"Verified {format_count(recording_count, 'recording')}, "
        f"{format_count(import_count, 'import')}, "
        f"{format_count(len(user_files.included), 'other file')}, and the settings, participants, "
        f"decisions and provenance in {copying.get_writable_root(opened_study)}."
    ]
    if exclusions:
        lines.append("\n  ".join(("Not backed up:", *exclusions)))
    return "\n".join(lines)


def _find_finished_recordings(study: Study) -> list[Recording]:
    if read_session_address(study.root):
        return [recording for recording in study.list_recordings() if recording.read_final_state()]
    return study.list_recordings()
