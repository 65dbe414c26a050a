from gazewave import api
from gui_driver import click_widget, go_to_page, open_window, wait_for_gui
from synthetic_scanpaths import make_entries, write_json_file


def test_compare_page_finished_run_is_listed_with_baselines(qtbot, study, tmp_path):
    api.import_files(
        study.root, [write_json_file(tmp_path / "t.json", make_entries(participant_count=5))]
    )
    window = open_window(qtbot, study)
    train_page = go_to_page(qtbot, window, "Train")
    train_page.form.current_form.epoch_box.setValue(3)
    click_widget(qtbot, train_page.train_button)
    wait_for_gui(qtbot, train_page.replay_button.isVisible)
    curves = train_page.run_views["scanpath"].curves
    assert len(curves.lines["left_out_gain_bits"].xData) == 3
    assert curves._tfp_plot.plotItem.titleLabel.text == "Held-out trials"

    page = go_to_page(qtbot, window, "Compare")
    click_widget(qtbot, page.compare_runs_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    names = [page.table.get_row_texts(row_index)[0] for row_index in range(page.table.rowCount())]
    assert names == ["human consistency", "run scanpath_01", "markov", "density"]
    page.conditions_checkbox.click()
    assert page.table.get_row_texts(1)[:2] == ["", "congruent"]
