"""`versions` keeps each row's history: a change closes the open row, and adds another."""

import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

import importer

VERSIONS = {"versions": {"from": "since", "to": "until"}, "max_deleted": "100%"}
SEEDS = ["sqlite", "sqlite", "sqlite", "sqlite", "postgres", "postgres", "mariadb"]


def undo(run="last", **options):
    with importer.Client() as client:
        return client.undo(run, **options)


def create(db, time="TIMESTAMP", more=""):
    """As an application would make it. The file lacks `note`."""
    time = "DATETIME(6)" if (db.kind, time) == ("mariadb", "TIMESTAMP") else time
    index = "UNIQUE INDEX open_items ON items (sku) WHERE until IS NULL"
    db.sql(
        f"CREATE TABLE items (id {db.serial}, sku {db.exact} NOT NULL, qty INTEGER, v INTEGER,"
        f" note VARCHAR(9) DEFAULT 'new', since {time} NOT NULL, until {time} NULL{more})",
        f"CREATE {'INDEX open_items ON items (sku)' if db.kind == 'mariadb' else index}",
    )


def histories(db, columns="qty"):
    """Each key's versions, oldest first, with whether each is open."""
    found = {}
    for sku, until, *values in db.sql(f"SELECT sku, until, {columns} FROM items ORDER BY since"):
        found.setdefault(sku, []).append((*values, until is None))
    return found


def row_by_row(before, lines, sync, ruled):
    """The open rows after these lines, and the keys that were deleted on the way."""
    rows, deleted = dict(before), set()
    for sku, qty, v, action in lines:
        if ruled and sku in rows and v < rows[sku][1]:
            continue
        if ruled and action == "D":
            deleted |= {sku} if rows.pop(sku, None) else set()
        else:
            rows[sku] = (rows[sku][0] if ruled and qty is None and sku in rows else qty, v)
    listed = {line[0] for line in lines}
    return {sku: row for sku, row in rows.items() if sku in listed or not sync}, deleted


@pytest.mark.parametrize(("seed", "db"), list(enumerate(SEEDS)), indirect=["db"])
def test_random_nights_end_as_row_after_row_would(db, file, seed):
    rng, ruled, sync = random.Random(seed), seed % 4 in (1, 2, 3), seed % 3 == 0
    options = {"key": "sku", "mode": "sync" if sync else "upsert", "ignore": "action", **VERSIONS}
    if ruled:
        del options["ignore"]
        options |= {"newer": "v", "delete_when": "action = 'D'"}
        options["columns"] = {"qty": {"empty": "keep"}}
    if seed % 2 == 0:
        create(db)
    rows, expected, runs = {}, {}, []
    for night in range(3):
        lines = [
            (
                rng.choice("abcdefg"),
                rng.choice([1, 2, None]),
                rng.choice([1, 2, 2]),
                rng.choice("UUUUD"),
            )
            for _ in range(12)
        ]
        path = file("sku,qty,v,action", *(f"{s},{q or ''},{v},{a}" for s, q, v, a in lines))
        options["chunk_rows"] = rng.choice([2, 5, 100])
        before = night and db.rows("items")
        dry = night == 2 and importer.run(path, dry_run=True, **options)
        done = importer.run(path, **options)
        assert not dry or dry.preview.rows == done.rows
        assert (done.rows.processed, done.rows.rejected) == (12, 0)
        after, deleted = row_by_row(rows, lines, sync, ruled)
        for sku in {*rows, *after}:
            if rows.get(sku) != after.get(sku) or sku in deleted:
                past = [(*version[:2], False) for version in expected.get(sku, [])]
                expected[sku] = past + ([(*after[sku], True)] if sku in after else [])
        rows = after
        assert histories(db, "qty, v") == expected
        times = {time for row in db.rows("items", "since, until") for time in row if time}
        assert len(times) <= night + 1
        runs += [(done.run, before)] if done.rows.changed else []
    for run, before in reversed(runs[1:]):
        dry = undo(run, dry_run=True).preview.rows
        assert replace(undo(run).rows, read=0) == dry
        assert db.rows("items") == before


