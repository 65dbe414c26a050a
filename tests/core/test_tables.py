import contextlib
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazewave.core.errors import GazewaveError
from gazewave.core.tables import EditableTable, parse_boolean, read_table

CLEAN = "picture\tleft_px\tnote\na.png\t10\tfirst\nb.png\t20\t\n"
ROWS = [
    {"picture": "a.png", "left_px": "10", "note": "first"},
    {"picture": "b.png", "left_px": "20", "note": ""},
]


def write_table_text(directory, text):
    (directory / "table.tsv").write_bytes(text.encode())
    return directory / "table.tsv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\t", ";").replace("\n", "\r\n"),
        CLEAN.replace("\t", ", ").replace("\n", "\r"),
        "\ufeff" + CLEAN.replace("picture", '"Picture"').replace("left_px", "LEFT px"),
        "Picture\t\t\nEach picture, by hand\n\n" + CLEAN.replace("first\n", "first\n\t\t\n\n"),
        CLEAN.replace("\n", "\t\t\n"),
        CLEAN.rstrip(),
    ],
)
def test_read_table_any_separator_or_title_gives_same_rows(tmp_path, text):
    assert read_table(write_table_text(tmp_path, text), "picture") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row with picture"),
        ("picture,left_px\na.png,10,5\n", "line 2: it has more cells"),
        ('picture,note\na.png,"open\nb.png,x\n', "quotation marks"),
        ("picture,Note,note\n", "two columns named note"),
    ],
)
def test_read_table_ambiguous_content_is_refused(tmp_path, text, message):
    with pytest.raises(GazewaveError, match=message):
        read_table(write_table_text(tmp_path, text), "picture")


@given(st.lists(st.text('aé\t;,"\n ', max_size=8), max_size=6), st.sampled_from("\t;,"))
def test_table_edit_preserves_other_cells(tmp_path, notes, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "note"), *enumerate(["x", *notes])])
    table = EditableTable.read(write_table_text(tmp_path, f"A title\n{text.getvalue()}"), "id")
    table.set_cells(0, {"seen": "true"})
    table.save()
    rows = read_table(table.path, "id")
    assert [row["note"] for row in rows[1:]] == [note.strip() for note in notes]
    assert [row["seen"] for row in rows] == ["true"] + ["n/a"] * len(notes)
    assert table.path.read_text().startswith("A title\n")


@given(st.text('picture\t;,"\n\r\0', max_size=60))
def test_read_table_arbitrary_text_gives_rows_or_user_error(tmp_path, text):
    with contextlib.suppress(GazewaveError):
        assert read_table(write_table_text(tmp_path, CLEAN + text), "picture")[:2] == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_save_after_reading_another_encoding_keeps_accents_readable_in_excel(tmp_path, encoding):
    path = tmp_path / "table.tsv"
    path.write_bytes("id\tnote\r\n1\tcafé\r\n".encode(encoding))
    table = EditableTable.read(path, "id")
    table.set_cells(0, {"city": "Łódź"})
    table.save()
    assert path.read_bytes() == "id\tnote\tcity\n1\tcafé\tŁódź\n".encode("utf-8-sig")


def test_parse_boolean_accepts_spreadsheet_languages_and_rejects_other_words():
    assert {parse_boolean(cell) for cell in ("TRUE", " WAHR", "VRAI", "1", "1,0")} == {True}
    assert {parse_boolean(cell) for cell in ("FALSCH", "FAŁSZ", "YANLIŞ", "no", "0.0")} == {False}
    assert {parse_boolean(cell) for cell in ("", "n/a", "10", "0.5", "maybe")} == {None}
