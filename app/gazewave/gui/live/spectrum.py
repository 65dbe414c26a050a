"""The live power spectrum of the visible EEG channels."""

import numpy as np

# Imported early, or both would load during a session, at the first spectrum.
import numpy.fft
import numpy.ma
import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from gazewave.core.geometry import Array
from gazewave.core.health import SIGNAL_WINDOW_S, compute_spectrum
from gazewave.gui.layouts import make_row
from gazewave.gui.plots import add_fast_curve, make_live_plot
from gazewave.gui.theme import HUMAN_COLOUR, get_foreground_colour

_MAX_FREQUENCY_HZ = 70
# The limits of the y axis, as log10 of µV²/Hz.
_MIN_LOG_POWER = -2.5
_MAX_LOG_POWER = 4.8
_DECADE_LABELS = {-2: "0.01", -1: "0.1", 0: "1", 1: "10", 2: "100", 3: "10³", 4: "10⁴"}


class LiveSpectrum(QWidget):
    """Each channel's spectrum and their median, as log10 of the power spectral density."""

    def __init__(self) -> None:
        super().__init__()
        plot = make_live_plot("Frequency (Hz)", "Power, unfiltered (µV²/Hz)")
        plot.setRange(
            xRange=(0, _MAX_FREQUENCY_HZ), yRange=(_MIN_LOG_POWER, _MAX_LOG_POWER), padding=0
        )
        plot.getAxis("left").setTicks([list(_DECADE_LABELS.items())])
        plot.getAxis("bottom").setTicks([[(hz, str(hz)) for hz in range(0, _MAX_FREQUENCY_HZ, 20)]])
        self._channel_curves = add_fast_curve(plot, HUMAN_COLOUR + "80")
        self.median_curve = add_fast_curve(plot, get_foreground_colour())
        self.status_text = pg.TextItem(color=get_foreground_colour(), anchor=(1, 0))
        self.status_text.setPos(_MAX_FREQUENCY_HZ, _MAX_LOG_POWER)
        plot.addItem(self.status_text, ignoreBounds=True)
        self.setLayout(make_row(plot))

    def draw(self, window_uv: Array, rate_hz: float) -> None:
        """Plot the spectra of `window_uv`, of shape (samples, channels) and sampled at `rate_hz`.

        A channel with missing samples is omitted.
        """
        complete_uv = window_uv[:, np.isfinite(window_uv).all(axis=0)]
        if len(window_uv) < round(SIGNAL_WINDOW_S * rate_hz) or not complete_uv.size:
            return self.clear(f"Needs {SIGNAL_WINDOW_S:g} s with no gap")
        frequencies_hz, density = compute_spectrum(complete_uv, rate_hz)
        is_in_range = (frequencies_hz > 0) & (frequencies_hz <= _MAX_FREQUENCY_HZ)
        frequencies_hz = frequencies_hz[is_in_range]
        power = np.log10(density[is_in_range].clip(1e-6))
        channel_count = complete_uv.shape[1]
        self._channel_curves.setData(
            np.tile(np.append(frequencies_hz, np.nan), channel_count),
            np.vstack((power, np.full(channel_count, np.nan))).T.ravel(),
        )
        self.median_curve.setData(frequencies_hz, np.median(power, axis=1))
        return self.status_text.setText(
            f"{channel_count} channels\nand median" if channel_count > 1 else ""
        )

    def clear(self, reason: str = "") -> None:
        """Remove the curves, and show `reason` instead."""
        self._channel_curves.setData([], [])
        self.median_curve.setData([], [])
        self.status_text.setText(reason)
