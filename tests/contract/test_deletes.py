"""A sync takes what the file lacks and nothing else, whatever refers to the table."""

import threading

import pytest

import importer
from tests.support import servers
from tests.support.servers import PASSWORD

SYNC = {"mode": "sync", "key": "sku", "max_deleted": "100%"}
LOWER = {
    "sqlite": [
        "CREATE TRIGGER lowering AFTER INSERT ON items BEGIN"
        " UPDATE items SET sku = {} WHERE rowid = NEW.rowid; END"
    ],
    "postgres": [
        "CREATE FUNCTION lowering() RETURNS trigger LANGUAGE plpgsql AS"
        " $$BEGIN NEW.sku := {}; RETURN NEW; END$$",
        "CREATE TRIGGER lowering BEFORE INSERT ON items FOR EACH ROW EXECUTE FUNCTION lowering()",
    ],
    "mariadb": ["CREATE TRIGGER lowering BEFORE INSERT ON items FOR EACH ROW SET NEW.sku = {}"],
}


def undo(run="last", **options):
    with importer.Client() as client:
        return client.undo(run, **options)


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
@pytest.mark.parametrize("how", ["sync", "undo", "replace"])
def test_an_order_that_is_committed_meanwhile_survives(
    request, monkeypatch, caplog, file, kind, how
):
    db = request.getfixturevalue(kind)
    monkeypatch.setenv("IMPORTER_DATABASE", db.url)
    unique = "" if how == "replace" else "UNIQUE"
    db.sql(
        f"CREATE TABLE items (id {db.serial}, sku {db.exact} {unique}, ean BIGINT UNIQUE)",
        "CREATE TABLE orders (ean BIGINT,"
        " FOREIGN KEY (ean) REFERENCES items (ean) ON DELETE CASCADE)",
    )
    how_first = {"mode": "append"} if how == "replace" else {"key": "sku"}
    importer.run(file("sku,ean", "a,1", "b,2"), **how_first)
    ends = []

    def delete():
        try:
            if how == "undo":
                ends.append(undo().rows.rejected)
            elif how == "sync":
                ends.append(importer.run(file("sku,ean", "a,1"), **SYNC).rows.kept)
            else:
                importer.run(file("sku", "x", "y"), mode="replace")
        except importer.InputError as error:
            ends.append("cascade" in str(error))

    with db.connect() as application:
        application.cursor().execute("BEGIN")
        application.cursor().execute("INSERT INTO orders VALUES (2)")
        deleting = threading.Thread(target=delete)
        deleting.start()
        servers.wait_for(lambda: "Waiting for a lock" in caplog.text)
        application.cursor().execute("COMMIT")
    deleting.join()
    assert ends == [1]
    assert db.rows("orders") == [(2,)]


def test_rows_that_row_security_hides_are_not_cascaded_into(postgres, file):
    role = "r" + postgres.url.rpartition("/")[2]
    postgres.sql(
        f"CREATE USER {role} PASSWORD '{PASSWORD}'",
        "CREATE TABLE items (sku TEXT PRIMARY KEY)",
        "CREATE TABLE orders (sku TEXT REFERENCES items ON DELETE SET NULL)",
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY",
        f"GRANT ALL ON items, orders TO {role}; GRANT CREATE ON SCHEMA public TO {role}",
    )
    url = postgres.url.replace("//owner:", f"//{role}:")
    importer.run(file("sku", "a", "b"), database=url)
    postgres.sql("INSERT INTO orders VALUES ('b')")
    with importer.Client(url) as client, pytest.raises(importer.InputError, match="row security"):
        client.undo("last")
    with pytest.raises(importer.InputError, match="orders that row security hides"):
        importer.run(file("sku", "a"), database=url, **SYNC)
    assert postgres.rows("orders") == [("b",)]


def test_a_mysql_role_leaves_alone_what_another_database_may_refer_to(mariadb, file):
    home = mariadb.url.rpartition("/")[2]
    mariadb.sql(
        "CREATE TABLE items (sku VARCHAR(9) PRIMARY KEY, ean INT UNIQUE, qty INT)",
        "INSERT INTO items VALUES ('a', 1, 0), ('b', 2, 0)",
        f"CREATE DATABASE x{home}",
        f"CREATE TABLE x{home}.notes (ean INT, FOREIGN KEY (ean) REFERENCES {home}.items (ean)"
        " ON DELETE CASCADE ON UPDATE SET NULL)",
        f"INSERT INTO x{home}.notes VALUES (1), (2)",
        f"CREATE USER r{home} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT ALL ON {home}.* TO r{home}",
    )
    url = mariadb.url.replace("//owner:", f"//r{home}:")
    with pytest.raises(importer.InputError, match="cannot see"):
        importer.run(file("sku,ean", "a,1"), database=url, **SYNC)
    rows = importer.run(file("sku,ean,qty", "a,7,5", "b,2,5"), database=url, key="sku").rows
    assert (rows.rejected, rows.updated) == (1, 1)
    importer.run(file("sku,ean", "c,3"), database=url, key="sku")
    with importer.Client(url) as client:
        assert client.undo("last", cascade=True).rows.deleted == 1
    assert mariadb.rows(f"x{home}.notes") == [(1,), (2,)]


