"""Keys, existing tables, and the promise that nothing else is touched."""

from datetime import date
from decimal import Decimal

import polars as pl
import pytest

import importer
from importer import UsageError
from tests.support.command import SAMPLES


def test_two_nights_of_the_sample(db):
    first = importer.run(SAMPLES / "prices.csv")
    assert (first.table, first.key, first.rows.inserted) == ("prices", ["sku"], 12)
    assert "The key is sku" in first.notes[0]
    second = importer.run(SAMPLES / "prices-night2.csv", table="prices")
    assert (second.rows.inserted, second.rows.updated, second.rows.unchanged) == (1, 3, 7)
    assert [(g.line, g.column) for g in second.rejects] == [
        (6, "price"),
        (11, "valid_from"),
        (15, "sku"),
    ]
    assert db.sql("SELECT name, ean, price FROM prices WHERE sku = 'GD-1011'") == [
        ('Hose connector 1/2"', "0401234500048", Decimal("2.45"))
    ]


def test_an_outside_edit_or_delete_is_put_right(db):
    importer.run(SAMPLES / "prices.csv")
    before = db.rows("prices")
    db.sql(
        "UPDATE prices SET price = 1 WHERE sku = 'GD-1001'",
        "DELETE FROM prices WHERE sku = 'KT-2001'",
    )
    rows = importer.run(SAMPLES / "prices.csv").rows
    assert (rows.inserted, rows.updated, rows.unchanged) == (1, 1, 10)
    assert db.rows("prices") == before


def test_unchanged_rows_are_not_rewritten(postgres, file):
    importer.run(file("sku,price", "a,1.5", "b,2"), database=postgres.url)
    before = postgres.rows("items", "sku, xmin::text")
    importer.run(file("sku,price", "a,1.50", "b,3"), database=postgres.url)
    after = postgres.rows("items", "sku, xmin::text")
    assert (after[0] == before[0], after[1] == before[1]) == (True, False)


def test_every_type_comes_back_unchanged(db, file):
    path = file(
        "id,n,big,small,flag,day,at,zoned,text",
        '1,-7,123456789012345678.91,0.000012,yes,2026-03-04,2026-03-04T10:00:00.25,2026-03-04T10:00:00+02:00,"a\x1fb"',
        '2,0,-0.10,-19.90,no,0999-01-01,2026-03-04 10:00:00,2026-03-04T10:00:00.000001Z,""',
        "3,,,,,,,,\x1e",
        "4,,,123456789012.345,,,,,\\.",
    )
    importer.run(path)
    assert importer.run(path).rows.unchanged == 4
    assert db.rows("items", "id, text") == [(1, "a\x1fb"), (2, ""), (3, "\x1e"), (4, "\\.")]
    assert Decimal(db.sql("SELECT big FROM items WHERE id = 1")[0][0]) == Decimal(
        "123456789012345678.91"
    )


def test_update_touch_and_created(db, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, name TEXT, qty INTEGER,"
        " mine INTEGER DEFAULT 7, born TIMESTAMP NULL, seen TIMESTAMP NULL)",
        "INSERT INTO items (sku, name, qty, mine) VALUES ('a', 'A', 1, 1), ('b', 'B', 2, 2)",
    )
    path = file("SKU,Name,Qty", "a,other,1", "b,other,5", "c,C,3")
    rows = importer.run(path, update="qty", touch="seen", created="born").rows
    assert (rows.inserted, rows.updated, rows.unchanged) == (1, 1, 1)
    assert db.rows("items", "sku, name, qty, mine, born IS NULL, seen IS NULL") == [
        ("a", "A", 1, 1, True, True),
        ("b", "B", 5, 2, True, False),
        ("c", "C", 3, 7, False, False),
    ]


def test_a_suppliers_id_is_not_the_applications(db, file):
    db.sql(f"CREATE TABLE items (id {db.serial}, sku {db.exact} UNIQUE, qty INTEGER)")
    summary = importer.run(file("id,sku,qty", "900,a,1", "901,b,2"))
    assert summary.key == ["sku"]
    importer.run(file("id,sku,qty", "5,b,3", "6,c,4"))
    assert db.rows("items") == [(1, "a", 1), (2, "b", 3), (3, "c", 4)]
    importer.run(file("id,sku,qty", "1,z,9", "50,y,8"), key="id")
    assert db.rows("items", "id, sku") == [(1, "z"), (2, "b"), (3, "c"), (50, "y")]


