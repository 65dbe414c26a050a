import pytest

from gazewave.formats.json_array import is_json_array


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [('\r\n [{"a": 1}]', True), ('{"a": [1]}', False), ("PK[", False), ("", False)],
)
def test_is_json_array_depends_on_first_token_in_any_encoding(tmp_path, encoding, text, expected):
    (tmp_path / "data").write_text(text, encoding)
    assert is_json_array(tmp_path / "data") == expected
