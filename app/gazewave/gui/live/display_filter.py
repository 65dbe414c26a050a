"""Causal filters for the live EEG, applied chunk by chunk as samples arrive.

The output equals SciPy's `sosfilt` with `butter` and `iirnotch` coefficients. SciPy is not used
because importing `scipy.signal` takes over a second and stalls the GUI, even from a thread.
"""

import math

import numpy as np

from gazewave.core.geometry import Array

_NOTCH_Q = 10.0
# In samples. BLAS runs matrix products of this size on one core.
_BLOCK_SIZE = 64


class DisplayFilter:
    """A second-order Butterworth high-pass, a fourth-order low-pass and a notch; None disables one.

    NaN samples stay NaN. A channel's DC offset at the start or after a gap causes no transient.
    """

    def __init__(
        self,
        rate_hz: float,
        channel_count: int,
        highpass_hz: float | None,
        lowpass_hz: float | None,
        notch_hz: float | None,
    ) -> None:
        # The type, frequency and Q factor of each biquad. The low-pass needs two.
        section_specs = (
            ("high", highpass_hz, math.sqrt(0.5)),
            ("low", lowpass_hz, 0.5 / math.cos(math.pi / 8)),
            ("low", lowpass_hz, 0.5 / math.cos(3 * math.pi / 8)),
            ("notch", notch_hz, _NOTCH_Q),
        )
        sections = [
            _design_biquad(filter_type, cutoff_hz / rate_hz, q)
            for filter_type, cutoff_hz, q in section_specs
            if cutoff_hz
        ]
        self._output_weights, self._state_weights = _compute_block_weights(sections)
        self._state = np.zeros((2 * len(sections), channel_count))
        self._last_sample = np.full((1, channel_count), np.nan)
        self._level = np.zeros(channel_count)
        self._keeps_offset = not highpass_hz

    def apply(self, values: Array) -> Array:
        """Return the next chunk `values`, of shape (samples, channels), filtered."""
        # Summing the differences removes the DC offset, and the step across each gap.
        differences = np.diff(values, axis=0, prepend=self._last_sample)
        continuous_values = self._level + np.where(np.isnan(differences), 0, differences).cumsum(
            axis=0
        )
        self._last_sample = values[-1:]
        self._level = continuous_values[-1]
        if self._keeps_offset:
            result = values - continuous_values
        else:
            result = np.where(np.isfinite(values - continuous_values), 0.0, np.nan)
        for block_start in range(0, len(values), _BLOCK_SIZE):
            state_and_input = np.concatenate(
                (self._state, continuous_values[block_start : block_start + _BLOCK_SIZE])
            )
            sample_count = len(state_and_input) - len(self._state)
            result[block_start : block_start + sample_count] += (
                self._output_weights[:sample_count, : len(state_and_input)] @ state_and_input
            )
            self._state = (
                self._state_weights[sample_count - 1, :, : len(state_and_input)] @ state_and_input
            )
        return result


def _design_biquad(filter_type: str, cycles_per_sample: float, q: float) -> Array:
    """Return the coefficients b0, b1, b2, a1 and a2 of one biquad, by the bilinear transform."""
    angle = 2 * math.pi * cycles_per_sample
    cos = math.cos(angle)
    damping = math.tan(angle / q / 2) if filter_type == "notch" else math.sin(angle) / q / 2
    numerator = {
        "high": ((1 + cos) / 2, -1 - cos, (1 + cos) / 2),
        "low": ((1 - cos) / 2, 1 - cos, (1 - cos) / 2),
        "notch": (1, -2 * cos, 1),
    }[filter_type]
    return np.array([*numerator, -2 * cos, 1 - damping]) / (1 + damping)


def _compute_block_weights(sections: list[Array]) -> tuple[Array, Array]:
    """Return the output and the state after each sample of a block.

    Both are linear weights on the initial state followed by the block's input samples.
    """
    order = 2 * len(sections)
    state, inputs = np.split(np.eye(order + _BLOCK_SIZE), [order])
    outputs = []
    states = []
    for value in inputs:
        for (b0, b1, b2, a1, a2), section_state in zip(
            sections, state.reshape(-1, 2, order + _BLOCK_SIZE), strict=True
        ):
            output = b0 * value + section_state[0]
            section_state[:] = b1 * value - a1 * output + section_state[1], b2 * value - a2 * output
            value = output
        outputs.append(value)
        states.append(state.copy())
    return np.array(outputs), np.array(states)
