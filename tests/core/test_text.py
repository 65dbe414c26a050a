import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gazewave.core.errors import GazewaveError
from gazewave.core.files import read_text, write_table
from gazewave.core.text import decode_recorded_text, decode_text, detect_encoding

UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@example("°C", "utf-8")
@example("€", "utf-8")
@example("+/v8 # coding: cp1252 ö", "utf-8")
def test_decode_text_unicode_encoding_round_trips(text, encoding):
    content = text.encode(encoding)
    assert decode_text(content, "notes.txt") == text
    assert content.decode(detect_encoding(content, "notes.txt")) == text


@pytest.mark.parametrize(
    "text",
    ["schön", "schöne", "°C", "ÄÖÜäöü", "€", "time_µs\tx\r\n", "1\t2\t3\n" * 50_000 + "ö"],
    ids=lambda text: text[:10],
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_read_text_windows_encoding_equals_utf8(tmp_path, text, encoding):
    path = tmp_path / "notes.txt"
    path.write_bytes(text.encode(encoding))
    assert read_text(path) == text.replace("\r\n", "\n")


def test_decode_text_invalid_bytes_names_source():
    with pytest.raises(GazewaveError, match=r"notes\.txt is not UTF-8, UTF-16 or Windows-1252"):
        decode_text(b"abc\x81\x8d", "notes.txt")


@given(st.binary())
@example(b"\xff\xfe\x00")
@example(b"\xef\xbb\xbf\x81")
def test_decode_recorded_text_accepts_any_bytes(content):
    assert decode_recorded_text(content + b"\x81").endswith("\x81") or content[:2] in UTF16_MARKS


def test_write_table_signed_number_text_is_not_escaped(tmp_path):
    conditions = ["-1", "+2", "-0.5", "-1e3", "-1+A1", "=1", "@x", "-inf"]
    write_table(tmp_path / "t.tsv", ["condition"], [{"condition": c} for c in conditions])
    expected = ["-1", "+2", "-0.5", "-1e3", "'-1+A1", "'=1", "'@x", "'-inf"]
    assert (tmp_path / "t.tsv").read_text().split()[1:] == expected
