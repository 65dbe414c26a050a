"""Find a BrainVision header file, and parse the entries of header and marker files."""

import re
from collections.abc import Iterator
from pathlib import Path

from gazewave.core.errors import GazewaveError
from gazewave.core.text import decode_recorded_text
from gazewave.formats.eeg.base import (
    find_companion_file,
    find_file_ignoring_case,
)

_MAX_TEXT_BYTES = 64 << 20
# Each header's suffix, with that of its marker file. The second pair is the V-Amp's.
MARKER_SUFFIXES = {".vhdr": ".vmrk", ".ahdr": ".amrk"}
_ENTRY = re.compile(r"^[ \t]*(?:\[([^\]\n]+)\]|(\w+)[ \t]*=(.*))", re.MULTILINE)
_TITLE_BYTES = 200


def read_title(path: Path) -> bytes:
    """Return the start of `path` in lower case, without the zero bytes of UTF-16."""
    with path.open("rb") as file:
        return file.read(_TITLE_BYTES).replace(b"\0", b"").lower()


def find_header_file(path: Path) -> Path:
    if path.suffix.lower() in MARKER_SUFFIXES or b"header file" in read_title(path):
        return path
    # If both exist, the V-Amp's header is the original.
    for suffix in (".ahdr", ".vhdr"):
        if header := find_file_ignoring_case(path.parent, path.stem + suffix):
            return header
    for header in sorted(path.parent.glob("*.[vVaA][hH][dD][rR]")):
        entries = read_header(header)
        if path in (
            find_companion_file(header, entries.get(key, "")) for key in ("datafile", "markerfile")
        ):
            return header
    raise GazewaveError(
        f"{path} cannot be read as BrainVision without its header, {path.stem}.vhdr. Put it in "
        "the same directory."
    )


def iterate_entries(path: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the section, key and value of each entry in the header or marker file at `path`."""
    if path.stat().st_size > _MAX_TEXT_BYTES:
        raise ValueError(f"{path.name} is larger than {_MAX_TEXT_BYTES >> 20} MB")
    # Editors change the encoding without changing the Codepage entry, so that is ignored.
    text = decode_recorded_text(path.read_bytes())
    section = ""
    for match in _ENTRY.finditer(text.replace("\r", "\n")):
        if match[1]:
            section = match[1].lower()
        else:
            yield section, match[2].lower(), match[3].strip()


def read_header(path: Path) -> dict[str, str]:
    """Return the values in the header file at `path`, by their keys in lower case."""
    sections = ("common infos", "binary infos", "ascii infos", "channel infos")
    return {key: value for section, key, value in iterate_entries(path) if section in sections}


def has_value(header: dict[str, str], key: str, *values: str) -> bool:
    return header.get(key, "").lower() in values
