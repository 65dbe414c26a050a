"""Gaze text files in Windows-1252, in UTF-16 and compressed with gzip."""

import gzip
import tracemalloc
import unicodedata
import zlib

import numpy as np
import pytest

from gazewave.core.errors import GazewaveError
from gazewave.formats.gaze.gazepoint.open_gaze import OpenGazeDecoder
from gazewave.formats.gaze.limits import TRUNCATION_WARNING
from gazewave.formats.registry import describe_file, read_signals
from synthetic_gaze import API_LOG, ASC, ATARI, TABLE, make_gazepoint_export

TEXTS = {
    "a.asc": ASC.replace("cat.png", "schön €.png"),
    "b.csv": make_gazepoint_export()
    .replace("cat.png", "schön.png")
    .replace("dog.png", "schün.png"),
    "c.txt": API_LOG.replace("a, b", "schön"),
    "d.csv": "Größe\n" + TABLE,
}
ENCODERS = {
    "cp1252": lambda text: text.encode("cp1252"),
    "utf-16-le": lambda text: ("\ufeff" + text).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "two gzip members": lambda text: b"".join(
        gzip.compress(part.encode()) for part in (text[:150], text[150:])
    ),
}


def write_file(directory, name, content):
    path = directory / (name + ".gz" if content.startswith(b"\x1f\x8b") else name)
    path.write_bytes(content)
    return path


def make_long_asc(sample_count, last_message):
    samples = "".join(f"{2000 + n}\t  100.0\t  200.0\t  900.0\t...\n" for n in range(sample_count))
    end_ms = 2000 + sample_count
    return (
        f"MSG\t1990 TRIALID first\nSTART\t2000 \tLEFT\tSAMPLES\n{samples}"
        f"END\t{end_ms} \tSAMPLES\tEVENTS\nMSG\t{end_ms} {last_message}\n"
    )


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("name", TEXTS)
def test_reader_with_another_encoding_equals_utf8(tmp_path, name, encoding):
    expected = read_signals(write_file(tmp_path, name, TEXTS[name].encode()))
    actual = read_signals(write_file(tmp_path, name, ENCODERS[encoding](TEXTS[name])))
    np.testing.assert_equal(vars(actual.gaze[0]), vars(expected.gaze[0]))
    for field in ("format", "events", "trials", "warnings"):
        assert getattr(actual, field) == getattr(expected, field)


@pytest.mark.parametrize("encoding", ENCODERS)
def test_atari_rows_with_another_encoding_equal_utf8(tmp_path, encoding):
    text = "Spiel für RZ\n" + ATARI
    expected = describe_file(write_file(tmp_path, "trial.txt", text.encode()))
    assert describe_file(write_file(tmp_path, "trial.txt", ENCODERS[encoding](text))) == expected
    assert expected.frames == 3


def test_table_with_cp1252_micro_sign_is_in_microseconds(tmp_path):
    text = "Time (µs);x_px;y_px\n" + "".join(f"{10_000 * n};1\xa0024,5;2\n" for n in range(9))
    (gaze,) = read_signals(write_file(tmp_path, "gaze.csv", text.encode("cp1252"))).gaze
    assert (gaze.rate_hz, gaze.x[0]) == (100, 1024.5)


def test_table_with_points_grouping_millions_keeps_every_row(tmp_path):
    text = "time_us;x_px;y_px\n996.000;1,5;2\n1.000.000;1,5;2\n1.004.000;1,5;2\n"
    (gaze,) = read_signals(write_file(tmp_path, "gaze.csv", text.encode())).gaze
    assert gaze.time_s.tolist() == [0.996, 1, 1.004]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_asc_with_late_non_ascii_character_is_decoded(tmp_path, encoding):
    content = make_long_asc(40_000, "TRIALID schön").encode(encoding)
    signals = read_signals(write_file(tmp_path, "a.asc", content))
    assert [trial.label for trial in signals.trials] == ["first", "schön"]
    assert (len(signals.gaze[0].time_s), signals.warnings) == (40_000, ())


def test_asc_with_header_in_another_code_page_keeps_utf8_messages(tmp_path):
    header = "** CONVERTED FROM C:\\実験 データ\\a.edf\n".encode("shift_jis")
    content = header + ASC.replace("cat.png", "猫.png").encode()
    assert read_signals(write_file(tmp_path, "a.asc", content)).trials[0].label == "猫.png"


def test_asc_with_message_in_another_code_page_keeps_its_bytes(tmp_path):
    content = ASC.replace("cat.png", "データ").encode("shift_jis")
    label = read_signals(write_file(tmp_path, "a.asc", content)).trials[0].label
    assert label.encode("latin-1").decode("shift_jis") == "データ"


def test_asc_truncated_inside_a_character_keeps_earlier_labels(tmp_path):
    content = (TEXTS["a.asc"] + "MSG\t1030 Áé").encode()[:-1]
    signals = read_signals(write_file(tmp_path, "a.asc", content))
    assert (signals.trials[0].label, signals.warnings) == ("schön €.png", (TRUNCATION_WARNING,))


def test_live_decoder_with_invalid_utf8_keeps_samples_and_distinct_labels():
    elements = OpenGazeDecoder().feed(
        b'<REC CNT="1" USER="sch\xf6n" />\n<REC CNT="2" USER="sch\xfcn" />\n'
    )
    assert len({element.fields["USER"] for element in elements}) == 2


@pytest.mark.parametrize("name", TEXTS)
def test_truncated_gzip_gives_complete_rows_and_a_warning(tmp_path, name):
    content = TEXTS[name].encode()
    (expected,) = read_signals(write_file(tmp_path, name, content)).gaze
    compressor = zlib.compressobj(wbits=31)
    truncated = compressor.compress(content[:-3]) + compressor.flush(zlib.Z_SYNC_FLUSH)
    signals = read_signals(write_file(tmp_path, name, truncated))
    sample_count = len(expected.x) if name == "a.asc" else len(expected.x) - 1
    np.testing.assert_equal(signals.gaze[0].x, expected.x[:sample_count])
    assert signals.warnings.count(TRUNCATION_WARNING) == 1


def test_gzip_with_wrong_checksum_is_refused(tmp_path):
    content = gzip.compress(TABLE.encode())[:-8] + bytes(8)
    with pytest.raises(GazewaveError, match=r"gaze\.csv\.gz is corrupt"):
        read_signals(write_file(tmp_path, "gaze.csv", content))


def test_asc_expanding_past_the_limit_is_refused_with_bounded_memory(tmp_path):
    padding = gzip.compress(b"** " + b"x" * (2**20 - 4) + b"\n")
    path = write_file(tmp_path, "a.asc", gzip.compress(ASC.encode()) + padding * 100)
    tracemalloc.start()
    try:
        with pytest.raises(GazewaveError, match=r"a\.asc\.gz expands to more than"):
            read_signals(path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 40e6
