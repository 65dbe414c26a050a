"""The bridge for an EEG or gaze stream that another program publishes on LSL."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from gazewave.core.electrodes import find_scalp_columns
from gazewave.core.errors import GazewaveError
from gazewave.core.formatting import format_count
from gazewave.core.stream import StreamHeader
from gazewave.devices.blocks import Block
from gazewave.devices.bridge import Device, run_bridge
from gazewave.devices.clock import RemoteClock
from gazewave.devices.screen_gaze import GazeConverter
from gazewave.jobs.process import ParentConnection, serve
from gazewave.streams import lsl
from gazewave.study.settings.rig import RigSettings

_INITIAL_DISCOVERY_TIMEOUT_S = 10.0
# Each round waits this long for replies, so that a second matching stream is not missed.
_DISCOVERY_ROUND_S = 1.0
_CONNECT_TIMEOUT_S = 3.0
_PULL_INTERVAL_S = 0.03
_RATE_MEASUREMENT_S = 1.5
_MIN_RATE_MEASUREMENT_SAMPLE_COUNT = 10
_BUFFER_S = 30
_FLOAT32_COMPATIBLE_FORMATS = ("float32", "int16", "int8")


class _DiscoveredStream(NamedTuple):
    """A resolved stream. All fields except `address` are named after LSL's XML elements."""

    name: str
    type: str
    source_id: str
    hostname: str
    address: str


