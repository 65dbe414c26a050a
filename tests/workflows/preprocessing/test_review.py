import json

import mne
import pytest

from derived import read_clean_eeg, read_derived_table
from gazewave import api
from gazewave.cli.main import main


def list_rejected_items(study, kind):
    items = api.review(study.root, "sub-sim01")
    return [item for item in items if item.kind == kind and item.rejected]


@pytest.fixture
def single_recording_study(demo):
    """Only the first recording is in use, so that a rerun is quick."""
    for name in ("sub-sim02", "sub-sim03"):
        api.decide(demo.root, name, "reject", "recording", reason="A pilot")
    return demo


def test_decide_affects_all_results_and_survives_setting_changes(single_recording_study):
    (blink,) = (
        item
        for item in list_rejected_items(single_recording_study, "component")
        if item.about.startswith("blink")
    )
    api.decide(
        single_recording_study.root,
        "sub-sim01",
        "keep",
        "component",
        [blink.name],
        "To see the blinks",
    )
    api.decide(
        single_recording_study.root, "SUB-SIM01", "Reject", "Channels", ["t7", "Cz"], "=Loose lead"
    )
    api.decide(single_recording_study.root, "sub-sim01", "reject", "trial", [3, "04"], "Sneezed")
    assert api.datasets(single_recording_study.root) == {}
    api.change_settings(single_recording_study.root, "analysis", {"lowpass_hz": 25})
    first, second, _ = api.preprocess(single_recording_study.root)
    assert (first["scanpaths"], second["left_out"]) == (18, "A pilot")
    assert first["excluded"] == dict.fromkeys("34", "by review: Sneezed")

    recording = single_recording_study.list_recordings()[0]
    assert set(read_clean_eeg(single_recording_study, recording).info["bads"]) == {"T7", "Cz"}
    (overridden,) = (
        i
        for i in api.review(single_recording_study.root, "sub-sim01")
        if i.kind == "component" and i.decision
    )
    assert (overridden.about[:5], overridden.rejected_by_rule, overridden.rejected) == (
        "blink",
        True,
        False,
    )
    assert overridden.decision.reason == "To see the blinks"
    assert read_clean_eeg(single_recording_study, recording).get_data("Fpz", units="uV").max() > 100
    erps = mne.read_evokeds(
        single_recording_study.get_derivatives_directory(recording) / "erp-ave.fif", verbose="ERROR"
    )
    dropped_count = first["eeg"]["dropped_epochs"].get("amplitude", 0)
    assert sum(erp.nave for erp in erps) == first["eeg"]["epochs"] == 18 - dropped_count
    assert {
        trial.participant for trial in api.datasets(single_recording_study.root)["simulated"]
    } == {"sim01"}

    api.decide(single_recording_study.root, "sub-sim01", "auto", "component", [overridden.name])
    api.decide(single_recording_study.root, "sub-sim01", "auto", "trial", [3])
    assert list(api.preprocess(single_recording_study.root)[0]["excluded"]) == ["4"]
    assert "blink" in [
        item.about[:5] for item in list_rejected_items(single_recording_study, "component")
    ]
    assert len(single_recording_study.get_decision_log(recording).read().decisions) == 7


def test_decide_keep_restores_dropped_epoch_and_accept_does_not(single_recording_study):
    api.change_settings(
        single_recording_study.root, "analysis", {"reject_uv": 5, "artefacts": "none"}
    )
    assert api.preprocess(single_recording_study.root)[0]["eeg"]["dropped_epochs"] == {
        "amplitude": 20
    }
    api.decide(single_recording_study.root, "sub-sim01", "keep", "trial", [1], "It is only alpha")
    api.decide(single_recording_study.root, "sub-sim01", "accept", "trial", [1, 2])
    assert api.preprocess(single_recording_study.root)[0]["eeg"]["epochs"] == 1
    rows = read_derived_table(
        single_recording_study, single_recording_study.list_recordings()[0], "trials.tsv"
    )[2:4]
    assert [(row["excluded"], row["no_epoch"]) for row in rows] == [
        ("n/a",) * 2,
        ("n/a", "amplitude"),
    ]


@pytest.mark.parametrize("kind", ["channel", "component", "trial", "recording"])
def test_accept_after_reject_keeps_the_rejection_and_its_reason(demo, kind):
    items = api.review(demo.root, "sub-sim01")
    names = [item.name for item in items if item.kind == kind and not item.rejected][:1]
    command = ["decide", str(demo.root), "sub-sim01"]
    assert main([*command, "reject", kind, *names, "--reason=Artifact"]) == 0
    assert main([*command, "accept", kind, *names]) == 0
    (item,) = (item for item in api.review(demo.root, "sub-sim01") if item.decision)
    assert (item.kind, item.will_be_rejected, item.decision.reason) == (kind, True, "Artifact")
    assert main([*command, "auto", kind, *names]) == 0
    assert not any(item.decision for item in api.review(demo.root, "sub-sim01"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sub-sim01 reject channel Cz", "Give a reason"),
        ("sub-sim01 reject channel Cz Q9 --reason x", "has no channel Q9"),
        ("sub-sim01 drop channel Cz --reason x", "none of accept, keep, reject and auto"),
        ("sub-sim01 reject trial --reason x", "Say which trial"),
        ("run-01 reject trial 1 --reason x", "names several recordings"),
        ("sub-sim reject trial 1 --reason x", "names no recording"),
    ],
)
def test_decide_invalid_arguments_saves_nothing(shared_demo, capsys, arguments, message):
    assert main(["decide", str(shared_demo.root), *arguments.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list((shared_demo.root / "decisions").iterdir())


def test_review_command_lists_pending_decision(demo, capsys):
    assert (
        main(["decide", str(demo.root), "sub-sim02", "reject", "trial", "5", "--reason=Spoke"]) == 0
    )
    main(["review", str(demo.root), "sub-sim02"])
    assert "rejected from the next preprocess. By review: Spoke" in capsys.readouterr().out
    main(["review", str(demo.root), "sub-sim02", "--json"])
    (item,) = (item for item in json.loads(capsys.readouterr().out) if item["decision"])
    assert (item["kind"], item["name"], item["rejected"]) == ("trial", "5", False)


def test_decide_damaged_decisions_file_is_reported_and_not_overwritten(demo):
    path = demo.get_decision_log(demo.list_recordings()[0]).path
    path.parent.mkdir(parents=True)
    path.write_text("{")
    with pytest.raises(api.GazewaveError, match=r"decisions\.json is not valid JSON"):
        api.decide(demo.root, "sub-sim01", "reject", "recording", reason="x")
    assert ["error" in result for result in api.preprocess(demo.root)] == [True, False, False]
    assert path.read_text() == "{"
