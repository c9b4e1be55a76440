"""In PostgreSQL a run reads only the rows written since the last, and still misses no edit."""

import os
import random
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import importer
from importer.destinations.postgres.rows import PostgresRows
from importer.executors import local
from tests.support import model, servers

ROWS = 60
LINES = ["sku,qty,size", *(f"s{n:02},{n},{'ab'[n % 2]}" for n in range(ROWS))]
RIGHT = [(f"s{n:02}", n, "ab"[n % 2]) for n in range(ROWS)]


@pytest.fixture
def scans(postgres, monkeypatch):
    """Grows each time that the table is read whole."""
    monkeypatch.setenv("IMPORTER_DATABASE", postgres.url)
    monkeypatch.setattr("importer.load.diff.cache.WORTH_KEEPING", 0)
    monkeypatch.setattr("importer.load.plan.scan.LOOKUP_SHARE", 10**6)
    monkeypatch.setattr("importer.load.diff.target.MOST_TOUCHED", 100)
    calls, scan = [], PostgresRows.scan
    monkeypatch.setattr(PostgresRows, "scan", lambda *args: calls.append(1) or scan(*args))
    return calls


@pytest.fixture
def load(postgres, file, scans):
    """Loads the file again, into a table whose hashes are cached."""
    postgres.sql(
        "CREATE TYPE size AS ENUM ('a', 'b')",
        "CREATE TABLE items (sku text PRIMARY KEY, qty integer, size size)",
    )
    postgres.sql(f"INSERT INTO items VALUES {', '.join(map(str, RIGHT))}")
    path = file(*LINES)
    importer.run(path, chunk_rows=25)
    scans.clear()
    return lambda **options: importer.run(path, **options).rows


def test_an_untouched_table_is_not_read(load, scans):
    assert (load().unchanged, load(dry_run=True).unchanged, scans) == (ROWS, ROWS, [])


def test_outside_edits_are_read_alone_and_put_right(load, postgres, scans):
    for night in range(3):
        postgres.sql(
            f"UPDATE items SET qty = -1 WHERE qty IN ({night}, 30, 31, 32)",
            f"INSERT INTO items VALUES ('other{night}', 0, 'a')",
        )
        assert load().updated == 4
    assert postgres.rows("items WHERE sku LIKE 's%'") == RIGHT
    assert not scans


