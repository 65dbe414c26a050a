"""Decode text that users and other programs saved."""

from typing import TYPE_CHECKING

from gazewave.core.errors import GazewaveError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# In order of precedence: valid UTF-8 is nearly always valid Windows-1252 too.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode_text(content: bytes, source: object) -> str:
    """Return `content` decoded as UTF-8, UTF-16 or Windows-1252, without a byte order mark.

    Raises `GazewaveError`, naming `source`, if `content` is valid in none of them.
    """
    return _decode(content, _ENCODINGS, source)


def decode_recorded_text(content: bytes) -> str:
    """Decode like `decode_text`, for text in a recording or a log, which cannot be saved again.

    Latin-1 is the last candidate. It accepts any bytes and keeps distinct labels distinct, so a
    message in another code page does not make the samples unreadable.
    """
    return _decode(content, [*_ENCODINGS, "latin_1"], "The text")


def detect_encoding(content: bytes, source: object) -> str:
    """Return the name of the codec with which `decode_text` decodes `content`."""
    match = _match_encoding(content, _ENCODINGS, source)
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


def _decode(content: bytes, encodings: list[str], source: object) -> str:
    # Detection takes about 1 ms per call, and a session can have a million markers.
    if content.isascii():
        return content.decode("ascii")
    return str(_match_encoding(content, encodings, source))


def _match_encoding(content: bytes, encodings: list[str], source: object) -> CharsetMatch:
    from charset_normalizer import from_bytes

    # The heuristics are disabled: they expect prose, and reject short labels such as "°C".
    matches = from_bytes(
        content, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False
    )
    if not matches:
        raise GazewaveError(
            f"{source} is not UTF-8, UTF-16 or Windows-1252 text. Save it again as UTF-8."
        )
    return min(matches, key=lambda match: encodings.index(match.encoding))
