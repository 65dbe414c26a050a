"""Every gaze text format as spreadsheets save it, truncated at every byte, and fuzzed."""

import json
import os
import random
import re

import numpy as np
import pytest

from gazewave.core.errors import GazewaveError
from gazewave.formats.gaze.limits import TRUNCATION_WARNING
from gazewave.formats.registry import describe_file, read_signals
from synthetic_gaze import API_LOG, ASC, ATARI, TABLE, make_gazepoint_export

pytestmark = pytest.mark.filterwarnings("error")

FILES = {
    "a.csv": TABLE,
    "b.csv": make_gazepoint_export(),
    "c.asc": ASC,
    "d.txt": API_LOG,
    "e.txt": ATARI,
}
FUZZ_ROUND_COUNT = int(os.environ.get("GAZEWAVE_FUZZ_ROUNDS", "150"))
FUZZ_TOKENS = [
    *b'0 -1 1e308 1e-320 nan inf . , ; " - 99999999999999999999 \xff \0 null END START'.split(),
    *(b"\n", b"\t", b"\r", b" ", b""),
]


def map_lines(change):
    return lambda text, separator: "".join(
        change(line, separator) + "\n" for line in text.splitlines()
    )


RESAVE_FUNCTIONS = {
    "windows": lambda text, mark: "\ufeff" + text.replace("\n", "\r\n"),
    "no last line break": lambda text, mark: text.rstrip("\n"),
    "title": lambda text, mark: "Pilot, day 1\n\n" + text,
    "empty rows": map_lines(lambda line, mark: f"{line}\n{mark * 2}\n"),
    "padded": map_lines(lambda line, mark: line + mark * 3),
    "trimmed": map_lines(lambda line, mark: line.rstrip(mark)),
    "quoted": map_lines(lambda line, mark: mark.join(f'"{c}"' for c in line.split(mark))),
    "semicolons": lambda text, mark: re.sub(r"(?<=\d)\.(?=\d)", ",", text.replace(mark, ";")),
    "zeros from a crash": lambda text, mark: text + "\0" * 100,
}


def write_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize("variant", RESAVE_FUNCTIONS)
@pytest.mark.parametrize("name", ["a.csv", "b.csv", "c.asc"])
def test_reader_with_resaved_file_equals_original(tmp_path, name, variant):
    expected = read_signals(write_file(tmp_path, name, FILES[name]))
    text = RESAVE_FUNCTIONS[variant](FILES[name], "\t" if name == "c.asc" else ",")
    actual = read_signals(write_file(tmp_path, name, text))
    np.testing.assert_equal(vars(actual.gaze[0]), vars(expected.gaze[0]))
    for field in ("events", "trials", "zero_at", "warnings"):
        assert getattr(actual, field) == getattr(expected, field)


def test_reader_with_totals_row_omits_it(tmp_path):
    text = make_gazepoint_export().lower() + "Total," + "999," * 17 + "\n"
    assert describe_file(write_file(tmp_path, "b.csv", text)).streams[0].samples == 24


@pytest.mark.parametrize(
    ("name", "tail_bytes"), [("a.csv", 60), ("b.csv", 130), ("c.asc", 250), ("d.txt", 150)]
)
def test_reader_with_truncated_file_gives_no_wrong_value(tmp_path, name, tail_bytes):
    text = FILES[name]
    complete = read_signals(write_file(tmp_path, name, text))
    for size in range(len(text) - tail_bytes, len(text)):
        truncated = read_signals(write_file(tmp_path, name, text[:size]))
        sample_count = len(truncated.gaze[0].time_s)
        for field in ("time_s", "x", "y"):
            np.testing.assert_equal(
                getattr(truncated.gaze[0], field), getattr(complete.gaze[0], field)[:sample_count]
            )
        assert {e for e in truncated.events if "INPUT" in e.label} <= set(complete.events)
        if sample_count < len(complete.gaze[0].time_s) and not re.search(
            "[\r\n]", text[size - 1 : size + 1]
        ):
            assert TRUNCATION_WARNING in truncated.warnings, size


def mutate_bytes(data, rng):
    for _ in range(rng.choice((1, 1, 2, 5, 20))):
        start, end = rng.choice([m.span() for m in re.finditer(rb"[\w.]+|.*\n|\Z", data)])
        lines = data.splitlines(keepends=True) or [b""]
        row = rng.randrange(len(lines))
        data = rng.choice(
            [
                data[:start] + rng.choice(FUZZ_TOKENS) + data[end:],
                re.sub(
                    rb"[\d.]+",
                    lambda m: rng.choice(FUZZ_TOKENS) if rng.random() < 0.02 else m[0],
                    data,
                ),
                data.replace(data[start:end], rng.choice(FUZZ_TOKENS)) if end > start else data,
                data[:start] + rng.randbytes(3) + data[start:],
                b"".join([*lines[:row], rng.choice(lines), *lines[row:]]),
                b"".join(lines[:row] + lines[row + rng.choice((1, 3, 20)) :]),
                data[: rng.randrange(len(data) + 1)],
            ]
        )
    return data


def assert_valid_or_rejected(path):
    try:
        description = describe_file(path)
        signals = None if description.format == "atari-head" else read_signals(path)
    except GazewaveError as error:
        assert path.name in str(error)  # noqa: PT017
        return
    json.dumps(description.to_json(), allow_nan=False)
    for gaze in signals.gaze if signals else ():
        assert (np.diff(gaze.time_s) > 0).all() and np.isfinite(gaze.time_s).all()
        assert np.array_equal(np.isfinite(gaze.x), ~np.isnan(gaze.y))
        assert len(gaze.x) == len(gaze.time_s)
        for event in (*gaze.events, *signals.events, *signals.trials):
            assert np.isfinite(event.onset_s) and event.duration_s >= 0


@pytest.mark.parametrize("name", FILES)
def test_reader_with_fuzzed_file_gives_valid_result_or_error_naming_it(tmp_path, name):
    rng = random.Random(name)
    for _ in range(FUZZ_ROUND_COUNT):
        assert_valid_or_rejected(
            write_file(tmp_path, name, mutate_bytes(FILES[name].encode(), rng))
        )
