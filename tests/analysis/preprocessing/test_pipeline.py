import json
import os

import numpy as np
import pytest

from derived import read_clean_eeg, read_derived_table
from gazewave import api
from gazewave.core.geometry import Box
from gazewave.simulation.offline import simulate_recording
from gazewave.study.sourcedata.planning import plan_rerun, plan_session


def test_preprocess_answers_and_latencies_equal_ground_truth(shared_demo):
    latencies_s = {"congruent": [], "incongruent": []}
    for recording in shared_demo.list_recordings():
        rows = read_derived_table(shared_demo, recording, "trials.tsv")
        truth = json.loads(recording.ground_truth_file.read_text())["trials"]
        assert len(rows) == 22
        for row, expected in zip(rows, truth, strict=True):
            assert (row["simulated"], row["answer"]) == ("true", expected["answer"])
            assert float(row["latency_s"]) == pytest.approx(expected["latency_s"], abs=0.025)
            assert float(row["duration_s"]) == pytest.approx(5, abs=0.001)
            latencies_s[row["condition"]].append(float(row["latency_s"]))
    cost_s = np.mean(latencies_s["incongruent"]) - np.mean(latencies_s["congruent"])
    assert cost_s == pytest.approx(0.16, abs=0.07)


def test_preprocess_fixation_positions_equal_ground_truth(shared_demo):
    recording = shared_demo.list_recordings()[0]
    saccades = json.loads(recording.ground_truth_file.read_text())["saccades"]
    errors_px = []
    for row in read_derived_table(shared_demo, recording, "fixations.tsv"):
        middle_s = float(row["recording_onset_s"]) + float(row["duration_s"]) / 2
        expected = next(saccade for saccade in reversed(saccades) if saccade["start_s"] < middle_s)
        errors_px.append(
            np.hypot(*(float(row[name]) - expected[name] for name in ("x_px", "y_px")))
        )
    assert len(errors_px) > 150
    assert np.percentile(errors_px, 95) < 0.3 * recording.record.screen.slide_px_per_deg


def test_scanpaths_exclude_practice_and_follow_counterbalancing(shared_demo):
    datasets = api.datasets(shared_demo.root)
    assert {name: len(trials) for name, trials in datasets.items()} == {"simulated": 60}
    targets = {(t.participant, t.target) for t in datasets["simulated"] if t.task == "congruent"}
    top, bottom = Box(181, 10, 149, 33), Box(181, 276, 149, 34)
    assert targets == {("sim01", top), ("sim02", bottom), ("sim03", top)}
    assert all(len(t.eeg) == 3 and t.slide.image_path.exists() for t in datasets["simulated"])


def test_clean_eeg_is_filtered_referenced_and_contains_the_evoked_response(shared_demo):
    evoked_uv = []
    for recording in shared_demo.list_recordings():
        raw = read_clean_eeg(shared_demo, recording)
        assert (raw.info["highpass"], raw.info["lowpass"]) == pytest.approx((0.2, 32))
        assert raw.info["description"] == "Simulated data"
        assert np.abs(raw.get_data().mean(axis=0)).max() < 1e-10
        (oz_uv,) = raw.get_data("Oz", units="uV")
        onsets_s = [
            float(row["onset_s"])
            for row in read_derived_table(shared_demo, recording, "trials.tsv")
        ]
        evoked_uv += [oz_uv[first : first + 75] for first in raw.time_as_index(onsets_s)]
    assert np.argmin(np.mean(evoked_uv, axis=0)) / 250 == pytest.approx(0.17, abs=0.02)


def test_preprocess_recomputes_only_changes_and_never_serves_stale_results(demo):
    demo.list_recordings()[0].parts[0].touch()
    assert [result["redone"] for result in api.preprocess(demo.root)] == [False] * 3
    (demo.get_derivatives_directory(demo.list_recordings()[1]) / "erp-ave.fif").unlink()
    assert [result["redone"] for result in api.preprocess(demo.root)] == [False, True, False]
    settings = demo.root / "study.toml"
    settings.write_text(settings.read_text().replace("lowpass_hz = 32.0", "lowpass_hz = 20"))
    assert api.datasets(demo.root) == {}
    assert [result["redone"] for result in api.preprocess(demo.root)] == [True] * 3
    assert read_clean_eeg(demo, demo.list_recordings()[0]).info["lowpass"] == 20


