"""Event markers of a session."""

import json
from typing import Any, NamedTuple


class Marker(NamedTuple):
    """An event. A visual event has the timestamp of the buffer flip that displayed it."""

    time_s: float
    event: str
    details: dict[str, Any]

    @property
    def is_visible(self) -> bool:
        """Whether the participant's screen changed."""
        return "picture" in self.details or self.event == "target"

    @property
    def text(self) -> str:
        """The JSON text that is sent over LSL and stored in a recording."""
        return json.dumps({"event": self.event, **self.details})

    @classmethod
    def from_text(cls, time_s: float, text: str) -> Marker:
        """Parse the marker `text` with the timestamp `time_s`.

        Raises `ValueError` for any other text, such as an amplifier's trigger.
        """
        if not text.startswith('{"event": "'):
            raise ValueError(text)
        details = json.loads(text)
        return cls(time_s, details.pop("event"), details)
