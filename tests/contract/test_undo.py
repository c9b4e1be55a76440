"""Undo is exact, or says what it left."""

import pytest

import importer

STAMPING = {
    "sqlite": [
        "CREATE TRIGGER stamping AFTER UPDATE ON items BEGIN UPDATE items"
        " SET updated_on = date('now'), version = OLD.version + 1 WHERE sku = NEW.sku; END"
    ],
    "postgres": [
        "CREATE FUNCTION stamping() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN"
        " NEW.updated_on = current_date; NEW.version = OLD.version + 1; RETURN NEW; END$$",
        "CREATE TRIGGER stamping BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION stamping()",
    ],
    "mariadb": [
        "CREATE TRIGGER stamping BEFORE UPDATE ON items FOR EACH ROW"
        " SET NEW.updated_on = current_date, NEW.version = OLD.version + 1"
    ],
}


@pytest.fixture
def client(db):
    with importer.Client() as made:
        yield made


def nights(file, *prices):
    return [importer.run(file("sku,price", f"a,{price}", f"b,{price}")).run for price in prices]


def test_an_undo_that_restored_nothing_uses_nothing_up(db, client, file):
    _, second, third = nights(file, 1, 2, 3)
    assert client.undo(second).rows.rejected == 2
    assert client.status(second).status == "succeeded"
    client.undo(third)
    assert client.undo(second).rows.updated == 2
    assert db.rows("items") == [("a", 1), ("b", 1)]
    with pytest.raises(importer.ImporterError, match="undone already"):
        client.undo(second)


def test_a_second_undo_takes_only_the_rows_that_the_first_left(db, client, file):
    _, second = nights(file, 1, 2)
    db.sql("UPDATE items SET price = 9 WHERE sku = 'a'")
    assert client.undo(second).exit_code == 3
    db.sql("UPDATE items SET price = 2")
    again = client.undo("last")
    assert (again.rows.read, again.rows.updated, again.exit_code) == (1, 1, 0)
    assert db.rows("items") == [("a", 1), ("b", 2)]


def test_a_renamed_column_is_not_skipped(db, client, file):
    _, second = nights(file, 1, 2)
    db.sql("ALTER TABLE items RENAME COLUMN price TO net")
    with pytest.raises(importer.DatabaseError, match="lost the column price and gained net"):
        client.undo(second)
    db.sql("ALTER TABLE items RENAME COLUMN net TO price")
    assert client.undo(second).rows.updated == 2


def test_a_column_that_would_now_round_is_not_restored(postgres, file):
    for price in ("1.2345", "2"):
        importer.run(file("sku,price", f"a,{price}"), database=postgres.url)
    postgres.sql("ALTER TABLE items ALTER price TYPE numeric(8, 2)")
    refusal = pytest.raises(importer.DatabaseError, match=r"from numeric to numeric\(8,2\)")
    with importer.Client(postgres.url) as client, refusal:
        client.undo("last")


def test_a_dropped_column_is_named(db, client, file):
    importer.run(file("sku,price,qty", "a,1,1", "b,1,1"))
    run = importer.run(file("sku,price,qty", "a,2,1", "b,1,2")).run
    db.sql("ALTER TABLE items DROP COLUMN qty")
    assert "The column qty is gone, and is not restored." in client.undo(run).notes
    assert db.rows("items") == [("a", 1), ("b", 1)]


def test_several_runs_go_back_past_the_databases_own_stamps(db, client, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, price INTEGER, seen_on DATE,"
        " updated_on DATE DEFAULT '2020-01-01', version INTEGER DEFAULT 0)",
        *STAMPING[db.kind],
    )
    first, second, third = nights(file, 1, 2, 3)
    db.sql("UPDATE items SET seen_on = '2021-01-01' WHERE sku = 'b'")
    assert "updated_on, version" in client.undo(third).notes[0]
    client.undo(second)
    assert client.undo(first).rows.deleted == 1
    assert db.rows("items", "sku, seen_on") == [("b", "2021-01-01")]


UNAPPROVING = {
    "sqlite": [
        "CREATE TRIGGER raised AFTER UPDATE OF price ON items WHEN NEW.price > OLD.price"
        " BEGIN UPDATE items SET state = 'review' WHERE sku = NEW.sku; END"
    ],
    "postgres": [
        "CREATE FUNCTION raised() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN"
        " IF NEW.price > OLD.price THEN NEW.state := 'review'; END IF; RETURN NEW; END$$",
        "CREATE TRIGGER raised BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION raised()",
    ],
    "mariadb": [
        "CREATE TRIGGER raised BEFORE UPDATE ON items FOR EACH ROW"
        " SET NEW.state = IF(NEW.price > OLD.price, 'review', NEW.state)"
    ],
}


