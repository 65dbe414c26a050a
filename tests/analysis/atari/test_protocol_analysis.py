"""The quality report of an Atari recording."""

from gazewave import api
from gazewave.analysis.verdict import compute_verdict


def test_verdict_atari_recording_has_gameplay_checks_and_no_slide_checks(study):
    api.demonstrate(study.root, "Breakout", {"games": 1, "skills": "1", "frames": 100})
    (recording,) = study.list_recordings()
    verdict = compute_verdict(recording)
    assert [check.name for check in verdict.findings] == ["Trials", "Play", "Samples", "Gaze"]
    assert verdict.reasons[1].startswith("100 frames of breakout in 0 min 5 s.")

    # Frame rate and gaze accuracy are checked only for a recording that is not a demonstration.
    record_file = recording.directory / "session.json"
    record_file.write_text(record_file.read_text().replace(recording.record.version, "v1"))
    checks = compute_verdict(study.list_recordings()[0]).findings[2:-2]
    expected = [("Frames", True), ("Drift", False), ("Accuracy", False)]
    assert [(check.name, check.passed) for check in checks] == expected
    assert "0 of 100 frames were displayed for over 75 ms" in checks[0].text
    assert "not measured after trial 1" in checks[2].text