def test_a_refused_row_costs_only_itself_and_the_one_before_applies(db, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, qty INTEGER NOT NULL CHECK (qty >= 0))"
    )
    summary = importer.run(file("sku,qty", "a,1", "a,2", "b,", "c,3", "a,-1", "a,-2"), chunk_rows=2)
    assert db.rows("items") == [("a", 2), ("c", 3)]
    assert (summary.rows.inserted, summary.rows.superseded, summary.rows.rejected) == (2, 1, 3)
    with importer.Client() as client:
        assert [(row.line, row.column) for row in client.rejects()] == [
            (4, "qty"),
            (6, "qty"),
            (7, "qty"),
        ]


def test_a_short_row_does_not_erase(db, file):
    importer.run(file("sku,qty,note", "a,1,keep", "b,2,"))
    summary = importer.run(file("sku,qty,note", "a,5", "b,6", "c,7,new", "c,8"))
    assert db.rows("items") == [("a", 1, "keep"), ("b", 6, None), ("c", 7, "new")]
    assert "--pad-short-rows" in summary.rejects[0].reason
    importer.run(file("sku,qty,note", "a,5", "b,6,"), pad_short_rows=True)
    assert db.rows("items")[0] == ("a", 5, None)


def test_a_small_file_never_reads_a_large_table(db, file, monkeypatch):
    importer.run(pl.DataFrame({"id": range(5000), "qty": 1}), table="items")
    monkeypatch.delattr("importer.destinations.rows.TableRows.scan")
    rows = importer.run(file("id,qty", "7,1", "8,2", "4000,2", "9000,3")).rows
    assert (rows.inserted, rows.updated, rows.unchanged) == (1, 2, 1)


def test_append_inserts_every_row(db, file):
    path = file("day,qty", "2026-01-01,1", "2026-01-01,1")
    for _ in range(2):
        assert importer.run(path, mode="append").rows.inserted == 2
    assert db.count("items") == 4


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.DataFrame.to_arrow])
def test_a_table_in_python(db, convert, tmp_path):
    frame = pl.DataFrame(
        {"sku": ["007", "8"], "price": [Decimal("1.10"), None], "day": date(2026, 3, 4)}
    )
    assert importer.run(convert(frame), table="items").rows.inserted == 2
    assert db.rows("items") == [("007", Decimal("1.1"), "2026-03-04"), ("8", None, "2026-03-04")]
    assert not list(tmp_path.glob(".importer/spool/*"))


def test_a_later_usual_column_is_the_key_when_the_first_repeats(sqlite, file):
    assert importer.run(file("id,code", "1,a", "2,b", "1,c"), chunk_rows=2).key == ["code"]


def test_no_usable_key_lists_the_columns_that_could_serve(db, file):
    with pytest.raises(UsageError, match=r"could serve: ean\. .*--mode append"):
        importer.run(file("sku,ean,shelf", "a,1,x", "b,2,y", "a,3,x"), chunk_rows=2)
    assert "items" not in db.tables()


def test_a_key_needs_a_unique_index_and_the_message_gives_one(db, file):
    db.sql(f"CREATE TABLE items (sku {db.exact}, qty INTEGER)")
    path = file("sku,qty", "a,1")
    with pytest.raises(UsageError, match="CREATE UNIQUE INDEX") as refusal:
        importer.run(path, key="sku")
    db.sql(str(refusal.value).partition("Add one: ")[2])
    assert importer.run(path).key == ["sku"]


def test_names_stay_text(db, file):
    table = "it'e\"m`s %s ? {x}; --"
    importer.run(file("sku,select", "a,'; DROP TABLE x; --"), table=table)
    assert importer.run(file("sku,select", "a,%s $1 ?"), table=table).rows.updated == 1
    assert table in db.tables()


@pytest.mark.parametrize("lines", [("a,5", "a,8"), ("a,8", "a,5")])
def test_a_repeated_key_s_row_that_matches_the_table_is_not_rejected(sqlite, file, lines):
    sqlite.sql(
        "CREATE TABLE items (sku TEXT PRIMARY KEY, qty INTEGER)",
        "INSERT INTO items VALUES ('a', 5)",
        "CREATE TRIGGER frozen BEFORE UPDATE ON items BEGIN SELECT RAISE(ABORT, 'no'); END",
    )
    rows = importer.run(file("sku,qty", *lines), database=sqlite.url).rows
    assert (rows.unchanged, rows.rejected) == (1, 1)
