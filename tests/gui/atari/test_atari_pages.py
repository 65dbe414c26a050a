import json
import shlex
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import Qt

from gazewave import api
from gazewave.cli.main import main
from gazewave.core.geometry import Box
from gazewave.gui.registry import PAGES
from gazewave.models.atari.dataset import FrameDataset
from gazewave.models.atari.loading import load_policy
from gazewave.models.atari.run import AtariRun
from gazewave.reports.atari.replay_scene import draw_atari_panels
from gazewave.workflows.atari.datasets import arrays_of, plays
from gui_driver import choose_file, click_widget, go_to_page, open_window, wait_for_gui
from synthetic_scanpaths import make_entries, write_json_file

TINY_SETTINGS = {"epochs": 1, "epoch_frames": 50, "width": 2}
POLICY_SETTINGS = TINY_SETTINGS | {"rollouts": 2, "rollout_frames": 120}
DATASET_NAME = "simulated-breakout"


@pytest.fixture(scope="module")
def gameplay_study(tmp_path_factory):
    study = api.new_study(tmp_path_factory.mktemp("played") / "study")
    api.demonstrate(study.root, "breakout", {"games": 2, "frames": 260})
    return study


@pytest.fixture(scope="module")
def trained_study(gameplay_study):
    study = api.open_study(
        shutil.copytree(gameplay_study.root, gameplay_study.root.with_name("trained"))
    )
    for name, model, settings in (
        ("<b>gaze", "gaze-map", TINY_SETTINGS),
        ("plain", "bc", POLICY_SETTINGS),
        ("guided", "bc", POLICY_SETTINGS | {"gaze": "cgl"}),
    ):
        api.train(study.root, model, study.training_directory / name, settings=settings)
    return study


def copy_study(study, tmp_path):
    return api.open_study(shutil.copytree(study.root, tmp_path / "a copy"))


def run_displayed_command(window):
    assert main(shlex.split(window.command_edit.text())[1:]) == 0


def test_pages_with_only_gameplay_open_without_errors(qtbot, gameplay_study):
    window = open_window(qtbot, gameplay_study)
    for name in PAGES:
        assert "⚠" not in go_to_page(qtbot, window, name).notice.text()
    assert (
        "Train an Atari model"
        in window.pages["Compare"].family_tabs.tabs["atari"].description_label.text()
    )
    replay = window.pages["Replay"].family_tabs.tabs["atari"]
    wait_for_gui(qtbot, lambda: replay.view.panels)
    assert "Train a gaze predictor" in replay.description_label.text()
    assert not window.pages["Replay"].family_tabs.tabBar().isVisible()


def test_train_form_lists_only_options_compatible_with_dataset_and_model(
    qtbot, trained_study, tmp_path
):
    study = copy_study(trained_study, tmp_path)
    api.import_files(study.root, [write_json_file(tmp_path / "trials.json", make_entries())])
    form = go_to_page(qtbot, open_window(qtbot, study), "Train").form
    assert form.get_selection()[0] == "scanpath" and not form.family_forms["atari"].isVisible()
    form.dataset_combo.setCurrentText(f"{DATASET_NAME}, 2 trials")
    atari = form.family_forms["atari"]
    assert (
        form.get_selection() == ("gaze-map", 0, {"data": DATASET_NAME})
        and not atari.gaze_combo.isVisible()
    )
    atari.model_combo.setCurrentText("trex")
    assert atari.gaze_combo.findData("gmd") < 0 and atari.count_boxes["ppo_epochs"].isVisible()
    atari.model_combo.setCurrentText("agil")
    atari.predictor_combo.setCurrentText("Run <b>gaze")
    assert form.get_selection()[2] == {
        "data": DATASET_NAME,
        "predictor": str(study.training_directory.resolve() / "<b>gaze"),
    }
    # That predictor was trained on the first trial.
    atari.held_out_list.item(0).setCheckState(Qt.CheckState.Checked)
    assert atari.predictor_combo.findText("Run <b>gaze") < 0
    atari.preset_combo.setCurrentIndex(1)
    first_trial_name = plays(study)[DATASET_NAME][0].name
    assert form.get_selection()[2] == {
        "data": DATASET_NAME,
        "preset": "paper",
        "leave_out": first_trial_name,
    }


