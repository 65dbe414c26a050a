"""The electrode map and the image of the last gaze validation, side by side."""

from pathlib import Path

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QPixmap
from PySide6.QtWidgets import QWidget

from gazewave.gui.layouts import make_column, make_panel, make_row
from gazewave.gui.session.head_map import HeadMap
from gazewave.gui.widgets import make_label
from gazewave.session.status import SessionStatus


class ValidationImage(QWidget):
    """The image of the last validation, scaled to fit."""

    def __init__(self) -> None:
        super().__init__()
        self.path: Path | None = None
        self._pixmap = QPixmap()

    def show_file(self, path: Path | None) -> None:
        """Show the image at `path`, or a placeholder text for None."""
        if path != self.path:
            self.path = path
            self._pixmap = QPixmap(str(path or ""))
            self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        """Draw the image centred, with its aspect ratio."""
        with QPainter(self) as painter:
            if self._pixmap.isNull():
                painter.drawText(self.rect(), Qt.AlignmentFlag.AlignCenter, "Not validated yet")
                return
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            target_rect = QRectF(self._pixmap.rect())
            target_rect.setSize(
                target_rect.size().scaled(self.size(), Qt.AspectRatioMode.KeepAspectRatio)
            )
            target_rect.moveCenter(QRectF(self.rect()).center())
            painter.drawPixmap(target_rect, self._pixmap, QRectF(self._pixmap.rect()))


class QualityViews(QWidget):
    """The electrode map and the validation image, each shown only if its device is in use."""

    def __init__(self) -> None:
        super().__init__()
        self.head_map = HeadMap()
        self.validation = ValidationImage()
        self._panels: dict[str, QWidget] = {}
        layout = make_row()
        for role, title, view in (
            ("eeg", "Electrodes", self.head_map),
            ("gaze", "Gaze validation", self.validation),
        ):
            column_layout = make_column(make_label(title, "heading"))
            column_layout.addWidget(view, 1)
            self._panels[role] = make_panel(column_layout)
            layout.addWidget(self._panels[role], 1)
        layout.setContentsMargins(10, 4, 10, 8)
        self.setLayout(layout)

    def show_status(self, status: SessionStatus, limit_kohm: float) -> None:
        """Show the electrodes and validation of `status`; `limit_kohm` is the impedance limit."""
        for role, widget in self._panels.items():
            widget.setVisible(role in status.devices)
        signals = status.health["eeg"].signals if "eeg" in status.health else {}
        self.head_map.show_electrodes(
            status.electrodes, signals, status.impedances_kohm, limit_kohm
        )
        self.validation.show_file(status.validation_picture)
