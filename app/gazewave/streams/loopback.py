"""Restrict liblsl's sockets to the loopback interface.

liblsl binds every socket to 0.0.0.0 and has no setting for another address.
"""

import ipaddress
import os
import socket
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pylsl

_LOOPBACK_ADDRESS = "127.0.0.1"
# From macOS's netinet/in.h; the socket module does not define it.
_IP_BOUND_IF = 25
_MAX_ATTEMPTS = 8
_OPEN_STATES = (psutil.CONN_SYN_RECV, psutil.CONN_ESTABLISHED, psutil.CONN_CLOSE_WAIT)
# Held while a socket is created, so that another thread's socket is not mistaken for liblsl's.
_creation_lock = threading.Lock()
# These never get a sample. liblsl can crash if one is destroyed while it serves a new connection.
_abandoned_outlets: list[pylsl.StreamOutlet] = []


def create_udp_socket() -> socket.socket:
    """Return a UDP socket that is bound to a free loopback port."""
    with _creation_lock:
        udp_socket = socket.socket(type=socket.SOCK_DGRAM)
        udp_socket.bind((_LOOPBACK_ADDRESS, 0))
    return udp_socket


def create_outlet(info: pylsl.StreamInfo) -> pylsl.StreamOutlet:
    """Create an outlet for `info` whose TCP and UDP ports only this computer can reach.

    Raises `OSError` if they cannot be restricted.
    """
    with _creation_lock:
        if sys.platform == "win32":
            from gazewave.streams import loopback_windows

            return loopback_windows.create_outlet(info)
        for _ in range(_MAX_ATTEMPTS):
            outlet = pylsl.StreamOutlet(info)
            address = ElementTree.fromstring(outlet.get_info().as_xml())
            data_port = int(address.findtext("v4data_port", ""))
            _restrict_port(socket.SOCK_STREAM, data_port)
            _restrict_port(socket.SOCK_DGRAM, int(address.findtext("v4service_port", "")))
            # A connection made just before the restriction outlives it.
            if not _has_remote_connection(data_port):
                return outlet
            _abandoned_outlets.append(outlet)
        raise OSError(f"another computer keeps connecting to port {data_port}")


def create_inlet(create: Callable[[], pylsl.StreamInlet]) -> pylsl.StreamInlet:
    """Call `create`, and bind the new inlet's time-correction socket to a loopback port.

    liblsl leaves that UDP socket unbound, so its first packet would bind it to 0.0.0.0.
    """
    with _creation_lock:
        if sys.platform == "win32":
            from gazewave.streams import loopback_windows

            return loopback_windows.create_inlet(create)
        existing_descriptors = {
            descriptor for descriptor, _ in _find_sockets(socket.SOCK_DGRAM, port=0)
        }
        inlet = create()
        for descriptor, udp_socket in _find_sockets(socket.SOCK_DGRAM, port=0):
            if descriptor not in existing_descriptors:
                udp_socket.bind((_LOOPBACK_ADDRESS, 0))
        return inlet


def _has_remote_connection(port: int) -> bool:
    # The system's list has half-open connections too, but macOS shows it only to root.
    connections = (psutil if sys.platform == "linux" else psutil.Process()).net_connections("tcp4")
    return any(
        connection.status in _OPEN_STATES
        and connection.laddr.port == port
        and not ipaddress.ip_address(connection.raddr.ip).is_loopback
        for connection in connections
    )


def _restrict_port(socket_type: int, port: int) -> None:
    restricted_count = 0
    for _, server_socket in _find_sockets(socket_type, port):
        if server_socket.getsockname()[0] == "0.0.0.0":
            _bind_to_loopback_interface(server_socket)
            restricted_count += 1
    if not restricted_count:
        raise OSError(f"the socket of port {port} is not in /dev/fd")


def _bind_to_loopback_interface(server_socket: socket.socket) -> None:
    if sys.platform == "darwin":
        server_socket.setsockopt(socket.IPPROTO_IP, _IP_BOUND_IF, socket.if_nametoindex("lo0"))
    elif sys.platform == "linux":
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    else:
        raise OSError(f"{sys.platform} is not supported")


def _find_sockets(socket_type: int, port: int) -> Iterator[tuple[int, socket.socket]]:
    """Yield the descriptor and a duplicate of each IPv4 socket of this process on local `port`.

    `port` 0 selects unbound sockets, which psutil does not list.
    """
    for descriptor in [int(path.name) for path in Path("/dev/fd").iterdir()]:
        with ExitStack() as stack:
            try:
                if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    continue
                duplicate = stack.enter_context(socket.socket(fileno=os.dup(descriptor)))
                if (duplicate.family, duplicate.type) != (socket.AF_INET, socket_type):
                    continue
                local_port = duplicate.getsockname()[1]
            except OSError:  # Closed or reset since it was listed.
                continue
            if local_port == port:
                yield descriptor, duplicate
