"""What each database's catalogue must reveal, lest a value change or another table suffer."""

from contextlib import closing

import pytest

import importer
from importer.errors import TimedOutError
from importer.ledger import Store
from importer.load.write import upsert
from importer.settings.config import Config

PARTITIONED = (
    "CREATE TABLE whole (id int PRIMARY KEY, up int) PARTITION BY RANGE (id)",
    "CREATE TABLE half PARTITION OF whole FOR VALUES FROM (0) TO (100) PARTITION BY RANGE (id)",
    "CREATE TABLE leaf PARTITION OF half FOR VALUES FROM (0) TO (50)",
    "INSERT INTO whole VALUES (1, NULL), (2, NULL)",
)
LEVELS = ["whole", "half", "leaf"]


def keeps_only(db, file, declared, good, bad):
    """The good values are inserted, then updated, then left alone, and the bad ones rejected."""
    db.sql(f"CREATE TABLE items (id int PRIMARY KEY, v {declared})")
    cells = ('"' + value.replace('"', '""') + '"' for value in [*good, *bad])
    path = file("id,v", *(f"{n},{cell}" for n, cell in enumerate(cells)))
    for count in ("inserted", "updated", "unchanged"):
        rows = importer.run(path, database=db.url).rows
        assert (getattr(rows, count), rows.rejected) == (len(good), len(bad))
        text = "CHAR" if db.kind == "mariadb" else "text"
        assert db.sql(f"SELECT CAST(v AS {text}) FROM items ORDER BY id") == [(v,) for v in good]
        if count == "inserted":
            db.sql("UPDATE items SET v = NULL")


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize("referred", LEVELS)
def test_a_cascade_is_seen_from_each_level_of_partitions(postgres, file, referred, target):
    postgres.sql(
        *PARTITIONED,
        f"CREATE TABLE notes (id int REFERENCES {referred} ON DELETE CASCADE)",
        "INSERT INTO notes VALUES (1), (2)",
    )
    with pytest.raises(importer.InputError, match="cascade into notes"):
        importer.run(
            file("id", "1"), database=postgres.url, table=target, mode="sync", max_deleted="100%"
        )
    assert postgres.count("notes") == 2


@pytest.mark.parametrize("target", LEVELS)
def test_a_partition_has_the_key_and_the_foreign_keys_of_its_table(postgres, file, target):
    postgres.sql(*PARTITIONED, "ALTER TABLE whole ADD FOREIGN KEY (up) REFERENCES whole")
    path = file("id,up", "2,1", "3,4", "4,2", "5,4", "70,")
    rows = importer.run(path, database=postgres.url, table=target).rows
    assert (rows.updated, rows.inserted, rows.rejected) == (1, 2, 2)
    assert postgres.rows("whole") == [(1, None), (2, 1), (4, 2), (5, 4)]


def test_an_update_does_not_blank_what_refers_to_a_partition(postgres, file):
    postgres.sql(
        *PARTITIONED,
        "ALTER TABLE leaf ADD UNIQUE (up)",
        "CREATE TABLE notes (up int REFERENCES leaf (up) ON UPDATE SET NULL)",
    )
    with pytest.raises(importer.UsageError, match="would blank"):
        importer.run(file("id,up", "1,2"), database=postgres.url, table="whole")


def test_a_foreign_key_may_spell_its_target_in_another_case(db, file):
    tables = [
        "CREATE TABLE items (id INTEGER NOT NULL UNIQUE, ean INTEGER UNIQUE)",
        "CREATE TABLE labels (ean INTEGER, FOREIGN KEY (EAN) REFERENCES items (EAN)"
        " ON UPDATE SET NULL)",
    ]
    # MariaDB keeps the spelling where the child came first, as in a dump.
    db.sql(*(["SET foreign_key_checks = 0", *tables[::-1]] if db.kind == "mariadb" else tables))
    with pytest.raises(importer.UsageError, match="ean would blank"):
        importer.run(file("id,ean", "1,2"), key="id")


def test_an_update_does_not_blank_a_table_of_another_mysql_database(mariadb, file):
    home = mariadb.url.rpartition("/")[2]
    mariadb.sql(
        "CREATE TABLE items (id INT PRIMARY KEY, ean INT UNIQUE)",
        f"CREATE DATABASE {home}_too",
        f"CREATE TABLE {home}_too.labels (ean INT, FOREIGN KEY (ean) REFERENCES"
        f" {home}.items (ean) ON UPDATE SET NULL)",
    )
    with pytest.raises(importer.UsageError, match="would blank"):
        importer.run(file("id,ean", "1,2"), database=mariadb.url, key="id")


def test_a_cascade_follows_the_collation_of_sqlites_parent(sqlite, file):
    sqlite.sql(
        "CREATE TABLE items (id TEXT COLLATE NOCASE PRIMARY KEY)",
        "CREATE TABLE notes (id TEXT REFERENCES items ON DELETE CASCADE)",
        "INSERT INTO items VALUES ('a'), ('b')",
        "INSERT INTO notes VALUES ('B')",
    )
    with pytest.raises(importer.InputError, match="notes"):
        importer.run(file("id", "a"), mode="sync", max_deleted="100%")


