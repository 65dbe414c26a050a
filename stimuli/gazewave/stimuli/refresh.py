"""Detect whether buffer flips are synchronized to the screen's refresh."""

from collections.abc import Callable

_MAX_REFRESH_HZ = 600
_ROUND_COUNT = 2
_TOLERANCE_FRAMES = 0.1


def measure_refresh_interval_s(measure_interval_s: Callable[[float], float]) -> float | None:
    """Return the refresh interval, or None if flips do not wait for vertical sync.

    `measure_interval_s(sleep_s)` returns the median time between flips that each follow a sleep.
    With vertical sync, a short sleep does not delay a flip, and CPU load delays it only by whole
    frames. The measurements alternate, so that a load spike cannot imitate either case.
    """
    baseline_s = [measure_interval_s(0)]
    with_sleep_s = []
    for _ in range(_ROUND_COUNT):
        # A sleep of 0.4 frames leaves time to draw before the next vertical sync.
        with_sleep_s.append(measure_interval_s(0.4 * min(baseline_s)))
        baseline_s.append(measure_interval_s(0))
    frame_s = min(baseline_s)
    frame_counts = [interval_s / frame_s for interval_s in (*baseline_s, *with_sleep_s)]
    is_integral = all(abs(count - round(count)) < _TOLERANCE_FRAMES for count in frame_counts)
    # Under 1.5 frames means that the sleep did not cost a frame.
    has_vsync = is_integral and min(with_sleep_s) < 1.5 * frame_s and frame_s >= 1 / _MAX_REFRESH_HZ
    return frame_s if has_vsync else None
