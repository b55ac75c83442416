import pytest

from warplab.classroom.sheets.reading import read_sheet
from warplab.decoding import decoded


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_source_reads_alike_however_it_was_saved(encoding, ending):
    text = '# Übung für José, at 4096³\nx = {"a": [(1, 2), (3, 4)]} | {**y}  # 2 × 2\n'
    assert decoded(text.replace("\n", ending).encode(encoding)) == text


def test_an_empty_file_is_text_and_an_image_is_not():
    assert decoded(b"") == ""
    assert decoded(b"\x89PNG\r\n\x1a\n\0\0") is None


@pytest.mark.parametrize("name", ["François Côté", "Анна Ким", "王伟", "François Côté\0"])
def test_a_short_utf_8_sheet_is_not_taken_for_another_encoding(tmp_path, name):
    (path := tmp_path / "class.csv").write_text(f"Student,ID,Lab 7\n{name},4121,\n", "utf-8")
    assert read_sheet(path, lambda cells: "student" in cells, "").rows[0][0] == name
