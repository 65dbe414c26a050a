import shlex
import threading

import av
import numpy as np
import psutil
import pytest
from PySide6.QtCore import Qt

from gazewave import api
from gazewave.models.run_directory import RunState, ScanpathRun
from gui_driver import choose_file, click_widget, go_to_page, open_window, wait_for_gui
from recording_assertions import SHORT_SESSION_SETTINGS, assert_recording_complete, load_markers
from synthetic_scanpaths import make_entries, write_json_file

pytestmark = pytest.mark.real_time("public")


def test_gui_workflow_from_new_study_to_exports_and_moved_study(qtbot, tmp_path):
    threads, children = set(threading.enumerate()), set(psutil.Process().children(recursive=True))
    window, root = open_window(qtbot), tmp_path / "first study"
    choose_file(qtbot, window.welcome_page.new_button, root)
    study_page = window.pages["Study"]
    assert study_page.next_step_button.text() == "Run a session"
    click_widget(qtbot, study_page.next_step_button)

    _record_session(qtbot, window.pages["Session"])
    assert shlex.split(window.command_edit.text())[:5] == [
        "gazewave",
        "run",
        str(root),
        "--participant",
        "P7",
    ]
    (recording,) = api.open_study(root).list_recordings()
    assert_recording_complete(recording.directory)
    assert sum(marker["event"] == "slide_on" for marker in load_markers(recording.directory)) == 5

    click_widget(qtbot, window.pages["Session"].verdict_panel.preprocess_button)
    wait_for_gui(qtbot, lambda: not study_page.is_busy)
    cells = study_page.recording_table.get_row_texts(0)
    assert (cells[0], cells[1], cells[4]) == ("sub-P7", "simulated", "complete")
    assert cells[-1].startswith("Done.")
    assert int(cells[6]) + int(cells[7]) == SHORT_SESSION_SETTINGS["trials"]
    click_widget(qtbot, study_page.next_step_button)

    _train_model(qtbot, window, ScanpathRun(root / "training" / "irl-eeg_01"))
    click_widget(qtbot, window.pages["Train"].replay_button)
    _check_replay(qtbot, window.pages["Replay"])

    assert go_to_page(qtbot, window, "Train").run_list.item(0).text() == "irl-eeg_01, finished"

    _record_with_unplugged_tracker(qtbot, go_to_page(qtbot, window, "Session"))
    click_widget(qtbot, window.pages["Session"].verdict_panel.preprocess_button)
    wait_for_gui(qtbot, lambda: not study_page.is_busy)
    _exclude_trial(qtbot, go_to_page(qtbot, window, "Review"))
    _import_file(
        qtbot,
        go_to_page(qtbot, window, "Study"),
        write_json_file(tmp_path / "theirs.json", make_entries()),
    )
    _export_bids(qtbot, study_page, tmp_path / "bids")
    _compare_models(qtbot, go_to_page(qtbot, window, "Compare"), tmp_path / "figure.svg")
    window.close()

    moved_root = root.rename(tmp_path / "Études à Zürich")
    window = open_window(qtbot)
    choose_file(qtbot, window.welcome_page.open_button, moved_root)
    recordings = window.pages["Study"].recording_table
    assert [recordings.get_row_texts(row_index)[-3] for row_index in (0, 1)] == ["4 of 4", "1 of 2"]
    assert api.open_study(moved_root).settings.screen.distance_cm == 60
    _export_video(qtbot, go_to_page(qtbot, window, "Replay"), tmp_path / "replay.mp4")
    window.close()
    wait_for_gui(qtbot, lambda: set(threading.enumerate()) <= threads, timeout_s=10)
    assert set(psutil.Process().children(recursive=True)) <= children


def _record_session(qtbot, page):
    participant_panel, view = page.setup.participant, page.view
    page.setup.rig.screen_form.fields["distance_cm"].setValue(60)
    click_widget(qtbot, page.setup.rig.save_button)
    qtbot.keyClicks(participant_panel.new_id_edit, "P7")
    participant_panel.simulated_checkbox.click()
    click_widget(qtbot, participant_panel.add_button)
    for name, value in SHORT_SESSION_SETTINGS.items():
        page.setup.protocol.form.fields[name].setValue(value)
    click_widget(qtbot, page.connect_button)
    wait_for_gui(qtbot, view.check_panel.prepare_button.isVisible)
    wait_for_gui(qtbot, lambda: len(view.live.eeg.traces.time_s) > 100)
    click_widget(qtbot, view.check_panel.prepare_button)
    wait_for_gui(qtbot, view.quality.validation.isVisible)
    wait_for_gui(
        qtbot, lambda: view.quality.validation.path and view.check_panel.start_button.isEnabled()
    )
    assert (True, "EEG signal", "All 64 channels are good.") in view.check_panel.check_list.entries
    click_widget(qtbot, view.check_panel.start_button)

    # The mirror shows a stimulus, and the gaze point moves to one of its response buttons.
    def is_gaze_on_button():
        image_path, y_px = view.live.mirror.image_path, view.live.mirror.gaze_point.getData()[1]
        return image_path and "-in-" in image_path.name and len(y_px) and abs(y_px[0] - 160) > 100

    wait_for_gui(qtbot, is_gaze_on_button)
    wait_for_gui(
        qtbot,
        lambda: page.verdict_panel.isVisible() and page.verdict_panel.preprocess_button.isEnabled(),
    )
    assert page.verdict_panel.result_label.text().endswith("Usable")
    assert "4 of 4 simulated trials are good" in page.verdict_panel.finding_list.entries[0][2]


