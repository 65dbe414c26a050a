"""Connect the screen mirror, the pupil plot and the EEG view to a session's LSL streams."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from PySide6.QtWidgets import QBoxLayout, QWidget

from gazewave.core.errors import GazewaveError
from gazewave.core.geometry import Screen
from gazewave.core.marker import Marker
from gazewave.core.stream import StreamHeader
from gazewave.gui.layouts import make_column, make_row
from gazewave.gui.live.eeg import LiveEeg
from gazewave.gui.live.mirror import ScreenMirror
from gazewave.gui.live.pupil import LivePupil
from gazewave.gui.widgets import Notice
from gazewave.streams import lsl
from gazewave.streams.live import GapFiller, LiveStream


class LiveViews(QWidget):
    """The live views, laid out for the streams that the session has."""

    def __init__(self, executor: ThreadPoolExecutor) -> None:
        super().__init__()
        self.mirror = ScreenMirror()
        self.pupil = LivePupil()
        self.eeg = LiveEeg()
        self.notice = Notice()
        self._streams = {role: LiveStream(executor) for role in ("eeg", "gaze", "markers")}
        self._headers: dict[str, StreamHeader | None] = {"eeg": None, "gaze": None}
        self._eeg_error = ""
        self._frame_index = 0
        self._gaze_layout = make_row()
        self._gaze_layout.addWidget(self.mirror)
        self._gaze_layout.addWidget(self.pupil)
        self._layout = make_column(self.notice, self._gaze_layout, self.eeg)
        self.setLayout(self._layout)
        # The arguments of the last call of `_update_layout`.
        self._visible_views: tuple[bool, bool] | None = None
        self._update_layout(shows_eeg=True, shows_pupil=True)

    def update_views(
        self,
        screen: Screen | None,
        image_path: Path | None,
        addresses: dict[str, str],
        byte_range: tuple[int, int] | None = None,
    ) -> None:
        """Read the streams at `addresses` and redraw. Call this every 40 ms; it never blocks.

        `screen`, `image_path` and `byte_range` are passed to `ScreenMirror.show_screen`.
        """
        self._pull_samples(addresses)
        if addresses.keys() & {"eeg", "gaze"}:
            is_connecting = self._headers["gaze"] is None
            shows_pupil = "gaze" in addresses and (is_connecting or bool(self.pupil.columns))
            self._update_layout("eeg" in addresses, shows_pupil)
        if screen:
            self.mirror.show_screen(screen, image_path, byte_range)
        if self.isVisible():
            self._draw_frame(lsl.now_s())

    def disconnect_streams(self, screen: Screen) -> None:
        """Close the inlets and show a blank `screen`. Call this before executor shutdown."""
        self._pull_samples({})
        self._update_layout(shows_eeg=True, shows_pupil=True)
        for markers in (self.eeg.markers, self.pupil.markers):
            markers.labels.clear()
            markers.update()
        self.mirror.show_screen(screen, None)
        self.mirror.show_message("The participant's screen and gaze appear here")

    def _draw_frame(self, now_s: float) -> None:
        """Draw the gaze on every frame and the slower views in rotation, to keep frames short."""
        self.mirror.draw(now_s)
        if self.eeg.refilter_if_needed():
            self._frame_index = 0
            return
        draw_steps = (self.eeg.draw, self.eeg.draw_spectrum, self.eeg.draw, self.pupil.draw)
        draw_steps[self._frame_index % len(draw_steps)](now_s)
        self._frame_index += 1

    def _pull_samples(self, addresses: dict[str, str]) -> None:
        for role, stream in self._streams.items():
            values, time_s = stream.read_samples(addresses.get(role))
            if role == "markers":
                for (text, *_), timestamp_s in zip(values, time_s, strict=True):
                    self._add_marker(timestamp_s, text)
                continue
            # A restarted stream has the same header, so its trace continues after a gap.
            if stream.header != self._headers[role]:
                self._reset_view(role, stream.header)
            if len(time_s) and role == "eeg":
                self.eeg.append_samples(time_s, np.asarray(values))
            elif len(time_s):
                gaze = self._gaze_gap_filler.fill_gaps(time_s, np.asarray(values))
                self.mirror.append_samples(*gaze)
                self.pupil.append_samples(*gaze)
        errors = [self._eeg_error, *(stream.error for stream in self._streams.values())]
        text = " ".join(error for error in errors if error)
        message = f"A live view is unavailable. {text}" if text else ""
        self.notice.show_message(message, is_error=True)

    def _reset_view(self, role: str, header: StreamHeader | None) -> None:
        self._headers[role] = header
        if role == "gaze":
            self.mirror.set_stream(header)
            self.pupil.set_stream(header)
            if header:
                self._gaze_gap_filler = GapFiller(header)
            return
        self._eeg_error = ""
        try:
            self.eeg.set_stream(header)
        except GazewaveError as error:
            self._eeg_error = str(error)

    def _add_marker(self, time_s: float, text: str) -> None:
        marker = Marker(time_s, str(text), {})
        # A marker that is not in gazewave's format is shown verbatim.
        with suppress(ValueError, LookupError, AttributeError, TypeError):
            parsed_marker = Marker.from_text(time_s, text)
            marker = parsed_marker._replace(event=str(parsed_marker.event))
        self.eeg.markers.add_marker(marker)
        self.pupil.markers.add_marker(marker)

    def _update_layout(self, shows_eeg: bool, shows_pupil: bool) -> None:
        if (shows_eeg, shows_pupil) == self._visible_views:
            return
        self._visible_views = shows_eeg, shows_pupil
        self.eeg.setVisible(shows_eeg)
        self.pupil.setVisible(shows_pupil)
        self.pupil.markers.shows_labels = not shows_eeg
        directions = QBoxLayout.Direction
        self._gaze_layout.setDirection(
            directions.LeftToRight if shows_eeg else directions.TopToBottom
        )
        # Relative sizes: mirror to pupil plot, and then the row of both to the EEG.
        self._gaze_layout.setStretch(0, 1 if shows_eeg else 2)
        self._gaze_layout.setStretch(1, 1)
        self._layout.setStretch(1, 36 if shows_pupil else 25)
        self._layout.setStretch(2, 64)
