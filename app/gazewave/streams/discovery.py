"""LSL stream discovery on this computer.

liblsl's resolver opens new sockets on 0.0.0.0 for each round of queries, in which any host could
announce a stream. This sends the same queries from a loopback socket.
"""

import contextlib
import secrets
import time
from xml.etree import ElementTree

from gazewave.core.text import decode_recorded_text
from gazewave.streams import loopback
from gazewave.streams.network import LslNetwork

_QUERY_INTERVAL_S = 0.25
_MAX_DATAGRAM_BYTES = 65536


def resolve_local_streams(
    network: LslNetwork, timeout_s: float, predicate: str = "", min_count: int = 0
) -> dict[str, str]:
    """Return the address (short XML) by uid of each stream that matches the XPath `predicate`.

    Waits for `timeout_s`, or until there are `min_count` streams if that is above 0.
    """
    query = f"session_id='{network.session_id}'" + (f" and {predicate}" if predicate else "")
    first_port = network.ports["BasePort"]
    ports = [
        network.ports["MulticastPort"],
        *range(first_port, first_port + network.ports["PortRange"]),
    ]
    endpoints = [(peer, port) for peer in network.list_peers() for port in ports]
    addresses: dict[str, str] = {}
    query_id = secrets.token_hex(8)
    next_query_s = time.monotonic()
    deadline_s = next_query_s + timeout_s
    with loopback.create_udp_socket() as udp_socket:
        request = f"LSL:shortinfo\r\n{query}\r\n{udp_socket.getsockname()[1]} {query_id}\r\n"
        while min_count <= 0 or len(addresses) < min_count:
            now_s = time.monotonic()
            if now_s >= next_query_s and next_query_s < deadline_s:
                next_query_s = now_s + _QUERY_INTERVAL_S
                for endpoint in endpoints:
                    # macOS has no loopback address but 127.0.0.1.
                    with contextlib.suppress(OSError):
                        udp_socket.sendto(request.encode(), endpoint)
            # Past the deadline, replies that have already arrived are still read.
            udp_socket.settimeout(max(0.001, min(next_query_s, deadline_s) - now_s))
            try:
                reply, (host, _) = udp_socket.recvfrom(_MAX_DATAGRAM_BYTES)
            except ConnectionResetError:  # How Windows reports a query to a closed port.
                continue
            except TimeoutError:
                if time.monotonic() >= deadline_s:
                    break
                continue
            reply_id, _, xml = reply.partition(b"\r\n")
            if reply_id == query_id.encode():
                # A malformed reply from one program must not hide the other streams.
                with contextlib.suppress(ElementTree.ParseError, IndexError):
                    info = ElementTree.fromstring(decode_recorded_text(xml))
                    info.findall("v4address")[0].text = host
                    addresses[info.findtext("uid", "")] = ElementTree.tostring(info, "unicode")
    return addresses
