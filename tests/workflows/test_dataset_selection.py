"""Which dataset each workflow uses when the user names none."""

from types import SimpleNamespace

import pytest

from gazewave import api
from gazewave.workflows.scanpath.datasets import select_scanpath_dataset
from synthetic_atari import write_trial
from synthetic_scanpaths import make_entries, write_json_file

ATARI_PARTICIPANTS = ("AB", "script01", "script02")


@pytest.fixture(scope="module")
def mixed_study(tmp_path_factory):
    """Real Atari data of AB, simulated Pong of script01 and Breakout of script02, and scanpaths."""
    directory = tmp_path_factory.mktemp("mixed")
    study = api.new_study(directory / "study")
    for game in ("pong", "breakout"):
        api.demonstrate(study, game, {"games": 1, "frames": 20})
    api.import_files(study, write_trial(directory / "ms_pacman"), {"consent_to_share": True})
    simulated = [entry | {"subject": 9, "simulated": True} for entry in make_entries(1, seed=1)]
    path = write_json_file(directory / "trials.json", make_entries(1) + simulated)
    api.import_files(study, path, {"consent_to_share": True})
    return study


def select_by_default(*names):
    datasets = {name: [SimpleNamespace(simulated=name.startswith("simulated"))] for name in names}
    return select_scanpath_dataset(datasets, None, "study")


def plan_atari_dataset(study, directory, settings_toml):
    (directory / "grid.toml").write_text(f'model = "gaze-map"\n{settings_toml}')
    return api.sweep(study, directory / "grid.toml", dry_run=True)["rows"][0]["data"]


def list_exported_participants(study, path, participants):
    plans = {name: api.plan_withdrawal(study, name) for name in participants}
    outputs = {name: [use.path for use in plan.dependent_outputs] for name, plan in plans.items()}
    return [name for name in participants if path in outputs[name]]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("recorded", "imported-reading", "simulated"), "recorded"),
        (("imported", "first-file", "second-file", "imported-reading"), "imported"),
        (("imported-reading", "simulated"), "imported-reading"),
        (("simulated-pictures",), "simulated-pictures"),
    ],
)
def test_scanpath_training_defaults_to_only_real_dataset(names, expected):
    assert select_by_default(*names) == expected


@pytest.mark.parametrize("names", [("recorded", "imported"), ("simulated", "simulated-pictures")])
def test_scanpath_training_several_candidates_raises(names):
    with pytest.raises(api.GazewaveError, match=f"not pooled.*--set data={names[0]}"):
        select_by_default(*names)


@pytest.mark.parametrize(
    ("settings_toml", "expected"),
    [
        ("", "imported-ms_pacman"),
        ('game = "pong"', "simulated-pong"),
        ('data = "Breakout"', "simulated-breakout"),
    ],
)
def test_atari_training_defaults_to_only_match(mixed_study, tmp_path, settings_toml, expected):
    assert plan_atari_dataset(mixed_study, tmp_path, settings_toml) == expected


def test_atari_training_several_matches_raises(mixed_study, tmp_path):
    with pytest.raises(api.GazewaveError, match="simulated-breakout and simulated-pong"):
        plan_atari_dataset(mixed_study, tmp_path, 'data = "simulated"')


@pytest.mark.parametrize(
    ("simulated", "expected"), [(False, ["AB"]), (True, ["script01", "script02"])]
)
def test_atari_export_defaults_to_all_real_datasets(mixed_study, tmp_path, simulated, expected):
    api.export(mixed_study, "atari-head", tmp_path / "out", simulated=simulated)
    assert list_exported_participants(mixed_study, tmp_path / "out", ATARI_PARTICIPANTS) == expected


@pytest.mark.parametrize(("simulated", "expected"), [(False, ["1"]), (True, ["9"])])
def test_scanpath_replay_defaults_to_real_dataset(mixed_study, tmp_path, simulated, expected):
    api.export_replay(mixed_study, tmp_path / "out.svg", simulated=simulated)
    assert list_exported_participants(mixed_study, tmp_path / "out.svg", ("1", "9")) == expected


def test_atari_replay_defaults_to_first_real_dataset(study, tmp_path):
    def export_default_replay(name, **options):
        api.export_replay(study, tmp_path / name, **options)
        return list_exported_participants(study, tmp_path / name, ATARI_PARTICIPANTS)

    for game in ("pong", "breakout"):
        api.demonstrate(study, game, {"games": 1, "frames": 20})
    api.import_files(study, write_trial(tmp_path / "ms_pacman"), {"consent_to_share": True})
    assert export_default_replay("real.png") == ["AB"]
    assert export_default_replay("simulated.png", simulated=True) == ["script02"]
