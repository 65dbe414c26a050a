"""Names, messages and download of the EDF files that an EyeLink records on its Host PC."""

import contextlib
import os
import re
import secrets
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gazewave.core.errors import GazewaveError
from gazewave.core.files import (
    compute_sha256,
    create_staging_directory,
    make_read_only,
    move_atomically,
)

_NAME_PATTERN = re.compile(r"\w{1,8}\.edf", re.ASCII)
_NAME_RULE = "an EDF's name is up to 8 letters, digits or underscores"
# The tracker's limit is 130 characters, including the time offset and the continuation prefix.
_MAX_PART_LENGTH = 115
# More parts at once could overflow the tracker's message queue.
_MAX_PART_COUNT = 8
_TRUNCATION_SUFFIX = "[cut]"


def generate_edf_names(first_stem: str) -> Iterator[str]:
    """Yield `first_stem`.edf and then random names, since the Host PC overwrites without asking."""
    if not _NAME_PATTERN.fullmatch(f"{first_stem}.edf"):
        raise GazewaveError(f"The EyeLink cannot record to {first_stem!r}: {_NAME_RULE}.")
    yield f"{first_stem}.edf"
    while True:
        letters = (secrets.choice(string.ascii_uppercase + string.digits) for _ in range(8))
        yield f"{''.join(letters)}.edf"


def split_message(text: str) -> list[str]:
    """Split `text` into printable ASCII messages. Parts after the first start with `...`."""
    text = re.sub(r"[^ -~]", "?", text)
    max_length = _MAX_PART_LENGTH * _MAX_PART_COUNT
    if len(text) > max_length:
        text = text[: max_length - len(_TRUNCATION_SUFFIX)] + _TRUNCATION_SUFFIX
    return [
        ("..." if start else "") + text[start : start + _MAX_PART_LENGTH]
        for start in range(0, len(text), _MAX_PART_LENGTH)
    ]


def download_files(link: Any, names: list[str], output_directory: Path) -> dict[str, Any]:
    """Copy the files `names` from the Host PC to `output_directory`.

    Returns the names that were copied under "files", and error messages under "failed".
    """
    files = []
    failed = []
    for name in names:
        try:
            _download_file(link, name, output_directory.absolute())
            files.append(name)
        except (RuntimeError, OSError) as error:
            reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
            failed.append(
                f"{name} was not copied to {output_directory}: {reason}. Copy it from the Host PC "
                "by hand."
            )
    return {"files": files, "failed": failed}


def _download_file(link: Any, name: str, output_directory: Path) -> None:
    if not _NAME_PATTERN.fullmatch(name):
        raise RuntimeError(_NAME_RULE)
    with create_staging_directory(output_directory) as staging_directory:
        # Pass a bare name: the C library may not accept a long or non-ASCII path.
        with contextlib.chdir(staging_directory):
            size = link.receiveDataFile(name, name)
        temporary_path = staging_directory / name
        path = output_directory / name
        if size <= 0 or not temporary_path.is_file() or temporary_path.stat().st_size != size:
            raise RuntimeError("the transfer was incomplete")
        if not path.exists():
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            move_atomically(temporary_path, path)
            make_read_only(path)
        elif compute_sha256(path) != compute_sha256(temporary_path):
            raise RuntimeError("another file there has its name")
