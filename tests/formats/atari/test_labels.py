import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazewave.core.atari import AtariSteps
from gazewave.core.errors import GazewaveError
from gazewave.formats.atari.labels import format_label_lines, read_labels
from synthetic_atari import HEADER, make_rows_text
from synthetic_gaze import ATARI

_numbers = st.floats(-1e9, 1e9) | st.integers(-5000, 5000).map(lambda n: n / 1000) | st.just(np.nan)
_coordinates = st.floats(-4096, 4096, width=32)
_label_rows = st.tuples(
    st.integers(-1, 2**31 - 1),
    st.integers(-1, 17),
    _numbers,
    _numbers,
    _numbers.map(abs),
    st.lists(st.tuples(_coordinates, _coordinates), max_size=4),
)


def read_label_text(tmp_path, text):
    (tmp_path / "trial.txt").write_bytes(text.encode())
    return read_labels(tmp_path / "trial.txt")


def test_read_labels_with_nulls_gives_unknown_and_unclipped_gaze(tmp_path):
    labels = read_label_text(tmp_path, ATARI + "AB_1_4,2,10,49.987,0,17,null,null,1,,,4,2,3\n")
    assert (labels.prefix, labels.frame_numbers) == ("AB_1", range(1, 5))
    steps = labels.steps
    assert (steps.action.tolist(), steps.episode.tolist()) == ([0, -1, 4, 17], [-1, -1, -1, 2])
    np.testing.assert_equal(steps.score, [0, np.nan, 10, 10])
    np.testing.assert_equal(steps.reward, [0, np.nan, 10, 0])
    np.testing.assert_equal(steps.duration_ms, [2, np.nan, 3, 49.987])
    assert steps.gaze_starts.tolist() == [0, 2, 2, 5, 6]
    assert (steps.get_frame_gaze(2)[0].tolist(), steps.get_frame_gaze(3).tolist()) == (
        [81.25, -3.25],
        [[2, 3]],
    )


@given(st.lists(_label_rows, min_size=1, max_size=6), st.integers(0, 10**6), st.randoms())
def test_format_label_lines_in_any_order_round_trips(tmp_path, table, first_frame, random):
    episode, action, score, reward, duration_ms, gaze = zip(*table, strict=True)
    steps = AtariSteps(
        *map(np.array, (episode, action, score, reward, duration_ms)),
        np.array([pair for pairs in gaze for pair in pairs], np.float32).reshape(-1, 2),
        np.cumsum([0, *map(len, gaze)]),
    )
    header, *lines = format_label_lines(steps, "AB_1", first_frame)
    random.shuffle(lines)
    labels = read_label_text(tmp_path, header + "".join(lines))
    assert labels.first_frame == first_frame
    np.testing.assert_equal(vars(labels.steps), vars(steps))


def test_read_labels_truncated_before_last_sample_raises_error(tmp_path):
    text = make_rows_text(range(1, 4))
    complete = read_label_text(tmp_path, text).steps
    for size in range(len(HEADER), len(text)):
        try:
            truncated = read_label_text(tmp_path, text[:size]).steps
        except GazewaveError as error:
            assert re.search("truncated|no frames", str(error))  # noqa: PT017
        else:
            intact_count = 2 * len(truncated) - 1
            np.testing.assert_equal(
                truncated.gaze_px[:intact_count],
                complete.gaze_px[:intact_count],
                err_msg=text[:size],
            )


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeffPilot\r\n\r\n" + text.upper().replace("\n", ",,\r\n,,\r\n"),
        lambda text: re.sub(r";1(0\d0);", r";1.\1;", text.replace(",", ";").replace(".", ",")),
        lambda text: re.sub(r",1(0\d0),", r',"1,\1",', text),
        lambda text: text.replace(",", "\t").rstrip(),
    ],
)
def test_read_labels_resaved_by_spreadsheet_equals_original(tmp_path, resave):
    expected = read_label_text(tmp_path, text := make_rows_text(range(1, 4))).steps
    np.testing.assert_equal(vars(read_label_text(tmp_path, resave(text)).steps), vars(expected))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (make_rows_text([1, 2, 4]), "no row for frame 3"),
        (make_rows_text([1, 2, 2]), "two rows for frame 2"),
        (make_rows_text([1]) + make_rows_text([2], "CD_5"), "mixes frames of AB_123 and CD_5"),
        (HEADER + "AB_1_1,0,0,1,0,18,1,2\n", "line 2: its action is 18"),
        (HEADER + "AB_1_1,0,0,1,0,left,1,2\n", "line 2: it has a word"),
        (HEADER + "AB_1_1,0,0,1,0,0,1,2,3\n", "pairs of x and y"),
        (HEADER + "AB_1_1,0,1e99,1,0,0,1,2\n", "far too large"),
        (HEADER + "first,0,0,1,0,0,1,2\n", "does not end in a number"),
    ],
)
def test_read_labels_with_invalid_rows_raises_error(tmp_path, text, cause):
    with pytest.raises(GazewaveError, match=f"trial.txt.*{cause}"):
        read_label_text(tmp_path, text)
