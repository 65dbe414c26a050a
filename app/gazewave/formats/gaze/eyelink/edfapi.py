"""Convert an EyeLink EDF with SR Research's library, which the package eyelinkio bundles.

eyelinkio's own `read_edf` is not used: it discards the tracker's timestamps, and recovers nothing
from a truncated file. This module runs as a child process, because the library prints, and
crashes on some corrupt files. In the working directory, it reads `RECORDING_FILE`, and writes
`SAMPLES_FILE` and `LOG_FILE`, which contains the non-sample lines of the equivalent ASC file.
"""

import ctypes
import functools
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gazewave.core.text import decode_recorded_text

RECORDING_FILE = "recording.edf"
SAMPLES_FILE = "samples.bin"
LOG_FILE = "log.txt"
PADDED_FLAG_FILE = "padded"
# The rows of `values` are x, y and pupil size. Its columns are the left and the right eye.
SAMPLE_DTYPE = np.dtype([("time_ms", "f8"), ("values", "f4", (3, 2))])
NO_LIBRARY_EXIT_CODE = 3

# The library's item types.
_END_BLINK = 4
_END_SACCADE = 6
_END_FIXATION = 8
_MESSAGE = 24
_BUTTON = 25
_INPUT = 28
_BLOCK = 30
_SAMPLE = 200
# Sample flags: the time is half a millisecond later, and the sample has gaze on the screen.
_HALF_MS_FLAG = 0x0002
_GAZE_FLAG = 0x0400
_BATCH_SIZE = 8192
# The values of `edf_open_file`'s arguments.
_NO_CONSISTENCY_CHECK = 0
_CHECK_AND_FIX_CONSISTENCY = 2
_LOAD_EVENTS = 1
_LOAD_SAMPLES = 1
_PADDING_BYTES = 70_000
# A larger resolution is the code for a missing value.
_MAX_PX_PER_DEG = 1e4
# A message is a 16-bit length, followed by its text.
_MESSAGE_TEXT_OFFSET = 2


def main() -> None:
    """Convert the recording in the working directory."""
    try:
        from eyelinkio.edf import _edf2py as api
    except ImportError, OSError, AssertionError:
        sys.exit(NO_LIBRARY_EXIT_CODE)

    def open_recording(repair: bool) -> Any:
        error = ctypes.byref(ctypes.c_int())
        consistency_check = _CHECK_AND_FIX_CONSISTENCY if repair else _NO_CONSISTENCY_CHECK
        return api.edf_open_file(
            RECORDING_FILE.encode(), consistency_check, _LOAD_EVENTS, _LOAD_SAMPLES, error
        )

    is_padded = not (file := open_recording(repair=True))
    if is_padded:
        # Zeros complete the last item and terminate the file. That item is then dropped.
        with Path(RECORDING_FILE).open("ab") as recording:
            recording.write(bytes(_PADDING_BYTES))
        Path(PADDED_FLAG_FILE).touch()
        # The library's consistency repair would drop thousands of samples because of that item.
        if not (file := open_recording(repair=False)):
            sys.exit(1)
    with Path(SAMPLES_FILE).open("wb") as samples:
        lines = _convert_items(api, file, samples, is_padded)
    Path(LOG_FILE).write_text("\n".join(lines), encoding="utf-8")


