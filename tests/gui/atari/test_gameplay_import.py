from gui_driver import choose_file, click_widget, open_window, wait_for_gui
from synthetic_atari import write_trial


def test_study_page_imports_lists_and_exports_atari_trial(qtbot, study, tmp_path):
    window = open_window(qtbot, study)
    page = window.pages["Study"]
    choose_file(qtbot, page.import_files_button, write_trial(tmp_path / "trials"))
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "does not say which game" in page.notice.text()
    qtbot.keyClicks(page.import_panel.fields["game"], "Ms. Pac-Man")
    page.import_panel.consent_buttons["yes"].click()
    for is_preview in (True, False):
        click_widget(qtbot, page.import_panel.submit_button)
        wait_for_gui(qtbot, lambda: not page.is_busy)
        assert any(study.root.glob(".importing*/*/small.npy")) == is_preview
    assert page.import_panel.fields["trial_s"].isHidden()
    assert page.tables.source_tables["atari"].get_row_texts(0)[:6] == [
        "sub-AB",
        "real",
        "ms_pacman",
        "7",
        "12",
        "12",
    ]
    assert (
        page.next_step_button.text() == "Train a model"
        and not page.export_actions["bids"].isVisible()
    )
    choose_file(qtbot, page.export_actions["atari-head"], tmp_path / "out")
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "1 trial of ms_pacman" in page.notice.text()
    assert len(list((tmp_path / "out" / "ms_pacman").iterdir())) == 2
