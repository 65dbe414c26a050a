"""The GUI's colours and style sheet, applied on top of the system's light or dark theme."""

from functools import cache

from PySide6.QtGui import QPalette
from PySide6.QtWidgets import QApplication

# Sky blue and orange from the Okabe-Ito palette, which is colour-blind safe.
HUMAN_COLOUR = "#56b4e9"
MODEL_COLOUR = "#e69f00"
BAD_COLOUR = "#d55e00"
STYLE_SHEET = """
QPushButton { padding: 6px 14px; }
QPushButton[primary="true"]:enabled {
    background: #1f6fb2; color: white; border: 1px solid #185a91; border-radius: 3px;
    font-weight: 600; padding: 7px 14px;
}
QPushButton[primary="true"]:enabled:hover { background: #2a80c8; }
QCheckBox { padding: 2px 3px; }
QCheckBox::indicator:unchecked, QListWidget::indicator:unchecked {
    border: 1px solid #8c8c8c; border-radius: 1px; background: palette(base);
    width: 12px; height: 12px;
}
QLabel[role="title"] { font-size: 20px; font-weight: 600; }
QLabel[role="verdict"] { font-size: 34px; font-weight: 600; padding-top: 12px; }
QLabel[role="heading"] { font-weight: 600; padding-top: 6px; }
QLabel[role="notice"], QLabel[role="problem"] { padding: 8px 10px; border-radius: 3px; }
QLabel[role="notice"] { background: rgba(86, 180, 233, 50); }
QLabel[role="problem"] { background: rgba(213, 94, 0, 60); }
QListWidget#pages { border: none; font-size: 15px; outline: none; }
QListWidget#pages::item { padding: 12px 14px; }
QListWidget#pages::item:selected { background: #1f6fb2; color: white; }
"""


def get_foreground_colour() -> str:
    """Return the theme's text colour as "#rrggbb"."""
    return _read_plot_colours()[0]


def get_background_colour() -> str:
    """Return the theme's background colour for plots as "#rrggbb"."""
    return _read_plot_colours()[1]


@cache
def _read_plot_colours() -> tuple[str, str]:
    """Return the foreground and background colours at the first call.

    A plot keeps its background, so the foreground of a later theme could be invisible on it.
    """
    palette = QApplication.palette()
    roles = QPalette.ColorRole
    return palette.color(roles.Text).name(), palette.color(roles.Base).name()
