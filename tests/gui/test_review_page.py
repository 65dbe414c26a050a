import shlex

import numpy as np
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication

from derived import read_rows
from gazewave import api
from gazewave.cli.main import main
from gui_driver import choose_file, click_widget, go_to_page, open_window, wait_for_gui
from paired_files import write_gaze_table
from synthetic_erp import import_fif, make_raw


def drop_files(window, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(path) for path in paths])
    actions = Qt.DropAction.MoveAction | Qt.DropAction.CopyAction
    button_and_modifier = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.ShiftModifier
    for event_type in (QDragEnterEvent, QDropEvent):
        event = event_type(QPointF(400, 300), actions, data, *button_and_modifier)
        QApplication.sendEvent(window, event)
        assert event.isAccepted()
    assert event.dropAction() == Qt.DropAction.CopyAction


def test_review_page_decision_requires_reason_and_is_applied(qtbot, demo):
    window = open_window(qtbot, demo)
    page = go_to_page(qtbot, window, "Review")
    timeline, channels = page.timeline, page.panels["channel"]
    assert not page.apply_button.isVisible() and "simulated" in page.recording_combo.currentText()
    channels.table.selectRow(next(n for n, i in enumerate(channels.items) if i.name == "Oz"))
    assert "Oz" in [name for _, name in timeline.plots["eeg"].getAxis("left")._tickLevels[0]]
    click_widget(qtbot, channels.buttons["reject"])
    assert "Give a reason" in page.notice.text()
    qtbot.keyClicks(channels.reason_edit, "-Lead came off")
    click_widget(qtbot, channels.buttons["reject"])
    assert channels.table.get_row_texts(channels.table.currentRow())[2] == "✗ bad, not yet applied"
    assert main(shlex.split(window.command_edit.text())[1:]) == 0
    click_widget(qtbot, page.apply_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert channels.table.get_row_texts(channels.table.currentRow())[2] == "✗ bad, overridden"
    assert (
        np.isfinite(timeline.curves["bad"].yData).sum() > 500 and not page.apply_button.isVisible()
    )


def test_accept_after_exclude_keeps_the_exclusion(qtbot, demo):
    page = go_to_page(qtbot, open_window(qtbot, demo), "Review")
    for panel in page.panels.values():
        page.tabs.setCurrentWidget(panel)
        panel.table.selectRow(next(n for n, item in enumerate(panel.items) if not item.rejected))
        qtbot.keyClicks(panel.reason_edit, "Artifact")
        click_widget(qtbot, panel.buttons["reject"])
        click_widget(qtbot, panel.buttons["accept"])
        assert panel.selected_item.will_be_rejected
        assert "Review reason: Artifact" in panel.finding_label.text()


def test_study_page_with_rejected_epochs_shows_the_count_kept(qtbot, study, tmp_path):
    import_fif(study, tmp_path, make_raw(["go", "stop"] * 6, bad_trial_indices=range(5)))
    api.preprocess(study.root)
    window = open_window(qtbot, study)
    trials = go_to_page(qtbot, window, "Review").panels["trial"].table
    assert [trials.get_row_texts(row)[2] for row in (4, 5)] == ["used, no epoch", "used"]
    recordings = go_to_page(qtbot, window, "Study").recording_table
    assert recordings.get_row_texts(0)[-3:-1] == ["12 of 12", "7 of 12"]


def test_timeline_blink_is_aligned_in_eeg_component_and_gaze(qtbot, shared_demo):
    page = go_to_page(qtbot, open_window(qtbot, shared_demo), "Review")
    timeline, components = page.timeline, page.panels["component"]
    page.tabs.setCurrentWidget(components)
    components.table.selectRow(
        next(n for n, i in enumerate(components.items) if "blink" in i.about)
    )
    events = read_rows(
        shared_demo.get_derivatives_directory(shared_demo.list_recordings()[0]) / "eye_events.tsv"
    )
    blink = [row for row in events if row["kind"] == "blink"][5]
    timeline.span_combo.setCurrentText("5 s")
    timeline.scroll_to_time(float(blink["recording_onset_s"]))
    middle_s = float(blink["recording_onset_s"]) + float(blink["duration_s"]) / 2 - 1000
    for name in ("before", "component"):
        time_s, values = timeline.curves[name].getData()
        is_near = np.abs(time_s - middle_s) < 0.5
        assert abs(time_s[is_near][values[is_near].argmax()] - middle_s) < 0.06
    time_s, y_px = timeline.curves["y"].getData()
    assert np.isnan(y_px[np.abs(time_s - middle_s) < 0.03]).all()


def test_dropped_files_are_previewed_imported_reviewed_and_exported(qtbot, study, tmp_path):
    window = open_window(qtbot, study)
    assert "no recording" in go_to_page(qtbot, window, "Review").status_label.text()
    (tmp_path / "letter.doc").write_text("words")
    drop_files(window, tmp_path / "letter.doc")
    page = window.pages["Study"]
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "letter.doc is in no format" in page.notice.text()

    drop_files(window, write_gaze_table(tmp_path / "a.csv"))
    wait_for_gui(qtbot, lambda: not page.is_busy)
    panel = page.import_panel
    assert (
        "1,250 samples at 250 Hz" in panel.preview_text.toPlainText() and study.list_sources() == []
    )
    qtbot.keyClicks(panel.fields["participant"], "P4")
    panel.consent_buttons["yes"].click()
    for text in ("Preview again", "Import"):
        assert panel.submit_button.text() == text and study.list_sources() == []
        click_widget(qtbot, panel.submit_button)
        wait_for_gui(qtbot, lambda: not page.is_busy)
    assert page.recording_table.get_row_texts(0)[0] == "sub-P4"

    click_widget(qtbot, page.review_button)
    review = window.pages["Review"]
    click_widget(qtbot, review.apply_button)
    wait_for_gui(qtbot, lambda: not review.is_busy)
    assert len(review.timeline.curves["x"].yData) > 1000
    assert not review.timeline.plots["eeg"].isVisible()
    go_to_page(qtbot, window, "Study")
    choose_file(qtbot, page.export_actions["tables"], tmp_path / "tables")
    wait_for_gui(qtbot, lambda: "Wrote" in page.notice.text())
    assert len(read_rows(tmp_path / "tables/fixations.tsv")) == 10
    assert api.plan_withdrawal(study.root, "P4").dependent_outputs[0].path.name == "tables"
