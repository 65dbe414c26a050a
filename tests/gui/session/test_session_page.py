import subprocess
import sys

import pytest
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from gazewave import api
from gazewave.session.status import SessionState
from gui_driver import click_widget, go_to_page, open_window, wait_for_gui
from lab_devices import FakeGp3Server
from recording_assertions import assert_recording_complete, load_markers
from sessions import find_process, wait_for_end, wait_for_slide, wait_for_status

pytestmark = pytest.mark.real_time("public")

SHORT_SETTINGS = {"trials": 3, "practice_trials": 0, "slide_s": 1.6, "gap_s": 1.0}


@pytest.fixture(autouse=True)
def _stop_remaining_session(study):
    yield
    if session := api.attach_session(study.root):
        session.send("stop")
        session.wait(timeout_s=60)


def start_session(study, **settings):
    session = api.connect_session(
        study.root, "01", simulate=True, settings=SHORT_SETTINGS | settings
    )
    session.do("start")
    return session


_START_SESSION_SCRIPT = """
import sys
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from gazewave import api
from gazewave.gui.main_window import MainWindow
application, window = QApplication(), MainWindow(api.open_study(sys.argv[1]))
window.show()
window.show_page("Session")
page = window.pages["Session"]
page.connect_button.click()
timer, panel = QTimer(interval=200), page.view.check_panel
timer.timeout.connect(lambda: panel.isVisible() and panel.start_button.click())
timer.start()
application.exec()
"""


def test_second_window_is_read_only_until_first_is_killed(qtbot, study):
    api.add_participant(study.root, "01", simulated=True)
    api.change_settings(study.root, "stroop", SHORT_SETTINGS | {"trials": 8})
    command = [sys.executable, "-c", _START_SESSION_SCRIPT, study.root]
    with subprocess.Popen(command) as first_gui:
        try:
            wait_for_gui(qtbot, lambda: (study.root / ".session.json").exists())
            session = api.attach_session(study.root)
            wait_for_status(session, lambda status: status.last_shown)
            closed_window, second_window = open_window(qtbot, study), open_window(qtbot, study)
            page = second_window.pages["Session"]
            wait_for_gui(qtbot, lambda: "Another window controls" in page.view.notice.text())
            assert not page.view.stop_button.isEnabled()
            closed_window.close()
            wait_for_gui(qtbot, lambda: len(page.view.live.mirror.gaze_point.data))
        finally:
            first_gui.kill()
    wait_for_gui(qtbot, page.view.stop_button.isEnabled)
    click_widget(qtbot, page.view.run_panel.quick_note_buttons["Coughed"])
    wait_for_gui(qtbot, page.verdict_panel.isVisible)

    directory = wait_for_end(session).recording
    assert_recording_complete(directory)
    assert [marker["trial"] for marker in load_markers(directory, "slide_on")] == list(range(1, 9))
    assert [marker["text"] for marker in load_markers(directory, "note")] == ["Coughed"]


def test_stop_needs_confirmation_and_rerun_completes_remaining_trials(qtbot, study):
    session = start_session(study)
    page = open_window(qtbot, study).pages["Session"]
    wait_for_gui(qtbot, lambda: page.view.run_panel.repeat_button.text() == "Repeat trial 1")
    click_widget(qtbot, page.view.run_panel.pause_button)
    wait_for_gui(qtbot, lambda: page.view.run_panel.pause_button.text() == "Resume")
    click_widget(qtbot, page.view.stop_button)
    assert page.view.stop_button.text() == "Really stop?"
    qtbot.wait(300)
    assert session.status.state is SessionState.PAUSED
    click_widget(qtbot, page.view.stop_button)
    wait_for_gui(
        qtbot,
        lambda: (
            page.verdict_panel.rerun_button.isVisible()
            and page.verdict_panel.rerun_button.isEnabled()
        ),
    )
    assert page.verdict_panel.result_label.text().endswith("Repeat")
    assert page.verdict_panel.rerun_button.text() == "Rerun 2 bad trials"
    assert page.rerun_button.text() == "Rerun 2 bad trials of run 1"

    click_widget(qtbot, page.verdict_panel.rerun_button)
    wait_for_gui(
        qtbot,
        lambda: (
            page.view.check_panel.isVisible() and page.view.check_panel.start_button.isEnabled()
        ),
    )
    click_widget(qtbot, page.view.check_panel.start_button)
    wait_for_gui(
        qtbot,
        lambda: (
            page.verdict_panel.isVisible() and page.verdict_panel.next_session_button.isEnabled()
        ),
    )
    assert "which makes 3 of 3 in all" in page.verdict_panel.finding_list.entries[0][2]