def _train_model(qtbot, window, run):
    page = window.pages["Train"]
    assert page.form.dataset_combo.currentText() == "simulated, 4 trials"
    page.form.current_form.model_combo.setCurrentText("irl-eeg")
    page.form.current_form.epoch_box.setValue(24)
    click_widget(qtbot, page.train_button)
    wait_for_gui(qtbot, lambda: "left" in page.job_bar.status_label.text())
    wait_for_gui(qtbot, lambda: page.run_views["scanpath"].curves.lines["reward"].xData is not None)
    click_widget(qtbot, page.job_bar.cancel_button)
    wait_for_gui(qtbot, page.resume_button.isVisible)
    assert run.state is RunState.STOPPED
    assert 0 < len(run.read_log()) < 24
    click_widget(qtbot, page.resume_button)
    wait_for_gui(qtbot, page.replay_button.isVisible)
    assert list(page.run_views["scanpath"].curves.lines["training_mismatch"].xData) == list(
        range(1, 25)
    )
    assert "Trained on, 1 simulated participant, 4 trials" in page.description_label.text()


def _check_replay(qtbot, page):
    human, model = (view.layers[0] for view in page.views)
    assert (human.is_predicted, model.is_predicted) == (False, True)
    assert (model.scanpath.x_px[0], model.scanpath.y_px[0]) == (
        human.scanpath.x_px[0],
        human.scanpath.y_px[0],
    )
    assert page.views[0].caption == "● Simulated participant P7"
    assert page.score_table.get_row_texts(0)[1] == str(len(human.scanpath))
    assert page.score_table.get_row_texts(1)[1] == str(len(model.scanpath))

    final_image = page.views[0].grab().toImage()
    page.player.speed_combo.setCurrentText("0.5×")
    click_widget(qtbot, page.player.play_button)
    wait_for_gui(qtbot, lambda: 100 < page.views[1].time_ms < 1500)
    click_widget(qtbot, page.player.play_button)
    paused_ms = page.views[0].time_ms
    qtbot.wait(100)
    assert page.views[0].time_ms == paused_ms
    qtbot.keyClick(page.player.slider, Qt.Key.Key_Home)
    assert human.compute_elapsed_ms(page.views[0].time_ms) == [0]
    assert page.views[0].grab().toImage() != final_image
    qtbot.keyClick(page.player.slider, Qt.Key.Key_End)
    np.testing.assert_allclose(
        human.compute_elapsed_ms(page.views[0].time_ms), human.scanpath.duration_ms
    )

    page.layout_combo.setCurrentText("Overlaid")
    assert not page.views[1].isVisible()
    assert [layer.is_predicted for layer in page.views[0].layers] == [False, True]


def _record_with_unplugged_tracker(qtbot, page):
    click_widget(qtbot, page.verdict_panel.next_session_button)
    qtbot.keyClicks(page.setup.participant.new_id_edit, "P8")
    click_widget(qtbot, page.setup.participant.add_button)
    for name, value in {"trials": 2, "practice_trials": 0}.items():
        page.setup.protocol.form.fields[name].setValue(value)
    click_widget(qtbot, page.connect_button)
    view, plug_button = page.view, page.view.run_panel.plug_buttons["gaze"]
    wait_for_gui(
        qtbot, lambda: view.check_panel.isVisible() and view.check_panel.start_button.isEnabled()
    )
    click_widget(qtbot, view.check_panel.start_button)
    wait_for_gui(qtbot, lambda: view.run_panel.skip_button.text() == "Skip trial 1")
    click_widget(qtbot, plug_button)
    wait_for_gui(qtbot, lambda: "Still being recorded: EEG" in view.notice.text())
    assert plug_button.text() == "Plug in tracker"
    click_widget(qtbot, plug_button)
    wait_for_gui(
        qtbot,
        lambda: page.verdict_panel.isVisible() and page.verdict_panel.preprocess_button.isEnabled(),
    )
    assert "2 of 2 simulated trials are good" in page.verdict_panel.finding_list.entries[0][2]


def _exclude_trial(qtbot, page):
    page.recording_combo.setCurrentIndex(1)
    assert page.recording_panel.verdict_label.text() == "Quality report: Usable"
    page.tabs.setCurrentWidget(trials := page.panels["trial"])
    qtbot.keyClicks(trials.reason_edit, "Sneezed")
    click_widget(qtbot, trials.buttons["reject"])
    assert trials.table.get_row_texts(0)[2] == "✗ excluded, not yet applied"


def _import_file(qtbot, page, file):
    choose_file(qtbot, page.import_files_button, file)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    click_widget(qtbot, page.import_panel.submit_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert page.scanpath_table.get_row_texts(0)[:3] == [file.name, "12", "3"]


def _export_bids(qtbot, page, output_directory):
    page.exporter.simulated_action.setChecked(True)
    choose_file(qtbot, page.export_actions["bids"], output_directory)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "All of it is simulated" in page.notice.text()
    assert sorted(path.name for path in output_directory.glob("sub-*")) == ["sub-P7", "sub-P8"]


def _compare_models(qtbot, page, output_path):
    assert page.dataset_combo.currentText() == "imported, 12 trials"
    click_widget(qtbot, page.cross_validate_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    names = [page.table.get_row_texts(row_index)[0] for row_index in range(page.table.rowCount())]
    assert names == ["human consistency", "scanpath", "markov", "density"]
    choose_file(qtbot, page.export_actions["svg"], output_path)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "Fixations after the first" in output_path.read_text(encoding="utf-8")


def _export_video(qtbot, page, output_path):
    assert [view.layers[0].is_predicted for view in page.views] == [False, True]
    page.player.speed_combo.setCurrentText("4×")
    choose_file(qtbot, page.export_actions["mp4"], output_path)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    with av.open(output_path) as video:
        assert video.streams.video[0].frames > 10
