"""LSL outlets and inlets, restricted to this computer unless the rig sets `other_computers`.

A stream's address is its XML description, from which an inlet can connect without discovery.
"""

import ctypes
import secrets
import socket
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pylsl
from pylsl.info import XMLElement
from pylsl.lib import lib
from pylsl.util import LostError
from pylsl.util import TimeoutError as LslTimeoutError

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Array
from gazewave.core.stream import StreamHeader
from gazewave.core.text import decode_recorded_text
from gazewave.streams import discovery, loopback
from gazewave.streams.network import LslNetwork as LslNetwork

_CONNECT_TIMEOUT_S = 10.0
_CHUNK_SAMPLE_COUNT = 1024
# liblsl discards the buffered samples of a lost stream unless it may recover it. Recovery opens
# resolver sockets on 0.0.0.0 and moves on to any stream with the same source id. This id prevents
# both: it is escaped as an XPath concat() of over 1024 arguments, a query that liblsl rejects.
_UNRESOLVABLE_SOURCE_ID = "'\"" * 1024
_current_network: LslNetwork | None = None


def join_network(network: LslNetwork | None = None) -> LslNetwork:
    """Set this process's LSL network to `network`, and return the one in effect.

    liblsl reads its settings once, so only the first call has an effect. Every function here calls
    it, so a process that selects no network gets a private one.
    """
    global _current_network
    if not _current_network:
        network = network or LslNetwork.create_private()
        pylsl.set_config_content(network.format_config())
        _current_network = network
    return _current_network


def require_network(network: LslNetwork) -> None:
    """Join `network`, or raise `GazewaveError` if this process has already joined another."""
    if join_network(network) != network:
        raise GazewaveError(
            "This process has already used LSL with other settings, which cannot be changed. "
            "Do this in a new process."
        )


def now_s() -> float:
    """Return the current time on the local LSL clock, in seconds."""
    return float(pylsl.local_clock())


def find_streams(field: str, value: str, timeout_s: float, min_count: int = 1) -> list[str]:
    """Return the address of each stream whose `field` is `value`.

    Waits until `min_count` streams have answered, or for `timeout_s`.
    """
    return list(_resolve_streams(timeout_s, f"{field}='{value}'", min_count).values())


def list_streams(timeout_s: float) -> list[str]:
    """Return the address of every stream that answers within `timeout_s`."""
    return list(_resolve_streams(timeout_s).values())


def list_streams_by_uid(timeout_s: float) -> dict[str, str]:
    """Return the address of every stream that answers within `timeout_s`, by its unique ID."""
    return _resolve_streams(timeout_s)


def _resolve_streams(timeout_s: float, predicate: str = "", min_count: int = 0) -> dict[str, str]:
    network = join_network()
    if not network.other_computers:
        return discovery.resolve_local_streams(network, timeout_s, predicate, min_count)
    if predicate:
        infos = pylsl.resolve_bypred(predicate, min_count, timeout_s)
    else:
        infos = pylsl.resolve_streams(timeout_s)
    return {info.uid(): _get_xml(info) for info in infos}


def _create_outlet(info: pylsl.StreamInfo) -> pylsl.StreamOutlet:
    network = join_network()
    if not network.other_computers:
        try:
            return loopback.create_outlet(info)
        except OSError as error:
            if network.requires_restriction:
                raise GazewaveError(
                    f"LSL's ports cannot be restricted to this computer ({error}), so other "
                    "computers could read a session's streams. To record anyway, block "
                    "incoming connections with a firewall and set other_computers."
                ) from None
    return pylsl.StreamOutlet(info)


class Outlet:
    """Publishes a stream. Other processes connect to its `address`."""

    def __init__(self, header: StreamHeader, source_id: str | None = None) -> None:
        join_network()
        self.source_id = f"gazewave-{secrets.token_hex(8)}" if source_id is None else source_id
        self._outlet = _create_outlet(_create_info(header, self.source_id))
        self.address = _get_xml(self._outlet.get_info())

    def push_samples(self, values: Array, time_s: Array) -> None:
        """Publish `values` (sample_count, channel_count) with the timestamps `time_s`."""
        self._outlet.push_chunk(values, time_s.tolist())

    def push_text(self, text: str, time_s: float) -> None:
        """Publish one text sample with the timestamp `time_s`."""
        self._outlet.push_sample([text], time_s)


