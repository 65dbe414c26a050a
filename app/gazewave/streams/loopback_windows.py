"""The Windows implementation of `loopback`. Tested under Wine, and untested on Windows.

No socket option restricts a listening TCP socket there: IP_IFLIST filters only datagrams, and a
firewall rule needs an administrator. So liblsl's Winsock calls are intercepted in its import
address table while it creates an outlet or inlet, and its sockets are bound to 127.0.0.1.
"""

import ctypes
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import c_int, c_size_t, c_uint32, c_void_p
from typing import Any

import pylsl
from pylsl.lib import lib

assert sys.platform == "win32"

_WILDCARD = socket.inet_aton("0.0.0.0")
_LOOPBACK = socket.inet_aton("127.0.0.1")
_SOCKET_ERROR = -1
_WSAEADDRINUSE = 10048
_PAGE_READWRITE = 0x04
# Offsets in a 64-bit PE image: e_lfanew, and from there the import address table's directory entry.
_PE_HEADER_POINTER_OFFSET = 0x3C
_IMPORT_TABLE_ENTRY_OFFSET = 24 + 112 + 12 * 8  # COFF header, optional header, 12 earlier entries.

_Bind = ctypes.WINFUNCTYPE(c_int, c_size_t, c_void_p, c_int, use_last_error=True)
_CreateSocket = ctypes.WINFUNCTYPE(
    c_size_t, c_int, c_int, c_int, c_void_p, c_uint32, c_uint32, use_last_error=True
)
_winsock, _kernel32 = ctypes.WinDLL("ws2_32"), ctypes.WinDLL("kernel32", use_last_error=True)
_bind, _create_socket = _Bind(("bind", _winsock)), _CreateSocket(("WSASocketW", _winsock))
# liblsl's other threads call the hooks too, and only this thread's calls are changed or recorded.
_creating_thread = threading.local()


def create_outlet(info: pylsl.StreamInfo) -> pylsl.StreamOutlet:
    """Create an outlet for `info` that is bound to ephemeral ports of 127.0.0.1."""
    with _intercept(_bind, _bind_hook) as redirected_handles:
        outlet = pylsl.StreamOutlet(info)
    if len(redirected_handles) < 2:  # An outlet binds a TCP and a UDP socket.
        raise OSError("liblsl's calls to bind were not intercepted")
    return outlet


def create_inlet(create: Callable[[], pylsl.StreamInlet]) -> pylsl.StreamInlet:
    """Call `create`, and bind each UDP socket that it opens to a loopback port."""
    udp_handles: list[int] = []
    with ExitStack() as stack:
        # Where interception fails, so does `create_outlet`, and a default session does not start.
        with suppress(OSError):
            udp_handles = stack.enter_context(_intercept(_create_socket, _create_socket_hook))
        inlet = create()
    for handle in udp_handles:
        udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, 0, handle)
        try:
            udp_socket.bind(("127.0.0.1", 0))
        finally:
            udp_socket.detach()
    return inlet


@_Bind
def _bind_hook(handle: int, address_pointer: int, address_size: int) -> int:
    handles = getattr(_creating_thread, "handles", None)
    # sockaddr_in: 2 bytes of family, 2 of port, 4 of address.
    address = bytearray(ctypes.string_at(address_pointer, address_size))
    if handles is not None and address[4:8] == _WILDCARD:
        if any(address[2:4]):
            # Windows lets 127.0.0.1 and another program's 0.0.0.0 share a port, which would hide
            # that program's stream. When all of LSL's ports are refused, liblsl asks for port 0.
            ctypes.set_last_error(_WSAEADDRINUSE)
            return _SOCKET_ERROR
        address[4:8] = _LOOPBACK
        handles.append(handle)
    return int(_bind(handle, bytes(address), address_size))


@_CreateSocket
def _create_socket_hook(family: int, socket_type: int, *arguments: Any) -> int:
    handle = int(_create_socket(family, socket_type, *arguments))
    handles = getattr(_creating_thread, "handles", None)
    if handles is not None and socket_type == socket.SOCK_DGRAM:
        handles.append(handle)
    return handle


@contextmanager
def _intercept(function: Any, hook: Any) -> Iterator[list[int]]:
    """Make liblsl call `hook` in place of `function`; yield the handles that `hook` records."""
    function_address = ctypes.cast(function, c_void_p).value
    slot = _find_import_slot(function_address)
    _write_slot(slot, ctypes.cast(hook, c_void_p).value)
    _creating_thread.handles = []
    try:
        yield _creating_thread.handles
    finally:
        _creating_thread.handles = None
        _write_slot(slot, function_address)


def _find_import_slot(function_address: int | None) -> c_void_p:
    image_base = lib._handle
    pe_header = image_base + c_uint32.from_address(image_base + _PE_HEADER_POINTER_OFFSET).value
    table_offset, table_size = (c_uint32 * 2).from_address(pe_header + _IMPORT_TABLE_ENTRY_OFFSET)
    for offset in range(table_offset, table_offset + table_size, ctypes.sizeof(c_void_p)):
        slot = c_void_p.from_address(image_base + offset)
        if slot.value == function_address:
            return slot
    raise OSError("a Winsock function is not in liblsl's import address table")


def _write_slot(slot: c_void_p, address: int | None) -> None:
    protection = c_uint32()
    region = ctypes.byref(slot), c_size_t(ctypes.sizeof(slot))
    if not _kernel32.VirtualProtect(*region, _PAGE_READWRITE, ctypes.byref(protection)):
        raise ctypes.WinError(ctypes.get_last_error())
    slot.value = address
    _kernel32.VirtualProtect(*region, protection.value, ctypes.byref(protection))
