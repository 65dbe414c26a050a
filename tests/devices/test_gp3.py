import csv
import socket
import threading
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridges import start_bridge
from external_data import get_external_data
from gazewave.devices.clock import DeviceClock
from gazewave.devices.gp3 import parse_records
from gazewave.formats.gaze.gazepoint.open_gaze import OpenGazeDecoder, OpenGazeElement
from gazewave.simulation.camera import EyeSamples
from gazewave.simulation.feed import SimulatedFault
from gazewave.simulation.gp3 import OpenGazeServer

pytestmark = pytest.mark.real_time("public")

elements = st.builds(
    OpenGazeElement,
    st.sampled_from(["REC", "ACK", "CAL"]),
    st.dictionaries(
        st.from_regex(r"[A-Z_]{1,6}", fullmatch=True), st.text("0.5-é <&/>", max_size=8), min_size=1
    ),
)


def decode_in_chunks(content, split_indices):
    decoder, edges = (
        OpenGazeDecoder(),
        sorted(index % (len(content) + 1) for index in split_indices),
    )
    chunks = (content[start:end] for start, end in zip([0, *edges], [*edges, None], strict=True))
    return [element for chunk in chunks for element in decoder.feed(chunk)]


@given(st.lists(elements, max_size=5), st.lists(st.integers(0, 10_000)))
def test_decoder_with_any_split_returns_the_same_elements(sent, split_indices):
    assert decode_in_chunks(b"".join(element.encoded for element in sent), split_indices) == sent


@given(st.binary(max_size=200))
def test_decoder_after_a_corrupt_line_reads_the_next(garbage):
    record = OpenGazeElement("REC", {"CNT": "7"})
    assert OpenGazeDecoder().feed(garbage + b"\r\n" + record.encoded)[-1] == record


def test_parse_records_on_real_traffic_matches_pyopengaze():
    content = get_external_data("gazepoint/api_wire_2017.txt").read_bytes()
    received = decode_in_chunks(content, range(0, len(content), 997))
    assert Counter(element.tag for element in received) == {"REC": 312, "ACK": 41, "CAL": 12}
    with get_external_data("gazepoint/pyopengaze_2017.tsv").open() as file:
        logged = list(csv.DictReader(file, delimiter="\t"))
    samples = parse_records([fields for tag, fields in received if tag == "REC"])
    expected = [float(row["BPOGX"]) if row["BPOGV"] == "1" else np.nan for row in logged]
    np.testing.assert_array_equal(samples[:, 0], expected)


def test_parse_records_drops_invalid_and_keeps_off_screen_positions():
    records = [{"BPOGX": "-1.59", "BPOGY": "3.4", "BPOGV": valid} for valid in "10"]
    np.testing.assert_array_equal(parse_records(records)[:, :2], [[-1.59, 3.4], [np.nan, np.nan]])


def test_device_clock_with_jitter_drift_and_reset_stays_within_2_ms():
    rng, clock = np.random.default_rng(0), DeviceClock()
    true_s = 5000 + np.arange(7200) / 60
    device_s = (true_s - 4300) * (1 - 100e-6)
    device_s[3601:] -= device_s[3601]
    timestamps_s = np.concatenate(
        [
            clock.stamps_s(device_s[pair], true_s[pair[-1]] + rng.exponential(0.004))
            for pair in np.arange(7200).reshape(-1, 2)
        ]
    )
    assert (np.diff(timestamps_s) > 0).all()
    assert np.abs(timestamps_s - true_s)[np.r_[60:3600, 3660:7200]].max() < 0.002


