"""Measure GUI latency: startup, opening a study of 200 or 2,000 participants, each page, seeking.

Each window is opened by the real command in a new process, and a measurement ends when it has been
painted. The participants are copies of four simulated ones with 20 trials each, and the study of
200 has a finished run. The Atari trial has 12,000 or 120,000 frames, shown with three runs' maps.
"""

import json
import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from rows._timing import GAZEWAVE, measure_call, measure_process

WORK = "waiting"
TARGET = "0.3 s; 2 s; 1 s more; 50 ms"

_SEEK_COUNT = 100


def prepare_inputs(directory, scale):
    from rows._studies import copy_participants, create_atari_study, create_simulated_study

    from gazewave import api

    api.new_study(directory / "empty")
    api.preprocess(study := create_simulated_study(directory / "study", 4, 20))
    copy_participants(study, 200 * scale)
    if scale == 1:
        api.train(study, "density", study / "training" / "density")
    create_atari_study(directory, scale)


def _measure_seeks(paint, slider, first_ms, last_ms):
    positions_ms = random.Random(0).choices(range(first_ms, last_ms), k=_SEEK_COUNT)
    seeks_s = [
        measure_call(lambda at=at_ms: (slider.setValue(at), paint()))[0] for at_ms in positions_ms
    ]
    note = f"the slowest of {_SEEK_COUNT}; the median is {statistics.median(seeks_s):.3f} s"
    return max(seeks_s), note


def _measure_page(application, page):
    """Open `page` and print its timings. This replaces the event loop of `application`."""
    (window,) = (widget for widget in application.topLevelWidgets() if hasattr(widget, "pages"))

    def paint_window():
        application.processEvents()
        application.processEvents()

    while not window.windowHandle().isExposed():
        paint_window()
    paint_window()
    timings = {"shown_at_s": time.time()}
    timings["page_s"], _ = measure_call(lambda: (window.show_page(page), paint_window()))
    page_widget = window.pages[page]
    assert not page_widget.notice.isVisible(), page_widget.notice.text()
    if page == "Replay" and (game := page_widget.family_tabs.tabs.get("atari")):
        start_s = time.perf_counter()
        slider = game.player.slider
        while any(panel.message for panel in game.view.panels):
            time.sleep(0.02)
            paint_window()
        timings["maps_s"] = time.perf_counter() - start_s
        assert len(game.view.panels) == 4
        game.jobs.shut_down()
        game.jobs.prefetch_maps = lambda *_: None
        timings["seek"] = _measure_seeks(
            paint_window, slider, slider.value(), slider.value() + 4000
        )
        timings["far"] = _measure_seeks(paint_window, slider, 0, slider.maximum())
    elif page == "Replay":
        timings["seek"] = _measure_seeks(
            paint_window, page_widget.player.slider, 0, page_widget.player.slider.maximum()
        )
        timings["trial_s"], _ = measure_call(
            lambda: (page_widget.trial_list.setCurrentRow(5), paint_window())
        )
        timings["participant_s"], _ = measure_call(
            lambda: (page_widget.participant_combo.setCurrentIndex(9), paint_window())
        )
    window.close()
    print(json.dumps(timings))
    return 0


def _run_gui(study, page):
    import gazewave.gui  # noqa: F401, I001
    from PySide6.QtWidgets import QApplication

    from gazewave.cli.main import main

    QApplication.exec = lambda application: _measure_page(application, page)
    main([study])


def _measure_window(study, page="Study"):
    start_s = time.time()
    command = [sys.executable, "-m", __name__, study, page]
    timings = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
    return timings | {"open_s": timings["shown_at_s"] - start_s}


def run_gazewave(directory):
    from gazewave.gui.registry import PAGES

    help_s = statistics.median(measure_process(GAZEWAVE, "--help")[0] for _ in range(3))
    empty_s = statistics.median(_measure_window(directory / "empty")["open_s"] for _ in range(3))
    pages = {page: _measure_window(directory / "study", page) for page in list(PAGES)[1:]}
    for maps in directory.glob("played/derivatives/*/play/*/maps"):
        shutil.rmtree(maps)
    game = _measure_window(directory / "played", "Replay")
    replay = pages["Replay"]
    study_s = statistics.median(timings["open_s"] for timings in pages.values())
    return {
        "`--help`": (help_s, ""),
        "the window": (empty_s, ""),
        "the window with 200 participants": (study_s, f"{study_s - empty_s:.2f} s more"),
        **{f"then its {page} page": (timings["page_s"], "") for page, timings in pages.items()},
        "a replay's next trial": (replay["trial_s"], ""),
        "a replay's next participant": (replay["participant_s"], ""),
        "seeking among scanpaths": replay["seek"],
        "an Atari replay": (game["page_s"], ""),
        "then its first maps": (game["maps_s"], ""),
        "seeking where maps are made": game["seek"],
        "seeking in the whole game": game["far"],
    }


if __name__ == "__main__":
    _run_gui(*sys.argv[1:])
