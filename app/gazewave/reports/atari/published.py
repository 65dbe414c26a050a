"""Published Atari results for comparison. Game names are spelled as in ale-py."""

from typing import NamedTuple


class PaperTable(NamedTuple):
    """One table of game scores from Saran et al. (2021)."""

    title: str
    # The models whose runs are listed in this table.
    models: tuple[str, ...]
    methods: tuple[str, ...]
    # By game: the lowest and highest human score, and each method's mean over 30 episodes.
    games: dict[str, tuple[tuple[int, int], tuple[float, ...]]]


_CLONING_MODELS = ("bc", "bc-2ch", "agil")
_CLONING_METHODS = ("bc", "bc-2ch", "agil", "bc+cgl")
# Saran et al., Tables 1 to 4.
PAPER_TABLES = {
    "table-1": PaperTable(
        "Table 1. BCO (the paper's results use experts)",
        ("bco",),
        ("bco", "bco+gmd", "bco+motion", "bco+cgl"),
        {
            "asterix": ((88000, 537500), (203.3, 305.0, 276.6, 355.0)),
            "breakout": ((344, 554), (0.9, 0.2, 0.0, 2.17)),
            "centipede": ((39737, 251961), (2765.0, 3172.4, 2287.1, 2195.1)),
            "ms_pacman": ((27731, 36061), (70.0, 60.0, 70.0, 470.0)),
            "phoenix": ((22410, 27570), (317.3, 52.6, 619.0, 755.6)),
            "seaquest": ((35870, 445860), (0.0, 80.0, 80.0, 184.0)),
        },
    ),
    "table-2": PaperTable(
        "Table 2. T-REX (the paper's results use experts)",
        ("trex",),
        ("trex", "trex+cgl"),
        {
            "asterix": ((88000, 537500), (3746.7, 78448.3)),
            "breakout": ((344, 554), (50.9, 73.4)),
            "centipede": ((39737, 251961), (5742.1, 7443.1)),
            "ms_pacman": ((27731, 36061), (484.7, 535.9)),
            "phoenix": ((22410, 27570), (166.0, 548.3)),
            "seaquest": ((35870, 445860), (0.0, 9.7)),
        },
    ),
    "table-3": PaperTable(
        "Table 3. BC and AGIL (the paper's results use experts)",
        _CLONING_MODELS,
        _CLONING_METHODS,
        {
            "asterix": ((88000, 537500), (256.7, 268.3, 368.3, 415.0)),
            "breakout": ((425, 554), (1.2, 1.5, 7.0, 3.3)),
            "centipede": ((18853, 204294), (6360.1, 7185.2, 9270.4, 9794.1)),
            "ms_pacman": ((27731, 36061), (1258.7, 1121.0, 1047.0, 1804.7)),
            "phoenix": ((22410, 57580), (1641.0, 2925.3, 3355.3, 3909.0)),
            "seaquest": ((35870, 445860), (198.0, 164.7, 326.0, 242.3)),
        },
    ),
    "table-4": PaperTable(
        "Table 4. BC and AGIL (the paper's results use novices)",
        _CLONING_MODELS,
        _CLONING_METHODS,
        {
            "beam_rider": ((1692, 8024), (368.1, 422.4, 524.0, 616.8)),
            "breakout": ((66, 427), (2.9, 2.2, 16.5, 6.6)),
            "enduro": ((278, 742), (27.2, 36.2, 107.6, 123.6)),
            "pong": ((0, 9), (-18.1, -17.9, -11.1, -15.9)),
            "qbert": ((7700, 11950), (623.3, 745.8, 1111.7, 1213.3)),
            "seaquest": ((1600, 67710), (118.0, 135.3, 161.3, 165.3)),
            "space_invaders": ((845, 2035), (207.5, 189.3, 175.5, 278.3)),
        },
    ),
}
# Zhang et al. (2020), trained on all of Atari-HEAD's play of the game.
PUBLISHED_GAZE = {"ms_pacman": {"nss": 4.674, "auc": 0.945, "kl": 1.858, "cc": 0.453}}
