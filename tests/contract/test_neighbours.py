"""The application wins every conflict, and work that is too much for one transaction is split."""

import threading
from contextlib import closing

import polars as pl
import pytest

import importer
from importer.destinations import adapter, rows_of, writer_of
from importer.destinations.postgres.writer import PostgresWriter
from importer.ledger import chunks
from importer.runner import slicing
from tests.support import databases, servers


def feed(qty, rows):
    return pl.select(id=pl.int_range(rows), qty=qty)


@pytest.fixture
def slices(monkeypatch):
    """The rows of each slice that was recorded."""
    sizes, real = [], chunks.advance

    def advance(ledger, run_id, number, before, after):
        sizes.append(after.position - before.position)
        real(ledger, run_id, number, before, after)

    monkeypatch.setattr(chunks, "advance", advance)
    return sizes


@pytest.fixture
def statements(db, monkeypatch):
    sent, connection = [], adapter(db.url)
    for name in ("query", "execute"):

        def counted(self, sql, params=(), real=getattr(connection, name)):  # noqa: B008
            sent.append(sql)
            return real(self, sql, params)

        monkeypatch.setattr(connection, name, counted)
    return sent


@pytest.fixture(params=["postgres", "mariadb"])
def server(request, monkeypatch):
    db = request.getfixturevalue(request.param)
    monkeypatch.setenv("IMPORTER_DATABASE", db.url)
    return db


@pytest.mark.parametrize("flags", [[], ["--atomic"]])
def test_the_application_never_loses_a_deadlock(server, cli, file, flags):
    importer.run(feed(1, 150), table="items")
    feed(2, 150).write_csv("items.csv")
    with closing(server.connect()) as application:
        cursor = application.cursor()
        cursor.execute("BEGIN")
        cursor.execute("UPDATE items SET qty = 5 WHERE id = 149")
        run = cli.start("run", "items.csv", "--json", *flags)
        servers.wait_for(lambda: "Waiting for a lock on items, held by" in run.err)
        servers.wait_for(lambda: "held by" in (importer.Client().status().error or ""))
        cursor.execute("UPDATE items SET qty = qty WHERE id = 148")  # The run may have passed it.
        cursor.execute("UPDATE items SET qty = qty WHERE id = 0")
        cursor.execute("COMMIT")
    assert (run.ends().rows["updated"], run.summary["error"]) == (150, None)
    assert server.count("items", "qty = 2") == 150


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_a_wait_for_the_whole_table_is_said(request, cli, file, kind):
    db = request.getfixturevalue(kind)
    importer.run(file("id,qty", "1,1"), database=db.url)
    with closing(db.connect()) as application:
        application.cursor().execute(
            {
                "sqlite": "BEGIN EXCLUSIVE",
                "postgres": "BEGIN; LOCK TABLE items",
                "mariadb": "LOCK TABLES items WRITE",
            }[kind]
        )
        run = cli.start("run", file("id,qty", "1,2"), "--db", db.url)
        servers.wait_for(lambda: "Waiting for a lock on" in run.err)
        assert ("held by process" in run.err) == (kind != "mariadb")
    run.ends()
    assert db.rows("items") == [(1, 2)]


def test_evolve_does_not_make_readers_queue(postgres, cli, file):
    importer.run(file("id,qty", "1,1"), database=postgres.url)
    with postgres.connect() as report:
        report.execute("BEGIN; SELECT * FROM items")
        run = cli.start("run", file("id,qty,new", "1,2,x"), "--evolve", "--db", postgres.url)
        servers.wait_for(lambda: "Waiting for a lock on items" in run.err)
        assert postgres.sql("SET lock_timeout = '10s'", "SELECT qty FROM items") == [(1,)]
    assert run.ends().out.count("Added the column new") == 1


def test_a_row_that_the_application_moves_costs_only_that_row(postgres, monkeypatch):
    importer.run(feed(1, 100), table="items", database=postgres.url)
    updated, kind = [], PostgresWriter
    real = kind.update_unmoved

    def update(self, frame, names):
        if not updated:
            postgres.sql("UPDATE items SET qty = 7 WHERE id = 5")
        updated.append(frame.height)
        return real(self, frame, names)

    monkeypatch.setattr(kind, "update_unmoved", update)
    summary = importer.run(feed(2, 100), table="items", database=postgres.url)
    assert (updated, summary.rows.updated) == ([100, 1], 100)
    with importer.Client(postgres.url) as client:
        client.undo("last")
    assert postgres.rows("items WHERE qty <> 1") == [(5, 7)]


