"""What an export writes, and that importing it gives the table back."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import importer
from importer.destinations.sqlite import snapshot
from importer.formats.csv import writer as delimited
from importer.formats.xlsx import writer as xlsx

COLUMNS = "id,code,note,price,wide,ratio,ok,day,clock,seen,zoned,data,doc"
TYPES = dict(
    zip(
        COLUMNS.split(","),
        (
            *("integer", "text", "text", "decimal", "decimal", "float", "boolean", "date", "time"),
            *("timestamp", "timestamptz", "binary", "json"),
        ),
        strict=True,
    )
)
LINES = [
    '1,007,"a ""b"",\r\n<é>",19.90,12345678901234567890.123456789,0.1,true,2026-03-04,10:00:00.25,'
    '2026-03-04 10:00:00.123456,2026-03-04 10:00:00+02:00,00ff,"{""a"": [1.10, null]}"',
    "2,,,,,,,,,,,,",
    "9007199254740993,0E8,=1+1,-0.005,-1,1e+300,false,1850-01-01,00:00:00,2026-03-04 00:00:00,"
    '2026-10-25 01:30:00.5+00:00,1e1f,"""text"""',
    "4,NULL,\\N,5,0,-2.5,true,9999-12-31,23:59:59,2026-03-04 23:59:59,,,null",
]
AWKWARD = ['5,""," padded\t",,,,,,,,,,', "6,\x1f_x0041_x000D_,\x1e,,,,,,,,,,"]


@pytest.fixture
def many(db, file, monkeypatch):
    """A table that is read in several parts."""
    monkeypatch.setattr(snapshot, "PART_BYTES", 8192)
    monkeypatch.setattr("importer.destinations.postgres.rows.PART_BYTES", 16384)
    importer.run(file("id,price", *(f"{n},{n}.5" for n in range(2000))))


@pytest.mark.parametrize("awkward", [False, True])
@pytest.mark.parametrize("format", ["csv", "parquet", "jsonl", "xlsx"])
def test_export_then_import_gives_the_same_table(db, file, format, awkward):
    lines = [line.replace("\r", "") for line in LINES]
    if awkward:
        lines = LINES + AWKWARD
    assert importer.run(file(COLUMNS, *lines), type=TYPES).rows.inserted == len(lines)
    exact = format == "csv"
    rows = importer.export("items", f"table.{format}", exact=exact).rows
    assert (rows.read, rows.inserted, rows.unloaded) == (len(lines), len(lines), 0)
    importer.run(f"table.{format}", table="copy", type=TYPES)
    # SQLite keeps a wide decimal as text, and Parquet gives all of a column's values one scale.
    copy, original = (
        [(*row[:4], row[4] and Decimal(row[4]), *row[5:]) for row in db.rows(table)]
        for table in ("copy", "items")
    )
    assert copy == original
    importer.export(f"query.{format}", query="SELECT * FROM items; -- all", exact=exact)
    assert importer.run(f"query.{format}", table="items").rows.unchanged == len(lines)


@pytest.mark.parametrize("text", ["", "\x1d", "a\x1f", "\x1e", "\x1f.\x1e.", "a\r", '"a\n', " "])
def test_text_never_passes_for_a_separator(db, text):
    db.sql(
        "CREATE TABLE items (a TEXT, ok BOOLEAN, b TEXT)",
        f"INSERT INTO items VALUES ('{text}', true, NULL), (NULL, NULL, '{text}')",
    )
    importer.export("items", "out.parquet")
    assert pl.read_parquet("out.parquet").rows() == [(text, True, None), (None, None, text)]


def test_a_query_keeps_its_order_and_types(many):
    query = "SELECT id, id, id * 2 AS twice, '007' AS code FROM items ORDER BY 1 DESC"
    importer.export(query=query, to="out.parquet")
    rows = [(n, n, n * 2, "007") for n in reversed(range(2000))]
    assert pl.read_parquet("out.parquet").rows() == rows


def test_parquet_makes_room_for_a_late_value(db, many):
    db.sql("INSERT INTO items VALUES (2000, 0.125)")
    assert importer.export("items", "out.parquet").rows.read == 2001
    assert pl.read_parquet("out.parquet")["price"].sort()[0] == Decimal("0.125")
    # Parquet's decimals have no NaN, and at most 38 digits.
    misfit = "1e30" if db.kind == "mariadb" else "'NaN'"
    db.sql(f"INSERT INTO items VALUES (2001, {misfit})", "INSERT INTO items VALUES (2002, 1e-20)")
    assert "price is written as text" in importer.export("items", "out.parquet").notes[0]


def test_all_parts_show_one_moment(db, many, monkeypatch):
    real = delimited.encoded

    def meddling(*args, **options):
        db.sql("UPDATE items SET price = -1")
        return real(*args, **options)

    monkeypatch.setattr(delimited, "encoded", meddling)
    importer.export("items", "out.csv.gz")
    found = pl.read_csv(gzip.decompress(Path("out.csv.gz").read_bytes()))
    assert found.sort("id").rows() == [(n, n + 0.5) for n in range(2000)]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM items RETURNING id",
        "SELECT 1; DELETE FROM items",
        "SELECT 1) t; COMMIT; DELETE FROM items; SELECT * FROM (SELECT 1",
        "SELECT nextval('numbers')",
    ],
)
def test_a_query_cannot_write(db, file, query):
    importer.run(file("id", 1))
    if db.kind == "postgres":
        db.sql("CREATE SEQUENCE numbers")
    with pytest.raises((importer.UsageError, importer.DatabaseError)):
        importer.export("out.csv", query=query)
    assert db.count("items") == 1
    assert not list(Path().glob("*out.csv*"))


def test_too_many_rows_for_xlsx_leave_the_old_file(many, monkeypatch):
    importer.export("out.xlsx", query="SELECT '=1+1' AS sum, 2 AS n")
    monkeypatch.setattr(xlsx, "MOST_ROWS", 1999)
    with pytest.raises(importer.ImporterError, match="Too many rows for xlsx"):
        importer.export("items", "out.xlsx")
    cells = openpyxl.load_workbook("out.xlsx").active[2]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=1+1", "s"), (2, "n")]


def test_an_empty_view_keeps_its_columns(db):
    db.sql("CREATE VIEW nothing_yet AS SELECT 1 AS n WHERE 1 = 0")
    importer.export("nothing_yet", "out.parquet")
    assert pl.read_parquet("out.parquet").columns == ["n"]


def test_the_database_is_not_overwritten(sqlite):
    with pytest.raises(importer.UsageError, match="the database itself"):
        importer.export("items", sqlite.path, format="csv")


def test_standard_output_holds_only_rows_and_the_source_no_ledger(postgres, cli):
    postgres.sql("CREATE TABLE items AS SELECT 1.10 AS n")
    done = cli("export", "items", "-", "--format", "jsonl", "--json", "--db", postgres.url)
    assert done.out == '{"n":1.10}\n'
    assert postgres.tables() == {"items"}
    run = json.loads(done.err.splitlines()[-1])["run"]
    assert cli("status", "--json", "--db", postgres.url).summary["run"] == run
    assert b"s3cret" not in Path("importer.db").read_bytes()
