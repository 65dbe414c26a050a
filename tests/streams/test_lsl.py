import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazewave.core.errors import GazewaveError
from gazewave.core.stream import Channel, StreamHeader
from gazewave.streams import lsl
from gazewave.streams.live import RingBuffer

pytestmark = pytest.mark.real_time("public")

HEADER = StreamHeader(
    "test", "Test", (Channel("Cz", "EEG", "microvolts"), Channel("Oz")), 250, "float32", True
)


def test_inlet_receives_header_values_and_timestamps_unchanged():
    outlet = lsl.Outlet(HEADER)
    inlet = lsl.Inlet(lsl.find_streams("source_id", outlet.source_id, 10)[0])
    values, time_s = np.arange(6000, dtype="f4").reshape(-1, 2), 100 + np.arange(3000) / 250
    outlet.push_samples(values, time_s)
    chunks, deadline_s = [], time.monotonic() + 20
    while sum(len(timestamps) for _, timestamps in chunks) < 3000 and time.monotonic() < deadline_s:
        chunks.append(inlet.pull_samples())
    assert inlet.header == HEADER
    for sent, received in zip((values, time_s), zip(*chunks, strict=True), strict=True):
        np.testing.assert_array_equal(np.concatenate(received), sent)


def test_a_private_stream_is_hidden_from_other_programs():
    outlet = lsl.Outlet(HEADER)
    assert lsl.find_streams("source_id", outlet.source_id, 10)
    code = (
        "from gazewave.streams.lsl import *; join_network(LslNetwork()); "
        "print(find_streams('type', 'Test', 1))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@given(st.integers(1, 9), st.lists(st.integers(0, 25)))
def test_ring_buffer_keeps_the_latest_rows_in_order(capacity, sizes):
    ring, count = RingBuffer(capacity, 1), 0
    for size in sizes:
        ring.extend(np.arange(count, count + size)[:, None])
        count += size
    assert ring.rows[:, 0].tolist() == list(range(count))[-capacity:]


@pytest.mark.parametrize("requires_restriction", [True, False])
def test_outlet_that_cannot_be_restricted_is_refused_unless_allowed(
    monkeypatch, requires_restriction
):
    def raise_permission_error(_):
        raise PermissionError("Operation not permitted")

    monkeypatch.setattr(
        "gazewave.streams.loopback._bind_to_loopback_interface", raise_permission_error
    )
    network = replace(lsl.join_network(), requires_restriction=requires_restriction)
    monkeypatch.setattr(lsl, "_current_network", network)
    if requires_restriction:
        with pytest.raises(GazewaveError, match=r"not permitted.*set other_computers"):
            lsl.Outlet(HEADER)
    else:
        outlet = lsl.Outlet(HEADER)
        assert lsl.Inlet(outlet.address, direct=True).header == HEADER
