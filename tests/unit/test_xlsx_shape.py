"""Merged cells, oddly named parts, and the date formats of other locales."""

import openpyxl
import pytest

from importer.errors import InputError
from importer.formats.xlsx import markup
from tests.unit import test_xlsx
from tests.unit.reading import load
from tests.unit.test_xlsx import HEADER, pack, parts, value, workbook

SHARED = f'{HEADER}<row><c><v>1</v></c><c t="s"><v>0</v></c></row>'


def merged(folder, rows, *ranges):
    path = workbook(folder / "a.xlsx", rows)
    book = openpyxl.load_workbook(path)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(path)
    return path


@pytest.mark.parametrize("block", [300, markup.BLOCK_CHARACTERS])
def test_a_merged_value_belongs_to_each_of_its_rows(block, tmp_path, monkeypatch):
    monkeypatch.setattr(markup, "BLOCK_CHARACTERS", block)
    rows = [["Stock"], [], ["group", "id", "price"], *([f"g{n}", n, n + 0.5] for n in range(30))]
    rows[28][0] = None
    loaded = load(merged(tmp_path, rows, "A1:C2", "A4:A23", "A24:A28", "C5:C6"), chunk_rows=7)
    groups = ["g0"] * 20 + ["g20"] * 5 + [None, "g26", "g27", "g28", "g29"]
    assert [row[0] for row in loaded.rows] == groups
    assert [row[2] for row in loaded.rows[:4]] == ["0.5", "1.5", "1.5", "3.5"]


def test_headings_merged_down_are_no_row(tmp_path):
    rows = [["sku", "Price", None, "note"], [None, "net", "gross"], ["A", 1, 2, "x"]]
    loaded = load(merged(tmp_path, rows, "A1:A2", "B1:C1", "D1:D2"))
    assert (loaded.names, loaded.rows) == (["sku", "net", "gross", "note"], [("A", "1", "2", "x")])


def test_comments_and_a_second_table_in_a_sheet_are_not_rows(tmp_path):
    rows = [["sku", "qty"], ["A", 1], ["# checked"], ["B", 2], [], ["depot", "staff"], ["D", 3]]
    loaded = load(workbook(tmp_path / "a.xlsx", rows))
    assert (loaded.lines, list(loaded.rejected)) == ([2, 4], [3, 6, 7])


@pytest.mark.parametrize(
    "rename", [str.upper, lambda path: path.replace("/", "\\"), lambda path: path[3:]]
)
def test_parts_are_found_however_they_are_named(rename, tmp_path):
    members = {rename(path): xml for path, xml in parts(SHARED, "<si><t>Rake</t></si>").items()}
    assert load(pack(tmp_path, members)).rows == [("1", "Rake")]


def test_missing_shared_strings_are_named(tmp_path):
    members = parts(SHARED)
    del members["xl/sharedStrings.xml"]
    with pytest.raises(InputError, match=r"damaged.*shared strings"):
        load(pack(tmp_path, members))


@pytest.mark.parametrize(
    ("code", "stored", "expected"),
    [
        *((code, 46085, "2026-03-04") for code in (71, 72, 73, 74, 81, "ว/ด/ปปปป", "bbbb")),
        *((code, 0.5, "12:00:00") for code in (75, 76, 78, 80)),
        (77, 46085.5, "2026-03-04 12:00:00"),
        (79, 1.5, "36:00:00"),
        *((code, 46085, "46085") for code in (59, 62, 70, "0.00E+00", "General", "0 บาท")),
    ],
)
def test_thai_formats(code, stored, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(test_xlsx, "FORMATS", [0, code])
    assert value(tmp_path, f'<c s="1"><v>{stored}</v></c>') == expected
