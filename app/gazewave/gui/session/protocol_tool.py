"""The base class of a protocol's additional controls in the session setup."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from gazewave.gui.job_bar import PageJobBar
from gazewave.gui.page import Workspace
from gazewave.gui.settings_form import SettingsForm
from gazewave.gui.widgets import Notice


class ProtocolTool(QWidget):
    """A panel below `protocol_form`, registered in `gui.registry.PROTOCOL_TOOLS`."""

    # Emitted when the tool has added participants or recordings to the study.
    data_created = Signal()

    def __init__(self, workspace: Workspace, notice: Notice, protocol_form: SettingsForm) -> None:
        super().__init__()
        self._workspace = workspace
        self._notice = notice
        self._protocol_form = protocol_form
        self.job_bar = PageJobBar(notice, workspace.study.get_log_path("jobs"))
