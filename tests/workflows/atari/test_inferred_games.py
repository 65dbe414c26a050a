"""The games and scores of Atari trials whose rows have neither episode ids nor scores."""

import lzma
import shutil

import numpy as np
import pytest

from external_data import get_external_data
from gazewave import api
from gazewave.analysis.atari import episodes
from gazewave.analysis.atari.episodes import find_games
from gazewave.core.atari import AtariSteps
from gazewave.core.tables import read_table
from gazewave.formats.atari.labels import read_labels
from gazewave.workflows.atari.comparison import _find_best_scores
from gazewave.workflows.atari.datasets import arrays_of, list_atari_trials
from synthetic_atari import HEADER, STEM, encode_frame, make_frame, write_archive

# Three games of 8, 6 and 4 frames. The first shows its initial frame again before any point.
IMAGE_NUMBERS = [0, 1, 0, 3, 4, 5, 6, 7, 0, 0, 2, 3, 4, 5, 0, 1, 2, 3]
REWARDS = [0, 0, 0, 10, 0, 10, 0, 10, 0, 0, 20, 0, 20, 0, 0, 0, 5, "null"]
GAMES = [(range(8), 30), (range(8, 14), 40)]


def import_trial(directory, metadata=None, header=HEADER, first_frame=1):
    """Import the trial from `first_frame` on, and return the study and the import's text."""
    (source := directory / "breakout").mkdir()
    numbers = range(first_frame, len(REWARDS) + 1)
    write_archive(
        source / f"{STEM}.tar.bz2",
        [(f"AB_123_{n}.png", encode_frame(make_frame(IMAGE_NUMBERS[n - 1]))) for n in numbers],
    )
    rows = "".join(f"AB_123_{n},null,null,1,{REWARDS[n - 1]},0,80.5,90.5\n" for n in numbers)
    (source / f"{STEM}.txt").write_text(header + rows)
    if metadata:
        row = {"trial_id": 7, "total_frame": len(REWARDS)} | metadata
        lines = (",".join(map(str, cells)) for cells in (row, row.values()))
        (source / "meta_data.csv").write_text("\n".join(lines))
    (result,) = api.import_files(directory / "study", [source / f"{STEM}.txt"])
    return directory / "study", result["text"]


def list_games(study):
    (play,) = list_atari_trials(study)
    return find_games(arrays_of(study, play).steps, range(play.frames))


@pytest.mark.parametrize("metadata", [None, {"total_episode": 3, "highest_score": 40}])
def test_games_without_episode_ids_are_scored_separately(tmp_path, metadata):
    study, text = import_trial(tmp_path, metadata)
    assert list_games(study) == GAMES
    assert "3 games with 30; 40; 5 points" in text


def test_part_of_a_trial_is_scored_from_the_start_of_its_game(tmp_path):
    study, _ = import_trial(tmp_path)
    steps = arrays_of(study, list_atari_trials(study)[0]).steps
    assert find_games(steps, range(5, 12)) == [(range(5, 8), 30)]


def test_stored_arrays_keep_the_source_rows_so_released_studies_need_no_migration(tmp_path):
    study, _ = import_trial(tmp_path)
    (score_path,) = study.glob("derivatives/**/score.npy")
    assert np.isnan(np.load(score_path)).all()
    assert list_games(study) == GAMES


@pytest.mark.parametrize(
    ("metadata", "first_frame"),
    [
        ({"total_episode": 4}, 1),
        ({"highest_score": 50}, 1),
        ({"load_trial": 6, "total_episode": 3}, 1),
        (None, 5),
    ],
)
def test_score_that_cannot_be_inferred_is_unknown(tmp_path, metadata, first_frame):
    study, text = import_trial(tmp_path, metadata, first_frame=first_frame)
    assert np.isnan([game.score for game in list_games(study)]).all()
    assert "could not be inferred" in text


def test_continued_single_game_takes_its_score_from_the_metadata(tmp_path):
    study, _ = import_trial(
        tmp_path, {"load_trial": 6, "total_episode": 1, "highest_score": "1.900"}
    )
    assert list_games(study) == [(range(18), 1900)]


def test_export_keeps_the_rows_and_states_the_inferred_games(tmp_path):
    study, _ = import_trial(tmp_path)
    api.export(study, "atari-head", tmp_path / "out", internal=True)
    (row,) = read_table(tmp_path / "out" / "meta_data.csv", "trial_id")
    assert (row["highest_score"], row["total_episode"]) == ("40", "3")
    (rows_path,) = tmp_path.glob("out/breakout/*.txt")
    assert np.isnan(read_labels(rows_path).steps.score).all()


def test_best_game_for_the_score_tables_is_one_game_even_without_derivatives(tmp_path):
    study, _ = import_trial(tmp_path)
    (play,) = list_atari_trials(study)
    shutil.rmtree(study / "derivatives")
    assert _find_best_scores(api.open_study(study), [play.identity], []) == {play.identity: 40}


def test_header_with_misspelt_frame_id_is_imported(tmp_path):
    study, _ = import_trial(tmp_path, header="q" + HEADER)
    assert list_atari_trials(study)[0].frames == len(REWARDS)


def test_score_reset_is_distinguished_from_pong_passing_through_zero():
    scores = np.array([0, 1, 0, 1, 0, 2, 3, 3, 3.0])
    rewards = np.array([0, 1, -1, 1, 0, 2, 1, 3, 0.0])
    steps = AtariSteps(np.full(9, -1), np.zeros(9), scores, rewards, *[np.zeros(9)] * 3)
    assert find_games(steps, range(9)) == [(range(4), 1), (range(4, 7), 3)]


def test_real_freeway_rows_from_any_frame_are_split_by_the_game_timer(tmp_path):
    from gazewave.core.atari import TrialMetadata

    compressed = get_external_data(
        "atari-head/freeway/55_RZ_2464601_Aug-11-10-18-09.txt.xz"
    ).read_bytes()
    header, *lines = lzma.decompress(compressed).decode().splitlines()
    rows = (",".join(line.split(",", 6)[:6]) + ",null\n" for line in lines[5000:])
    (tmp_path / "55.txt").write_text(header + "\n" + "".join(rows))
    metadata = TrialMetadata(first_frame=5001)
    steps = episodes.infer_games(read_labels(tmp_path / "55.txt").steps, "freeway", metadata, list)
    first, second = find_games(steps, range(len(steps)))
    assert np.isnan(first.score)
    assert second == (range(3192, 3192 + 8192), 30)
