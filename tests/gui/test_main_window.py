import json
import logging
import sys
from contextlib import closing
from functools import partial

import pytest
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QPushButton

from gazewave import api
from gazewave.core.logs import configure_logging, get_log_path
from gazewave.gui.command_line import quote_for_windows
from gazewave.gui.diagnostics_dialog import DiagnosticsDialog
from gazewave.gui.keyboard import FocusRing
from gazewave.gui.log_dialog import LogDialog
from gazewave.gui.manual_window import ManualWindow
from gazewave.gui.widgets import make_button
from gazewave.study.lock import lock_for_session, write_session_address
from gazewave.workflows.diagnostics import DiagnosticResult
from gui_driver import choose_file, click_widget, go_to_page, open_window, wait_for_gui
from synthetic_scanpaths import make_entries, write_json_file


def answer_next_dialog(action):
    """Call `action` with the next modal dialog."""
    QTimer.singleShot(0, lambda: action(QApplication.activeModalWidget()))


def test_error_bar_uncaught_exception_is_shown_with_traceback(qtbot):
    with qtbot.captureExceptions() as forwarded_errors:
        hook, window = sys.excepthook, open_window(qtbot)
        make_button("", lambda: 1 / 0).click()
        assert (
            window.error_bar.isVisible() and "ZeroDivisionError" in window.error_bar.notice.text()
        )
        click_widget(qtbot, window.error_bar.copy_button)
        assert "1 / 0" in QGuiApplication.clipboard().text()
        window.close()
        assert sys.excepthook is hook and len(forwarded_errors) == 1


