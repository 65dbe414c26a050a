"""Sessions as a second computer sees them. Each computer is a network namespace."""

import socket
import subprocess
import sys
import time
from xml.etree import ElementTree

import psutil
import pylsl
import pytest

from gazewave import api
from gazewave.core.stream import make_marker_header
from gazewave.streams import lsl
from lab_devices import start_amplifier
from network_namespaces import create_host_pair, list_listening_ports
from sessions import find_process, wait_for_status
from xdf_files import read_xdf

pytestmark = pytest.mark.real_time("private")

# Another program's stream, on a computer whose name cannot be looked up.
REMOTE_AMPLIFIER = """
import os, socket, time, numpy, pylsl
os.unshare(os.CLONE_NEWUTS)
socket.sethostname("amplifier-pc")
pylsl.set_config_content("[log]\\nlevel = -3\\n")
outlet = pylsl.StreamOutlet(pylsl.StreamInfo("remote", "EEG", 4, 250, "float32", "serial"))
print(flush=True)
while True:
    outlet.push_chunk(numpy.random.normal(0, 10, (10, 4)).astype("f4"))
    time.sleep(0.04)
"""


@pytest.fixture
def hosts():
    """The lab's computer, on which the test runs, and another one."""
    with create_host_pair() as (lab_host, other_host), lab_host.enter():
        yield lab_host, other_host


@pytest.fixture
def remote_amplifier(hosts):
    with hosts[1].enter():
        process = subprocess.Popen([sys.executable, "-c", REMOTE_AMPLIFIER], stdout=subprocess.PIPE)
    with process:
        assert process.stdout.readline() == b"\n"
        yield
        process.kill()


def list_session_processes():
    supervisor = find_process("supervisor")
    # This process has the GUI's inlets.
    return [psutil.Process(), supervisor, *supervisor.children(recursive=True)]


def find_reachable_ports(hosts, processes):
    lab_host, other_host = hosts
    ports = list_listening_ports(processes)
    assert ports
    return {port for port in ports if other_host.can_reach(lab_host.address, *port)}


def get_data_port(address):
    return int(ElementTree.fromstring(address).findtext("v4data_port"))


def assert_unreachable_for(duration_s, hosts, processes):
    deadline_s = time.monotonic() + duration_s
    while time.monotonic() < deadline_s:
        assert find_reachable_ports(hosts, processes) == set()
        time.sleep(0.1)


def test_default_session_through_a_bridge_restart_has_no_reachable_port(hosts, start_session):
    session = start_session(trials=20)
    status = wait_for_status(session, lambda status: status.samples.get("eeg"))
    inlet = lsl.Inlet(status.addresses["eeg"], direct=True)
    assert inlet.get_clock_offset_s(10) is not None
    processes = list_session_processes()
    data_ports = {(socket.SOCK_STREAM, get_data_port(a)) for a in status.addresses.values()}
    assert len(data_ports) == 3 and data_ports < list_listening_ports(processes)
    assert find_reachable_ports(hosts, processes) == set()

    # Inlets that have lost their stream would open resolver sockets.
    find_process("eeg").kill()
    assert_unreachable_for(1.5, hosts, processes)
    wait_for_status(session, lambda current: current.addresses["eeg"] != status.addresses["eeg"])
    assert find_reachable_ports(hosts, list_session_processes()) == set()


def test_default_session_searching_for_an_outside_stream_has_no_reachable_port(
    hosts, study, connect
):
    api.change_settings(study.root, "rig", {"gaze": "none"})
    with start_amplifier("local") as sender:
        session = connect("01", "stroop-keys")
        wait_for_status(session, lambda status: status.devices.get("eeg"))
        processes = list_session_processes()
        assert find_reachable_ports(hosts, processes) == set()
        sender.kill()
        wait_for_status(session, lambda status: "eeg" in status.at_fault)
        assert_unreachable_for(2, hosts, processes)


def test_session_with_other_computers_receives_a_remote_stream_and_is_reachable(
    hosts, remote_amplifier, study, connect
):
    api.change_settings(study.root, "rig", {"gaze": "none", "other_computers": True})
    session = connect("01", "stroop-keys")
    status = wait_for_status(
        session, lambda status: "eeg" in status.health and status.health["eeg"].samples
    )
    assert status.devices["eeg"] == "remote, 4 channels, 250 Hz"
    reachable_ports = find_reachable_ports(hosts, list_session_processes())
    assert (socket.SOCK_STREAM, get_data_port(status.addresses["eeg"])) in reachable_ports
    assert socket.SOCK_DGRAM in {socket_type for socket_type, _ in reachable_ports}
    assert (socket.SOCK_STREAM, get_data_port(status.addresses["markers"])) not in reachable_ports


def test_outlet_that_was_reached_before_its_restriction_is_replaced(hosts, monkeypatch):
    lab_host, other_host = hosts
    with other_host.enter():
        client = socket.socket()
    create_outlet, outlet_count = pylsl.StreamOutlet, 0

    def create_and_connect(info):
        nonlocal outlet_count
        outlet = create_outlet(info)
        outlet_count += 1
        if outlet_count == 1:
            client.connect((lab_host.address, get_data_port(outlet.get_info().as_xml())))
        return outlet

    monkeypatch.setattr(pylsl, "StreamOutlet", create_and_connect)
    with client:
        outlet = lsl.Outlet(make_marker_header(simulated=True))
        assert client.getpeername()[1] != get_data_port(outlet.address)
    assert not other_host.can_reach(
        lab_host.address, socket.SOCK_STREAM, get_data_port(outlet.address)
    )


def test_record_with_other_computers_saves_a_remote_stream(remote_amplifier, tmp_path):
    code = "import sys; from gazewave import api; api.record(sys.argv[1], 1, other_computers=True)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "out.xdf"], check=True)
    (stream,) = read_xdf(tmp_path / "out.xdf")
    assert stream.header.name == "remote" and len(stream.time_s) > 0
