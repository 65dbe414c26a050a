import pytest

from gazewave.gui.session.run_panel import RunPanel
from gazewave.session.status import SessionState, SessionStatus


@pytest.mark.parametrize(
    ("optional_streams", "at_fault", "is_offered"),
    [
        (["eeg"], ["gaze"], False),
        (["eeg"], ["eeg"], True),
        (["eeg"], ["eeg", "gaze"], False),
        (["eeg", "gaze"], ["gaze"], True),
        (["eeg", "gaze"], ["eeg", "recorder"], False),
    ],
)
def test_waive_button_is_offered_only_if_session_accepts_it(
    qtbot, optional_streams, at_fault, is_offered
):
    panel = RunPanel(lambda command, text: None)
    qtbot.addWidget(panel)
    status = SessionStatus(
        participant="01",
        simulated=True,
        protocol="stroop",
        state=SessionState.PAUSED,
        optional_streams=optional_streams,
        at_fault=at_fault,
    )
    panel.show_status(status)
    assert panel.waive_button.isVisibleTo(panel) == is_offered