class LslRelay(Device):
    """Another program's LSL stream, republished for the session.

    `role` is "eeg" or "gaze". `previous_header` is the stream's header before this bridge was
    restarted, or None at the first start.
    """

    advice = "Check that its device is on and that the program which sends it is running."

    def __init__(
        self,
        role: str,
        rig: RigSettings,
        size_px: Sequence[int],
        previous_header: StreamHeader | None,
    ) -> None:
        self._role = role
        self._rig = rig
        self._size_px = size_px
        self._previous_header = previous_header
        self._modality = "EEG" if role == "eeg" else "gaze"
        # A fixating eye can repeat a rounded position for a while; EEG cannot.
        self.repeats_for_s = 0.1 if role == "eeg" else 0.75
        self._stream_name = (
            previous_header.name if previous_header else getattr(rig, f"{role}_stream").strip()
        )
        self.name = f"the stream {self._stream_name}"
        self._hostname = ""
        self._inlet: lsl.Inlet | None = None
        self._gaze_converter: GazeConverter | None = None
        self._clock = RemoteClock()

    def open(self) -> StreamHeader:
        """Find the stream, subscribe to it and return the header under which it is republished."""
        stream = self._find_stream()
        inlet = lsl.Inlet(
            stream.address,
            _BUFFER_S,
            # Only liblsl's resolver knows another computer's IP address.
            direct=not lsl.join_network().other_computers,
            timeout_s=_CONNECT_TIMEOUT_S,
            # Recovery would follow a restart of the sender and hide it from the alarms.
            recover=False,
        )
        header = self._make_header(inlet)
        if inlet.get_clock_offset_s(_CONNECT_TIMEOUT_S) is None:
            raise GazewaveError(
                f"The stream {stream.name} does not answer clock synchronization requests. Allow "
                f"LSL's UDP ports in the firewall of {stream.hostname}."
            )
        # Pin this stream: one that appears later may belong to another participant.
        self._stream_name = stream.name
        self._hostname = stream.hostname
        self._previous_header = header
        self.name = f"the stream {stream.name}"
        self._inlet = inlet
        self._clock = RemoteClock()
        self._dtype = np.float32 if header.format == "float32" else np.float64
        return header

    def read(self) -> Block | None:
        """Return the new samples with local timestamps, or None."""
        assert self._inlet is not None
        time.sleep(_PULL_INTERVAL_S)
        try:
            values, time_s = self._inlet.pull_numbers()
        except GazewaveError as error:
            raise GazewaveError(f"{error} {self.advice}") from None
        if not len(time_s):
            return None
        time_s = self._clock.convert_timestamps(
            time_s, self._inlet.get_clock_offset_s(timeout_s=0), lsl.now_s()
        )
        values = values.astype(self._dtype, copy=False)
        return Block(
            self._gaze_converter.convert_samples(values) if self._gaze_converter else values, time_s
        )

    def close(self) -> None:
        """Unsubscribe from the stream."""
        self._inlet = None

    def complaint(self) -> str:
        """Report a jump of the sender's clock in the latest block."""
        return f"The clock of {self.name} has restarted." if self._clock.has_jumped else ""

    def _find_stream(self) -> _DiscoveredStream:
        deadline_s = lsl.now_s() + (0 if self._previous_header else _INITIAL_DISCOVERY_TIMEOUT_S)
        while True:
            streams = sorted(map(_parse_address, lsl.list_streams(_DISCOVERY_ROUND_S)))
            streams = [stream for stream in streams if not stream.source_id.startswith("gazewave-")]
            if matches := self._filter_streams(streams):
                break
            if lsl.now_s() > deadline_s:
                raise GazewaveError(self._format_not_found_message(streams))
        if len(matches) > 1:
            names = [stream.name for stream in matches]
            raise GazewaveError(
                f"There are {len(matches)} {self._modality} streams: {', '.join(names)}. "
                + (
                    f"Give this participant's as {self._role}_stream in study.toml, or close the "
                    "others."
                    if len(set(names)) > 1
                    else "Close all but this participant's, or give them different names."
                )
            )
        return matches[0]

    def _filter_streams(self, streams: list[_DiscoveredStream]) -> list[_DiscoveredStream]:
        name_matches = [
            stream
            for stream in streams
            if self._stream_name.strip().lower() in ("", stream.name.strip().lower())
            and self._hostname in ("", stream.hostname)
        ]
        type_matches = [stream for stream in name_matches if stream.type.lower() == self._role]
        if type_matches or not self._stream_name:
            return type_matches
        # Some programs choose a type of their own, such as "Data". The name then decides.
        return [
            stream
            for stream in name_matches
            if stream.type.lower() not in ("eeg", "gaze", "markers")
        ]

    def _format_not_found_message(self, streams: list[_DiscoveredStream]) -> str:
        if self._previous_header:
            return f"The stream {self._stream_name} has gone. {self.advice}"
        stream_list = ", ".join(f"{stream.name} ({stream.type or 'no type'})" for stream in streams)
        name_text = f" named {self._stream_name}" if self._stream_name else ""
        message = (
            f"There is no {self._modality} stream{name_text} on LSL, which has "
            f"{stream_list or 'no streams'}. Start the program that sends it"
        )
        if streams:
            message += f", or give its name as {self._role}_stream in study.toml"
        message += "."
        if not self._rig.other_computers:
            message += " If it runs on another computer, set other_computers."
        return message + lsl.join_network().describe_lab_config()

    def _make_header(self, inlet: lsl.Inlet) -> StreamHeader:
        source = inlet.header
        if source.format == "string":
            raise GazewaveError(
                f"The stream {source.name} contains text, not {self._modality} samples."
            )
        header = replace(
            source,
            channels=tuple(
                # Another program's counter may overflow or count blocks, so loss is detected from
                # timestamps.
                channel._replace(label=label, type=channel.type.replace("Counter", "Misc"))
                for channel, label in zip(source.channels, self._get_labels(source), strict=True)
            ),
        )
        if self._role == "eeg":
            # Lost samples are NaN, so integers are converted to the smallest float that can
            # represent them.
            lossless_format = (
                "float32" if source.format in _FLOAT32_COMPATIBLE_FORMATS else "double64"
            )
            header = replace(header, type="EEG", format=lossless_format)
            find_scalp_columns(header)  # Raises if the electrodes or their units are unusable.
        else:
            self._gaze_converter = GazeConverter(header, self._rig, self._size_px)
            header = replace(
                header, type="Gaze", format="double64", channels=self._gaze_converter.channels
            )
        if not header.rate_hz:
            rate_hz = (
                self._previous_header.rate_hz if self._previous_header else _measure_rate_hz(inlet)
            )
            header = replace(header, rate_hz=rate_hz)
        if (previous := self._previous_header) and (previous.channels, previous.format) != (
            header.channels,
            header.format,
        ):
            raise GazewaveError(
                f"The channels or the units of {self.name} have changed. Set them as they were."
            )
        return header

    def _get_labels(self, source: StreamHeader) -> list[str]:
        setting = f"{self._role}_channels"
        labels = [label.strip() for label in getattr(self._rig, setting)] or source.labels
        if len(labels) != len(source.channels) or not all(labels):
            raise GazewaveError(
                f"{setting} in study.toml has {format_count(sum(map(bool, labels)), 'name')}, and "
                f"the stream {source.name} has {format_count(len(source.channels), 'channel')}. "
                "Name each one, in the stream's order."
            )
        label, count = Counter(labels).most_common(1)[0]
        if count > 1 and self._role == "eeg":
            raise GazewaveError(
                f"{count} channels of the stream {source.name} are named {label}. Give each its "
                f"own name in {setting} in study.toml."
            )
        return labels


def _parse_address(address: str) -> _DiscoveredStream:
    info = ElementTree.fromstring(address)
    return _DiscoveredStream._make(
        [*(info.findtext(field, "") for field in _DiscoveredStream._fields[:-1]), address]
    )


def _measure_rate_hz(inlet: lsl.Inlet) -> float:
    time.sleep(_RATE_MEASUREMENT_S)
    _, time_s = inlet.pull_numbers()
    if len(time_s) < _MIN_RATE_MEASUREMENT_SAMPLE_COUNT or np.ptp(time_s) < _RATE_MEASUREMENT_S / 2:
        raise GazewaveError(
            f"The stream {inlet.header.name} states no rate, and sends too little to measure one. "
            "Check that the tracker sees the participant."
        )
    return float(round((len(time_s) - 1) / np.ptp(time_s)))


def _run_relay_bridge(parent: ParentConnection) -> None:
    config = parent.config
    previous_header = StreamHeader.from_xml(config["header"]) if config.get("header") else None
    rig = RigSettings(**config["rig"])
    run_bridge(parent, LslRelay(config["role"], rig, config.get("size_px") or (), previous_header))


if __name__ == "__main__":
    serve(_run_relay_bridge)