EDITS = {
    "delete": ["DELETE FROM items WHERE qty = 7"],
    "delete and insert": ["DELETE FROM items WHERE qty = 7", "INSERT INTO items VALUES ('x')"],
    "new key": ["UPDATE items SET sku = 'x' WHERE qty = 7"],
    "truncate": ["TRUNCATE items"],
    "rewrite": ["ALTER TABLE items ALTER qty TYPE integer USING qty + 1"],
    "column made anew": ["ALTER TABLE items DROP qty", "ALTER TABLE items ADD qty integer"],
    "labels swapped": [
        f"ALTER TYPE size RENAME VALUE '{old}' TO '{new}'" for old, new in ("ac", "ba", "cb")
    ],
    "frozen edit": ["UPDATE items SET qty = 0", "VACUUM FREEZE items"],
    "moved edit": ["UPDATE items SET qty = 0 WHERE qty = 7", "VACUUM FULL items"],
    "table swapped": [
        "CREATE TABLE copy (LIKE items INCLUDING ALL)",
        "INSERT INTO copy SELECT sku, 0, size FROM items",
        "DROP TABLE items",
        "ALTER TABLE copy RENAME TO items",
    ],
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_table_is_the_truth(load, postgres, edit):
    postgres.sql(*EDITS[edit])
    load()
    assert postgres.rows("items WHERE sku <> 'x'", "sku, qty, size") == RIGHT


def test_an_edit_that_commits_after_the_table_was_read(load, postgres):
    with postgres.connect() as other, other.transaction():
        other.execute("UPDATE items SET qty = -1 WHERE qty = 7")
        postgres.sql("UPDATE items SET qty = qty WHERE qty > 20")  # So the cache is written anew.
        assert load().unchanged == ROWS
    assert load().updated == 1
    assert postgres.rows("items") == RIGHT


def test_a_dump_loaded_over_the_same_tables(load, postgres):
    postgres.sql("UPDATE items SET qty = -1 WHERE qty = 7")
    dump = [servers.program("pg_dump"), "--data-only", postgres.url]
    data = subprocess.run(dump, check=True, capture_output=True).stdout
    postgres.sql(*(f"DELETE FROM {table}" for table in postgres.tables()))
    restore = [servers.program("psql"), "-X1", postgres.url]
    subprocess.run(restore, input=data, check=True, capture_output=True)
    assert load().updated == 1


@pytest.mark.parametrize("harm", ["lost", "cut", "flipped", "unwritable"])
def test_a_harmed_cache_only_costs_time(load, postgres, scans, harm, monkeypatch):
    (kept,) = Path(os.environ["XDG_CACHE_HOME"], "importer").iterdir()
    data = kept.read_bytes()
    assert b"s07" not in data
    kept.unlink()
    if harm == "unwritable":
        monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    elif harm != "lost":
        kept.write_bytes(data[:-9] if harm == "cut" else data[:-99] + b"?" + data[-98:])
    postgres.sql("UPDATE items SET qty = -1 WHERE qty = 7")
    assert load().updated == 1
    assert scans


def test_a_cache_of_an_earlier_format_is_a_miss(load, scans, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("importer.load.diff.cache.FORMAT", 1)
        load()
    scans.clear()
    assert load().unchanged == ROWS
    assert scans


def test_rows_that_a_first_load_did_not_write_as_planned(postgres, file, scans):
    postgres.sql(
        "CREATE TABLE items (sku text PRIMARY KEY, qty integer CONSTRAINT few CHECK (qty < 9))"
    )
    path = file("sku,qty", "a,1", "b,2", "b,20")
    assert importer.run(path).rows.rejected == 1
    postgres.sql("ALTER TABLE items DROP CONSTRAINT few")
    importer.run(path)
    assert postgres.rows("items") == [("a", 1), ("b", 20)]


def test_a_trigger_that_edits_rows_as_they_go_in(postgres, file, scans, monkeypatch):
    def load(*args):
        postgres.sql("CREATE TRIGGER zero AFTER INSERT ON items EXECUTE FUNCTION zero()")
        monkeypatch.setattr(local, "_deliver_chunks", real)
        real(*args)
        postgres.sql("DROP TRIGGER zero ON items")

    postgres.sql(
        "CREATE FUNCTION zero() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN UPDATE items SET qty = 0; RETURN NULL; END'"
    )
    path, real = file("sku,qty", "a,1"), local._deliver_chunks
    monkeypatch.setattr(local, "_deliver_chunks", load)
    importer.run(path)
    assert importer.run(path).rows.updated == 1


def test_a_migration_that_commits_while_the_run_waits(load, postgres):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'items'::regclass"
    with ThreadPoolExecutor(1) as pool:
        with postgres.connect() as other, other.transaction():
            other.execute("ALTER TABLE items DROP qty, ADD qty integer")
            rows = pool.submit(load)
            servers.wait_for(lambda: other.execute(waiting).fetchall(), "the run to wait")
        assert rows.result().updated == ROWS


def test_a_composite_type_that_loses_a_field(postgres, file, scans):
    postgres.sql(
        "CREATE TYPE pair AS (a int, b int)", "CREATE TABLE items (sku text PRIMARY KEY, p pair)"
    )
    importer.run(path := file("sku,p", 'a,"(1,2)"'))
    postgres.sql("ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE b int")
    assert importer.run(path).rows.updated == 1


def test_a_role_with_two_connections(postgres, file):
    role = f"few_{secrets.token_hex(4)}"
    postgres.sql(
        f"CREATE ROLE {role} LOGIN PASSWORD 'few' CONNECTION LIMIT 2",
        f"GRANT CREATE ON SCHEMA public TO {role}",
    )
    url = f"postgresql://{role}:few@{postgres.url.rpartition('@')[2]}"
    options = {"database": url, "chunk_rows": 5, "workers": 4}
    assert importer.run(file(*LINES), **options).rows.inserted == ROWS
    assert importer.run(file(*LINES), **options).rows.unchanged == ROWS


def test_random_nights_with_edits_between(postgres, tmp_path, scans):
    rng, expected, recalled = random.Random(3), model.Model(), 0
    expected.create(postgres, "stock")
    for _ in range(30):
        lines, before = model.random_lines(rng, rng.randint(5, 60), 30), len(scans)
        path = model.write(tmp_path / "stock.csv", lines)
        summary = importer.run(path, chunk_rows=rng.choice([7, 1000]))
        counts, _ = expected.apply(lines)
        assert model.stored(postgres, "stock") == expected.rows()
        assert (summary.rows.updated, summary.rows.inserted) == (
            counts["updated"],
            counts["inserted"],
        )
        recalled += len(scans) == before
        for key in rng.sample(sorted(expected.table), 3):
            where = f"WHERE (depot, sku) = {key}"
            if rng.random() < 0.1:
                postgres.sql(f"DELETE FROM stock {where}")
                del expected.table[key]
            else:
                postgres.sql(f"UPDATE stock SET qty = 5 {where}")
                expected.table[key] = (*key, 5, *expected.table[key][3:])
    assert 10 < recalled < 29
