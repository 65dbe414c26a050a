import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from derived import read_rows
from gazewave import api
from gazewave.core.geometry import Box
from gazewave.models.run_directory import ScanpathRun
from gazewave.reports.replay.primitives import ImageMark, ShapeMark
from gazewave.reports.scanpath.replay_marks import draw_panel
from gazewave.reports.scanpath.replay_scene import ScanpathLayer, ScanpathPanel
from gazewave.study.derivatives.summary import read_summary
from gazewave.study.derivatives.timeline import Timeline
from gazewave.study.participants.provenance import EXPORT, ProvenanceLog, ProvenanceRecord
from gazewave.workflows.export.replay import export_replay
from gazewave.workflows.scanpath.replay.eeg import RecordingIndex
from gazewave.workflows.scanpath.replay.heatmaps import compute_heatmaps
from gazewave.workflows.scanpath.replay.scene import ReplayOptions, RunSamples, build_scanpath_scene
from gazewave.workflows.scanpath.replay.trials import load_run_trials
from paired_files import write_gaze_table
from synthetic_scanpaths import make_entries, make_scanpath, write_json_file


@pytest.fixture(scope="module")
def trained_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("replay")
    root = directory / "study"
    api.import_files(
        root,
        [write_json_file(directory / "trials.json", make_entries())],
        {"consent_to_share": True},
    )
    api.train(root, "markov", directory / "elsewhere")
    api.train(root, "irl-eeg", root / "training" / "irl", settings={"epochs": 2, "leave_out": "3"})
    return root


def read_svg_text(svg):
    return " ".join(text.text for text in ElementTree.parse(svg).iterfind(".//{*}text"))


