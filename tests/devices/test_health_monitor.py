import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazewave.core.health import Limits
from gazewave.core.stream import Channel, StreamHeader
from gazewave.devices.blocks import Block
from gazewave.devices.health_monitor import HealthMonitor
from gazewave.streams import lsl

pytestmark = pytest.mark.real_time("public")


class MonitorHarness:
    """A health monitor on a fake clock that advances in steps of 0.25 s."""

    def __init__(self, monkeypatch, kind="EEG", counter=True):
        self.now_s, self._rng = 100.0, np.random.default_rng(0)
        monkeypatch.setattr(lsl, "now_s", lambda: self.now_s)
        channels = (Channel("Fz"), Channel("Cz"), Channel("n", "Counter" if counter else "Misc"))
        self.monitor = HealthMonitor(
            StreamHeader("s", kind, channels, 200, "float32"), "it", "Look.", Limits()
        )

    def generate_block(self):
        self.now_s += 0.25
        indices = round(self.now_s * 200) + np.arange(-49, 1)
        return Block(np.column_stack((self._rng.normal(0, 10, (50, 2)), indices)), indices / 200)

    def run_for(self, duration_s, delivered=np.s_[:], invalid=np.s_[:0]):
        for _ in range(round(duration_s * 4)):
            values, time_s = self.generate_block()
            values[invalid, :2] = np.nan
            if delivered is not None:
                self.monitor.add_block(Block(values[delivered], time_s[delivered]), None)
            health = self.monitor.compute_health({"battery_percent": 50})
        return health


@given(st.lists(st.tuples(st.integers(1, 14), st.integers(1, 49)), max_size=6), st.booleans())
def test_monitor_with_gaps_counts_each_lost_sample_once_and_keeps_the_rate(
    monkeypatch, gaps, counter
):
    harness = MonitorHarness(monkeypatch, counter=counter)
    for step_count, count in gaps:
        harness.run_for(step_count / 4)
        harness.run_for(0.25, delivered=np.s_[count:])
    health = harness.run_for(3)
    assert (health.lost, health.trouble) == (sum(count for _, count in gaps), "")
    assert health.rate_hz == pytest.approx(200)


def test_monitor_without_samples_reports_one_fault_and_no_stale_values(monkeypatch):
    harness = MonitorHarness(monkeypatch)
    assert harness.run_for(3).signals == {"Fz": "good", "Cz": "good"}
    assert not harness.run_for(1, delivered=None).trouble
    health = harness.run_for(0.25, delivered=None)
    assert (health.trouble, health.trouble_since_s) == ("No EEG is arriving from it. Look.", 103)
    assert (health.signals, health.readings, health.rate_hz) == ({}, {}, None)
    harness.monitor.report_error("It is unplugged.")
    health = harness.run_for(5, delivered=None)
    assert (health.trouble, health.trouble_since_s) == ("It is unplugged.", 103)
    health = harness.run_for(0.25)
    assert (health.trouble, health.lost, health.signals) == ("", 1250, {})
    assert harness.run_for(2).signals


@pytest.mark.parametrize("caught_up", [True, False])
def test_monitor_after_a_process_stall_allows_one_interval_for_the_backlog(monkeypatch, caught_up):
    harness = MonitorHarness(monkeypatch)
    harness.run_for(1)
    backlog = [harness.generate_block() for _ in range(8)]
    assert not harness.monitor.compute_health({}).trouble
    for block in backlog * caught_up:
        harness.monitor.add_block(block, None)
    harness.now_s += 0.7
    health = harness.monitor.compute_health({})
    assert (bool(health.trouble), health.lost) == (not caught_up, 0)


def test_monitor_counts_invalid_samples_and_reports_only_persistent_ones(monkeypatch):
    harness = MonitorHarness(monkeypatch)
    health = harness.run_for(3, invalid=np.s_[-1:])
    assert (health.lost, health.trouble, set(health.signals.values())) == (12, "", {"good"})
    assert "marked as lost" in harness.run_for(0.75, invalid=np.s_[:]).trouble


def test_monitor_with_closed_eyes_reports_no_loss_or_fault(monkeypatch):
    harness = MonitorHarness(monkeypatch, "Gaze")
    harness.run_for(1)
    health = harness.run_for(1.5, invalid=np.s_[:])
    assert (health.lost, health.trouble, health.seen_share) == (0, "", 0.25)


def test_suspended_monitor_with_earlier_buffered_samples_counts_no_loss(monkeypatch):
    harness = MonitorHarness(monkeypatch, "Gaze")
    harness.run_for(1)
    buffered_block = harness.generate_block()
    with harness.monitor.suspend_monitoring():
        assert not harness.run_for(20, delivered=None).trouble
    harness.monitor.add_block(buffered_block, None)
    health = harness.run_for(3)
    assert (health.lost, health.trouble) == (0, "")


def test_monitor_after_a_counter_reset_reports_a_transient_fault(monkeypatch):
    harness = MonitorHarness(monkeypatch)
    harness.run_for(1)
    values, time_s = harness.generate_block()
    values[:, 2] = range(50)
    harness.monitor.add_block(Block(values, time_s), None)
    assert "restarted" in harness.run_for(0.5).trouble
    health = harness.run_for(1)
    assert (health.lost, health.trouble) == (0, "")
