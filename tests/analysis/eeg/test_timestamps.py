"""The dejittered timestamps that cleaning relies on."""

import numpy as np
import pytest

from external_data import get_external_data
from gazewave.core.timestamps import dejitter_timestamps
from xdf_files import read_xdf

TIME_S = np.arange(60 * 250) / 250


def find_gaps(time_s, rate_hz):
    return np.flatnonzero(dejitter_timestamps(time_s, rate_hz).sample_loss.missing_counts).tolist()


def test_dejitter_recovers_true_rate():
    true_s = 100 + TIME_S * 1.0001
    jitter_s = np.random.default_rng(0).uniform(-0.02, 0.02, len(TIME_S) // 8).repeat(8)
    assert not find_gaps(true_s + jitter_s, 250)
    # With this much jitter, a line's ends have a standard error of 0.5 ms.
    np.testing.assert_allclose(
        dejitter_timestamps(true_s + jitter_s, 250).time_s, true_s, atol=0.002
    )


def test_dejitter_finds_lost_block_but_not_late_block():
    time_s = np.delete(TIME_S, np.s_[9000:9008])
    time_s[3000:3008] += 0.02
    assert find_gaps(time_s, 250) == [9000]


@pytest.mark.parametrize("name", ["xdf/gusbamp16_markers.xdf", "gtec/unicorn17_markers.xdf"])
def test_dejitter_real_bursty_timestamps_have_no_gaps(name):
    stream = max(read_xdf(get_external_data(name)), key=lambda stream: len(stream.time_s))
    assert not find_gaps(stream.time_s, stream.header.rate_hz)
