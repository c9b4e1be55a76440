"""Text that a spreadsheet would run does not leave a CSV or TSV export as a formula."""

import csv
import json
from pathlib import Path

import pytest

import importer

FORMULAS = [
    *("=SUM(A1:A9)", "=1", '=HYPERLINK("x","y")', "=a\nb", "@SUM(A1)", "-2+LOG10(5)"),
    *("+cmd|x", "-Sheet2!A1", "\t=NOW()", "\r+1+\nT.INV(1,2)", "+СУММ(A1)"),
]
PLAIN = [
    "-5",
    "+44 (0) 20 7946 0000",
    "+44(0)20",
    "@anna",
    "- red (dark)",
    "a=SUM(A1)",
    "'=1",
    "Hi!",
]


def cells(path, delimiter=","):
    with Path(path).open(newline="") as stream:
        return list(csv.reader(stream, delimiter=delimiter))


@pytest.mark.parametrize(("format", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_only_formulas_get_an_apostrophe(db, format, delimiter):
    texts = [*FORMULAS, *PLAIN]
    values = ", ".join(
        "({}, '{}')".format(-n, text.replace("'", "''")) for n, text in enumerate(texts)
    )
    db.sql(
        'CREATE TABLE items (id INTEGER, "=x" TEXT)',
        f"INSERT INTO items VALUES {values}, (1, NULL)",
    )

    def expected(header, texts):
        return [["id", header], *([str(-n), text] for n, text in enumerate(texts)), ["1", ""]]

    (note,) = importer.export("items", f"safe.{format}").notes
    assert f"before {len(FORMULAS) + 1} cells" in note
    escaped = [f"'{text}" for text in FORMULAS]
    assert cells(f"safe.{format}", delimiter) == expected("'=x", escaped + PLAIN)
    assert importer.export("items", f"exact.{format}", exact=True).notes == []
    assert cells(f"exact.{format}", delimiter) == expected("=x", texts)


def test_a_formula_in_a_number_column_of_sqlite(sqlite, cli):
    sqlite.sql("CREATE TABLE items (qty INTEGER)", "INSERT INTO items VALUES (-5), ('=1+1')")
    assert cli("export", "items", "-").out == "qty\n-5\n'=1+1\n"
    assert cli("export", "items", "-", "--exact").out == "qty\n-5\n=1+1\n"


def test_exact_in_a_pipeline_and_where_it_does_not_apply(sqlite, cli, file):
    export = {"query": "SELECT '=1' AS v", "to": "../out.csv", "exact": True}
    file(json.dumps({"export": export}), name="pipelines/report.yaml")
    sqlite.sql("CREATE TABLE items (v TEXT)")
    importer.run("report")
    assert cells("out.csv") == [["v"], ["=1"]]
    assert "only to CSV and TSV" in cli("export", "items", "out.xlsx", "--exact", code=2).err
    with pytest.raises(importer.UsageError, match="only to CSV and TSV"):
        importer.export("items", "other.csv", format="jsonl", exact=True)
    assert sqlite.count("_importer_runs") == 1