def test_an_update_does_not_blank_what_refers_to_a_computed_column(sqlite, file):
    sqlite.sql(
        "CREATE TABLE items (id INT PRIMARY KEY, v TEXT, u TEXT AS (upper(v)) STORED UNIQUE)",
        "CREATE TABLE notes (u TEXT REFERENCES items (u) ON UPDATE SET NULL)",
    )
    with pytest.raises(importer.UsageError, match="would blank"):
        importer.run(file("id,v", "1,b"))


NUMBERS = ["7", "-9223372036854775808", "1.5", "-0.0001", "0.123456789012345"]
RESPELT = ["12345678901234567890123", "1.10", "1.0", "1e3", "1e999", "-0", "0.00001"]


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ("JSON", [*NUMBERS, '{"a": 1.10}', '"007"'], [*RESPELT, "0.1234567890123456"]),
        ("jsonb", NUMBERS, RESPELT),
        ("JSON_TEXT", NUMBERS + RESPELT, []),
        ("STRING", [*NUMBERS, "inf", "0x10", "1e"], [*RESPELT, "007", "+1", ".5", "5."]),
        ("UUID", ["00000000-0000-0000-0000-0000000000e1"], ["1"]),
        ("NUMERIC", ["1.5"], ["0.1234567890123456", "1" + "0" * 400, "0." + "0" * 400 + "1"]),
    ],
)
def test_sqlites_affinity_changes_no_value(sqlite, file, declared, good, bad):
    keeps_only(sqlite, file, declared, good, bad)


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ('"char"', ["a"], ["abc", "é"]),
        ("name", ["x" * 63], ["x" * 64]),
        ("oid", ["4294967295"], ["-1"]),
        ("bit(3)", ["101"], ["1011", "1"]),
        ("varbit(3)", ["1"], ["1011"]),
        ("money", ["$1.50"], ["1.005"]),
        ("interval(0)", ["00:00:02"], ["1.5 seconds"]),
        ("numeric(3,-2)", ["12300"], ["12345"]),
        ("numeric(5,2)[]", ["{1.50}"], ["{1.005}"]),
        ("varchar(2)[]", ["{ab}"], ["{abc}"]),
        ("interval year", ["1 year"], ["1 year 2 months"]),
        ("interval day to second(1)", ["1 day 00:00:00.5"], ["0.55 seconds"]),
        ("interval", ["00:00:00.000001"], ["0.0000005 seconds"]),
        ("timetz", ["10:00:00.123456+00"], ["10:00:00.1234567+00"]),
        ('"char"[]', ["{a}"], ["{abc}"]),
        ("name[]", ["{a}"], ["{" + "x" * 64 + "}"]),
        ("oid[]", ["{1}"], ["{-1}"]),
        ("money[]", ["{$1.50}"], ["{1.005}"]),
        ("real[]", ["{0.1,NaN,NULL}"], ["{0.123456789}"]),
        ("date[]", ["{2026-01-01}"], ["{2026-01-01T10:00}"]),
        ("timestamp[]", ['{"2026-01-01 10:00:00"}'], ["{2026-01-01T10:00:00.1234567}"]),
        ("point", ["(0.1,2)"], ["(0.12345678901234567891,2)"]),
        ("time(0)[]", ["{10:00:00}"], ["{10:00:00.7}"]),
    ],
)
@pytest.mark.parametrize("domain", [False, True])
def test_postgresql_cuts_and_rounds_no_value(postgres, file, declared, good, bad, domain):
    postgres.sql(f"CREATE DOMAIN inner_one AS {declared}", "CREATE DOMAIN own AS inner_one")
    keeps_only(postgres, file, "own" if domain else declared, good, bad)


def test_a_composite_rounds_no_field(postgres, file):
    postgres.sql("CREATE TYPE offer AS (price numeric(5,2), day date)")
    keeps_only(postgres, file, "offer", ["(1.50,2026-01-02)"], ["(1.005,)", "(1,2026-01-02T10:30)"])


def test_an_array_of_a_domain_keeps_its_limits_and_its_check(postgres, file):
    postgres.sql("CREATE DOMAIN price AS numeric(5,2) NOT NULL CHECK (VALUE > 0)")
    keeps_only(postgres, file, "price[]", ["{1.50}"], ["{1.005}", "{-1}"])


