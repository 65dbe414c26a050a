import numpy as np
import pytest
import pyxdf
from hypothesis import given
from hypothesis import strategies as st

from external_data import get_external_data
from gazewave.core.sample_loss import count_missing_samples

seeds = st.integers(0, 10_000)
senders = st.sampled_from([(60, 1), (250, 1), (250, 8), (500, 50), (2000, 40)])


def find_gap_indices(time_s, rate_hz):
    return np.flatnonzero(count_missing_samples(time_s, None, rate_hz))


def simulate_push_timestamps(seed, rate_hz, block_size):
    """Return (blocks, samples) timestamps of a sender with a busy period and one 1.2 s stall."""
    rng = np.random.default_rng(seed)
    block_count = 16 * rate_hz // block_size
    delay_s = rng.exponential(0.002, block_count)
    delay_s[block_count // 4 : block_count // 2] += rng.exponential(
        0.01, block_count // 2 - block_count // 4
    )
    delay_s[rng.integers(block_count // 2)] += 1.2
    pushed_s = np.maximum.accumulate(np.arange(block_count) * block_size / rate_hz + delay_s)
    return 5000 + pushed_s[:, None] - np.arange(block_size)[::-1] / rate_hz


@given(seeds, st.sampled_from([(60, 61.0), (250, 250.02), (2000, 1999.9)]))
def test_missing_samples_with_regular_timestamps_or_counter_are_exact(seed, rates_hz):
    (nominal_hz, true_hz), rng = rates_hz, np.random.default_rng(seed)
    missing = np.zeros(4000, int)
    missing[rng.integers(1, 4000, 8)] = rng.integers(1, 25, 8)
    counter = np.cumsum(missing + 1)
    time_s = 5000 + counter / true_hz
    assert (count_missing_samples(time_s, None, nominal_hz) == missing).all()
    assert (find_gap_indices(time_s, nominal_hz) == np.flatnonzero(missing)).all()
    bursts_s = np.ceil(time_s * 10) / 10
    assert (count_missing_samples(bursts_s, counter, nominal_hz) == missing).all()


@given(seeds, senders)
def test_missing_samples_of_delayed_sender_count_only_real_gap(seed, sender):
    rate_hz, block_size = sender
    time_s = simulate_push_timestamps(seed, rate_hz, block_size)
    assert not count_missing_samples(time_s.ravel(), None, rate_hz).any()
    first_block = len(time_s) * 3 // 4
    block_count = rate_hz // block_size // 2
    time_s = np.delete(time_s, np.s_[first_block : first_block + block_count], axis=0).ravel()
    assert count_missing_samples(time_s, None, rate_hz).sum() == pytest.approx(
        block_count * block_size, rel=0.1
    )


def test_missing_samples_with_restarted_or_stalled_counter_use_timestamps():
    time_s = np.r_[0:10, 510:520] / 250
    for counter in (np.r_[50:60, 0:10], np.arange(20)):
        assert count_missing_samples(time_s, counter, 250).tolist() == [0] * 10 + [500] + [0] * 9


@pytest.mark.parametrize("time_s", [[], [1.0], [1.0, 1.0], [2.0, 1.0, 1.004]])
def test_missing_samples_of_degenerate_timestamps_are_zero(time_s):
    assert count_missing_samples(np.array(time_s), None, 250).tolist() == [0] * len(time_s)


@pytest.mark.parametrize(
    "name", ["gtec/unicorn17_markers.xdf", "xdf/eego129_two_hosts.xdf", "xdf/gusbamp16_markers.xdf"]
)
def test_missing_samples_of_real_jittered_timestamps_are_zero(name):
    streams, _ = pyxdf.load_xdf(
        get_external_data(name), dejitter_timestamps=False, synchronize_clocks=False
    )
    eeg = max(streams, key=lambda stream: len(stream["time_stamps"]))
    time_s = eeg["time_stamps"]
    rate_hz = float(eeg["info"]["nominal_srate"][0])
    assert not len(find_gap_indices(time_s, rate_hz))
    missing = count_missing_samples(np.delete(time_s, np.s_[1000:1100]), None, rate_hz)
    assert missing.sum() == pytest.approx(100, abs=5)