@pytest.fixture
def gp3_connection(tmp_path):
    """The real bridge, and the tracker's end of its connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        rig = {"gp3_port": listener.getsockname()[1]}
        with (
            start_bridge("gazewave.devices.gp3", tmp_path, rig) as bridge,
            listener.accept()[0] as link,
        ):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield bridge, link


def send_in_chunks(link, content, seed):
    edges = np.sort(np.random.default_rng(seed).integers(0, len(content), 300))
    for chunk in np.split(np.frombuffer(content, np.uint8), edges):
        link.sendall(chunk.tobytes())
        time.sleep(0.001)


def send_product_id(bridge, link, rate):
    link.sendall(OpenGazeElement("ACK", {"ID": "PRODUCT_ID", "VALUE": "GP3", "RATE": rate}).encoded)
    return bridge.connect_inlet()


@pytest.mark.parametrize("seed", range(3))
def test_bridge_with_fragmented_real_traffic_publishes_every_sample(gp3_connection, seed):
    traffic = get_external_data("gazepoint/api_wire_2017.txt").read_bytes()
    with get_external_data("gazepoint/pyopengaze_2017.tsv").open() as file:
        logged = list(csv.DictReader(file, delimiter="\t"))
    bridge, link = gp3_connection
    header = send_product_id(bridge, link, "60")
    send_in_chunks(link, traffic, seed)
    health = bridge.wait_for_health(lambda health: health.samples == len(logged))
    values, time_s = bridge.read_all_samples()
    counts = [int(row["CNT"]) for row in logged]
    assert values[:, header.counter_column].tolist() == counts
    expected = [float(row["BPOGY"]) if row["BPOGV"] == "1" else np.nan for row in logged]
    np.testing.assert_array_equal(values[:, 1], expected)
    assert (np.diff(time_s) > 0).all()
    assert health.lost == counts[-1] - counts[0] + 1 - len(counts)


def test_bridge_without_a_reported_rate_measures_it(gp3_connection):
    bridge, link = gp3_connection
    link.sendall(
        b"".join(OpenGazeElement("REC", {"CNT": n, "TIME": n / 150}).encoded for n in range(40))
    )
    assert bridge.connect_inlet().rate_hz == 150


def test_lost_records_are_counted_at_150_hz(gp3_connection):
    bridge, link = gp3_connection
    assert send_product_id(bridge, link, "150").rate_hz == 150
    start_s = time.monotonic()
    for count in (*range(200), *range(207, 400)):
        time.sleep(max(0, start_s + count / 150 - time.monotonic()))
        link.sendall(OpenGazeElement("REC", {"CNT": count, "TIME": count / 150}).encoded)
    assert bridge.wait_for_health(lambda health: health.samples == 393).lost == 7


def test_real_failed_calibrations_are_drawn_and_reported(gp3_connection):
    traffic = get_external_data("gazepoint/api_calibration_failed.txt").read_bytes()
    bridge, link = gp3_connection
    send_product_id(bridge, link, "60")
    summaries = []
    for seed, calibration in enumerate(
        traffic.split(b'<ACK ID="ENABLE_SEND_DATA" STATE="1" />')[:2]
    ):
        bridge.child.send({"kind": "perform", "task": "calibrate"})
        requests = b""
        while b'CALIBRATE_START" STATE="1"' not in requests:
            requests += link.recv(4096)
        send_in_chunks(link, calibration, seed)
        targets = [bridge.wait_for_message("draw")["target"] for _ in range(5)]
        assert targets == [[0.5, 0.5], [0.85, 0.15], [0.85, 0.85], [0.15, 0.85], [0.15, 0.15]]
        result = bridge.wait_for_message("performed")["result"]
        assert not result["ok"]
        summaries.append(result["summary"].removeprefix("The GP3 saw 4 of 5 points: "))
    assert summaries == [f"4 with the left eye and {n} with the right." for n in (0, 4)]


def test_calibration_sets_the_participants_monitor_and_the_timing(tmp_path):
    server, stopping = OpenGazeServer(), threading.Event()
    no_samples = EyeSamples(np.empty(0), np.empty((0, 2)), np.empty((0, 2)), np.empty(0))

    def serve_requests():
        while not stopping.is_set():
            server.process_requests(0.02)
            server.publish_samples(no_samples, SimulatedFault.NONE)

    geometry = {"origin_px": [-2560, 120], "size_px": [2560, 1440]}
    expected_screen = {"X": "-2560", "Y": "120", "WIDTH": "2560", "HEIGHT": "1440"}
    threading.Thread(target=serve_requests, daemon=True).start()
    try:
        with start_bridge(
            "gazewave.devices.gp3", tmp_path, {"gp3_port": server.port}, **geometry
        ) as bridge:
            bridge.connect_inlet()
            # Another client changes the settings between connection and calibration.
            with socket.create_connection(("127.0.0.1", server.port)) as client:
                client.sendall(OpenGazeElement("GET", {"ID": "SCREEN_SIZE"}).encoded)
                reply = OpenGazeDecoder().feed(client.recv(4096))[0]
                assert reply.fields == {"ID": "SCREEN_SIZE", **expected_screen}
                server.settings["SCREEN_SIZE"] = expected_screen | {"X": "0"}
                server.settings["CALIBRATE_TIMEOUT"] = {"VALUE": "60"}
            bridge.child.send({"kind": "perform", "task": "calibrate"})
            assert bridge.wait_for_message("draw")["target"] == [0.5, 0.5]
    finally:
        stopping.set()
    assert server.settings == {
        "SCREEN_SIZE": expected_screen,
        "CALIBRATE_DELAY": {"VALUE": "1.0"},
        "CALIBRATE_TIMEOUT": {"VALUE": "1.25"},
    }


def test_calibration_with_a_refused_screen_size_fails_and_names_it(gp3_connection):
    bridge, link = gp3_connection
    send_product_id(bridge, link, "60")
    bridge.child.send({"kind": "perform", "task": "calibrate"})
    requests = b""
    while b'CALIBRATE_START" STATE="1"' not in requests:
        requests += link.recv(4096)
    assert b'<SET ID="SCREEN_SIZE" X="0" Y="0" WIDTH="1920" HEIGHT="1080"' in requests
    link.sendall(OpenGazeElement("NACK", {"ID": "SCREEN_SIZE"}).encoded)
    assert "rejected SCREEN_SIZE" in bridge.wait_for_message("performed")["error"]
