"""A dialog with the results of `gazewave doctor`, for users without a terminal."""

from concurrent.futures import ThreadPoolExecutor

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QDialog, QWidget

from gazewave import api
from gazewave.core.formatting import format_list
from gazewave.gui.layouts import STRETCH, make_column, make_row, make_scroll_area
from gazewave.gui.page import MARGINS_PX
from gazewave.gui.widgets import StatusList, make_button, make_label

_POLL_INTERVAL_MS = 100


def format_version() -> str:
    """Return the program name with the installed version."""
    from importlib.metadata import version

    return f"gazewave {version('gazewave')}"


class DiagnosticsDialog(QDialog):
    """Run the diagnostics in a thread, and list their results."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("System diagnostics")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(680, 560)
        self.summary_label = make_label(
            "Running the diagnostics. No device is contacted.", "notice"
        )
        self.result_list = StatusList(name_suffix=":")
        self.copy_button = make_button("Copy", self._copy_results)
        self.copy_button.setEnabled(False)
        actions = make_row(STRETCH, self.copy_button, make_button("Close", self.close))
        layout = make_column(
            self.summary_label, make_scroll_area(self.result_list, is_focusable=True), actions
        )
        layout.setContentsMargins(*MARGINS_PX)
        self.setLayout(layout)
        pool = ThreadPoolExecutor(max_workers=1)
        self._future = pool.submit(api.doctor)
        pool.shutdown(wait=False)
        self._timer = QTimer(self, interval=_POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._poll_results)
        self._timer.start()

    def _poll_results(self) -> None:
        if not self._future.done():
            return
        self._timer.stop()
        results = self._future.result()
        self.result_list.set_entries(
            [(result.ok, result.name, result.detail) for result in results]
        )
        if failed_names := [result.name for result in results if result.required and not result.ok]:
            self.summary_label.setText(
                f"gazewave cannot run until these are fixed: {format_list(failed_names)}."
            )
        elif all(result.ok for result in results):
            self.summary_label.setText("gazewave can run on this computer.")
        else:
            self.summary_label.setText(
                "gazewave can run on this computer. Items marked ✗ are optional features."
            )
        self.copy_button.setEnabled(True)

    def _copy_results(self) -> None:
        QGuiApplication.clipboard().setText(
            "\n".join(result.text for result in self._future.result())
        )
