"""Recognize a JSON array without parsing the file."""

from pathlib import Path

# Byte order marks, the zero bytes of UTF-16, and white space.
_LEADING_BYTES = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"
_HEAD_BYTES = 256


def is_json_array(path: Path) -> bool:
    """Return whether the text in `path` starts with `[`, in UTF-8 or UTF-16."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).lstrip(_LEADING_BYTES).startswith(b"[")