def test_what_a_trigger_did_to_another_column_goes_back_too(db, client, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, price INTEGER, state TEXT)",
        "INSERT INTO items VALUES ('a', 1, 'live'), ('b', 1, 'live')",
        *UNAPPROVING[db.kind],
    )
    nights(file, 2)
    db.sql("UPDATE items SET state = 'hidden' WHERE sku = 'b'")
    assert client.undo("last").exit_code == 0
    assert db.rows("items") == [("a", 1, "live"), ("b", 1, "hidden")]


def test_an_edit_in_a_later_column_with_a_default_is_kept(db, client, file):
    nights(file, 1)
    db.sql(
        "ALTER TABLE items ADD note VARCHAR(9) DEFAULT 'none'",
        "UPDATE items SET note = 'mine' WHERE sku = 'a'",
    )
    client.undo("last")
    assert db.rows("items") == [("a", 1, "mine")]


STRAYS = [
    "x'89504e47ff'",
    "x''",
    "CAST(x'636166e9' AS TEXT)",
    "'it''s'",
    "'true'",
    "'12'",
    "char(2) || '5'",
    "'2024-01-01 10:00:00.25'",
    "''",
    "7",
    "0.1 + 0.2",
    "2460000.123456789",
    "9007199254740993",
    "NULL",
]


@pytest.mark.parametrize("how", ["deleted", "updated"])
@pytest.mark.parametrize("trigger", [False, True])
def test_sqlite_gets_every_value_back_in_its_storage_class(sqlite, file, how, trigger):
    types = [
        "",
        "TEXT",
        "INTEGER",
        "REAL",
        "DECIMAL",
        "BLOB",
        "BOOLEAN",
        "DATETIME",
        "UUID",
        "DATE",
    ]
    fresh = "x,x,1,1,1,00,false,2020-01-01 00:00:00,a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11,2020-01-01"
    names = [f"c{n}" for n in range(len(types))]
    declared = ", ".join(f"{name} {type}" for name, type in zip(names, types, strict=True))
    sqlite.sql(
        f"CREATE TABLE items (sku TEXT PRIMARY KEY, {declared})",
        *(
            f"INSERT INTO items VALUES ('k{n}'{f', {v}' * len(types)})"
            for n, v in enumerate(STRAYS)
        ),
        *["CREATE TRIGGER idle AFTER INSERT ON items BEGIN SELECT 1; END"] * trigger,
    )
    exactly = ", ".join(
        f"typeof({name}), iif(typeof({name}) = 'real', quote({name}), hex({name}))"
        for name in names
    )
    before = sqlite.rows("items", f"sku, {exactly}")
    keys = ["new"] if how == "deleted" else [f"k{n}" for n in range(len(STRAYS))]
    path = file(",".join(["sku", *names]), *(f"{key},{fresh}" for key in keys))
    assert getattr(importer.run(path, mode="sync", max_deleted="100%").rows, how) == len(STRAYS)
    with importer.Client() as client:
        assert client.undo("last").exit_code == 0
    assert sqlite.rows("items", f"sku, {exactly}") == before


def test_two_runs_that_spell_a_key_in_different_case_are_both_undone(mariadb, file, monkeypatch):
    monkeypatch.setenv("IMPORTER_DATABASE", mariadb.url)
    mariadb.sql(
        "CREATE TABLE items (sku VARCHAR(9) COLLATE utf8mb4_unicode_ci PRIMARY KEY, qty INT,"
        " updated_at DATETIME(6) DEFAULT now(6) ON UPDATE now(6))"
    )
    first, second = (importer.run(file("sku,qty", row)) for row in ("k5,1", "K5,2"))
    with importer.Client() as client:
        assert [client.undo(one.run).rows.rejected for one in (second, first)] == [0, 0]
    assert mariadb.count("items") == 0


def test_what_a_trigger_did_to_a_key_that_ended_as_it_began_is_undone(sqlite, file):
    sqlite.sql(
        "CREATE TABLE items (sku TEXT PRIMARY KEY, name TEXT, version INTEGER DEFAULT 0)",
        "CREATE TRIGGER bump AFTER UPDATE OF name ON items"
        " BEGIN UPDATE items SET version = version + 1 WHERE sku = NEW.sku; END",
    )
    nights = [("a,nut",), ("a,bolt", "a,nut")]
    runs = [importer.run(file("sku,name", *rows)) for rows in nights]
    assert sqlite.rows("items") == [("a", "nut", 2)]
    with importer.Client() as client:
        assert [client.undo(one.run).rows.rejected for one in reversed(runs)] == [0, 0]
    assert sqlite.count("items") == 0