def test_slices_follow_time_and_bytes_but_not_overhead():
    def sizes(seconds, size=lambda rows: rows):
        pace, found = slicing.Pace(), []
        for _ in range(8):
            found.append(rows := pace.take(100_000))
            pace.learn(rows, seconds(rows), size(rows))
        return found

    assert sizes(lambda rows: 0.01 + rows * 3e-6)[2:] == [100_000] * 6
    assert 70 < sizes(lambda rows: rows * 0.006)[-1] <= 100
    assert sizes(lambda rows: 2 + rows * 3e-6)[-1] > 1000
    assert 250 < sizes(lambda rows: 0.01, lambda rows: rows * 100_000)[-1] < 410


def test_a_chunk_that_times_out_is_split(postgres, file, slices):
    file(f"database: {postgres.url}", "retries: {tries: 1}", name="config.yaml")
    importer.run(feed(1, 200), table="items")
    postgres.sql(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN"
        " IF (SELECT count(*) FROM gone) > 30 THEN PERFORM pg_cancel_backend(pg_backend_pid());"
        " PERFORM pg_sleep(60); END IF; RETURN NULL; END$$",
        "CREATE TRIGGER slow AFTER DELETE ON items REFERENCING OLD TABLE AS gone"
        " FOR EACH STATEMENT EXECUTE FUNCTION slow()",
    )
    slices.clear()
    summary = importer.run(feed(1, 10), table="items", mode="sync", max_deleted="100%")
    assert (summary.rows.deleted, sum(slices), postgres.count("items")) == (190, 190, 10)
    assert max(slices) <= 30


@pytest.mark.parametrize("mode", ["upsert", "append"])
def test_a_crash_between_slices_loses_and_repeats_nothing(db, cli, file, mode):
    key = "UNIQUE" if mode == "upsert" else ""
    db.sql(f"CREATE TABLE items (id INTEGER NOT NULL {key}, qty INTEGER)")
    lines = [f"{n},{'bad' if n % 100 == 7 else n}" for n in range(1, 701)]
    command = "run", file("id,qty", *lines), "--mode", mode, "--json", *["--key=id"] * bool(key)
    cli(*command, faults="chunk.committing:2:kill", code=-9)
    assert 0 < db.count("items") < 693
    assert importer.Client().status().rows.inserted == db.count("items")
    if key:
        db.sql("UPDATE items SET qty = 0 WHERE id = 1", "INSERT INTO items VALUES (700, 700)")
    rows = cli(*command, code=3).rows
    assert (rows["rejected"], rows["inserted"] + rows.get("unchanged", 0)) == (7, 693)
    assert db.count("items", "qty = id") == db.count("items") == 693
    assert [row.line for row in importer.Client().rejects()] == list(range(8, 700, 100))


def test_deletes_and_their_undo_are_bounded_by_bytes(db, monkeypatch, slices):
    monkeypatch.setattr("importer.load.write.delete.MOST_BYTES", 100_000)
    db.sql("CREATE TABLE items (id INTEGER NOT NULL UNIQUE, qty INTEGER, photo TEXT)")
    photos = feed(1, 50).with_columns(photo=pl.lit("x" * 20_000))
    importer.run(photos, table="items")
    slices.clear()
    importer.run(feed(1, 10), table="items", mode="sync", max_deleted="100%")
    importer.Client().undo("last")
    assert (sum(slices), db.count("items", "length(photo) = 20000")) == (80, 50)
    assert max(slices) <= 5


def test_deletes_that_a_foreign_key_refuses_are_found_together(db, statements):
    db.sql(
        "CREATE TABLE items (id INTEGER NOT NULL UNIQUE, qty INTEGER)",
        "CREATE TABLE orders (id INTEGER NOT NULL UNIQUE, qty INTEGER,"
        " FOREIGN KEY (id) REFERENCES items (id))",
    )
    importer.run(feed(1, 1000), table="items")
    importer.run(feed(1, 900), table="orders")
    statements.clear()
    rows = importer.run(feed(1, 10), table="items", mode="sync", max_deleted="100%").rows
    assert (rows.deleted, rows.kept) == (100, 890)
    assert sum(sql.startswith("DELETE") for sql in statements) < 40


RAISING = {
    "postgres": [
        "SELECT 1 INTO STRICT NEW.qty WHERE false",
        "RAISE 'no' USING ERRCODE = '40001'",
        "RAISE 'no' USING ERRCODE = 'ZZ999'",
        "RAISE insufficient_privilege",
        "ASSERT false",
        "PERFORM (SELECT generate_series(1, 2))",
    ],
    "mariadb": [
        "SIGNAL SQLSTATE 'HY000' SET MESSAGE_TEXT = 'no'",
        "SIGNAL SQLSTATE '99999' SET MYSQL_ERRNO = 5000",
        "SET NEW.qty = (SELECT 1 UNION SELECT 2)",
    ],
    "sqlite": ["json('{')", "abs(-9223372036854775808)"],
}


