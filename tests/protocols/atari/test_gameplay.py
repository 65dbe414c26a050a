import shutil

import ale_py
import numpy as np
import pytest
from ale_py import roms
from hypothesis import given
from hypothesis import strategies as st

from atari_playback import assert_reproduced
from gazewave import api
from gazewave.analysis.atari.frame_cache import decode_png
from gazewave.analysis.atari.recordings import iter_pngs, list_recorded_trials, read_steps
from gazewave.cli.main import main
from gazewave.core.atari import ACTIONS
from gazewave.protocols.atari.game import Game, SavedGame
from gazewave.protocols.atari.protocol import Atari, map_keys_to_action
from gazewave.protocols.atari.segment import (
    RecordedSegment,
    SegmentStart,
    SegmentWriter,
    encode_png,
)
from gazewave.protocols.atari.sequence import AtariSequence
from gazewave.protocols.sequence import SequenceStep
from gazewave.study.atari.history import AtariHistory
from gazewave.study.sourcedata.planning import plan_session
from gazewave.study.sourcedata.recordings import Recording
from gazewave.workflows.atari.datasets import plays


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    study = api.new_study(tmp_path_factory.mktemp("play") / "study")
    result = api.demonstrate(study.root, "Breakout", {"games": 2, "skills": "0; 1", "frames": 900})
    return study, result["games"]


@pytest.fixture
def study_copy(demonstrations, tmp_path):
    return api.open_study(shutil.copytree(demonstrations[0].root, tmp_path / "copy"))


def test_emulator_loads_rom_as_path_object_for_windows(monkeypatch):
    loaded_roms = []

    class Console(ale_py.ALEInterface):
        def loadROM(self, rom):
            loaded_roms.append(rom)
            super().loadROM(rom)

    monkeypatch.setattr(ale_py, "ALEInterface", Console)
    Game(SavedGame(game="pong", seed=0), averaged=False)
    assert loaded_roms == [roms.get_rom_path("pong")]


def test_key_mapping_covers_all_18_actions():
    axes = [(v, h, f) for v in ("up", "s", "") for h in ("a", "right", "") for f in ("space", "")]
    assert {map_keys_to_action({*keys, "tab"}, "enduro") for keys in axes} == set(range(18))
    assert map_keys_to_action({"x", "f1"}, "enduro") is None
    assert ACTIONS[map_keys_to_action({"left", "d", "w"}, "enduro")] == "UP"
    pong = [ACTIONS[map_keys_to_action({key}, "pong")] for key in ("up", "down", "left")]
    assert pong == ["RIGHT", "LEFT", "NOOP"]


def test_demonstrate_gives_complete_games_ordered_by_skill_with_gaze_on_ball(demonstrations):
    study, (poor, good) = demonstrations
    (recording,) = study.list_recordings()
    assert poor["frames"] < good["frames"] == 900 and poor["score"] < good["score"]
    first, second = plays(study)["simulated-breakout"]
    assert first.simulated and first.identity != second.identity
    assert assert_reproduced([recording.directory / "play/trial-001_part-01.json"])[-1]["game_over"]
    steps = read_steps(recording, second)
    errors_px = []
    assert (steps.score[-1], steps.reward.sum()) == (good["score"],) * 2
    for frame, png in enumerate(iter_pngs(recording, second)):
        # Between the bricks and the paddle there is nothing but the ball.
        y_px, x_px = np.nonzero(decode_png(png)[95:188, 8:152, 0])
        if len(x_px) and len(gaze_px := steps.get_frame_gaze(frame)):
            errors_px.append(gaze_px.mean(axis=0) - (x_px.mean() + 8, y_px.mean() + 95))
    assert len(errors_px) > 300
    assert 0.2 < np.median(np.hypot(*(errors_px / np.array(second.degree_px)).T)) < 2.5


def test_rejected_trial_is_excluded_from_datasets(study_copy):
    api.preprocess(study_copy.root)
    api.decide(study_copy.root, "sub-script01", "reject", "trial", ["1"], "Asleep")
    assert [play.name[-9:] for play in plays(study_copy)["simulated-breakout"]] == ["trial-002"]


@given(st.floats(0, 1), st.floats(0, 1), st.booleans())
def test_segment_truncated_anywhere_gives_complete_frames(
    demonstrations, tmp_path, rows_fraction, pngs_fraction, zeroed
):
    complete = RecordedSegment(
        demonstrations[0].list_recordings()[0].directory / "play/trial-001_part-01.json"
    )
    truncated = RecordedSegment(tmp_path / "cut.json")
    sizes = []
    for suffix, fraction in ((".tsv", rows_fraction), (".pngs", pngs_fraction)):
        content = complete.start_file.with_suffix(suffix).read_bytes()
        sizes.append(round(fraction * len(content)))
        prefix = content[: sizes[-1]].ljust(len(content) * zeroed, b"\0")
        truncated.start_file.with_suffix(suffix).write_bytes(prefix)
    line_count = complete.rows_file.read_bytes()[: sizes[0]].count(b"\n")
    frame_count = min(max(0, line_count - 1), (complete.rows["png_end"] <= sizes[1]).sum())
    assert np.array_equal(truncated.rows, complete.rows[:frame_count])
    assert list(truncated.iterate_pngs()) == list(complete.iterate_pngs())[:frame_count]


