"""A lab's lsl_api.cfg. Every peer that is queried is a loopback address."""

import json
import secrets
import subprocess
import sys
from contextlib import contextmanager

import pytest

from gazewave import api
from gazewave.core.errors import GazewaveError
from sessions import wait_for_status
from xdf_files import read_xdf

pytestmark = pytest.mark.real_time("public")

# Another program, whose liblsl reads the lab's file itself.
SENDER = """
import sys, time, numpy, pylsl
info = pylsl.StreamInfo("lab amplifier", "EEG", 2, 250, "float32", "serial")
channels = info.desc().append_child("channels")
for label in (b"Cz", bytes.fromhex(sys.argv[1])):
    channel = channels.append_child("channel")
    pylsl.lib.lib.lsl_append_child_value(channel.e, b"label", label)
outlet = pylsl.StreamOutlet(info)
print(flush=True)
while True:
    outlet.push_chunk(numpy.random.normal(0, 10, (10, 2)).astype("f4"))
    time.sleep(0.04)
"""
LAB_CONFIG = """\
; Ports of its own, and no multicast.
[log]
level = -3
[ports]
BasePort = 17600
PortRange = 8
IPv6 = disable
[multicast]
ResolveScope = machine
ListenAddress = 127.0.0.1
[lab]
KnownPeers = {{127.0.0.2}}
SessionID = {session_id}
"""


@pytest.fixture
def config_path(tmp_path, monkeypatch):
    path = tmp_path / "lab.cfg"
    path.write_text(LAB_CONFIG.format(session_id=secrets.token_hex(4)))
    monkeypatch.setenv("LSLAPICFG", str(path))
    return path


@contextmanager
def run_sender(second_label=b"Pz"):
    command = [sys.executable, "-c", SENDER, second_label.hex()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield
        finally:
            process.kill()


def run_record(path):
    code = "import sys; from gazewave import api; api.record(sys.argv[1], 0.5)"
    subprocess.run([sys.executable, "-c", code, path], check=True)
    (stream,) = read_xdf(path)
    return stream


def load_network(**options):
    from gazewave.streams.network import load_lab_network

    return load_lab_network(**options)


@pytest.mark.parametrize(
    ("label_bytes", "expected_label"),
    [("Stirn µ".encode("cp1252"), "Stirn µ"), ("前".encode("shift_jis") + b"\x81", "\x91O\x81")],
)
def test_record_in_the_labs_session_keeps_labels_in_any_code_page(
    config_path, tmp_path, label_bytes, expected_label
):
    with run_sender(label_bytes):
        stream = run_record(tmp_path / "out.xdf")
    assert stream.header.labels == ["Cz", expected_label]
    assert len(stream.time_s) > 0


def test_session_and_doctor_find_a_stream_in_the_labs_session(config_path, study):
    api.change_settings(study.root, "rig", {"gaze": "none"})
    with run_sender():
        session = api.connect_session(study.root, "01", "stroop-keys")
        try:
            status = wait_for_status(session, lambda status: status.devices.get("eeg"))
        finally:
            session.send("stop")
            session.wait(timeout_s=60)
        findings = {finding.name: finding for finding in api.doctor()}
    assert status.devices["eeg"] == "lab amplifier, 2 channels, 250 Hz"
    detail = findings["EEG or gaze on LSL"].detail
    assert "lab amplifier" in detail and f"{config_path} sets SessionID" in detail
    assert findings["LSL isolation"].ok


def test_config_search_follows_liblsl_order(tmp_path, monkeypatch):
    paths = [tmp_path / "named.cfg", tmp_path / "lsl_api.cfg", tmp_path / "lsl_api/lsl_api.cfg"]
    paths[2].parent.mkdir()
    for index, path in enumerate(paths):
        path.write_text(f"[lab]\nSessionID = session{index}\n")
    monkeypatch.setenv("LSLAPICFG", str(paths[0]))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for index, path in enumerate(paths):
        assert load_network().session_id == f"session{index}"
        path.unlink()


def test_known_peers_on_the_network_need_other_computers(config_path):
    config_path.write_text(
        "[lab]\nKnownPeers = {amplifier-pc, 127.0.0.2}\n[multicast]\nResolveScope = link\n"
    )
    network = load_network()
    assert "KnownPeers = {127.0.0.1, 127.0.0.2}" in network.format_config()
    assert "ResolveScope = machine" in network.format_config()
    assert "only with other_computers" in network.describe_lab_config()
    config = load_network(other_computers=True).format_config()
    assert "KnownPeers = {127.0.0.1, amplifier-pc, 127.0.0.2}" in config
    assert "ResolveScope = link" in config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_config_as_users_save_it_gives_the_same_network(config_path, encoding):
    text = "# Labor Süd\r\n\r\n[Lab]\r\nsessionid=Süd 1\r\n  KnownPeers={ a,b }; peers\r\n"
    config_path.write_bytes(text.encode(encoding))
    network = load_network()
    assert (network.session_id, network.known_peers) == ("Süd 1", ["a", "b"])
    assert type(network)(**json.loads(json.dumps(vars(network)))) == network


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("SessionID = a", "no section headers"),
        ("[lab]\nSessionID = a\nSessionID = b", "already exists"),
        ("[lab]\nSessionID = it's", "cannot query"),
        ("[ports]\nBasePort = 99999", "BasePort is 99999"),
        ("[ports]\nBasePort = 65530", "exceeds the last port"),
    ],
)
def test_malformed_config_is_refused_with_its_path(config_path, text, expected_message):
    config_path.write_text(text)
    with pytest.raises(GazewaveError, match=expected_message) as error:
        load_network()
    assert config_path.name in str(error.value)