def test_preprocess_locked_table_is_named_in_error(demo, monkeypatch):
    directory, unlink = demo.get_derivatives_directory(demo.list_recordings()[0]), os.unlink

    def unlink_like_windows(path, **options):
        if os.path.basename(path) == "trials.tsv":  # noqa: PTH119
            raise PermissionError
        unlink(path, **options)

    (directory / "erp-ave.fif").unlink()
    monkeypatch.setattr(os, "unlink", unlink_like_windows)
    error = api.preprocess(demo.root)[0]["error"]
    assert f"{directory / 'trials.tsv'} cannot be replaced. Close the program" in error


def test_preprocess_truncated_recording_is_used_and_corrupt_one_is_named(demo):
    truncated, broken, _ = demo.list_recordings()
    content = truncated.parts[0].read_bytes()
    truncated.parts[0].write_bytes(content[: len(content) // 2])
    broken.parts[0].write_bytes(b"not a recording")
    first, second, third = api.preprocess(demo.root)
    assert 7 <= first["scanpaths"] <= 10
    assert "truncated" in first["notes"][0]
    assert str(broken.parts[0]) in second["error"]
    assert third["scanpaths"] == 20


def test_preprocess_truncated_marker_or_zeroed_block_gives_note_and_continues(demo):
    truncated, zeroed, _ = demo.list_recordings()
    content = truncated.parts[0].read_bytes()
    truncated.parts[0].write_bytes(content[: content.rindex(b'{"event": "slide_on"') + 20])
    content = zeroed.parts[0].read_bytes()
    start = content.rindex(b'{"event": "slide_on"') - 2000
    zeroed.parts[0].write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
    first, second, _ = api.preprocess(demo.root)
    assert (first["scanpaths"], second["scanpaths"]) == (19, 19)
    assert "truncated" in first["notes"][0]
    assert any("damaged" in note or "truncated" in note for note in second["notes"])


def test_preprocess_simulated_stream_in_real_session_gives_error(demo):
    record = demo.list_recordings()[0].directory / "session.json"
    record.write_text(record.read_text().replace('"simulated": true', '"simulated": false'))
    assert "simulated stream" in api.preprocess(demo.root)[0]["error"]
    assert list(api.datasets(demo.root)) == ["simulated"]


def test_preprocess_names_bad_channels_and_rerun_replaces_trials(study):
    participant = api.add_participant(study.root, "sim01", simulated=True)
    protocol = study.settings.protocols.stroop.copy_with({"trials": 8, "gap_s": 1}, "")
    screen, bad_channels = study.settings.screen.to_screen(1280, 720), {"C3": "flat", "P4": "noisy"}
    first = simulate_recording(
        study, plan_session(study, participant, protocol), screen, bad_channels
    )
    (summary,) = api.preprocess(study.root)
    assert (summary["eeg"]["bad_channels"], summary["eeg"]["epochs"]) == (bad_channels, 8)
    simulate_recording(study, plan_rerun(study, first, [2, 5]), screen)
    old, new = api.preprocess(study.root, workers=1)
    assert old["excluded"] == dict.fromkeys("25", "replaced by run 2")
    assert (old["eeg"]["epochs"], new["eeg"]["epochs"]) == (6, 2)
    assert len(api.datasets(study.root)["simulated"]) == 8


def test_regions_first_look_latency_matches_response_latency(shared_demo):
    recording = shared_demo.list_recordings()[0]
    trials = {
        (r["practice"], r["trial"]): r
        for r in read_derived_table(shared_demo, recording, "trials.tsv")
    }
    differences_s = [
        float(row["first_look_latency_s"]) - float(trial["latency_s"])
        for row in read_derived_table(shared_demo, recording, "regions.tsv")
        if row["is_target"] == "true"
        if (trial := trials[row["practice"], row["trial"]])["outcome"] == "correct"
    ]
    assert len(differences_s) > 15 and abs(np.median(differences_s)) < 0.04