@pytest.mark.parametrize("chunk_rows", [1, 9])
def test_a_key_that_ends_as_it_began_keeps_its_version(sqlite, file, chunk_rows):
    options = {"columns": {"v": {"empty": "keep"}}, "chunk_rows": chunk_rows, **VERSIONS}
    importer.run(file("sku,qty,v", "a,1,1", "b,1,1"), **options)
    before = sqlite.rows("items")
    done = importer.run(file("sku,qty,v", "a,2,1", "b,2,1", "a,1,", "b,3,"), **options)
    assert (done.rows.updated, done.rows.unchanged) == (1, 1)
    assert histories(sqlite) == {"a": [(1, True)], "b": [(1, False), (3, True)]}
    assert not undo().rows.rejected
    assert sqlite.rows("items") == before


def test_an_applications_table(db, file):
    """Its times are coarse, a check refuses a row, and a child refers to a version."""
    time = {"sqlite": "DATETIME", "postgres": "timestamptz(0)", "mariadb": "DATETIME"}[db.kind]
    create(db, time, ", CHECK (qty < 100)")
    options = {"key": "sku", "mode": "sync", **VERSIONS}
    importer.run(file("sku,qty", "a,1", "b,2", "c,3", "d,4"), **options)
    db.sql(
        "UPDATE items SET note = sku",
        "CREATE TABLE sales (item BIGINT,"
        " FOREIGN KEY (item) REFERENCES items (id) ON DELETE CASCADE)",
        "INSERT INTO sales SELECT id FROM items",
    )
    rows = importer.run(file("sku,qty", "a,5", "b,200", "d,6"), **options).rows
    assert (rows.updated, rows.rejected, rows.deleted) == (2, 1, 1)
    assert histories(db, "qty, note") == {
        "a": [(1, "a", False), (5, "a", True)],
        "b": [(2, "b", True)],
        "c": [(3, "c", False)],
        "d": [(4, "d", False), (6, "d", True)],
    }
    ((old, new),) = pairwise(db.sql("SELECT since, until FROM items WHERE sku = 'a' ORDER BY id"))
    assert old[0] < old[1] == new[0]
    with importer.Client() as client:
        assert [one.new["qty"] for one in client.history("items", "a")] == ["1", "5"]
    db.sql("UPDATE items SET note = 'edited' WHERE qty = 6")
    assert undo().rows.rejected == 1
    assert db.count("sales") == 4
    assert histories(db) == {
        "a": [(1, True)],
        "b": [(2, True)],
        "c": [(3, True)],
        "d": [(4, False), (6, True)],
    }


def test_many_rows_go_in_bulk(db, file):
    for qty in (1, 2):
        lines = (f"k{n},{qty},{n}" for n in range(10_000))
        done = importer.run(file("sku,qty,v", *lines), **VERSIONS)
    assert done.rows.updated == db.count("items", "qty = 2 AND until IS NULL") == 10_000
    undo()
    assert db.count("items") == db.count("items", "qty = 1 AND until IS NULL") == 10_000


def test_triggers_and_a_unique_value_among_the_open_rows(sqlite, file):
    create(sqlite)
    sqlite.sql(
        "CREATE UNIQUE INDEX open_qty ON items (qty) WHERE until IS NULL",
        "CREATE TRIGGER noting AFTER INSERT ON items BEGIN"
        " UPDATE items SET note = NEW.qty WHERE id = NEW.id; END",
    )
    importer.run(file("sku,qty", "a,1", "b,2", "c,3"), key="sku", **VERSIONS)
    before = sqlite.rows("items")
    done = importer.run(file("sku,qty", "a,2", "b,4", "c,2", "b,5"), key="sku", **VERSIONS)
    assert (done.rows.updated, done.rows.rejected) == (2, 1)
    assert sqlite.rows("items WHERE until IS NULL", "sku, qty") == [("a", 1), ("b", 5), ("c", 2)]
    undo()
    assert sqlite.rows("items") == before


def test_undo_leaves_a_key_that_a_later_run_has_changed(sqlite, file):
    options = {"mode": "sync", **VERSIONS}
    importer.run(file("sku,qty", "a,1", "b,1", "c,1"), **options)
    second = importer.run(file("sku,qty", "b,2", "c,2", "d,2"), **options)
    importer.run(file("sku,qty", "a,3", "b,3", "c,2", "d,2"), **options)
    importer.run(file("sku,qty", "b,3", "c,2"), **options)
    before = histories(sqlite)
    assert undo(second.run).rows.rejected == 3
    assert histories(sqlite) == before | {"c": [(1, True)]}


