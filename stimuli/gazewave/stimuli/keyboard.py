"""Key presses, timestamped by Psychtoolbox's queue thread independently of the frame rate."""

import sys

from psychopy.hardware.keyboard import keyNames
from psychtoolbox import GetSecs, hid

from gazewave.protocols.trial import KeyPress
from gazewave.streams import lsl

_CLOCK_READING_COUNT = 3


class Keyboard:
    """Input from all keyboards regardless of window focus, so that a click cannot divert it."""

    def __init__(self) -> None:
        # PsychoPy's own class drops a key that is released within the frame.
        self._devices = [hid.Keyboard(index) for index in _list_device_indices()]
        for device in self._devices:
            device.queue_start()
        # By key code, since a release event has no character.
        self._pressed_names: dict[float, str] = {}

    @property
    def pressed_keys(self) -> set[str]:
        """The keys that were down at the last call of `read_keys`."""
        return set(self._pressed_names.values())

    def read_keys(self) -> list[KeyPress]:
        """Return the key presses since the last call, with timestamps on the LSL clock."""
        events = []
        for device in self._devices:
            events += [device.queue_get_event()[0] for _ in range(int(device.flush()))]
        keys = []
        offset_s = _measure_clock_offset_s() if events else 0.0
        for event in sorted(events, key=lambda event: event["Time"]):
            code = event["Keycode"]
            if event["Pressed"]:
                self._pressed_names[code] = _get_key_name(event["CookedKey"], code)
                keys.append(KeyPress(self._pressed_names[code], event["Time"] + offset_s))
            else:
                self._pressed_names.pop(code, None)
        return keys


def _list_device_indices() -> list[int | None]:
    """Return the keyboards to open. Windows has only the default one, which combines them all."""
    return [None] if sys.platform == "win32" else list(hid.get_keyboard_indices()[0])


def _get_key_name(character: float, code: float) -> str:
    """Return `character` if it is alphanumeric ASCII, else the US layout's name for `code`."""
    text = chr(max(0, int(character))).lower()
    return text if text.isascii() and text.isalnum() else str(keyNames.get(int(code), ""))


def _measure_clock_offset_s() -> float:
    """Return LSL time minus Psychtoolbox time, from the fastest reading, in case of preemption."""
    readings = [(lsl.now_s(), GetSecs(), lsl.now_s()) for _ in range(_CLOCK_READING_COUNT)]
    before_s, psychtoolbox_s, after_s = min(readings, key=lambda reading: reading[2] - reading[0])
    return float((before_s + after_s) / 2 - psychtoolbox_s)