def test_crashed_recording_keeps_frames_and_saved_game(study_copy):
    (recording,) = study_copy.list_recordings()
    for name in ("verdict.json", "journal.jsonl", "recording_part-01.xdf"):
        (recording.directory / name).unlink()
    play = list_recorded_trials(recording)[1]
    assert len(steps := read_steps(recording, play)) == 900 and steps.gaze_px.shape == (0, 2)
    assert "cut short" in api.verdict(study_copy.root, "script01", "atari").bad_trials[2]
    saved = AtariHistory(study_copy.sourcedata, "script01").find_unfinished_game("breakout")
    assert len(saved.actions) == 900 and Game(saved, averaged=False).score == steps.score[-1]
    with pytest.raises(api.GazewaveError, match="cannot be reproduced from its actions"):
        Game(saved.model_copy(update={"actions": saved.actions[:-1]}), averaged=False)
    for damage in ({"actions": "abz"}, {"game": "../../x"}, {"seed": 2**40}):
        with pytest.raises(api.GazewaveError, match="the file"):
            saved.copy_with(damage, "the file")


def test_tall_game_restarts_after_game_over_within_trial(study_copy):
    participant = study_copy.participants.find("script01")
    plan = plan_session(study_copy, participant, Atari(game="pacman", trials=1, averaged=True))
    record = study_copy.list_recordings()[0].record.model_copy(update=dict(plan.design))
    recording = Recording.create(study_copy.sourcedata, record, plan.trials)
    game = Game(SavedGame(game="pacman", seed=0), averaged=False)
    results = []
    while not (result := game.apply_action(0)).game_over:
        results.append(result)
    final_values = {"score": results[-1].score, "memory_crc": results[-1].memory_crc}
    saved = SavedGame(game="pacman", seed=0, actions="a" * len(results), **final_values)
    game = Game(saved, averaged=True)
    start = SegmentStart(saved=saved, averaged=True)
    with SegmentWriter(recording.directory, plan.trials[1], start) as writer:
        for frame in range(3):
            writer.add_frame(encode_png(game.emulator.get_frame()))
            writer.add_row(frame, frame + 1, game.apply_action(0), waited=True)
    assert len(assert_reproduced([writer.segment.start_file])) == 3
    assert (
        writer.segment.compute_final_state() == game.saved_game and game.saved_game.actions == "aa"
    )
    (play,) = list_recorded_trials(recording)
    assert read_steps(recording, play).episode.tolist() == [0, 1, 1]
    assert {decode_png(png).shape for png in iter_pngs(recording, play)} == {(210, 160, 3)}


def test_plan_has_practice_only_for_new_game_and_keeps_version(study_copy):
    participant = study_copy.participants.find("script01")
    plans = [
        plan_session(study_copy, participant, Atari(game=game)) for game in ("breakout", "pong")
    ]
    assert [[t.practice for t in plan.trials] for plan in plans] == [[0, 0], [1, 0, 0]]
    record = study_copy.list_recordings()[0].record.model_copy(update=dict(plans[0].design))
    Recording.create(study_copy.sourcedata, record, plans[0].trials)
    plan = plan_session(study_copy, participant, Atari(game="pong", start="anew"))
    assert (plan.design.version, plan.version_note) == ("v1", "")


def test_session_durations_are_shortened_only_in_simulation():
    real, simulated = (Atari().adapt_to_session(s, {"rest_s"}) for s in (False, True))
    assert (real.play_s, real.rest_s, simulated.play_s, simulated.rest_s) == (900, 300, 8, 300)


def test_sequence_skipped_started_trial_is_still_validated():
    first, second = trials = Atari(practice_trials=0).plan_trials("01", "A", 1)
    sequence = AtariSequence(trials)
    pages = []
    while sequence.current_step.page:
        sequence.finish_step(sequence.current_step)
    sequence.started_trials.append(first)
    sequence.skip_trial(first)
    assert sequence.current_step == SequenceStep(first, "validate")
    sequence.finish_step(sequence.current_step)
    while step := sequence.current_step:
        pages.append(step.page)
        sequence.finish_step(step)
    assert pages == ["rest", "offer", "drift", "", "validate", "thanks"]
    assert sequence.completed_numbers == {second.number}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("demonstrate --game brekout", "Did you mean breakout"),
        ("demonstrate --game Ms.Pac-Man", "knows breakout and pong"),
        ("demonstrate --set skills=80", "between 0 and 1"),
        ("demonstrate --set games=999 --set frames=99999", "at most"),
        ("demonstrate --seed -1", "seed is -1"),
        ("settings atari --set game=pongg", "Did you mean pong"),
        ("run --participant 01 --protocol atari --simulate --set game=joust", "two players"),
        ("run --participant 01 --protocol atari --simulate --set slide_s=3", "no setting slide_s"),
    ],
)
def test_commands_with_invalid_input_create_nothing(study, capsys, arguments, message):
    command, *rest = arguments.split()
    assert main([command, str(study.root), *rest]) == 2
    assert message in capsys.readouterr().err
    assert (list(study.sourcedata.iterdir()), study.participants.read_all()) == ([], [])


def test_demonstrate_cancelled_creates_nothing(study):
    def cancel_after_first_game(step):
        if step.done:
            raise api.Cancelled

    with pytest.raises(api.Cancelled):
        api.demonstrate(study.root, "pong", {"frames": 5}, progress=cancel_after_first_game)
    assert (list(study.sourcedata.iterdir()), study.participants.read_all()) == ([], [])