def test_guards_and_scope_see_only_open_rows(sqlite, file):
    options = {**VERSIONS, "mode": "sync", "scope": {"depot": "x"}}
    importer.run(file("sku,qty", "a,1", "b,1"), **options | {"scope": {"depot": "y"}})
    for qty in (1, 2):
        importer.run(file("sku,qty", f"a,{qty}", f"b,{qty}"), **options)
    held = importer.run(file("sku,qty", "a,2"), **options | {"max_deleted": "30%"})
    assert "1 of 2 rows would be deleted" in held.error
    assert sqlite.count("items", "depot = 'y' AND until IS NULL") == 2


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_cached_hashes_follow_the_open_rows(db, file, monkeypatch):
    monkeypatch.setattr("importer.load.diff.cache.WORTH_KEEPING", 0)
    monkeypatch.setattr("importer.load.diff.target.MOST_TOUCHED", 9)
    lines = [f"k{n},1" for n in range(30)]
    for qty in (1, 2, 3):
        importer.run(file("sku,qty", f"a,{qty}", *lines), **VERSIONS)
    db.sql("UPDATE items SET until = now() WHERE sku = 'k0'")
    rows = importer.run(file("sku,qty", "a,3", *lines), **VERSIONS).rows
    assert (rows.inserted, rows.unchanged) == (1, 30)


def test_a_killed_run_resumes_with_its_moment(sqlite, file, cli):
    importer.run(file("sku,qty", "a,1", "b,1", "c,1", "d,1"), **VERSIONS)
    before, path = sqlite.rows("items"), file("sku,qty", "a,2", "b,2", "c,2", "e,2")
    command = ("run", path, "--versions", "since,until", "--mode", "sync", "--max-deleted", "100%")
    cli(*command, "--chunk-rows", 1, "--workers", 1, faults="chunk.committing:3:kill", code=-9)
    assert 4 < sqlite.count("items") < 8
    rows = importer.run(path, mode="sync", **VERSIONS).rows
    assert (rows.updated, rows.inserted, rows.deleted) == (3, 1, 1)
    moments = sqlite.rows("items WHERE qty = 2", "since") + sqlite.rows(
        "items WHERE qty = 1", "until"
    )
    assert moments == [moments[0]] * 8
    undo()
    assert sqlite.rows("items") == before


def test_dates_allow_one_run_a_day(sqlite, file):
    create(sqlite, "DATE")
    sqlite.sql("INSERT INTO items (sku, qty, since) VALUES ('a', 1, '2020-01-01')")
    assert importer.run(file("sku,qty", "a,2"), **VERSIONS).rows.updated == 1
    assert importer.run(file("sku,qty", "a,2"), **VERSIONS).rows.unchanged == 1
    with pytest.raises(importer.UsageError, match="one run a day"):
        importer.run(file("sku,qty", "a,3"), **VERSIONS)


def test_the_statements_in_a_refusal_make_the_table_fit(db, file):
    columns = "sku VARCHAR(9) NOT NULL, qty INTEGER, since DATE, until DATE"
    path, options = file("sku,qty", "a,2"), {"key": "sku", **VERSIONS}
    db.sql(f"CREATE TABLE items ({columns})", "INSERT INTO items (sku, qty) VALUES ('a', 1)")
    with pytest.raises(importer.UsageError, match=r"no index on \(sku\)"):
        importer.run(path, **options)
    db.sql("CREATE UNIQUE INDEX one ON items (sku)")
    with pytest.raises(importer.UsageError, match="cannot hold two versions") as refusal:
        importer.run(path, **options)
    db.sql(*str(refusal.value).partition("that: ")[2].split(";")[:-1])
    assert importer.run(path, **options).rows.updated == 1


def test_a_key_with_two_open_rows_is_named(db, file):
    db.sql(
        "CREATE TABLE items (sku VARCHAR(9), qty INT, since DATE, until DATE,"
        " PRIMARY KEY (sku, since))",
        "INSERT INTO items VALUES ('b', 1, '2020-01-01', NULL), ('b', 2, '2020-01-02', NULL)",
    )
    with pytest.raises(importer.UsageError, match="several open rows with sku = b"):
        importer.run(file("sku,qty", "a,2"), **VERSIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "replace"}, "upsert or sync"),
        ({"soft_delete": "gone"}, "soft_delete has no effect"),
        ({"versions": {"from": "since"}}, "two columns"),
        ({"versions": {"from": "qty", "to": "until"}}, "versions fills qty"),
    ],
)
def test_settings_that_cannot_work_are_refused(sqlite, file, options, message):
    with pytest.raises(importer.UsageError, match=message):
        importer.run(file("sku,qty", "a,2"), **VERSIONS | options)
