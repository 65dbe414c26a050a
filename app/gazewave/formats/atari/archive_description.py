"""Describe the frame archive (.tar.bz2) of an Atari-HEAD trial for `inspect`."""

from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.signals import Signals
from gazewave.formats.atari.frames import FRAME_FILE_NAME, iterate_frame_files, validate_frame_png
from gazewave.formats.atari.layout import find_label_file
from gazewave.formats.description import FileDescription


def read_signals(path: Path) -> Signals:
    """Raise `GazewaveError`, because the frame archive at `path` contains no signals."""
    raise GazewaveError(
        f"{path} contains the frame images of an Atari-HEAD trial, and no gaze or EEG."
    )


def describe_file(path: Path) -> FileDescription:
    """Count the trials and frames in the archive at `path`, and report missing or corrupt ones."""
    frame_numbers_by_trial: dict[str, set[int]] = {}
    errors = []
    image_count = 0
    for name, png in iterate_frame_files(path):
        match = FRAME_FILE_NAME.fullmatch(name)
        assert match
        frame_numbers_by_trial.setdefault(match[1], set()).add(int(match[2]))
        image_count += 1
        try:
            validate_frame_png(png, path, name)
        except GazewaveError as error:
            errors.append(str(error))
    if not frame_numbers_by_trial:
        raise GazewaveError(f"{path} contains no frame image named like RZ_5037271_1.png.")
    frame_count = sum(map(len, frame_numbers_by_trial.values()))
    warnings = []
    if errors:
        warnings.append(f"{format_count(len(errors), 'frame image')} cannot be used. {errors[0]}")
    expected_count = sum(
        max(numbers) - min(numbers) + 1 for numbers in frame_numbers_by_trial.values()
    )
    if missing_count := expected_count - frame_count:
        warnings.append(
            "Between its first and last frames, it is missing "
            f"{format_count(missing_count, 'frame image')}."
        )
    if image_count > frame_count:
        warnings.append(f"It has {format_count(image_count - frame_count, 'frame image')} twice.")
    try:
        find_label_file(path)
    except GazewaveError:
        warnings.append("Its actions and gaze are in a .txt of the same name, which is not there.")
    return FileDescription(
        "atari-head-pictures",
        trials=len(frame_numbers_by_trial),
        frames=frame_count,
        warnings=warnings,
    )
