"""Two hosts, as network namespaces that share a veth pair and reach nothing else."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

_SYSTEM_DIRECTORIES = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
# Where set-up unpacks iproute2 if the system lacks it.
_UNPACKED_ROOT = Path(__file__).parents[2] / ".tools" / "slurm"
_CURRENT_NAMESPACE = Path("/proc/thread-self/ns/net")
# A port that does not answer at all counts as reachable, so a short timeout cannot hide one.
_REFUSAL_TIMEOUT_S = 2


class NamespaceHost(NamedTuple):
    """A network namespace with its IP address."""

    namespace_descriptor: int
    address: str

    @contextmanager
    def enter(self):
        """Move this thread, and the threads and processes that it starts, to the host."""
        with _CURRENT_NAMESPACE.open() as previous_namespace:
            os.setns(self.namespace_descriptor, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(previous_namespace, os.CLONE_NEWNET)

    def can_reach(self, address, socket_type, port):
        """Return whether anything but a refusal answers this host at `address` and `port`."""
        with self.enter(), socket.socket(type=socket_type) as client:
            client.settimeout(_REFUSAL_TIMEOUT_S)
            try:
                client.connect((address, port))
                if socket_type == socket.SOCK_DGRAM:
                    client.send(b"LSL:timedata\r\n1 0\r\n")
                    client.recv(1024)
            except ConnectionRefusedError:
                return False
            except TimeoutError:
                pass
        return True


def list_listening_ports(processes):
    """Return (socket type, port) of each TCP listener and unconnected UDP socket of `processes`."""
    ports = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            ports |= {(c.type, c.laddr.port) for c in process.net_connections() if not c.raddr}
    return ports


@contextmanager
def create_host_pair():
    """Yield two connected hosts, or skip the test where namespaces are unavailable."""
    if sys.platform != "linux":
        pytest.skip("Network namespaces need Linux.")
    directories = [f"{root}{name}" for root in ("", _UNPACKED_ROOT) for name in _SYSTEM_DIRECTORIES]
    ip_path = shutil.which("ip", path=":".join(directories))
    if not ip_path:
        pytest.skip("No ip: run `python3 packaging/bootstrap.py test`, or install iproute2.")
    libraries = ":".join(map(str, _UNPACKED_ROOT.glob("usr/lib/*-gnu*")))

    def run_ip(command):
        environment = os.environ | {"LD_LIBRARY_PATH": libraries}
        subprocess.run([ip_path, *command.split()], env=environment, check=True)

    with ExitStack() as stack:
        try:
            # RFC 5737 reserves these addresses for documentation.
            hosts = [_create_host(f"192.0.2.{number}", stack) for number in (1, 2)]
            peer_namespace = f"/proc/{os.getpid()}/fd/{hosts[1].namespace_descriptor}"
            with hosts[0].enter():
                run_ip(f"link add eth0 type veth peer name eth0 netns {peer_namespace}")
                # Otherwise only the first six UDP probes of each second are refused.
                Path("/proc/sys/net/ipv4/icmp_ratemask").write_text("0")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"Network namespaces and veth need root with CAP_NET_ADMIN: {error}")
        for host in hosts:
            with host.enter():
                run_ip("link set lo up")
                run_ip(f"address add {host.address}/24 dev eth0")
                run_ip("link set eth0 up")
                run_ip("route add default dev eth0")
        yield hosts


def _create_host(address, stack):
    with _CURRENT_NAMESPACE.open() as previous_namespace:
        os.unshare(os.CLONE_NEWNET)
        descriptor = os.open(_CURRENT_NAMESPACE, os.O_RDONLY)
        os.setns(previous_namespace, os.CLONE_NEWNET)
    stack.callback(os.close, descriptor)
    return NamespaceHost(descriptor, address)
