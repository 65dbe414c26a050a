"""Locate the files of an Atari-HEAD trial and its row in `meta_data.csv`."""

import contextlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_list
from gazewave.core.tables import EditableTable
from gazewave.formats.atari.frames import ARCHIVE_SUFFIX, FRAME_FILE_NAME
from gazewave.formats.atari.labels import TrialLabels

META_FILE = "meta_data.csv"
ACTIONS_FILE = "action_enums.txt"
# Part of every simulated frame's ID, so that the marking survives moving or renaming the files.
SIMULATED = "simulated"
_MAX_PARENT_DEPTH = 3


def get_trial_stem(path: Path) -> str:
    """Return the name of `path` without its table or archive suffix."""
    return re.sub(r"(?i)(\.txt|\.csv|\.tsv)?(\.gz)?$|\.tar\.bz2$", "", path.name, count=1)


def parse_trial_number(path: Path) -> int | None:
    """Return the trial number of `path`: 593 for `593_RZ_5037271_Aug-05-15-35-12.txt`."""
    return int(match[1]) if (match := re.match(r"([0-9]{1,9})_", path.name)) else None


def is_frame_directory(directory: Path, file_names: Iterable[str]) -> bool:
    """Return whether `directory`, which contains `file_names`, is an extracted frame archive."""
    matches = (FRAME_FILE_NAME.fullmatch(name) for name in file_names)
    prefix = next((match[1] for match in matches if match), None) or ""
    return "_" in prefix and prefix.lower() in directory.absolute().name.lower()


def find_label_file(frames_path: Path) -> Path:
    """Return the label file (.txt) next to the frame archive or directory `frames_path`.

    Extraction tools may nest the frame directory inside another of the same name.
    """
    frames_path = Path(os.path.abspath(frames_path))  # noqa: PTH100  Symbolic links are not resolved.
    expected_name = f"{get_trial_stem(frames_path)}.txt".lower()
    parent_count = 2 if frames_path.parent.name == frames_path.name else 1
    for directory in frames_path.parents[:parent_count]:
        if matches := [path for path in directory.iterdir() if path.name.lower() == expected_name]:
            return matches[0]
    raise GazewaveError(
        f"{frames_path} contains a trial's frame images, but its label file is missing. "
        f"Put {get_trial_stem(frames_path)}.txt in the same directory, or import both together."
    )


def find_frames_path(labels: TrialLabels, extra_paths: Sequence[Path] = ()) -> Path:
    """Return the archive or directory that contains the frame images of `labels`.

    In order of preference: the one with the label file's stem, the one named after the frame ID
    prefix, or the only one of `extra_paths`.
    """
    stem = get_trial_stem(labels.path).lower()
    prefix = f"_{labels.prefix.lower()}_"
    siblings = sorted(labels.path.parent.iterdir(), key=lambda path: (path.is_dir(), path))
    candidates = [
        path
        for path in (*extra_paths, *siblings)
        if path.name.lower().endswith(ARCHIVE_SUFFIX) or path.is_dir()
    ]
    matches = [path for path in candidates if get_trial_stem(path).lower() == stem][:1]
    prefix_matches = {
        path.resolve(): path for path in candidates if prefix in f"_{get_trial_stem(path).lower()}_"
    }
    if not matches:
        # An archive takes precedence over the directory that was extracted from it.
        archives = [path for path in prefix_matches.values() if path.is_file()]
        matches = archives or list(prefix_matches.values())
    if not matches and len(extra_paths) == 1:
        matches = list(extra_paths)
    if len(matches) != 1:
        ambiguity = ""
        if matches:
            names = format_list([path.name for path in matches], max_count=3)
            ambiguity = f" It could be {names}."
        raise GazewaveError(
            f"{labels.path} needs its frame images, and "
            f"{get_trial_stem(labels.path)}{ARCHIVE_SUFFIX} is not in the same "
            f"directory.{ambiguity} Put it there, or import both together."
        )
    nested_directory = matches[0] / matches[0].name
    return nested_directory if nested_directory.is_dir() else matches[0]


def find_metadata_row(label_path: Path) -> tuple[Path | None, dict[str, str]]:
    """Return the `meta_data.csv` nearest to `label_path` that lists the trial, and the trial's row.

    The row is indexed by `normalize_column_name`. The result is `(None, {})` if no table lists the
    trial.
    """
    trial_number = parse_trial_number(label_path)
    if trial_number is None:
        return None, {}
    for directory in list_parent_directories(label_path)[: _MAX_PARENT_DEPTH + 1]:
        for path in _find_metadata_tables(directory):
            records = EditableTable.read(path, "trial_id").to_records().values()
            rows = [
                row
                for row in records
                if re.fullmatch(rf"0*{trial_number}([.,]0+)?", row["trial_id"])
            ]
            if any(row != rows[0] for row in rows):
                raise GazewaveError(f"{path} has rows for trial {trial_number} that disagree.")
            if rows:
                return path, rows[0]
    return None, {}


def list_parent_directories(label_path: Path) -> list[Path]:
    """Return the parents of `label_path`, nearest first, without following it if it is a link."""
    return list((label_path.parent.resolve() / label_path.name).parents)


def _find_metadata_tables(directory: Path) -> list[Path]:
    with contextlib.suppress(PermissionError):
        return sorted(directory.glob("meta*data.csv", case_sensitive=False))
    return []