def test_train_page_policy_cancelled_and_resumed_plots_logged_metrics(
    qtbot, gameplay_study, tmp_path
):
    window = open_window(qtbot, study := copy_study(gameplay_study, tmp_path))
    page = go_to_page(qtbot, window, "Train")
    form, run = page.form.family_forms["atari"], AtariRun(study.training_directory / "bc+cgl_01")
    form.model_combo.setCurrentText("bc")
    form.gaze_combo.setCurrentText("Gaze loss (CGL)")
    form.count_boxes["epochs"].setValue(4)
    form.count_boxes["rollouts"].setValue(0)
    click_widget(qtbot, page.train_button)
    assert window.command_edit.text().endswith("--set gaze=cgl --set epochs=4 --set rollouts=0")
    wait_for_gui(qtbot, lambda: "Epoch" in page.job_bar.status_label.text())
    click_widget(qtbot, page.job_bar.cancel_button)
    wait_for_gui(qtbot, page.resume_button.isVisible)
    assert f"Stopped after {len(run.read_log())} of 4 epochs" in page.description_label.text()
    click_widget(qtbot, page.resume_button)
    wait_for_gui(qtbot, page.replay_button.isVisible)
    lines = {key: line.yData for (_, key), line in page.run_views["atari"].curves.lines.items()}
    assert list(lines["gaze_loss"]) == [row["gaze_loss"] for row in run.read_log()]
    assert list(lines["left_out_accuracy"]) == [
        100 * r["left_out_accuracy"] for r in run.read_log()
    ]
    assert (
        f"action accuracy {run.read_scores()['left_out']['accuracy']:.1%}"
        in page.description_label.text()
    )


def test_finished_policy_rollout_and_replay_match_its_scores(qtbot, trained_study, capsys):
    window = open_window(qtbot, trained_study)
    page = go_to_page(qtbot, window, "Train")
    page.run_views["atari"].game_count_box.setValue(2)
    click_widget(qtbot, page.run_views["atari"].rollout_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    run_displayed_command(window)
    assert page.notice.text() == capsys.readouterr().out.splitlines()[0]

    click_widget(qtbot, page.run_views["atari"].watch_button)
    replay = window.pages["Replay"].family_tabs.tabs["atari"]
    wait_for_gui(qtbot, lambda: replay.scene and not replay.jobs.job)
    qtbot.keyClick(replay.player.slider, Qt.Key.Key_End)
    (last_panel,) = replay.view.panels
    scores = AtariRun(trained_study.training_directory / "guided").read_scores()
    assert last_panel.status == f"score {scores['rollouts']['scores'][0]:.0f}"
    assert (last_panel.message, replay.scene.frame_count) == ("Truncated at 120 frames", 121)


def test_atari_replay_shows_heatmaps_and_export_matches_command(qtbot, trained_study, tmp_path):
    window = open_window(qtbot, study := copy_study(trained_study, tmp_path))
    page = go_to_page(qtbot, window, "Replay").family_tabs.tabs["atari"]
    wait_for_gui(qtbot, lambda: page.view.panels and not any(p.message for p in page.view.panels))
    assert [panel.caption for panel in page.view.panels[1:]] == [
        "Predicted gaze (<b>gaze)",
        "Activations, bc (plain)",
        "Activations, bc+cgl (guided)",
    ]
    (held_out_segment,) = AtariRun(study.training_directory / "plain").record.left_out
    assert page.player.slider.value() == 50 * held_out_segment.first
    arrays = arrays_of(study, held_out_segment.play)
    for frame, expected_status in (
        (held_out_segment.first, "held out"),
        (held_out_segment.first - 1, "not used"),
        (9, "trained on"),
    ):
        page.player.slider.setValue(50 * frame)
        human_panel, *model_panels = page.view.panels
        assert {panel.status for panel in model_panels} == {expected_status}
        assert np.array_equal(np.asarray(human_panel.image)[..., :3], arrays.picture(frame))
        assert human_panel.gaze_px.tolist() in arrays.steps.get_frame_gaze(frame).tolist()
    wait_for_gui(qtbot, lambda: not any(panel.message for panel in page.view.panels))
    observations = FrameDataset.from_trial(arrays).get_observations(np.array([9]))
    (expected_map,) = load_policy(
        AtariRun(study.training_directory / "guided")
    ).compute_activation_maps(observations)
    np.testing.assert_allclose(
        page.view.panels[3].heatmap / 255, expected_map / expected_map.max(), atol=0.005
    )
    primitives = draw_atari_panels(page.view.panels, page.scene.badge, Box(0, 0, 900, 500))
    assert [getattr(primitive, "text", "") for primitive in primitives].count("SIMULATED") == 4

    output_path = tmp_path / "moment.png"
    choose_file(qtbot, page.exporter.format_actions["png"], output_path)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "trial 2, run 1, session 1, at 0.45 s" in page.notice.text()
    gui_output = output_path.read_bytes()
    output_path.unlink()
    run_displayed_command(window)
    assert output_path.read_bytes() == gui_output

    window.close()
    assert list(study.root.rglob("maps/*.npy"))
    withdrawal = api.withdraw(study.root, held_out_segment.play.participant)
    assert output_path in [record.path for record in withdrawal.dependent_outputs] and not list(
        study.root.rglob("*.npy")
    )


def test_export_replay_video_contains_requested_segment(trained_study, tmp_path):
    api.export_replay(trained_study.root, tmp_path / "a.mp4", runs=[], trial=1, at_s=2, seconds=0.5)
    with av.open(tmp_path / "a.mp4") as video:
        assert video.streams.video[0].average_rate == 20
        # The last frame is repeated for one second.
        assert sum(1 for _ in video.decode(video=0)) == 11 + 20
    result = api.export_replay(
        trained_study.root, tmp_path / "a.gif", runs=["plain"], agent=2, seconds=0.3
    )
    assert "plain plays its game 2, from 0 to 0.3 s" in result["text"]
    assert Image.open(tmp_path / "a.gif").n_frames == 4


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"trial": 3}, "no trial '3'"),
        ({"at_s": 60}, "the game ends at 12.95 s"),
        ({"seconds": 21}, "up to 20 s"),
        ({"heat": "next"}, "are for scanpaths"),
        ({"runs": ["<b>gaze"], "agent": 1}, "cannot play"),
    ],
)
def test_export_replay_invalid_arguments_raises_and_writes_nothing(
    trained_study, tmp_path, arguments, expected_message
):
    with pytest.raises(api.GazewaveError, match=expected_message):
        api.export_replay(trained_study.root, tmp_path / "a.gif", **arguments)
    assert not list(tmp_path.iterdir())


