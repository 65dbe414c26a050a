"""Validate an output file before a command starts its work."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.files import compute_sha256
from gazewave.study.layout import iterate_study_roots, refuse_source_data
from gazewave.study.sourcedata.registry import find_imports
from gazewave.study.sourcedata.scanpath_imports import find_scanpath_imports


def validate_output_file(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Raise `GazewaveError` unless a command that reads `inputs` may write the file `path`.

    An existing file is replaced only with `overwrite`. These are never replaced: a file in
    `inputs`, a read-only file, a study's or a run's own file, and the original of anything that was
    imported into a study that is among `inputs` or contains one of them.
    """
    from gazewave.models.run_directory import reject_run_file

    refuse_source_data(path)
    reject_run_file(path)
    if path.is_dir():
        raise GazewaveError(f"{path} is a directory. Give the path of a file.")
    if not os.path.lexists(path):
        return
    if path.exists():
        _refuse_protected_file(path, list(inputs))
    if not overwrite:
        raise GazewaveError(
            f"{path} already exists. Choose another name, or add --overwrite to replace it."
        )


def _refuse_protected_file(path: Path, inputs: list[Path]) -> None:
    if any(source.exists() and path.samefile(source) for source in inputs):
        reason = "is an input of this command"
    elif not path.is_file() or not path.stat().st_mode & stat.S_IWUSR:
        reason = "is read-only or not a regular file"
    elif (digests := _list_imported_digests(inputs)) and compute_sha256(path) in digests:
        reason = "is the original of data that was imported into the study"
    else:
        return
    raise GazewaveError(f"{path} {reason}, and would be lost. Choose another name.")


def _list_imported_digests(inputs: list[Path]) -> set[str]:
    digests: set[str] = set()
    for root in {root for path in inputs for root in iterate_study_roots(path)}:
        # One damaged record must not prevent the export of other data.
        for stored_import in find_imports(root / "sourcedata"):
            with suppress(GazewaveError, OSError):
                digests |= stored_import.read_file_digests()
        for scanpath_import in find_scanpath_imports(root):
            with suppress(GazewaveError, OSError):
                digests |= scanpath_import.list_digests()
    return digests
