from gazewave import api
from gui_driver import choose_file, click_widget, go_to_page, open_window, wait_for_gui
from synthetic_scanpaths import make_entries, write_json_file


def test_sweep_tab_imports_edits_and_runs_grid(qtbot, study, tmp_path):
    api.import_files(study.root, [write_json_file(tmp_path / "people.json", make_entries())])
    window = open_window(qtbot, study)
    train_page = go_to_page(qtbot, window, "Train")
    train_page.tabs.setCurrentIndex(1)
    page = train_page.sweep_tab
    assert 'data = "imported"' in page.editor.text_edit.toPlainText()
    assert not study.sweeps_directory.exists()

    (tmp_path / "mine.toml").write_text('models = ["density"]\nfolds = 30')
    choose_file(qtbot, page.editor.open_button, tmp_path / "mine.toml")
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "fills only 3 folds" in page.notice.text()
    page.editor.text_edit.selectAll()
    page.editor.text_edit.insertPlainText('models = ["density"]\nfolds = 2')
    click_widget(qtbot, page.dry_run_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "2 runs: 2 new" in page.description_label.text()
    click_widget(qtbot, page.run_button)
    assert train_page.is_busy and window.command_edit.text().endswith("mine.toml' --on local")
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "2 runs: 2 finished" in page.description_label.text()
    assert page.table.get_row_texts(1)[:5] == ["density", "imported", "0", "2 of 2", "finished"]
    assert "folds = 30" in (tmp_path / "mine.toml").read_text()

    page.means_checkbox.setChecked(True)
    assert page.table.rowCount() == 1 and "±" in page.table.get_row_texts(0)[3]
    page.means_checkbox.setChecked(False)
    page.table.activated.emit(page.table.model().index(1, 0))
    assert (
        train_page.replay_button.isVisible()
        and "holding out 2" in train_page.description_label.text()
    )
