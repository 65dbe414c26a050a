"""Stream metadata, which is the same in LSL and in an XDF file."""

from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

_DTYPES = {
    "float32": "<f4",
    "double64": "<f8",
    "int8": "<i1",
    "int16": "<i2",
    "int32": "<i4",
    "int64": "<i8",
}


class Channel(NamedTuple):
    """The metadata of one channel of a stream.

    Attributes
    ----------
    label : str
        The channel's name, such as `Cz` or `x`.
    type : str
        Its type in the XDF conventions, such as `EEG`, `ScreenX` or `Counter`.
    unit : str
        Such as `microvolts`, `pixels`, or `normalized` for fractions of the screen.
    eye : str
        For a gaze channel: `left`, `right` or `both`.
    """

    label: str
    type: str = ""
    unit: str = ""
    eye: str = ""


@dataclass(frozen=True)
class StreamHeader:
    """The metadata of a stream.

    Attributes
    ----------
    name : str
        The LSL stream name.
    type : str
        The LSL content type, such as `EEG`, `Gaze` or `Markers`.
    channels : tuple of Channel
        One for each column of the samples.
    rate_hz : float
        The nominal sampling rate, or 0 for an irregular stream.
    format : str
        The LSL channel format, such as `float32`, `double64` or `string`.
    simulated : bool
        Whether a simulator produces the stream.
    manufacturer, model : str
        The device's maker and model, if known.
    """

    name: str
    type: str
    channels: tuple[Channel, ...]
    rate_hz: float
    format: str
    simulated: bool = False
    manufacturer: str = ""
    model: str = ""

    @property
    def labels(self) -> list[str]:
        """The channel labels, in column order."""
        return [channel.label for channel in self.channels]

    @property
    def counter_column(self) -> int | None:
        """The index of the channel that increments with each acquired sample, if any."""
        types = [channel.type for channel in self.channels]
        return types.index("Counter") if "Counter" in types else None

    @property
    def xdf_sample_dtype(self) -> np.dtype:
        """The binary layout of one timestamped numeric sample in an XDF file."""
        values = _DTYPES[self.format], (len(self.channels),)
        return np.dtype([("size", "u1"), ("time", "<f8"), ("values", *values)])

    @property
    def xml(self) -> str:
        """The header as LSL's and XDF's stream description."""
        info = _make_element(
            "info",
            name=self.name,
            type=self.type,
            channel_count=len(self.channels),
            channel_format=self.format,
            nominal_srate=self.rate_hz,
        )
        channels = _make_element("channels")
        for channel in self.channels:
            channels.append(
                _make_element("channel", **{k: v for k, v in channel._asdict().items() if v})
            )
        description = _make_element("desc", simulated=str(self.simulated).lower())
        description.extend(
            [
                channels,
                _make_element("acquisition", manufacturer=self.manufacturer, model=self.model),
            ]
        )
        info.append(description)
        return ElementTree.tostring(info, encoding="unicode")

    @classmethod
    def from_xml(cls, xml: str) -> StreamHeader:
        """Parse the LSL stream description `xml`. Channels without a label are numbered from 1."""
        info = ElementTree.fromstring(xml)
        channel_count = int(info.findtext("channel_count", "0"))
        channels = tuple(
            Channel(*(channel.findtext(field, "").strip() for field in Channel._fields))
            for channel in info.iterfind("desc/channels/channel")
        )
        if len(channels) != channel_count:
            # Labels that do not cover the stream cannot be matched to its columns.
            channels = (Channel(""),) * channel_count
        return cls(
            name=info.findtext("name", ""),
            type=info.findtext("type", ""),
            channels=tuple(
                channel._replace(label=channel.label or str(number))
                for number, channel in enumerate(channels, 1)
            ),
            rate_hz=float(info.findtext("nominal_srate", "0")),
            format=info.findtext("channel_format", ""),
            simulated=info.findtext("desc/simulated") == "true",
            manufacturer=info.findtext("desc/acquisition/manufacturer", ""),
            model=info.findtext("desc/acquisition/model", ""),
        )


def make_marker_header(simulated: bool) -> StreamHeader:
    """Return the header of a session's marker stream, which is named differently if `simulated`."""
    name = "gazewave markers" + (" (simulated)" if simulated else "")
    return StreamHeader(name, "Markers", (Channel("marker"),), 0.0, "string", simulated)


def _make_element(tag: str, /, **children: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element
