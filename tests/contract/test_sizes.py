"""Tables as wide, and values as long, as the docs allow."""

import json
import os
import sys
from contextlib import closing

import polars as pl
import pytest

import importer
from importer.destinations import adapter, catalog_of, rows_of, snapshot_of, writer_of
from importer.destinations import rows as bulk

WIDEST = {"sqlite": 1600, "postgres": 1600, "mariadb": 1017}


@pytest.fixture
def connection(db):
    with closing(adapter(db.url)(db.url, 60, True)) as found:
        yield found


def wide(file, columns, *cells):
    header = ",".join(["id", *(f"c{n}" for n in range(1, columns))])
    return file(header, *(f"{n}" + f",{cell}" * (columns - 1) for n, cell in enumerate(cells, 1)))


def exported(db):
    with closing(adapter(db.url)(db.url, 60, False)) as other:
        snapshot = snapshot_of(other)
        with snapshot.of_table("items"):
            return [part.rows for part in snapshot.pages()]


def test_the_widest_table_loads_twice(db, cli, file):
    columns = WIDEST[db.kind]
    cli("run", wide(file, columns, "a", "b"))
    again = cli("run", wide(file, columns, "a", "c", "d"), "--json")
    assert again.rows == {"read": 3, "unchanged": 1, "updated": 1, "inserted": 1}
    assert db.rows("items", f"id, c1, c{columns - 1}") == [(1, *"aa"), (2, *"cc"), (3, *"dd")]
    assert pl.concat(exported(db)).shape == (3, columns)


@pytest.mark.parametrize(
    ("server", "columns", "limit"), [("postgres", 1100, "8,136"), ("mariadb", 1018, "1,017")]
)
def test_a_table_that_cannot_work_is_not_made(request, cli, file, server, columns, limit):
    db = request.getfixturevalue(server)
    assert limit in cli("run", wide(file, columns, 7, 8), "--db", db.url, code=1).err
    assert "items" not in db.tables()


def test_long_values_come_in_bounded_batches(db, connection, monkeypatch):
    """They compress well and lie among short ones, so the table's size does not give them away."""
    monkeypatch.setattr(bulk, "AGGREGATE_BYTES", 1 << 20)
    monkeypatch.setattr("importer.destinations.postgres.rows.AGGREGATE_BYTES", 1 << 20)
    monkeypatch.setattr(bulk, "STREAM_BYTES", 200_000)
    bodies = ["", None, "\x1d", "é\x1f", *["x" * 50_000] * 40]
    expected = pl.DataFrame({"id": [str(n) for n in range(10, 54)], "body": bodies})
    db.sql("CREATE TABLE items (id INTEGER PRIMARY KEY, body TEXT)")
    rows = rows_of(connection, catalog_of(connection).describe("items"), ["id"], {})
    with connection.transaction():
        writer_of(rows).insert(expected)
    scanned = [frame for part in rows.ranges() for frame in rows.scan(expected.columns, part)]
    with connection.transaction():
        fetched = list(rows.fetch_batches(expected, expected.columns, lock=True))
    for frames in (scanned, fetched, exported(db)):
        assert max(frame.estimated_size() for frame in frames) < 300_000
        assert sorted(pl.concat(frames)[:, :2].rows()) == expected.rows()
    if rows.table.has_row_address:
        addresses = pl.concat(scanned)[bulk.ADDRESS]
        assert pl.concat(rows.fetch_at(addresses, ["id"])).height == expected.height
    keys = pl.DataFrame({"id": ["20", "99", "13"]})
    assert rows.sizes(keys, ["body"]).to_list() == [50_000, 0, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems count memory otherwise.")
def test_records_of_32_mb_load_in_1_gb(sqlite, cli, file):
    path = file("id,body", *(f"{n},{os.urandom((16 << 20) - 9).hex()}" for n in range(4)))
    run = cli.start("run", path, "--db", sqlite.url)
    _, status, usage = os.wait4(run.process.pid, 0)
    assert status == 0, run.err
    assert sqlite.count("items", f"length(body) = {(32 << 20) - 18}") == 4
    assert usage.ru_maxrss < 1 << 20


def test_a_json_line_within_the_limit_may_be_mostly_quotes(sqlite, file, monkeypatch):
    monkeypatch.setattr("importer.formats.limits.RECORD_BYTES", 4000)
    line = json.dumps({"id": 1, "tags": ["a"] * 750})
    importer.run(file(line, name="items.jsonl"), database=sqlite.url)
    assert json.loads(sqlite.rows("items", "tags")[0][0]) == ["a"] * 750