def test_video_command_needs_no_option_run_or_display(study, tmp_path):
    api.import_files(
        study.root,
        [write_json_file(tmp_path / "trials.json", make_entries())],
        {"consent_to_share": True},
    )
    command = [Path(sys.executable).with_name("gazewave"), "export", study.root, "--to", "video"]
    subprocess.run(["env", "-u", "DISPLAY", *command, "--out", tmp_path / "a.mp4"], check=True)
    with av.open(tmp_path / "a.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode()]
    assert len(frames) / 25 == pytest.approx(sum(make_entries()[0]["T"]) / 1000 + 1, abs=0.1)
    blue_pixel_counts = [np.sum(frame[..., 2] - frame[..., 0] > 100) for frame in frames[::10]]
    assert blue_pixel_counts[0] < blue_pixel_counts[1] < blue_pixel_counts[-1]


def test_replay_defaults_to_newest_run_and_held_out_participant(trained_study, tmp_path):
    result = api.export(trained_study, "video", tmp_path / "a.svg")
    text = read_svg_text(tmp_path / "a.svg")
    for expected in ("Participant 3", "irl, sample 1", "without this participant", "PLACEHOLDER"):
        assert expected in text
    assert "SIMULATED" not in text
    assert "scanpath file, which has no EEG trace" in result["text"]


def test_replay_several_runs_and_participants_are_drawn_and_recorded(trained_study, tmp_path):
    out, runs = tmp_path / "a.svg", ["irl", trained_study.parent / "elsewhere"]
    export_replay(
        trained_study, out, runs=runs, participant=1, trial=2, others=["all"], heat="reward"
    )
    for expected in (
        "slide1, incongruent",
        "2 others",
        "elsewhere, sample 1",
        "elsewhere: not IRL",
    ):
        assert expected in read_svg_text(out)
    assert ProvenanceLog(trained_study).read_all()[-1] == ProvenanceRecord(
        EXPORT, out, ("imported:1", "imported:2", "imported:3")
    )
    assert ProvenanceLog(runs[1]).read_all()[-1].path == out


def test_replay_gif_keeps_duration_and_png_shows_requested_time(trained_study, tmp_path):
    export_replay(trained_study, tmp_path / "a.gif", runs=[], speed=2)
    with Image.open(tmp_path / "a.gif") as gif:
        durations_ms = [gif.seek(n) or gif.info["duration"] for n in range(gif.n_frames)]
    assert sum(durations_ms[:-1]) == pytest.approx(sum(make_entries()[0]["T"]) / 2, abs=80)
    blue_pixel_counts = []
    for at_s in (0.1, None):
        export_replay(trained_study, tmp_path / "a.png", runs=[], at_s=at_s, overwrite=True)
        with Image.open(tmp_path / "a.png") as image:
            blue_pixel_counts.append(np.sum(np.diff(np.array(image, int)[..., :3:2]) > 100))
    assert 0 < 2 * blue_pixel_counts[0] < blue_pixel_counts[1]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.avi", {}, "must end in .mp4"),
        ("a.png", {"participant": "9"}, "no participant '9'"),
        ("a.png", {"trial": 5}, "from 1 to 4"),
        ("a.png", {"sample": 11}, "samples 1 to 10"),
        ("a.png", {"heat": "warm"}, "Choose from next"),
        ("a.png", {"heat": "next", "runs": []}, "needs a finished run"),
        ("a.png", {"belief": "cats"}, "no belief 'cats'"),
        ("a.png", {"runs": ["absent"]}, "not a training run"),
        ("a.mp4", {"speed": float("nan")}, "speed"),
    ],
)
def test_replay_invalid_option_raises_and_writes_nothing(
    trained_study, tmp_path, name, options, message
):
    with pytest.raises(api.GazewaveError, match=message):
        export_replay(trained_study, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_replay_shows_only_consenting_participants(study, tmp_path):
    for number, participant in enumerate(("01", "02")):
        settings = {
            "participant": participant,
            "screen_px": "800x800",
            "consent_to_share": bool(number),
        }
        api.import_files(
            study.root, [write_gaze_table(tmp_path / f"{participant}.csv", number)], settings
        )
    out = tmp_path / "a.svg"
    result = export_replay(study.root, out, others=["all"])
    assert result["participants"] == 1 and "Participant 02" in read_svg_text(out)
    assert "no usable EEG" in result["text"]
    out.unlink()
    for options in ({"participant": "sub-01"}, {"others": ["01"]}):
        with pytest.raises(api.GazewaveError, match="lack of consent to share"):
            export_replay(study.root, out, **options)
    assert export_replay(study.root, out, others=["all"], internal=True)["participants"] == 2


def test_replay_eeg_is_aligned_with_fixations_and_marked_simulated(shared_demo, tmp_path):
    study = api.open_study(shutil.copytree(shared_demo.root, tmp_path / "demo"))
    trial = api.datasets(study.root)["simulated"][2]
    source = RecordingIndex(study).find_recording(trial).source
    directory = study.get_derivatives_directory(source)
    rows = [row for row in read_rows(directory / "fixations.tsv") if row["excluded"] == "n/a"]
    number = list(dict.fromkeys(row["trial"] for row in rows))[2]
    onsets_s = np.array([float(row["recording_onset_s"]) for row in rows if row["trial"] == number])
    # A spike on every channel, where the third fixation begins on the EEG's clock.
    time_s, eeg_uv = Timeline(directory).read_chunk("eeg", -np.inf, np.inf)
    spike_time_s = onsets_s[2] - read_summary(study, source).lag.lag_ms / 1000
    eeg_uv[:, np.abs(time_s - spike_time_s).argmin()] = 999
    Timeline(directory).save_signal("eeg", time_s, eeg_uv)

    scene = build_scanpath_scene(
        RecordingIndex(study), trial, [], [], ReplayOptions(channel="oz"), {}
    )
    spike_ms = scene.trace.time_ms[scene.trace.values_uv[0].argmax()]
    assert scene.trace.labels == ("Oz",)
    assert spike_ms == pytest.approx(
        scene.human_layer.onset_ms[2], abs=500 * np.diff(time_s)[0] + 1
    )
    assert scene.human_layer.onset_ms[2] > trial.duration_ms[:2].sum()
    api.export(study.root, "video", tmp_path / "a.svg")
    assert all(word in read_svg_text(tmp_path / "a.svg") for word in ("SIMULATED", "Cz", "µV"))


def test_reward_heatmap_equals_training_reward_and_follows_playback(trained_study):
    import torch

    from gazewave.models.checkpoint import load_checkpoint
    from gazewave.models.scanpath.loading import load_model
    from gazewave.models.scanpath.networks import Discriminator, extract_windows

    run = ScanpathRun(trained_study / "training" / "irl")
    trial = load_run_trials(trained_study, api.datasets(trained_study), run)[1]
    maps = compute_heatmaps(run, 0, [trial], "reward")
    environment = load_model(run).create_environment([trial.human])
    discriminator = Discriminator(environment.vocabulary, environment.settings)
    load_checkpoint(run.checkpoint_file, {"discriminator": discriminator})
    states = environment.create_history_states().select(torch.full((640,), 2))
    windows = extract_windows(environment.compute_planes(states), torch.arange(640))
    expected_reward = (
        discriminator(*windows, environment.task[states.trial]).sigmoid().log().detach()
    )

    run_samples = [RunSamples(run, {trial.human.key: trial})]
    recordings = RecordingIndex(api.open_study(trained_study))
    human_panel, model_panel = build_scanpath_scene(
        recordings, trial.human, [], run_samples, ReplayOptions(heat="reward"), maps
    ).panels
    np.testing.assert_allclose(human_panel.heatmap.maps[2].ravel(), expected_reward, atol=1e-5)
    assert len(model_panel.heatmap.maps) == len(trial.samples[0])

    maps = compute_heatmaps(run, 0, [trial], "belief")
    human_panel = build_scanpath_scene(
        recordings, trial.human, [], run_samples, ReplayOptions(heat="belief"), maps
    ).panels[0]
    last_ms = human_panel.layers[0].onset_ms[-1]
    before, at_onset, after = (
        [m.image for m in drawing.background if isinstance(m, ImageMark) and not m.smooth]
        for drawing in (
            draw_panel(human_panel, Box(0, 0, 600, 400), last_ms + ms) for ms in (-1, 0, 99)
        )
    )
    assert before != at_onset == after


def test_replay_outlier_gaze_stays_in_bounds_and_markup_stays_text(study, tmp_path):
    outlier_fields = {"name": "<b>$x^$.jpg", "X": [256, 1e9, 9, 250], "T": [100, 5, 1e9, 0]}
    api.import_files(
        study.root,
        [write_json_file(tmp_path / "t.json", [make_entries()[0] | outlier_fields])],
        {"consent_to_share": True},
    )
    export_replay(study.root, tmp_path / "a.png")
    export_replay(study.root, tmp_path / "a.svg")
    assert "<b>$x^$, congruent" in read_svg_text(tmp_path / "a.svg")
    assert " 1 3 4" in read_svg_text(tmp_path / "a.svg")


@given(st.integers(200, 2000), st.integers(150, 1200), st.floats(0, 512), st.floats(0, 320))
def test_draw_panel_puts_fixation_at_its_stimulus_position(width_px, height_px, x_px, y_px):
    layer, bounds = (
        ScanpathLayer(make_scanpath([(x_px, y_px)]), False, "red", "a"),
        Box(5, 9, width_px, height_px),
    )
    drawing = draw_panel(ScanpathPanel([layer]), bounds, 100)
    stimulus_box = max(
        (m.box for m in drawing.background if isinstance(m, ShapeMark)), key=lambda box: box[2]
    )
    assert bounds.expand(1e-6).contains(*np.add(stimulus_box[:2], stimulus_box[2:]))
    assert stimulus_box.width_px / stimulus_box.height_px == pytest.approx(1.6)
    fractions = (
        np.subtract(drawing.foreground[0].box.centre_px, stimulus_box[:2]) / stimulus_box[2:]
    )
    np.testing.assert_allclose(fractions, (x_px / 512, y_px / 320), atol=1e-9)