def _convert_items(api: Any, file: Any, samples_file: Any, drop_last: bool) -> list[str]:
    """Write the samples of `file` to `samples_file`, and return its other items as ASC lines.

    `drop_last` omits the last item. The fields are those of the library's FSAMPLE: `gx` and `gy`
    are gaze in pixels, `pa` is pupil size, and `rx` and `ry` are pixels per degree.
    """
    get_next_type = api.edfapi["edf_get_next_data"]
    get_item_address = api.edfapi["edf_get_float_data"]
    layout = np.dtype(api.FSAMPLE)
    get_item_address.restype = ctypes.c_void_p
    # The library reuses one address for every sample, so its view is cached.
    get_view = functools.cache((ctypes.c_char * layout.itemsize).from_address)
    batch: list[bytes] = []
    # The sums of the horizontal and vertical pixels per degree in this block, and their count.
    resolution_sums = np.zeros(3)
    formatter = _AscFormatter()

    def flush_batch() -> None:
        raw = np.frombuffer(b"".join(batch), layout)
        batch.clear()
        rows = np.empty(len(raw), SAMPLE_DTYPE)
        rows["time_ms"] = raw["time"] + 0.5 * (raw["flags"] & _HALF_MS_FLAG > 0)
        rows["values"] = np.stack((raw["gx"], raw["gy"], raw["pa"]), axis=1)
        samples_file.write(rows.tobytes())
        with_resolution = raw[
            (raw["rx"] > 0)
            & (raw["rx"] < _MAX_PX_PER_DEG)
            & (raw["ry"] > 0)
            & (raw["ry"] < _MAX_PX_PER_DEG)
        ]
        resolution_sums[:] += (
            with_resolution["rx"].sum(dtype=float),
            with_resolution["ry"].sum(dtype=float),
            len(with_resolution),
        )

    last_type = 0
    complete_line_count = 0
    while item_type := get_next_type(file):
        last_type = item_type
        if item_type == _SAMPLE:
            if len(batch) == _BATCH_SIZE:
                flush_batch()
            batch.append(get_view(get_item_address(file)).raw)
            continue
        complete_line_count = len(formatter.lines)
        data = api.edf_get_float_data(file).contents
        if item_type == _BLOCK:
            flush_batch()
            formatter.add_block(data.rec, resolution_sums[:2] / max(1, resolution_sums[2]))
            resolution_sums[:] = 0
        else:
            formatter.lines.extend(formatter.format_event(item_type, data.fe))
    if drop_last and last_type == _SAMPLE:
        batch.pop()
    elif drop_last:
        del formatter.lines[complete_line_count:]
    flush_batch()
    return formatter.lines


class _AscFormatter:
    """Formats the library's recording blocks and events as the lines of an ASC file."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._step_ms = 1.0

    def add_block(self, block: Any, px_per_deg: Any) -> None:
        """Append the start or end of `block`, whose mean resolution is `px_per_deg`."""
        # The state is 0 at the end of a block.
        if not block.state:
            self.lines.append(f"END {block.time} RES {px_per_deg[0]:.2f} {px_per_deg[1]:.2f}")
            return
        eyes = " ".join(name for bit, name in ((1, "LEFT"), (2, "RIGHT")) if block.eye & bit)
        self._step_ms = 1000 / max(1, block.sample_rate)
        # The lowest bit of `record_type` is set if the block has samples.
        sample_type = "GAZE" if block.sflags & _GAZE_FLAG or not block.record_type & 1 else "HREF"
        self.lines += [
            f"START {block.time} {eyes}",
            f"PUPIL {'DIAMETER' if block.pupil_type else 'AREA'}",
            f"SAMPLES {sample_type} {eyes} RATE {block.sample_rate}",
        ]

    def format_event(self, event_type: int, event: Any) -> Iterator[str]:
        """Yield the ASC lines for `event`, whose item type is `event_type`.

        The fields are those of the library's FEVENT. In their names, `st` is the start, `en` the
        end, `av` the average and `g` gaze. `supd` and `eupd` are pixels per degree at both ends.
        """
        span = (
            f"{'LR'[event.eye & 1]} {event.sttime} {event.entime} "
            f"{event.entime - event.sttime + self._step_ms}"
        )
        if event_type == _END_FIXATION:
            yield f"EFIX {span} {event.gavx:.1f} {event.gavy:.1f}"
        elif event_type == _END_BLINK:
            yield f"EBLINK {span}"
        elif event_type == _END_SACCADE:
            # The distance in pixels, divided by the mean of the two resolutions.
            horizontal_deg = (
                2 * (event.genx - event.gstx) / (event.supd_x + event.eupd_x or math.nan)
            )
            vertical_deg = 2 * (event.geny - event.gsty) / (event.supd_y + event.eupd_y or math.nan)
            yield (
                f"ESACC {span} . . {event.genx:.1f} {event.geny:.1f} "
                f"{math.hypot(horizontal_deg, vertical_deg):.2f}"
            )
        elif event_type == _INPUT:
            yield f"INPUT {event.sttime} {event.input}"
        elif event_type == _BUTTON:
            # The low byte is the buttons' state, and the high byte says which of them changed.
            pressed = event.buttons & event.buttons >> 8
            yield from (
                f"BUTTON {event.sttime} {bit + 1} 1" for bit in range(8) if pressed >> bit & 1
            )
        elif event_type == _MESSAGE and event.message:
            length = max(0, event.message.contents.len)
            text = ctypes.string_at(
                ctypes.addressof(event.message.contents) + _MESSAGE_TEXT_OFFSET, length
            )
            # Only the first line: in an ASC file, continuation lines cannot be identified.
            first_line = (text.partition(b"\0")[0].splitlines() or [b""])[0]
            yield f"MSG {event.sttime} {decode_recorded_text(first_line)}"


if __name__ == "__main__":
    main()