class Inlet:
    """Receives every sample that is pushed after the inlet was created.

    With `direct`, it connects to the address without discovery, and so without joining the stream's
    network. A session's processes connect this way, each from a private network.

    With `pinned`, it stays with this outlet and never switches to a restarted one. Without
    `recover`, `pull_samples` raises as soon as the outlet is gone, and its last samples are lost.
    """

    def __init__(
        self,
        address: str,
        buffer_s: int = 360,
        direct: bool = False,
        timeout_s: float = _CONNECT_TIMEOUT_S,
        pinned: bool = False,
        recover: bool = True,
    ) -> None:
        network = join_network()
        self._name = StreamHeader.from_xml(address).name
        self.is_lost = False
        if pinned:
            info, recover = _create_pinned_info(address, timeout_s)
        else:
            info = _create_direct_info(address) if direct else _resolve_info(address, timeout_s)
        create = partial(
            pylsl.StreamInlet,
            info,
            max_buflen=buffer_s,
            recover=recover,
        )
        self._inlet = create() if network.other_computers else loopback.create_inlet(create)
        try:
            # Open first: liblsl retries `info` in a busy loop if the outlet is gone.
            self._inlet.open_stream(timeout_s)
            self.xml: str = _get_xml(self._inlet.info(timeout_s))
        except LostError, LslTimeoutError:
            raise GazewaveError(f"The stream {self._name} does not answer.") from None
        self.header = StreamHeader.from_xml(self.xml)

    def pull_samples(self) -> tuple[Array | Sequence[Sequence[str]], Array]:
        """Return all received samples, as rows of text or a numeric array, and their timestamps."""
        is_text = self.header.format == "string"
        chunks: list[Any] = []
        timestamps: list[Array] = []
        try:
            while not timestamps or len(timestamps[-1]) == _CHUNK_SAMPLE_COUNT:
                values, time_s = self._inlet.pull_chunk(0.0, _CHUNK_SAMPLE_COUNT, as_numpy=True)
                chunks.append(values)
                timestamps.append(time_s)
        except LostError:
            self.is_lost = True
            if not chunks:
                raise GazewaveError(f"The stream {self._name} has gone.") from None
        rows: Any = np.concatenate(chunks)
        if is_text:
            # Other programs may send any bytes. The XDF writer encodes these strings back to the
            # same bytes.
            rows = [[raw.decode(errors="surrogateescape") for raw in row] for row in rows]
        return rows, np.concatenate(timestamps)

    def pull_numbers(self) -> tuple[Array, Array]:
        """Return all received samples of a numeric stream, and their timestamps."""
        values, time_s = self.pull_samples()
        return np.asarray(values), time_s

    def get_clock_offset_s(self, timeout_s: float) -> float | None:
        """Return the offset from the stream's clock to the local one, or None after `timeout_s`."""
        try:
            return float(self._inlet.time_correction(timeout_s))
        except LostError, LslTimeoutError:
            return None


def _create_info(header: StreamHeader, source_id: str) -> pylsl.StreamInfo:
    info = pylsl.StreamInfo(
        header.name, header.type, len(header.channels), header.rate_hz, header.format, source_id
    )
    _copy_children(ElementTree.fromstring(header.xml).findall("desc/*"), info.desc())
    return info


def _copy_children(elements: list[ElementTree.Element], parent: XMLElement) -> None:
    for element in elements:
        if len(element):
            _copy_children(list(element), parent.append_child(element.tag))
        else:
            parent.append_child_value(element.tag, element.text or "")


def _resolve_info(address: str, timeout_s: float) -> pylsl.StreamInfo:
    info = ElementTree.fromstring(address)
    matches = pylsl.resolve_byprop("uid", info.findtext("uid"), 1, timeout_s)
    if not matches:
        raise GazewaveError(f"The stream {info.findtext('name')} has gone.")
    return matches[0]


def _create_direct_info(address: str) -> pylsl.StreamInfo:
    info = ElementTree.fromstring(address)
    if not info.findtext("v4address"):
        host = info.findtext("hostname", "")
        info.findall("v4address")[0].text = (
            "127.0.0.1" if host == socket.gethostname() else socket.gethostbyname(host)
        )
    if info.findtext("source_id"):
        info.findall("source_id")[0].text = _UNRESOLVABLE_SOURCE_ID
    # liblsl has this call and pylsl does not wrap it.
    lib.lsl_streaminfo_from_xml.restype = ctypes.c_void_p
    return pylsl.StreamInfo(handle=lib.lsl_streaminfo_from_xml(ElementTree.tostring(info)))


def _create_pinned_info(address: str, timeout_s: float) -> tuple[pylsl.StreamInfo, bool]:
    """Return the stream's info, and whether liblsl should try to recover the stream.

    Recovery keeps a lost stream's last samples (see `_UNRESOLVABLE_SOURCE_ID`). It requires the
    sender's IP address, which liblsl does not expose for another computer.
    """
    info = ElementTree.fromstring(address)
    if info.findtext("channel_format") == "int64" and sys.platform == "win32":
        raise GazewaveError(f"{info.findtext('name')} is int64, which pylsl lacks on Windows.")
    if info.findtext("hostname") != socket.gethostname():
        return _resolve_info(address, timeout_s), False
    info.findall("source_id")[0].text = _UNRESOLVABLE_SOURCE_ID
    return _create_direct_info(ElementTree.tostring(info, "unicode")), True


def _get_xml(info: pylsl.StreamInfo) -> str:
    # Unlike pylsl's `as_xml`, this accepts a unit or a name that is not UTF-8.
    return decode_recorded_text(lib.lsl_get_xml(info.obj))