@pytest.mark.parametrize("kind", ["ENUM", "SET"])
@pytest.mark.mariadb_only
def test_labels_are_known_exactly(mariadb, file, kind):
    declared = kind + r"('😀', 'b', 'why?', '🙂 x', 'a\nb', 'c\\n') COLLATE utf8mb4_bin"
    good = ["😀", "b", "why?", "🙂 x", "a\nb", "c\\n"]
    keeps_only(mariadb, file, declared, good, ["?", "🙂", "1"])


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.mariadb_only
def test_a_system_versioned_table(mariadb, file, explicit):
    period = (
        ", s TIMESTAMP(6) AS ROW START, e TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)"
    )
    mariadb.sql(
        f"CREATE TABLE items (id INT PRIMARY KEY, v TEXT{period * explicit}) WITH SYSTEM VERSIONING"
    )
    importer.run(file("id,v", "1,a", "2,b", "3,c"), database=mariadb.url)
    rows = importer.run(
        file("id,v", "1,a", "2,z"), database=mariadb.url, mode="sync", max_deleted="100%"
    ).rows
    assert (rows.unchanged, rows.updated, rows.deleted) == (1, 1, 1)
    assert mariadb.rows("items", "id, v") == [(1, "a"), (2, "z")]
    assert mariadb.count("items FOR SYSTEM_TIME ALL") == 4


def test_the_servers_limit_on_a_statement_is_a_timeout(mariadb):
    rows = " CROSS JOIN ".join(f"information_schema.collations c{n}" for n in range(5))
    slow = f"count(*) FROM {rows} WHERE c0.id + c1.id + c2.id + c3.id + c4.id < 0"
    # Each server reads only its own one of the two comments.
    limited = "/*M! SET STATEMENT max_statement_time = 0.05 FOR */"
    limited += " SELECT /*+ MAX_EXECUTION_TIME(50) */"
    with closing(Store(Config(), mariadb.url).connect()) as db, pytest.raises(TimedOutError):
        db.query(f"{limited} {slow}")


def refusing(event, table, action):
    return (
        f"CREATE TRIGGER guard AFTER {event} ON {table} WHEN NEW.v = 'bad'"
        f" BEGIN SELECT RAISE({action}, 'no rollback'); END"
    )


LOGGED = (
    "CREATE TABLE items (id INT PRIMARY KEY, v TEXT)",
    "CREATE TABLE log (v TEXT UNIQUE ON CONFLICT ROLLBACK)",
    "CREATE TRIGGER noted BEFORE INSERT ON items BEGIN INSERT INTO log VALUES (NEW.v); END",
)


@pytest.mark.parametrize("action", ["ABORT", "FAIL"])
def test_a_row_that_sqlite_refuses_leaves_nothing_behind(sqlite, file, action):
    sqlite.sql(*LOGGED, refusing("INSERT", "items", action))
    assert importer.run(file("id,v", "1,a", "2,bad", "3,a", "4,b")).rows.rejected == 2
    assert sqlite.rows("items") == [(1, "a"), (4, "b")]
    assert sqlite.rows("log") == [("a",), ("b",)]


def test_on_conflict_rollback_costs_one_row(sqlite, file):
    sqlite.sql("CREATE TABLE items (id INT PRIMARY KEY, v TEXT UNIQUE ON CONFLICT ROLLBACK)")
    assert importer.run(file("id,v", "1,a", "2,a", "3,b"), key="id").rows.rejected == 1
    assert sqlite.rows("items") == [(1, "a"), (3, "b")]


@pytest.mark.parametrize("where", [("INSERT", "items"), ("UPDATE", "items"), ("INSERT", "log")])
def test_a_trigger_that_rolls_back_is_refused_until_it_is_mended(sqlite, file, where):
    sqlite.sql(*LOGGED, refusing(*where, "ROLLBACK"))
    path = file("id,v", "1,a")
    with importer.Client() as client:
        with pytest.raises(importer.UsageError, match=r"RAISE\(ABORT\)"):
            client.run(path, {})
        sqlite.sql("DROP TRIGGER guard", refusing(*where, "ABORT"))
        assert client.run(path, {}).rows.inserted == 1


def test_sqlite_lets_a_text_primary_key_be_null(sqlite, file):
    sqlite.sql(
        "CREATE TABLE items (sku TEXT PRIMARY KEY, qty INTEGER)",
        "INSERT INTO items VALUES (NULL, 1), ('a', 1)",
    )
    assert importer.run(file("sku,qty", "a,2")).rows.updated == 1


def test_only_the_rows_that_a_constraint_refuses_go_one_by_one(db, file, monkeypatch):
    db.sql(
        "CREATE TABLE depots (id INTEGER PRIMARY KEY)",
        "INSERT INTO depots VALUES (1)",
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, depot INTEGER, qty INTEGER,"
        " CHECK ((qty + 1) > 0 AND sku <> ')'), FOREIGN KEY (depot) REFERENCES depots (id))",
    )
    alone, refusals = [], upsert.with_refusals
    monkeypatch.setattr(
        upsert, "with_refusals", lambda *a: alone.extend(a[1]["sku"]) or refusals(*a)
    )
    rows = importer.run(file("sku,depot,qty", "a,1,1", "b,1,-1", "c,2,1", "d,,0")).rows
    assert (rows.inserted, rows.rejected, alone) == (2, 2, ["b", "c"])
