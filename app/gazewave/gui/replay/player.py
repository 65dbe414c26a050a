"""Playback controls: play, pause, seek and speed."""

import time

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QComboBox, QSlider, QWidget

from gazewave.gui.layouts import make_row
from gazewave.gui.widgets import make_button, make_label, set_properties

_TICK_INTERVAL_MS = 20
# Qt stores it in a signed 32-bit integer.
_MAX_SLIDER_VALUE = 2**31 - 1
_SPEEDS = (0.25, 0.5, 1.0, 2.0, 4.0)


class PlaybackBar(QWidget):
    """A play button, a time slider and a speed selector. `position_changed` gives milliseconds."""

    position_changed = Signal(int)

    def __init__(self) -> None:
        super().__init__()
        self.play_button = make_button("Play", self.toggle_playback, primary=True)
        self.play_button.setFixedWidth(84)
        self.slider = set_properties(
            QSlider(Qt.Orientation.Horizontal), singleStep=50, pageStep=500
        )
        self.slider.setAccessibleName("Time")
        self.slider.valueChanged.connect(self._on_position_changed)
        self.slider.actionTriggered.connect(lambda: self.pause())
        self.speed_combo = set_properties(QComboBox(), accessibleName="Speed")
        for speed in _SPEEDS:
            self.speed_combo.addItem(f"{speed:g}×", speed)
        self.speed_combo.setCurrentIndex(_SPEEDS.index(1.0))
        self._time_label = make_label()
        self._timer = QTimer(self, interval=_TICK_INTERVAL_MS)
        self._timer.timeout.connect(self._advance)
        self._position_ms = 0.0
        self._last_tick_s = 0.0
        self.setLayout(make_row(self.play_button, self.slider, self._time_label, self.speed_combo))

    @property
    def is_playing(self) -> bool:
        """Whether playback is running."""
        return self._timer.isActive()

    def load_scanpath(self, length_ms: float) -> None:
        """Pause at the end of a trial of `length_ms`, where each scanpath is fully visible."""
        self.pause()
        self.slider.setValue(self.slider.maximum())
        self.set_length(length_ms)

    def set_length(self, length_ms: float) -> None:
        """Set the duration to `length_ms`. Keep the position, or stay at the end."""
        was_at_end = self.slider.value() == self.slider.maximum()
        self.slider.setMaximum(min(int(length_ms) + 1, _MAX_SLIDER_VALUE))
        if was_at_end:
            self.slider.setValue(self.slider.maximum())
        self._on_position_changed(self.slider.value())

    def load_game(self, length_ms: int, at_ms: int | None = None) -> None:
        """Set the duration to `length_ms`. Pause at `at_ms` if given, or else keep playing."""
        self.blockSignals(True)
        self.slider.setMaximum(length_ms)
        if at_ms is not None:
            self.pause()
            self.slider.setValue(at_ms)
        self.blockSignals(False)
        self._on_position_changed(self.slider.value())

    def toggle_playback(self) -> None:
        """Pause or start playback. At the end, restart from the beginning."""
        if self.is_playing:
            self.pause()
            return
        if self.slider.value() == self.slider.maximum():
            self.slider.setValue(0)
        self._position_ms = self.slider.value()
        self._last_tick_s = time.monotonic()
        self._timer.start()
        self.play_button.setText("Pause")

    def pause(self) -> None:
        """Stop playback at the current position."""
        self._timer.stop()
        self.play_button.setText("Play")

    def hideEvent(self, event: QHideEvent) -> None:
        """Pause when the page is hidden."""
        self.pause()

    def _advance(self) -> None:
        now_s = time.monotonic()
        self._position_ms += (now_s - self._last_tick_s) * 1000 * self.speed_combo.currentData()
        self._last_tick_s = now_s
        self.slider.setValue(min(int(self._position_ms), self.slider.maximum()))
        if self.slider.value() == self.slider.maximum():
            self.pause()

    def _on_position_changed(self, time_ms: int) -> None:
        length_text = f"{self.slider.maximum() / 1000:.2f}"
        widest_px = self.fontMetrics().horizontalAdvance(f"{length_text} of {length_text} s")
        self._time_label.setFixedWidth(max(104, widest_px + 8))
        self._time_label.setText(f"{time_ms / 1000:.2f} of {length_text} s")
        self.position_changed.emit(time_ms)
