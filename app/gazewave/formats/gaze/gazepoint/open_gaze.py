"""The wire format of Gazepoint's Open Gaze API: one XML element on each CRLF-terminated line."""

import re
from typing import NamedTuple

# Not an XML parser, because the tracker echoes users' text without escaping it.
_TAG = re.compile(r"\s*<(\w+)\s.*/>\s*$")
_FIELD = re.compile(r'\s(\w+)="([^"]*)"')
_MAX_LINE_BYTES = 65_536


class OpenGazeElement(NamedTuple):
    """One message, such as `REC`, `ACK` or `SET`, with its attributes."""

    tag: str
    fields: dict[str, str]

    @property
    def encoded(self) -> bytes:
        """The bytes to send."""
        fields = " ".join(f'{name}="{value}"' for name, value in self.fields.items())
        return f"<{self.tag} {fields} />\r\n".encode()


class OpenGazeDecoder:
    """An incremental parser for socket reads, which may split or merge lines anywhere."""

    def __init__(self) -> None:
        self._partial_line = b""

    def feed(self, data: bytes) -> list[OpenGazeElement]:
        """Return the elements that `data` completes."""
        *lines, partial_line = (self._partial_line + data).split(b"\n")
        self._partial_line = partial_line[-_MAX_LINE_BYTES:]
        # Another client's USER text must neither drop a live sample nor merge with other text.
        texts = (line.decode(errors="backslashreplace") for line in lines)
        return [
            # Reversed, so that a field inside the user's text, which comes last, overrides no real
            # one.
            OpenGazeElement(tag[1], dict(reversed(_FIELD.findall(text))))
            for text in texts
            if (tag := _TAG.match(text))
        ]