def test_help_menu_log_file_has_tracebacks_without_error_text(qtbot, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(logger := logging.getLogger("gazewave"), "handlers", [])
    configure_logging()
    with qtbot.captureExceptions(), closing(logger.handlers[0]):
        window = open_window(qtbot)
        make_button("", partial(int, "P-secret")).click()
        window.welcome_page.open_study(tmp_path / "P-secret", window.welcome_page.notice)
        window.log_action.trigger()
        dialog = window.findChild(LogDialog)
        log = dialog.text_edit.toPlainText()
        assert str(get_log_path()) in dialog.path_label.text()
        window.close()
    assert "Uncaught exception in the GUI\nValueError" in log and "in open_study" in log
    assert "P-secret" not in log


def test_recent_studies_reopen_and_drop_missing_directory(qtbot, study):
    open_window(qtbot, study).close()

    def reopen_first_recent_study():
        window = open_window(qtbot)
        assert window.welcome_page.recent_list.item(0).text().startswith("étude one")
        window.welcome_page.recent_list.setCurrentRow(0)
        qtbot.keyClick(window.welcome_page.recent_list, Qt.Key.Key_Return)
        return window

    assert reopen_first_recent_study().windowTitle() == "étude one – gazewave"
    study.root.rename(study.root.with_name("elsewhere"))
    welcome = reopen_first_recent_study().welcome_page
    assert "no longer exists" in welcome.notice.text()
    assert not welcome.recent_list.findItems(str(study.root.parent), Qt.MatchFlag.MatchContains)


def test_new_study_dialog_suggests_unused_name_in_documents(qtbot, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DOCUMENTS_DIR", str(tmp_path))
    (tmp_path / "my-study").mkdir()
    window = open_window(qtbot)
    answer_next_dialog(lambda dialog: dialog.accept())
    click_widget(qtbot, window.welcome_page.new_button)
    assert (tmp_path / "my-study_02" / "study.toml").exists()


def test_settings_dialog_inconsistent_values_save_nothing(qtbot, study):
    window, outcomes = open_window(qtbot, study), []

    def edit_settings(dialog):
        dialog.forms["limits"].fields["impedance_kohm"].set_value(30)
        for highpass_hz in (40, 1):
            dialog.forms["analysis"].fields["highpass_hz"].set_value(highpass_hz)
            dialog.save_button.click()
            outcomes.append((dialog.notice.text(), api.open_study(study.root).settings))

    answer_next_dialog(edit_settings)
    window.settings_action.trigger()
    (error_text, rejected_state), (_, saved_state) = outcomes
    assert "must be below" in error_text and rejected_state == study.settings
    assert (saved_state.limits.impedance_kohm, saved_state.analysis.highpass_hz) == (30, 1)


def test_rig_panel_unsaved_edits_survive_saving_other_section(qtbot, study):
    window = open_window(qtbot, study)
    rig = go_to_page(qtbot, window, "Session").setup.rig
    rig.screen_form.fields["distance_cm"].set_value(83)
    api.change_settings(study, "analysis", {"lowpass_hz": 30})
    go_to_page(qtbot, window, "Study")
    go_to_page(qtbot, window, "Session")
    click_widget(qtbot, rig.save_button)
    assert api.open_study(study).settings.screen.distance_cm == 83


def test_withdrawal_and_diagnostics_during_session_are_refused(qtbot, study, tmp_path):
    api.import_files(study, write_json_file(tmp_path / "theirs.json", make_entries()))
    window = open_window(qtbot, study)
    page = window.pages["Study"]
    with lock_for_session(study.root):
        write_session_address(study.root, '{"port": 0}')
        for action in (page.tables.withdraw_button.click, window.diagnostics_action.trigger):
            page.notice.show_message("")
            action()
            assert "A session is running" in page.notice.text()
    assert not window.findChild(DiagnosticsDialog)


def test_help_menu_opens_manual_and_diagnostics(qtbot, monkeypatch):
    window = open_window(qtbot)
    window.tutorial_action.trigger()
    browser = window.findChild(ManualWindow).browser
    assert browser.toPlainText().startswith("A first study")
    browser.open_page("README.md#manual")
    assert browser.verticalScrollBar().value() > 0

    monkeypatch.setattr(
        api, "doctor", lambda: [DiagnosticResult("LSL", False, "<b>shut", required=True)]
    )
    window.diagnostics_action.trigger()
    dialog = window.findChild(DiagnosticsDialog)
    wait_for_gui(qtbot, dialog.copy_button.isEnabled)
    assert "until these are fixed: LSL" in dialog.summary_label.text()
    assert dialog.result_list.entries == [(False, "LSL", "<b>shut")]


def test_tab_key_visits_every_button_in_layout_order_with_focus_ring(qtbot, study):
    window = open_window(qtbot, study)
    page = go_to_page(qtbot, window, "Session")
    page.setup.protocol.protocol_combo.setCurrentText("atari")
    with qtbot.waitActive(window):
        window.activateWindow()

    def collect_tab_stops():
        window.navigation.setFocus()
        stops = []
        while window.navigation not in stops:
            qtbot.keyClick(window.focusWidget(), Qt.Key.Key_Tab)
            assert window.focusWidget() not in stops
            stops.append(window.focusWidget())
            rings = [ring for ring in window.findChildren(FocusRing) if ring.isVisible()]
            assert [ring.parent() for ring in rings] == stops[-1:]
        buttons = window.findChildren(QPushButton)
        assert {b for b in buttons if b.isVisible() and b.isEnabled()} <= set(stops)
        return stops

    stops = collect_tab_stops()
    ordered_fields = (
        page.setup.protocol.form.fields["trials"],
        page.setup.rig.device_form.fields["eeg"],
    )
    assert (
        stops.index(ordered_fields[0])
        < stops.index(ordered_fields[1])
        < stops.index(window.copy_button)
    )
    train_page = go_to_page(qtbot, window, "Train")
    assert train_page.tabs.tabBar() in collect_tab_stops()


def test_study_page_withdrawn_subject_is_absent_from_export(qtbot, study, tmp_path):
    api.import_files(
        study.root,
        [write_json_file(tmp_path / "theirs.json", make_entries())],
        {"consent_to_share": True},
    )
    page = open_window(qtbot, study).pages["Study"]

    def confirm_withdrawal():
        if question := QApplication.activeModalWidget():
            next(b for b in question.findChildren(QPushButton) if "Remove" in b.text()).click()

    def enter_subject_id(dialog):
        dialog.setTextValue("2")
        dialog.accept()
        QTimer.singleShot(100, confirm_withdrawal)

    answer_next_dialog(enter_subject_id)
    click_widget(qtbot, page.tables.withdraw_button)
    choose_file(qtbot, page.export_actions["scanpaths"], output_path := tmp_path / "left.json")
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert {str(trial["subject"]) for trial in json.loads(output_path.read_text())} == {"1", "3"}


def test_review_page_creates_missing_quality_report(qtbot, demo):
    recording = demo.list_recordings()[0]
    if (verdict_path := recording.directory / "verdict.json").exists():
        verdict_path.chmod(0o644)
        verdict_path.unlink()
    page = go_to_page(qtbot, open_window(qtbot, demo), "Review")
    page.tabs.setCurrentWidget(page.recording_panel)
    click_widget(qtbot, page.recording_panel.report_button)
    assert page.recording_panel.verdict_label.text().endswith(recording.read_verdict().label)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (r"C:\Études\one", r"C:\Études\one"),
        (r"C:\R&D\my study", r'"C:\R&D\my study"'),
        ("leave_out=1,2", '"leave_out=1,2"'),
        ("", '""'),
        ("--reason=it's $(calc)", "'--reason=it''s $(calc)'"),
    ],
)
def test_quote_for_windows_prevents_shell_expansion(argument, expected):
    assert quote_for_windows(argument) == expected
