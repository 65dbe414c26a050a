"""The session setup: participant, protocol and rig (the screen and the recording devices)."""

from PySide6.QtWidgets import QWidget

from gazewave.gui.layouts import (
    DOMINANT_STRETCH,
    SIDEBAR_SPACING_PX,
    make_column,
    make_panel,
    make_row,
    make_scroll_area,
)
from gazewave.gui.page import Workspace
from gazewave.gui.session.participant_panel import ParticipantPanel
from gazewave.gui.session.protocol_panel import ProtocolPanel
from gazewave.gui.session.rig_panel import RigPanel
from gazewave.gui.widgets import Notice, make_label

_MAX_COLUMN_WIDTH_PX = 580


class SessionSetup(QWidget):
    """The three scrollable columns that are shown before the devices are connected."""

    def __init__(self, workspace: Workspace, notice: Notice) -> None:
        super().__init__()
        self.participant = ParticipantPanel(workspace, notice)
        self.protocol = ProtocolPanel(workspace, notice)
        self.rig = RigPanel(workspace, notice)
        self.protocol.data_created.connect(self.participant.refresh)
        panels = {"Participant": self.participant, "Protocol": self.protocol, "Rig": self.rig}
        layout = make_row()
        for title, widget in panels.items():
            column_panel = make_panel(
                make_column(make_label(title, "heading"), make_scroll_area(widget))
            )
            column_panel.setMaximumWidth(_MAX_COLUMN_WIDTH_PX)
            layout.addWidget(column_panel, DOMINANT_STRETCH)
        layout.addStretch(1)
        layout.setSpacing(SIDEBAR_SPACING_PX)
        self.setLayout(layout)

    def refresh(self) -> None:
        """Reload all three columns from the study."""
        for widget in (self.participant, self.protocol, self.rig):
            widget.refresh()