@pytest.mark.parametrize("links", [1, 3])
def test_a_chain_of_updates_blanks_nothing(db, file, links):
    db.sql(f"CREATE TABLE t0 (sku {db.exact} PRIMARY KEY, ean INTEGER UNIQUE)")
    for n in range(1, links + 2):
        db.sql(
            f"CREATE TABLE t{n} (ean INTEGER UNIQUE, FOREIGN KEY (ean) REFERENCES t{n - 1} (ean)"
            f" ON UPDATE {'CASCADE' if n <= links else 'SET NULL'})"
        )
    with pytest.raises(importer.UsageError, match="ean would blank"):
        importer.run(file("sku,ean", "a,2"), table="t0", key="sku")


def test_a_cascade_carries_a_new_value_but_no_null(db, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, ean INTEGER UNIQUE)",
        "CREATE TABLE notes (ean INTEGER,"
        " FOREIGN KEY (ean) REFERENCES items (ean) ON UPDATE CASCADE)",
        "INSERT INTO items VALUES ('a', 1), ('b', 2), ('c', 3)",
        "INSERT INTO notes VALUES (1), (2)",
    )
    summary = importer.run(file("sku,ean", "a,5", "b,", "c,"), key="sku")
    assert [(one.line, one.column) for one in summary.rejects] == [(3, "ean")]
    assert db.rows("notes") == [(2,), (5,)]


@pytest.mark.parametrize("options", [{}, {"chunk_rows": 1}, {"atomic": True}, {"max_rejected": 1}])
def test_a_row_may_take_over_the_value_of_one_that_goes(db, file, options):
    db.sql(f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, ean INTEGER UNIQUE)")
    importer.run(file("sku,ean", "a,1", "b,2", "c,3", "d,4", "e,5"), key="sku")
    before, path = db.rows("items"), file("sku,ean", "a-new,1", "c,2", "f,3", "d,4", "e,5")
    dry = importer.run(path, dry_run=True, **SYNC, **options)
    real = importer.run(path, **SYNC, **options)
    assert (real.exit_code, real.rows, real.rejects) == (0, dry.rows, [])
    assert db.rows("items") == [("a-new", 1), ("c", 2), ("d", 4), ("e", 5), ("f", 3)]
    assert undo().exit_code == 0
    assert db.rows("items") == before


def test_a_row_that_came_too_early_stays_rejected(db, file):
    db.sql(f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, ean INTEGER UNIQUE)")
    importer.run(file("sku,ean", "a,1", "b,2", "gone,3"), key="sku")
    summary = importer.run(file("sku,ean", "a,2", "b,9", "new,3", "bad,x"), **SYNC)
    with importer.Client() as client:
        assert [row.line for row in client.rejects(summary.run)] == [2, 5]
    assert db.rows("items") == [("a", 1), ("b", 9), ("new", 3)]


def test_a_crash_after_the_deletes_still_loads_the_renamed_row(sqlite, cli, file):
    sqlite.sql("CREATE TABLE items (sku TEXT PRIMARY KEY, ean INTEGER UNIQUE)")
    importer.run(file("sku,ean", "a,1", "b,2"), key="sku")
    command = "run", file("sku,ean", "a,1", "c,2"), "--key=sku", "--mode=sync", "--max-deleted=1"
    cli(*command, faults="finish.retrying:1:kill", code=-9)
    assert cli(*command, "--json").rows == {"read": 2, "inserted": 1, "unchanged": 1, "deleted": 1}
    assert sqlite.rows("items") == [("a", 1), ("c", 2)]


@pytest.mark.parametrize(("last", "updated", "rejected"), [(2, 1, 0), (3, 0, 1)])
def test_a_key_that_only_the_retry_changes_counts_as_updated(db, file, last, updated, rejected):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, ean INTEGER UNIQUE)",
        "INSERT INTO items VALUES ('a', 1), ('b', 2), ('c', 3)",
    )
    rows = importer.run(file("sku,ean", "a,1", f"a,{last}", "c,3"), **SYNC).rows
    assert (rows.updated, rows.unchanged, rows.rejected) == (updated, 2 - updated, rejected)
    assert db.rows("items") == [("a", 1 + updated), ("c", 3)]


def rewriting(db, sql):
    db.sql(
        f"CREATE TABLE items (id {db.serial}, sku {db.exact} NOT NULL UNIQUE,"
        " qty INTEGER CHECK (qty > 0), points INTEGER)",
        *(statement.format(sql) for statement in LOWER[db.kind]),
    )