def test_export_video_without_consent_requires_internal(gameplay_study, tmp_path):
    study, output_path = copy_study(gameplay_study, tmp_path), tmp_path / "a.png"
    api.set_screening(study.root, "script01", consent_to_share=False)
    with pytest.raises(api.GazewaveError, match="lack of consent to share: sub-script01"):
        api.export(study.root, "video", output_path)
    assert api.export(study.root, "video", output_path, internal=True)["participants"] == 1


def test_atari_tables_pool_only_runs_that_differ_in_seed(qtbot, trained_study, tmp_path):
    study = copy_study(trained_study, tmp_path)

    def copy_baseline_run(name, scores, accuracy, change):
        directory = shutil.copytree(
            study.training_directory / "plain", study.training_directory / name
        )
        record, result = (
            json.loads((directory / f"{n}.json").read_text()) for n in ("run", "scores")
        )
        change(record)
        result["rollouts"]["scores"], result["left_out"]["accuracy"] = scores, accuracy
        (directory / "run.json").write_text(json.dumps(record))
        (directory / "scores.json").write_text(json.dumps(result))

    copy_baseline_run("one", [1, 3], 0.5, lambda r: r.update(seed=1))
    copy_baseline_run("two", [3, 5], 0.7, lambda r: r.update(seed=2))
    copy_baseline_run(
        "again", [90, 90], 0.9, lambda r: r.update(seed=2, created="2020-01-01T00:00:00Z")
    )
    copy_baseline_run("rate", [10, 20], 0.1, lambda r: r["settings"].update(rate=0.5))
    copy_baseline_run("split", [7, 7], 0.2, lambda r: r["training"].pop())
    copy_baseline_run("broken", None, 0.2, lambda r: r.update(seed=3))
    shutil.rmtree(study.training_directory / "plain")
    result = api.atari_tables(study.root)
    tables = {table["name"]: table for table in result["tables"]}
    assert list(tables) == ["table-3", "table-4", "actions", "gaze"]
    assert all(table["title"].startswith("SIMULATED") for table in tables.values())
    rows = {tuple(row["runs"]): row for row in tables["table-3"]["rows"]}
    assert rows.keys() == {("one", "two"), ("rate",), ("split",), ("guided",)}
    # The seeds' means are 2 and 4, and Student's t for one degree of freedom is 12.706.
    pooled, single_seed = rows["one", "two"], rows["rate",]
    assert [pooled[n] for n in ("mean", "high")] == pytest.approx([3, 15.706], abs=1e-3)
    assert [single_seed[n] for n in ("mean", "high")] == pytest.approx([15, 78.531], abs=1e-3)
    assert (pooled["interval_over"], single_seed["interval_over"]) == ("seeds", "games")
    assert "rate=0.5" in single_seed["settings"] and rows["split",]["split"] != pooled["split"]
    assert (pooled["paper"], rows["guided",]["paper"], pooled["paper_human_low"]) == (1.2, 3.3, 425)
    last_scores = [arrays_of(study, trial).steps.score[-1] for trial in plays(study)[DATASET_NAME]]
    assert [pooled["human_low"], pooled["human_high"]] == sorted(last_scores)
    assert "60.0% ± 14.1%" in result["text"] and "hours of play" in result["text"]
    assert sorted(note.split()[0] for note in result["notes"]) == ["again", "broken"]

    window = open_window(qtbot, study)
    page = go_to_page(qtbot, window, "Compare").family_tabs.tabs["atari"]
    assert "3.0 [-9.7, 15.7]" in page.table_browser.toPlainText()
    choose_file(qtbot, page.save_button, output_path := tmp_path / "tables.tsv")
    gui_output = output_path.read_text()
    output_path.unlink()
    run_displayed_command(window)
    assert output_path.read_text() == gui_output and "\tone, two\t1, 2\t3.0\t" in gui_output


def test_pages_import_without_torch():
    names = ("compare.page", "atari.replay_tab", "replay.page", "train.page")
    pages = "import " + ", ".join(f"gazewave.gui.{name}" for name in names)
    code = f"import sys; {pages}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
