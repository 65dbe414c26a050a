from detectors import require_detectron2, write_fake_detector
from gazewave.gui.beliefs.page import BeliefsPage
from gazewave.gui.page import Workspace
from gazewave.models.panoptic import environment
from gui_driver import click_widget, wait_for_gui


def open_beliefs_page(qtbot, study):
    page = BeliefsPage(Workspace(study))
    qtbot.addWidget(page)
    with qtbot.waitExposed(page):
        page.show()
    page.activate()
    return page


def test_beliefs_page_failed_install_shows_error_and_existing_scores(
    qtbot, demo, tmp_path, monkeypatch
):
    (tmp_path / "micromamba").write_text("#!/bin/sh\necho No space left; exit 1")
    (tmp_path / "micromamba").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(environment.HOME_VARIABLE, str(tmp_path / "home"))
    score = {"regions": 7, "iou": 0.812, "class_accuracy": 0.5, "false_detections": 1}
    write_fake_detector(demo.root / "detectors/a", scores={"held_out": {"sharp": {"word": score}}})
    page = open_beliefs_page(qtbot, demo)
    assert page.score_table.get_row_texts(0) == [
        "held out",
        "sharp",
        "word",
        "7",
        "0.81",
        "0.50",
        "1",
    ]
    assert not page.train_button.isEnabled()
    click_widget(qtbot, page.install_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert "No space left" in page.notice.text() and page.install_button.isEnabled()


def test_beliefs_page_training_shows_command_and_can_be_cancelled(qtbot, demo, monkeypatch):
    require_detectron2(monkeypatch)
    page, commands = open_beliefs_page(qtbot, demo), []
    page.workspace.command_issued.connect(commands.append)
    page.initial_weights_combo.setCurrentText("Random weights")
    assert not page.install_button.isVisible()
    click_widget(qtbot, page.train_button)
    assert "beliefs train" in commands[0] and "start=random" in commands[0]
    wait_for_gui(qtbot, lambda: "detectron2" in page.job_bar.status_label.text())
    click_widget(qtbot, page.job_bar.cancel_button)
    wait_for_gui(qtbot, lambda: not page.is_busy)
    assert page.train_button.isEnabled() and (page.detector_combo.count(), page.notice.text()) == (
        0,
        "",
    )