def test_rows_go_by_the_key_that_a_trigger_gives_them(db, file):
    rewriting(db, "lower(NEW.sku)")
    first = importer.run(file("sku,qty", "ann,1", "Bob,1", "CY,1", "Di,1", "Ed,1"), **SYNC)
    assert db.rows("items", "id")[0] == (1,)
    db.sql("UPDATE items SET points = 500")
    path = file("sku,qty", "ann,1", "Bob,2", "CY,0", "Di,many")
    assert importer.run(path, dry_run=True, **SYNC).rows.deleted == 1
    rows = importer.run(path, **SYNC).rows
    assert (rows.unchanged, rows.updated, rows.rejected, rows.deleted) == (1, 1, 2, 1)
    assert db.rows("items", "sku, qty, points") == [
        (sku, qty, 500) for sku, qty in (("ann", 1), ("bob", 2), ("cy", 1), ("di", 1))
    ]
    undo()
    db.sql("UPDATE items SET points = NULL")
    assert undo(first.run).rows.deleted == 5


def test_a_key_that_a_trigger_never_leaves_alone_is_refused(db, file):
    rewriting(db, "concat('x', NEW.sku)" if db.kind == "mariadb" else "'x' || NEW.sku")
    with pytest.raises(importer.InputError, match="changes sku each time"):
        importer.run(file("sku,qty", "a,1"), key="sku")
    assert db.count("items") == 0


def test_a_rewritten_key_that_no_trigger_text_shows_stops_the_deletes(postgres, file):
    postgres.sql(
        "CREATE TABLE items (sku TEXT PRIMARY KEY)",
        "INSERT INTO items VALUES ('ann'), ('bob')",
        "CREATE FUNCTION tidy(text) RETURNS void LANGUAGE sql AS"
        " 'UPDATE items SET sku = lower(sku) WHERE sku = $1'",
        "CREATE FUNCTION lowering() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN PERFORM tidy(NEW.sku); RETURN NULL; END'",
        "CREATE TRIGGER lowering AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION lowering()",
    )
    summary = importer.run(file("sku", "ann", "Bob"), database=postgres.url, **SYNC)
    assert "a trigger turns the key on line 3" in summary.notes[-1]
    assert postgres.rows("items") == [("ann",), ("bob",)]


def test_an_update_that_would_lose_its_key_is_rejected(postgres, file):
    postgres.sql("CREATE TABLE items (sku TEXT PRIMARY KEY, qty INTEGER)")
    postgres.sql("INSERT INTO items VALUES ('Old', 1), ('b', 1)")
    postgres.sql(
        *(sql.format("lower(NEW.sku)").replace("INSERT", "UPDATE") for sql in LOWER["postgres"])
    )
    summary = importer.run(file("sku,qty", "Old,2", "b,2"), database=postgres.url)
    assert [one.reason for one in summary.rejects] == [
        "a trigger of the table changes the row's key"
    ]
    assert postgres.rows("items") == [("Old", 1), ("b", 2)]


@pytest.mark.parametrize(
    "action", ["", "ON DELETE RESTRICT", "ON DELETE CASCADE", "ON DELETE SET NULL"]
)
@pytest.mark.parametrize("chunk_rows", [2, 100])
def test_a_dropped_branch_goes_whole_and_comes_back(db, file, action, chunk_rows):
    db.sql(
        "CREATE TABLE items (sku INTEGER PRIMARY KEY, parent INTEGER,"
        f" FOREIGN KEY (parent) REFERENCES items (sku) {action})"
    )
    importer.run(file("sku,parent", "1,", *(f"{n},{n - 1}" for n in range(2, 9))), key="sku")
    before = db.rows("items")
    rows = importer.run(file("sku,parent", "1,", "8,1"), chunk_rows=chunk_rows, **SYNC).rows
    assert (rows.deleted, rows.kept, db.rows("items")) == (6, 0, [(1, None), (8, 1)])
    assert (undo().exit_code, db.rows("items")) == (0, before)


def test_a_parent_does_not_take_a_listed_child_along(db, file):
    db.sql(
        "CREATE TABLE items (sku INTEGER PRIMARY KEY, parent INTEGER,"
        " FOREIGN KEY (parent) REFERENCES items (sku) ON DELETE CASCADE)"
    )
    importer.run(file("sku,parent", "1,", "2,1", "3,"), key="sku")
    for lines, cascade in ((["2,1", "3,"], False), (["2,", "3,1"], False), (["2,1", "3,"], True)):
        with pytest.raises(importer.InputError, match="rows of its own that stay"):
            importer.run(file("sku,parent", *lines), cascade=cascade, **SYNC)
    assert db.rows("items") == [(1, None), (2, 1), (3, None)]
    assert undo(importer.Client().runs()[-1].run).rows.deleted == 3


@pytest.mark.parametrize("chunk_rows", [1, 2, 3])
def test_dry_runs_count_repeated_keys_as_the_runs_do(db, file, chunk_rows):
    db.sql(f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, ean INTEGER UNIQUE, qty INTEGER)")
    importer.run(file("sku,ean,qty", "a,1,1", "b,2,1"), key="sku")
    path = file("sku,ean,qty", "a,5,1", "n,6,1", "b,2,1", "n,7,2", "a,1,1", "b,2,3", "n,7,2")
    options = {"key": "sku", "chunk_rows": chunk_rows}
    assert importer.run(path, dry_run=True, **options).rows == importer.run(path, **options).rows
    assert undo(dry_run=True).rows == undo().rows
    assert db.rows("items") == [("a", 1, 1), ("b", 2, 1)]
