import shlex

import numpy as np
from PySide6.QtCore import Qt

from gazewave import api
from gazewave.cli.main import main
from gui_driver import choose_file, click_widget, go_to_page, open_window, wait_for_gui
from synthetic_scanpaths import make_entries, write_json_file


def test_replay_page_shows_runs_and_heatmaps_and_export_matches_command(qtbot, study, tmp_path):
    api.import_files(
        study.root,
        [write_json_file(tmp_path / "trials.json", make_entries())],
        {"consent_to_share": True},
    )
    for model in ("density", "markov"):
        api.train(study.root, model, study.training_directory / model)
    window = open_window(qtbot, study)
    page = go_to_page(qtbot, window, "Replay")
    assert "no EEG trace" in page.description_label.text() and not page.trace_view.isVisible()
    page.trial_list.setCurrentRow(1)
    page.other_runs.item_list.item(0).setCheckState(Qt.CheckState.Checked)
    click_widget(qtbot, page.other_participants.all_checkbox)
    assert [view.caption for view in page.views] == [
        "● Participant 1  ● 2 others",
        "■ markov, sample 1",
        "■ density, sample 1",
    ]

    page.player.slider.setValue(600)
    page.options_bar.heatmap_combo.setCurrentText("Next fixation")
    wait_for_gui(qtbot, lambda: page.heatmap_loader.job is None)
    for view in page.views:
        sums = view.panel.heatmap.maps.sum(axis=(1, 2))
        np.testing.assert_allclose(sums, np.ones(len(view.layers[0].scanpath)), atol=1e-4)
        assert view.time_ms == 600

    output_path = tmp_path / "moment.png"
    choose_file(qtbot, page.export_actions["png"], output_path)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert f"Wrote {output_path}, of 3 participants" in page.notice.text()
    gui_output = output_path.read_bytes()
    output_path.unlink()
    assert main(shlex.split(window.command_edit.text())[1:]) == 0
    assert output_path.read_bytes() == gui_output


def test_replay_page_eeg_trace_follows_playback_position(qtbot, shared_demo):
    page = go_to_page(qtbot, open_window(qtbot, shared_demo), "Replay")
    assert page.trace_view.isVisible() and "Cz" in page.trace_view.scene.trace.labels
    final_image = page.trace_view.grab().toImage()
    qtbot.keyClick(page.player.slider, Qt.Key.Key_Home)
    assert page.trace_view.grab().toImage() != final_image
    assert page.views[0].layers[0].compute_elapsed_ms(page.views[0].time_ms) == [0]
    page.options_bar.channel_combo.setCurrentText("EEG at O1")
    assert page.trace_view.scene.trace.labels == ("O1",)
    page.options_bar.channel_combo.setCurrentText("No EEG")
    assert not page.trace_view.isVisible()