@pytest.mark.parametrize(
    ("kind", "raising"), [(kind, sql) for kind, some in RAISING.items() for sql in some]
)
def test_any_error_of_a_trigger_costs_one_row(request, kind, raising):
    db = request.getfixturevalue(kind)
    db.sql("CREATE TABLE items (id INTEGER NOT NULL UNIQUE, qty INTEGER)")
    trigger = "CREATE TRIGGER picky BEFORE INSERT ON items FOR EACH ROW"
    if kind == "postgres":
        body = f"BEGIN IF NEW.id = 3 THEN {raising}; END IF; RETURN NEW; END"
        db.sql(f"CREATE FUNCTION picky() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
        db.sql(f"{trigger} EXECUTE FUNCTION picky()")
    elif kind == "mariadb":
        db.sql(f"{trigger} IF NEW.id = 3 THEN {raising}; END IF")
    else:
        db.sql(f"{trigger} WHEN NEW.id = 3 BEGIN SELECT {raising}; END")
    rows = importer.run(feed(1, 10), table="items", database=db.url).rows
    assert (rows.inserted, rows.rejected) == (9, 1)


def test_a_character_that_the_encoding_lacks_costs_one_row(postgres_server, file):
    databases.Postgresql(postgres_server.url()).sql(
        "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0"
    )
    db = databases.Postgresql(postgres_server.url("latin"))
    db.sql("CREATE TABLE items (sku TEXT PRIMARY KEY, name TEXT)")
    path = file("sku,name,Preis €", "a,Käse,1", "b,5 €,1", "€,x,1", name="Preise €.csv")
    for _ in range(2):
        summary = importer.run(path, table="items", database=db.url, mode="sync")
        assert [(one.line, one.example) for one in summary.rejects] == [(3, "5 €"), (4, "€")]
    assert db.rows("items") == [("a", "Käse")]


def test_a_repeated_key_is_not_written_once_for_each_row(db, monkeypatch):
    db.sql("CREATE TABLE items (id INTEGER NOT NULL UNIQUE, ean INTEGER UNIQUE, qty INTEGER)")
    kind = type(
        writer_of(
            rows_of(adapter(db.url)(db.url, 5, False), importer.schema.Table("", "", ()), (), {})
        )
    )
    written, real = [], kind.write_each
    monkeypatch.setattr(
        kind,
        "write_each",
        lambda self, frame, *more: written.append(len(frame)) or real(self, frame, *more),
    )
    same = pl.select(id=1, ean=1, qty=pl.int_range(20_000))
    assert importer.run(same, table="items", key="id").rows.superseded == 19_999
    assert db.rows("items") == [(1, 1, 19_999)]
    assert sum(written) < 200


def test_a_repeated_key_that_is_refused_takes_few_rounds(db, statements):
    db.sql("CREATE TABLE items (id INTEGER NOT NULL UNIQUE, qty INTEGER CHECK (qty < 10))")
    summary = importer.run(pl.select(id=1, qty=pl.int_range(3000)), table="items", chunk_rows=1000)
    assert (summary.rows.rejected, summary.rows.superseded) == (2990, 9)
    assert db.rows("items") == [(1, 9)]
    assert sum(sql.startswith("SAVEPOINT") for sql in statements) < 50


def test_sqlite_is_left_free_now_and_then(sqlite, monkeypatch):
    monkeypatch.setattr(slicing, "GAP_EVERY", 0.01)
    importer.run(feed(1, 3000), table="items", database=sqlite.url)
    seen, over = set(), threading.Event()

    def write():
        while not over.wait(0.001):
            with closing(sqlite.connect()) as application:
                application.execute("BEGIN IMMEDIATE")
                seen.add(application.execute("SELECT sum(qty) FROM items").fetchone()[0])

    writer = threading.Thread(target=write)
    writer.start()
    importer.run(feed(2, 3000), table="items", database=sqlite.url, chunk_rows=300)
    over.set()
    writer.join()
    assert len(seen - {3000, 6000}) >= 3


def test_planning_heeds_max_exceptions(cli, file):
    file("retries: {tries: 5, max_exceptions: 2, backoff: [1ms]}", name="config.yaml")
    cli("run", file("id", "1"), faults="plan.starting:1:flaky plan.starting:2:flaky", code=1)
    cli("run", file("id", "1"), faults="plan.starting:1:flaky")
