from collections import Counter
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from gazewave import api
from gazewave.reports.atari.published import PAPER_TABLES
from gazewave.workflows.sweep.grid import read_grid


@pytest.fixture
def parse_grid(tmp_path):
    def parse_grid(text):
        (tmp_path / "grid.toml").write_text(text, "utf-8")
        return read_grid(tmp_path / "grid.toml")

    return parse_grid


def list_points(grid):
    return [
        (point.model, point.settings, list(point.seeds), point.fold_count) for point in grid.points
    ]


@pytest.mark.parametrize(
    "text",
    [
        'models = ["bc"]\nseeds = [0, 1]\nfolds = 3\n[settings]\ngaze = ["none", "cgl"]',
        '\ufeffModel = " BC"\r\nseeds = 2\r\nfold = "3"\r\n[set]\r\nGaze = ["none", "cgl"]',
        '[sweep]\nmodel = "bc, bc"\nseed = [0, 1, 0]\nfolds = 3\ngaze-methods = ["none", "cgl"]',
        'seeds = "0, 1"\n[grid]\nmodel = "bc"\nfolds = 3.0\n[grid.set]\ngaze = ["none", "cgl"]',
        'model = "bc"\nseeds = 2\nfolds = 3\ngaze = "none"\n[[grid]]\n[[grid]]\ngaze = "cgl"',
    ],
)
def test_read_grid_synonyms_give_same_grid(parse_grid, text):
    assert list_points(parse_grid(text)) == [
        ("bc", {"gaze": gaze}, [0, 1], 3) for gaze in ("none", "cgl")
    ]


def test_read_grid_setting_applies_only_to_models_with_it(parse_grid):
    grid = parse_grid(
        'models = ["trex", "gaze-map", "markov"]\nseed = 7\nepochs = 2\ngaze = ["gmd", "cgl"]\n'
        "mask_rows = [10, 0]"
    )
    assert list_points(grid) == [
        ("trex", {"epochs": 2, "gaze": "cgl", "mask_rows": [10, 0]}, [7], 1),
        ("gaze-map", {"epochs": 2}, [7], 1),
        ("markov", {}, [7], 1),
    ]
    assert grid.notes == ["trex with gaze=gmd is skipped: that method is for bc and bco."]


@pytest.mark.parametrize(
    ("line", "minutes", "memory_gb"),
    [
        ('time = "1-02:30:01"\nmem = "512M"', 1591, 0.5),
        ('time = "1.5 hours"\nmemory = "8 GB"', 90, 8),
        ("timeout_min = 7\naccount = 123", 7, None),
    ],
)
def test_read_grid_accepts_sbatch_and_submitit_names(parse_grid, line, minutes, memory_gb):
    slurm = parse_grid(f'model = "bc"\n[slurm]\n{line}').slurm
    assert (slurm.time_min, slurm.memory_gb) == (minutes, memory_gb)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("models = [bc]", "need quotes"),
        ("seeds = 2", "no model is named"),
        ('model = "cb"', "no model 'cb'"),
        ('model = "bc"\nepoks = 3', "Did you mean epochs"),
        ('model = "bc"\nmodels = ["bco"]', "given twice"),
        ('model = "bc"\nseeds = [-1]', "a seed is -1"),
        ('model = "bc"\nseeds = 0', "seeds names none"),
        ('model = "bc"\ngaze = []', "empty list"),
        ('model = "bc"\nfolds = 2\nleave_out = "a"', "Keep one"),
        ('model = "bc"\n[bc]\nepochs = 1', "no table bc"),
        ('model = "trex"\ngaze = "gmd"', "nothing to train"),
        ('model = "bc"\nseeds = 2_000_000_000', "10,000 runs"),
        (f'model = "bc"\nwidth = {[*range(999)]}\nbatch = {[*range(999)]}', "10,000 runs"),
        ('model = "bc"\n[slurm]\ntime = "2:30"', "give minutes"),
        ('model = "bc"\n[slurm]\npartition = "a\\nb"', "partition is"),
        ('model = "bc"\n[slurm]\npartition = "a\\n"', "partition is"),
        ('model = "bc"\n[slurm]\nsetup = ["module load x"]', "no setting setup"),
        ("a = " + "[" * 5000, "nested too deeply|not valid TOML"),
    ],
    ids=lambda text: text[:40],
)
def test_read_grid_invalid_file_error_names_file_and_cause(parse_grid, text, cause):
    with pytest.raises(api.GazewaveError, match=rf"grid\.toml.*({cause})"):
        parse_grid(text)


_NAMES = st.sampled_from(["seeds", "seed", "folds", "gaze", "leave_out", "set", "grid", "slurm"])
_VALUES = st.recursive(
    st.integers(-2, 4) | st.floats() | st.booleans() | st.dates() | st.text("a1, é", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_NAMES, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(_NAMES, _VALUES, max_size=3))
def test_read_grid_arbitrary_toml_parses_or_raises_gazewave_error(parse_grid, values):
    try:
        outcome = parse_grid(tomlkit.dumps({"model": "bc"} | values)).points
    except api.GazewaveError as error:
        outcome = "grid.toml" in str(error)
    assert outcome


def test_example_grid_covers_each_paper_table_cell_once():
    grid = read_grid(Path(__file__).parents[3] / "docs" / "paper-tables.toml")
    point_counts = Counter(
        (
            f"{point.model}+{point.settings.get('gaze', 'none')}".removesuffix("+none"),
            point.settings["game"],
        )
        for point in grid.points
    )
    cells = {
        (method, game)
        for table in PAPER_TABLES.values()
        for method in table.methods
        for game in table.games
    }
    assert point_counts == Counter(cells)
