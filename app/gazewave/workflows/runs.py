"""Find a study's training runs."""

from pathlib import Path

from gazewave.models.run_directory import ScanpathRun, find_run_directories
from gazewave.study.layout import Study
from gazewave.study.participants.provenance import RUN, ProvenanceLog
from gazewave.workflows._arguments import PathOrStudy, resolve_path


def find_run(study: Study, name: PathOrStudy) -> ScanpathRun:
    """Return the run in the directory `name`, or else in `study.training_directory / name`.

    The run may not exist. If it is of another family, only its directory and state are valid.
    """
    run_at_path = ScanpathRun(resolve_path(name))
    run_in_study = ScanpathRun(study.training_directory / resolve_path(name))
    if run_in_study.record_file.exists() and not run_at_path.record_file.exists():
        return run_in_study
    return run_at_path


def list_run_directories(study: Study) -> list[Path]:
    """Return the directories of all runs trained from `study`, including those outside it."""
    recorded_paths = {use.path for use in ProvenanceLog(study.root).read_all() if use.kind == RUN}
    return sorted(
        recorded_paths
        | {run.directory.resolve() for run in find_run_directories(study.training_directory)}
    )