def test_session_alarm_is_visible_on_other_pages(qtbot, study):
    session = start_session(study, trials=20)
    wait_for_slide(session, "trial 1")
    window = open_window(qtbot, study)
    page = go_to_page(qtbot, window, "Study")
    assert page.recording_table.get_row_texts(0)[4] == "being recorded"
    session.do("fault", "eeg freeze")
    wait_for_gui(qtbot, window.alarm_notice.isVisible)
    assert "g.Nautilus" in window.alarm_notice.text()
    find_process("supervisor").kill()
    wait_for_gui(qtbot, lambda: "supervisor ended unexpectedly" in window.alarm_notice.text())
    assert page.recording_table.get_row_texts(0)[4] == "interrupted"


def test_real_session_saves_setup_requires_reason_and_blocks_keys_in_gui(qtbot, study):
    window = open_window(qtbot, study)
    page = go_to_page(qtbot, window, "Session")
    click_widget(qtbot, page.setup.participant.add_button)
    for form, values in (
        (page.setup.participant.screening_form, {"consent": True, "age_years": 31}),
        (page.setup.rig.screen_form, {"width_cm": 40, "height_cm": 22.5, "distance_cm": 60}),
        (page.setup.rig.device_form, {"eeg": "none", "gp3_port": FakeGp3Server().port}),
    ):
        for name, value in values.items():
            form.fields[name].set_value(value)
    click_widget(qtbot, page.connect_button)
    check_panel = page.view.check_panel
    wait_for_gui(qtbot, check_panel.reason_edit.isVisible)
    saved_study = api.open_study(study.root)
    assert (saved_study.settings.screen.measured, saved_study.settings.rig.eeg) == (True, "none")
    assert saved_study.participants.find("01").screening.age_years == 31
    assert (True, "Consent", "Given.") in check_panel.check_list.entries
    assert (check_panel.start_button.text(), check_panel.start_button.isEnabled()) == (
        "Start anyway",
        False,
    )
    qtbot.keyClicks(check_panel.reason_edit, "A pilot")
    click_widget(qtbot, check_panel.start_button)
    wait_for_gui(qtbot, page.view.run_panel.space_button.isEnabled)
    assert not page.view.run_panel.note_edit.isEnabled()

    # The GUI's Stop button has the focus when the participant presses Space.
    wait_for_gui(qtbot, lambda: page.session.status.waits_for_space)
    subprocess.run(["xdotool", "windowfocus", str(window.winId())], check=True)
    page.view.stop_button.setFocus()
    qtbot.wait(300)
    subprocess.run(["xdotool", "key", "space"], check=True)
    wait_for_gui(qtbot, lambda: not page.session.status.waits_for_space)
    qtbot.wait(300)
    assert page.view.stop_button.text() == "Stop"
    assert saved_study.list_recordings()[0].record.reason == "A pilot"


def test_participant_panel_withdraws_only_after_confirmation(qtbot, demo):
    page = go_to_page(qtbot, open_window(qtbot, demo), "Session")

    def click_dialog_button(text):
        question = QApplication.activeModalWidget()
        # Click first, since a failed assertion would leave the modal dialog open.
        next(button for button in question.buttons() if text in button.text()).click()
        assert "Withdrawing sub-sim03 permanently removes" in question.text()

    for text, remaining_count in (("Cancel", 3), ("Remove", 2)):
        QTimer.singleShot(500, lambda text=text: click_dialog_button(text))
        click_widget(qtbot, page.setup.participant.withdraw_button)
        assert (
            len(demo.list_recordings())
            == page.setup.participant.participant_combo.count()
            == remaining_count
        )
