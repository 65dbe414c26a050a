from gui_driver import choose_file, click_widget, go_to_page, open_window, wait_for_gui
from synthetic_scanpaths import make_entries, write_json_file


def test_pages_empty_study_show_next_step(qtbot, study):
    window = open_window(qtbot, study)
    session = go_to_page(qtbot, window, "Session")
    click_widget(qtbot, session.connect_button)
    assert "Add a participant first" in session.notice.text()
    train = go_to_page(qtbot, window, "Train")
    assert not train.train_button.isEnabled()
    assert "Run a session" in train.description_label.text()
    assert not go_to_page(qtbot, window, "Replay").player.isVisible()


def test_import_reports_invalid_file_and_replay_shows_names_literally(qtbot, study, tmp_path):
    window = open_window(qtbot, study)
    page = window.pages["Study"]
    choose_file(
        qtbot, page.import_files_button, write_json_file(tmp_path / "bad.json", [{"name": "a"}])
    )
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "bad.json, trial 1: subject is missing" in page.notice.text()
    click_widget(qtbot, page.import_panel.cancel_button)

    html_entries = [entry | {"name": "<h1>x</h1>.jpg"} for entry in make_entries()]
    choose_file(
        qtbot, page.import_files_button, write_json_file(tmp_path / "good.json", html_entries)
    )
    wait_for_gui(qtbot, lambda: not page.is_busy)
    click_widget(qtbot, page.import_panel.submit_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert page.scanpath_table.get_row_texts(0)[:3] == ["good.json", "12", "3"]
    replay = go_to_page(qtbot, window, "Replay")
    assert replay.title_label.text() == "<h1>x</h1>, congruent"
    assert replay.title_label.textFormat().name == "PlainText"
    assert replay.score_table.get_row_texts(0)[:3] == ["Human", "4", "4"]


def test_pages_invalid_settings_show_error(qtbot, study):
    window = open_window(qtbot, study)
    (study.root / "study.toml").write_text("format_version = 1\n[screen]\nwidth_cm = 1")
    for name in ("Session", "Train", "Replay", "Study"):
        assert "screen.width_cm is 1" in go_to_page(qtbot, window, name).notice.text()
