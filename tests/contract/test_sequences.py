"""However a run ends, the application's next id is free, and no sequence moves backwards."""

import pytest

import importer
from tests.support.servers import PASSWORD


def next_id(db):
    db.sql("INSERT INTO items (qty) VALUES (-1)")
    return db.sql("SELECT id FROM items WHERE qty = -1")[0][0]


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        ("ALTER SEQUENCE ids RESTART 1000", 1000),
        ("SELECT setval('ids', 1000)", 1001),
        ("SELECT 1", 501),
        ("ALTER SEQUENCE ids INCREMENT 10", 501),
        ("ALTER SEQUENCE ids MAXVALUE 100", 6),
        ("ALTER SEQUENCE ids INCREMENT -1 MINVALUE -99 MAXVALUE 50 RESTART 50", 4),
    ],
)
def test_a_sequence_only_moves_on(postgres, file, setup, expected):
    postgres.sql(
        "CREATE SEQUENCE ids",
        "CREATE TABLE items (id INTEGER PRIMARY KEY DEFAULT nextval('ids'), qty INTEGER)",
        setup,
    )
    importer.run(file("id,qty", "5,1", "500,1"), key="id", database=postgres.url)
    assert next_id(postgres) == expected


def test_a_long_way_is_set_and_not_counted(postgres, file):
    postgres.sql(f"CREATE TABLE items (id {postgres.serial}, qty INTEGER)")
    importer.run(file("id,qty", f"{10**15},1"), key="id", database=postgres.url)
    assert next_id(postgres) == 10**15 + 1


@pytest.mark.parametrize(
    ("column", "ids", "expected"),
    [
        ("INTEGER DEFAULT nextval('ids')", ["7", "2147483647"], 8),
        ("counted", ["7"], 8),
        ("TEXT DEFAULT 'INV-' || nextval('ids')", ["INV-7", "other"], "INV-8"),
    ],
)
def test_sequences_in_other_guises(postgres, file, column, ids, expected):
    postgres.sql(
        "CREATE SEQUENCE ids AS integer",
        "CREATE DOMAIN counted AS integer DEFAULT nextval('ids')",
        f"CREATE TABLE items (id {column} PRIMARY KEY, qty INTEGER)",
    )
    importer.run(file("id,qty", *(f"{one},1" for one in ids)), key="id", database=postgres.url)
    assert next_id(postgres) == expected


@pytest.mark.mariadb_only
def test_mariadbs_own_sequences_move_too(mariadb, file):
    mariadb.sql(
        "CREATE SEQUENCE ids",
        "CREATE TABLE items (id INTEGER PRIMARY KEY DEFAULT nextval(ids), qty INTEGER)",
    )
    importer.run(file("id,qty", "1,1", "40,1"), key="id", database=mariadb.url)
    assert next_id(mariadb) == 41


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_the_application_draws_a_free_id_in_the_middle_of_a_run(postgres, cli, file, fault):
    postgres.sql(f"CREATE TABLE items (id {postgres.serial}, qty INTEGER)")
    path = file("id,qty", "1,1", "2,1", "3,1")
    options = "--key=id", "--chunk-rows=1", "--workers=1", f"--db={postgres.url}"
    run = cli.start("run", path, *options, faults=f"chunk.starting:2:{fault}")
    run.paused() if fault == "pause" else run.ends(-9)
    assert next_id(postgres) == 4


@pytest.mark.parametrize("kind", ["sqlite", "mariadb"])
def test_an_id_that_the_application_took_meanwhile_stays_its_own(request, cli, file, kind):
    db = request.getfixturevalue(kind)
    db.sql(f"CREATE TABLE items (id {db.serial}, qty INTEGER)")
    options = "--key=id", "--chunk-rows=1", "--workers=1", f"--db={db.url}"
    path = file("id,qty", "1,1", "2,1")
    run = cli.start("run", path, *options, faults="chunk.starting:2:pause").paused()
    assert next_id(db) == 2
    assert "another writer took this id" in run.go().ends(3).out
    assert db.rows("items") == [(1, 1), (2, -1)]


def test_a_role_that_cannot_move_the_sequence_inserts_no_ids(postgres, file):
    role = "r" + postgres.url.rpartition("/")[2]
    postgres.sql(
        f"CREATE USER {role} PASSWORD '{PASSWORD}'",
        f"CREATE TABLE items (id {postgres.serial}, qty INTEGER)",
        "INSERT INTO items (qty) VALUES (0)",
        f"GRANT ALL ON items TO {role}; GRANT CREATE ON SCHEMA public TO {role}",
    )
    options = {"key": "id", "database": postgres.url.replace("//owner:", f"//{role}:")}
    assert importer.run(file("id,qty", "1,1"), **options).rows.updated == 1
    with pytest.raises(importer.DatabaseError, match="GRANT USAGE"):
        importer.run(file("id,qty", "1,2", "7,2"), **options)
    assert postgres.rows("items") == [(1, 1)]
    postgres.sql(f"GRANT USAGE ON SEQUENCE items_id_seq TO {role}")
    importer.run(file("id,qty", "7,2"), **options)
    assert next_id(postgres) == 8
