"""The format-independent summary of a file that `inspect` reports."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal, TypedDict, cast

from gazewave.core.formatting import format_count, sanitize_for_terminal

if TYPE_CHECKING:
    from gazewave.core.signals import Signals

StreamKind = Literal["eeg", "gaze", "markers", "other"]
SIMULATED_WARNING = "The recording is simulated."


class StreamDescriptionJson(TypedDict):
    """A `StreamDescription` in the output of `inspect --json`."""

    name: str
    kind: StreamKind
    channels: int
    samples: int
    rate_hz: float
    duration_s: float
    true_rate_hz: float | None
    lost_samples: int | None
    unit: str | None
    samples_without_gaze: int | None


class FileDescriptionJson(TypedDict):
    """The output of `inspect --json`."""

    format: str
    streams: list[StreamDescriptionJson]
    trials: int | None
    fixations: int | None
    frames: int | None
    warnings: list[str]


@dataclass(frozen=True)
class StreamDescription:
    """The summary of one stream. The field names are keys of `inspect --json`."""

    name: str
    kind: StreamKind
    channels: int
    samples: int
    # The nominal rate that the file declares; 0 for an irregular stream.
    rate_hz: float
    duration_s: float
    true_rate_hz: float | None = None
    # Dropped samples, which `samples` does not include.
    lost_samples: int | None = None
    unit: str | None = None
    # Those of `samples` in which the tracker detected no eye.
    samples_without_gaze: int | None = None

    @property
    def text(self) -> str:
        """The stream's line in the output of `inspect`."""
        rate = f" at {self.rate_hz:g} Hz" if self.rate_hz else ""
        unit = f" in {self.unit}" if self.unit else ""
        without_gaze = (
            f", {self.samples_without_gaze:,} without gaze" if self.samples_without_gaze else ""
        )
        return (
            f"{self.name} ({self.kind}): {format_count(self.channels, 'channel')}{unit}, "
            f"{format_count(self.samples, 'sample')}{rate}, {self.duration_s:.1f} s{without_gaze}"
        )


@dataclass(frozen=True)
class FileDescription:
    """The summary of one file, which `inspect_file` returns.

    Attributes
    ----------
    format
        The detected format, such as "xdf" or "eyelink-asc".
    streams
        The file's EEG, gaze, marker and other streams.
    trials, fixations, frames
        How many of each the file defines, or None if that does not apply.
    warnings
        A sentence for each problem, such as truncation or dropped samples.
    markers
        An EEG file's events and trials without its samples, from which `inspect` counts the trials.
    """

    format: str
    streams: list[StreamDescription] = field(default_factory=list)
    trials: int | None = None
    fixations: int | None = None
    frames: int | None = None
    warnings: list[str] = field(default_factory=list)
    markers: Signals | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> FileDescriptionJson:
        """Return the fields that `inspect --json` prints."""
        return FileDescriptionJson(
            format=self.format,
            streams=[cast(StreamDescriptionJson, asdict(stream)) for stream in self.streams],
            trials=self.trials,
            fixations=self.fixations,
            frames=self.frames,
            warnings=list(self.warnings),
        )

    @property
    def text(self) -> str:
        """The output of `inspect`."""
        counts = {
            "stream": len(self.streams) or None,
            "trial": self.trials,
            "fixation": self.fixations,
            "frame": self.frames,
        }
        contents = [
            format_count(count, noun) for noun, count in counts.items() if count is not None
        ]
        lines = [f"{self.format}: {', '.join(contents) or 'nothing'}"]
        lines += [f"  {stream.text}" for stream in self.streams]
        lines += [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join(sanitize_for_terminal(line.replace("\n", " ")) for line in lines)
