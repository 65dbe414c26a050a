"""Record every LSL stream to an XDF file, outside any study."""

import math
import os
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gazewave.core.errors import Cancelled, GazewaveError
from gazewave.core.files import make_read_only
from gazewave.core.formatting import format_count
from gazewave.core.progress import Progress, Step, ignore_progress
from gazewave.study.layout import refuse_source_data
from gazewave.workflows._arguments import PathOrStudy, resolve_path

if TYPE_CHECKING:
    from gazewave.recording.all_streams import AllStreamsRecorder, RecordedStream

_WAITING_MESSAGE_DELAY_S = 5.0
_PROGRESS_INTERVAL_S = 0.25


class LslRecordingResult(NamedTuple):
    """The output file of `record` and the streams in it."""

    path: Path
    streams: list[RecordedStream]
    # One error message for each stream that was discovered but could not be opened.
    problems: list[str]

    @property
    def text(self) -> str:
        """A summary with one line for each stream."""
        lines = []
        for stream in self.streams:
            line = f"{stream.name}: {format_count(stream.samples, 'sample')}"
            if stream.restarts:
                line += f", {format_count(stream.restarts, 'restart')}"
            lines.append(line)
        lines += [f"Not recorded: {problem}" for problem in self.problems]
        return "\n  ".join(
            (f"Recorded {format_count(len(self.streams), 'stream')} to {self.path}.", *lines)
        )


def record(
    out: PathOrStudy,
    seconds: float | None = None,
    other_computers: bool = False,
    stop: threading.Event | None = None,
    progress: Progress = ignore_progress,
) -> LslRecordingResult:
    """Record every stream of the lab's LSL session (see lsl_api.cfg) to a new XDF file.

    Recording ends after `seconds`, when `stop` is set, at Ctrl+C, or when `progress` raises
    `Cancelled`. The file is closed properly in each case.

    Parameters
    ----------
    out : path-like
        The XDF file to create. An existing file is never overwritten.
    seconds : float, optional
        The duration in seconds, counted from the first stream or from 2 s after the call,
        whichever is earlier. By default there is no limit.
    other_computers : bool
        Whether to also record streams from other computers on the network.
    stop : threading.Event, optional
        An event that another thread sets to end the recording.
    progress : callable
        Called with a `Step` about four times a second.

    Returns
    -------
    LslRecordingResult
        The file's `path`, its `streams` with their sample and restart counts, and the
        `problems` of streams that could not be opened.

    Raises
    ------
    GazewaveError
        If `out` exists or cannot be written, `seconds` is not positive, or no stream is found.
    """
    from gazewave.recording.all_streams import AllStreamsRecorder
    from gazewave.streams import lsl
    from gazewave.streams.network import load_lab_network

    path = resolve_path(out)
    stop = stop or threading.Event()
    if seconds is not None and not 0 < seconds < math.inf:
        raise GazewaveError(f"Cannot record {path} for {seconds:g} seconds. Give a number above 0.")
    _validate_output_path(path)
    network = load_lab_network(other_computers)
    lsl.require_network(network)
    recorder = AllStreamsRecorder(path, stop)
    # A worker thread records, so that neither Ctrl+C nor a blocked terminal interrupts a write.
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(recorder.run, seconds or math.inf)
        try:
            with suppress(KeyboardInterrupt, Cancelled):
                _report_progress(future, recorder, seconds, progress)
        finally:
            stop.set()
    try:
        future.result()
    except OSError as error:
        raise _create_write_error(error, path, recorder) from None
    if not recorder.streams:
        scope_text = "" if other_computers else " on this computer"
        message = f"No LSL stream could be recorded{scope_text}, so {path} was not created. "
        message += " ".join(recorder.problems) or "Start the device's LSL program first."
        if not other_computers:
            message += " For streams from another computer, add --other-computers."
        raise GazewaveError(message + network.describe_lab_config())
    make_read_only(path)
    return LslRecordingResult(path, recorder.streams, recorder.problems)


def _validate_output_path(path: Path) -> None:
    refuse_source_data(path)
    if os.path.lexists(path):
        raise GazewaveError(f"{path} already exists, and is never overwritten. Choose a new name.")
    try:
        existing_parent = next(
            directory for directory in path.absolute().parents if directory.exists()
        )
        tempfile.TemporaryFile(dir=existing_parent).close()
    except OSError as error:
        raise GazewaveError(f"{path} cannot be written: {error.strerror}.") from None


def _report_progress(
    future: Future[None], recorder: AllStreamsRecorder, seconds: float | None, progress: Progress
) -> None:
    while wait([future], timeout=_PROGRESS_INTERVAL_S).not_done:
        streams = recorder.streams
        elapsed_s = recorder.elapsed_s
        sample_count_text = format_count(sum(stream.samples for stream in streams), "sample")
        label = f"{elapsed_s:.0f} s: {sample_count_text} of {format_count(len(streams), 'stream')}"
        label = ". Not recorded: ".join((label, *recorder.problems))
        if streams or elapsed_s > _WAITING_MESSAGE_DELAY_S:
            completed_fraction = min(elapsed_s / seconds, 1) if seconds else 0
            progress(Step(completed_fraction, 1, label if streams else "Waiting for an LSL stream"))


def _create_write_error(error: OSError, path: Path, recorder: AllStreamsRecorder) -> GazewaveError:
    """Return the user-facing error for a failed write, and delete `path` if it is empty."""
    if recorder.streams and path.exists() and not path.stat().st_size:
        path.unlink()
    has_data = bool(recorder.streams) and path.exists()
    return GazewaveError(
        f"Recording to {path} stopped: {error.strerror}. "
        + (
            "What was written until then is kept, and opens."
            if has_data
            else "Nothing was written."
        )
    )
