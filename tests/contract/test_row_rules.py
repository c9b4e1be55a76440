"""`where`, `newer`, `delete_when`, `empty` and `default` end as row after row would."""

import random
from itertools import cycle

import pytest
from msgspec.structs import asdict

import importer
from tests.support import model

HEADER = (*model.HEADER, "version", "action")
COLUMNS = f"{model.COLUMNS}, version, gone"
RULES = {
    "where": {"where": "action <> 'X'"},
    "newer": {"newer": "version"},
    "delete_when": {"delete_when": "action = 'D'"},
    "keep": {"tag": {"empty": "keep"}, "price": {"empty": "keep", "default": 250}},
    "default": {"qty": {"default": 5}},
}
DATABASES = ("sqlite", "postgres", "sqlite", "mariadb", "sqlite")
"""The seeds take these in turn."""
DELTA = {"key": "sku", "delete_when": "action = 'D'", "max_deleted": "100%"}


def counts(rows):
    return {name: count for name, count in asdict(rows).items() if count and name != "read"}


def undo(**options):
    with importer.Client() as client:
        return client.undo("last", **options)


def random_rules(rng, seed):
    """Each rule alone, then all together, then any."""
    alone, options = (
        list(RULES)[seed : seed + 1],
        {"mode": rng.choice(["upsert", "upsert", "sync"])},
    )
    chosen = alone or (list(RULES) if seed < 8 else rng.sample(list(RULES), rng.randint(2, 4)))
    if seed % 10 == 9:
        chosen, options = ["where", "default"], {"mode": "insert"}
    for name in chosen:
        if name in ("keep", "default"):
            options["columns"] = options.get("columns", {}) | RULES[name]
        else:
            options |= RULES[name]
    if ("delete_when" in chosen or options["mode"] == "sync") and seed % 3 == 0:
        options["soft_delete"] = "gone"
    return options


@pytest.mark.parametrize(("seed", "db"), list(zip(range(12), cycle(DATABASES))), indirect=["db"])
def test_random_files_under_random_rules(db, tmp_path, seed):
    rng = random.Random(seed)
    rules = random_rules(rng, seed)
    # Under sync, a row that waits for another's unique value is tried again out of its order.
    unique = seed % 4 == 3 and rules["mode"] != "sync"
    expected = model.RuledModel(checked=seed % 2 == 1, unique_tag=unique, rules=rules)
    expected.create(db, "stock")
    for night in range(2):
        lines = model.random_lines(rng, 14, rng.choice([1, 3]))
        if rng.random() < 0.25:
            lines = list({(line[0][0], line[1]): line for line in lines}.values())
        for line in lines:
            line += [rng.choice(["", "-1", "2", "9", "9", "10", "10", "11"]), rng.choice("UUUUDDX")]
        path, before = model.write(tmp_path / "stock.csv", lines, HEADER), db.rows("stock")
        options = {"key": "depot,sku", "max_deleted": "100%", **rules}
        options["chunk_rows"] = rng.choice([5, 8, 1000])
        dry = night and not expected.checked and importer.run(path, dry_run=True, **options)
        done, wanted = model.load(path, **options), expected.apply(lines)
        assert not done.chunks.failed, done.error
        assert db.rows("stock", COLUMNS) == sorted(expected.rows(), key=lambda r: list(map(str, r)))
        assert done.rows.processed == len(lines)
        if expected.checked and set(rules) <= {"mode", "where", "soft_delete"}:
            continue  # A row that a later one supersedes need never meet the database's refusal.
        assert asdict(done.rows) == {name: wanted[name] for name in asdict(done.rows)}
        assert not dry or dry.preview.rows == done.rows
    if done.rows.changed:
        dry = undo(dry_run=True).preview.rows
        assert counts(undo().rows) == counts(dry)
    assert db.rows("stock") == before


def test_guards_count_what_the_rules_leave(db, file):
    importer.run(file("sku,qty,v", "a,1,5", "b,2,5", "c,3,5", "d,4,5"))
    path = file("sku,qty,v,action", "a,,5,U", "b,9,4,U", "c,7,5,U", "d,,4,D", "e,,9,D")
    rules = {"newer": "v", "delete_when": "action = 'D'", "columns": {"qty": {"empty": "keep"}}}
    done = importer.run(path, max_changed=1, max_deleted=0, **rules)
    assert counts(done.rows) == {"unchanged": 1, "updated": 1, "skipped": 3}
    for path, options in (
        (file("sku,qty,v,action", "a,,5,D"), rules),
        (file("sku,qty", "a,1", name="all.csv"), {"mode": "sync", "where": "qty > 1"}),
    ):
        held = importer.run(path, table="items", **options)
        assert held.status == "held"
        assert "of 4 rows would be deleted" in held.error
    assert db.rows("items") == [("a", 1, 5), ("b", 2, 5), ("c", 7, 5), ("d", 4, 5)]


def test_delete_rows_mind_other_tables(db, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, qty INTEGER)",
        "INSERT INTO items VALUES ('a', 1), ('b', 2), ('c', 3)",
        f"CREATE TABLE notes (sku {db.exact},"
        " FOREIGN KEY (sku) REFERENCES items (sku) ON DELETE CASCADE)",
        f"CREATE TABLE orders (sku {db.exact}, FOREIGN KEY (sku) REFERENCES items (sku))",
        "INSERT INTO notes VALUES ('a')",
        "INSERT INTO orders VALUES ('b')",
    )
    with pytest.raises(importer.ImporterError, match="could cascade"):
        importer.run(file("sku,qty,action", "c,,D", "a,,D"), **DELTA)
    done = importer.run(file("sku,qty,action", "b,,D", "c,,D", "b,7,U"), **DELTA)
    assert counts(done.rows) == {"updated": 1, "skipped": 2, "deleted": 1, "kept": 1}
    assert db.rows("items") == [("a", 1), ("b", 7)]


def test_delete_rows_stay_within_the_scope(db, file):
    db.sql(
        f"CREATE TABLE items (sku {db.blind} PRIMARY KEY, shop INTEGER, qty INTEGER)",
        "INSERT INTO items VALUES ('a', 1, 1), ('b', 2, 2), ('c', 2, 3), ('d', 1, 4)",
    )
    path = file("sku,qty,action", "A,,D", "b,,D", "c,,D", "c,9,U", "D,,D", "d,5,U")
    done = importer.run(path, scope={"shop": 1}, **DELTA)
    assert counts(done.rows) == {"inserted": 1, "skipped": 4, "rejected": 1, "deleted": 2}
    assert db.rows("items") == [("b", 2, 2), ("c", 2, 3), ("d", 1, 5)]


def test_rows_that_where_skips_without_a_key(sqlite, file):
    path, options = file("n", *"12345"), {"database": sqlite.url, "where": "n > 3"}
    assert counts(importer.run(path, mode="append", **options).rows) == {
        "inserted": 2,
        "skipped": 3,
    }
    held = importer.run(path, mode="replace", **options | {"where": "n > 4"})
    assert "1 of 2 rows would be deleted" in held.error


def test_a_tree_loses_its_children_first(db, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, up {db.exact},"
        " FOREIGN KEY (up) REFERENCES items (sku))",
        "INSERT INTO items VALUES ('a', NULL), ('b', 'a'), ('c', 'b'), ('x', NULL), ('y', 'x')",
    )
    path, before = file("sku,up,action", "a,,D", "b,,D", "x,,D", "c,,D"), db.rows("items")
    done = importer.run(path, chunk_rows=2, **DELTA)
    assert counts(done.rows) == {"skipped": 4, "deleted": 3, "kept": 1}
    assert db.rows("items") == [("x", None), ("y", "x")]
    undo()
    assert db.rows("items") == before


def test_one_key_that_comes_and_goes_is_folded(sqlite, file):
    lines = (f"a,{n if n % 3 else ''},{n},{'UUUD'[n % 4]}" for n in range(20_003))
    rules = {"newer": "v", "columns": {"qty": {"empty": "keep"}}, **DELTA}
    done = importer.run(file("sku,qty,v,action", *lines), database=sqlite.url, **rules)
    assert (done.rows.inserted, done.rows.deleted) == (5001, 5000), done.error
    assert sqlite.rows("items") == [("a", 20_002, 20_002)]
    with importer.Client(sqlite.url) as client:
        assert len(client.history("items", "a")) < 100


@pytest.mark.parametrize(
    ("type", "low", "high"),
    [
        ("decimal(9,3)", "-10.5", "-9.75"),
        ("timestamptz", "2026-03-04T10:30:00+02:00", "2026-03-04T09:00:00.5Z"),
    ],
)
def test_newer_compares_by_type(db, file, type, low, high):
    importer.run(file("sku,qty,v", f"a,1,{high}", f"b,1,{low}"), type={"v": type})
    importer.run(file("sku,qty,v", f"a,2,{low}", f"b,2,{high}"), newer="v")
    assert db.rows("items", "sku, qty") == [("a", 1), ("b", 2)]


def test_a_default_for_a_column_that_the_file_lacks(db, file):
    rules = {"columns": {"state": {"default": "new"}, "rank": {"default": 7, "type": "text"}}}
    importer.run(file("sku,qty", "a,1"), **rules)
    db.sql("UPDATE items SET state = 'off'")
    importer.run(file("sku,qty", "a,2", "b,3"), **rules)
    assert db.rows("items") == [("a", 2, "off", "7"), ("b", 3, "new", "7")]
    undo()
    assert db.rows("items") == [("a", 1, "off", "7")]


def test_empty_cells_in_required_columns(db, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, n INTEGER NOT NULL, m INTEGER NOT NULL)",
        "INSERT INTO items VALUES ('a', 1, 2)",
    )
    rules = {"n": {"default": 0}, "m": {"empty": "keep"}}
    done = importer.run(file("sku,n,m", "a,,", "b,,5", "c,4,"), columns=rules)
    assert counts(done.rows) == {"unchanged": 1, "inserted": 1, "rejected": 1}
    assert db.rows("items") == [("a", 1, 2), ("b", 0, 5)]


def test_a_rejects_file_never_deletes(sqlite, file, tmp_path):
    options, rejects = {"database": sqlite.url, "table": "items"}, tmp_path / "rejects.csv"
    importer.run(file("sku,v", "a,1"), **options)
    path = file("sku,v,action", "a,soon,D", "b,1,U")
    importer.run(path, newer="v", rejects=str(rejects), **DELTA, **options)
    rejects.write_text(rejects.read_text().replace("soon", "2"))
    with pytest.raises(importer.ImporterError) as raised:
        importer.run(rejects, **options)
    assert "never deletes" in raised.value.summary.rejects[0].reason
    assert sqlite.rows("items") == [("a", 1), ("b", 1)]


def test_a_killed_run_resumes_with_the_same_counts(sqlite, cli, file):
    importer.run(file("sku,v", "a,1", "b,1", "c,5"), database=sqlite.url)
    lines = ("a,2,U", "n,1,U", "b,1,D", "x,1,X", "n,2,U", "c,4,D", "b,0,U", "a,3,U")
    command = ("run", file("sku,v,action", *lines), "--database", sqlite.url, "--json")
    command += ("--newer", "v", "--delete-when", "action = 'D'", "--where", "action <> 'X'")
    command += ("--chunk-rows", 2, "--max-deleted", 1)
    cli(*command, faults="chunk.committing:2:kill", code=-9)
    wanted = {"inserted": 2, "updated": 1, "superseded": 2, "skipped": 3, "deleted": 1}
    assert cli(*command).rows == {"read": 8, **wanted}
    assert sqlite.rows("items") == [("a", 3), ("b", 0), ("c", 5), ("n", 2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"newer": "v", "mode": "insert"}, "newer has no effect in mode insert"),
        ({"newer": "v", "update": "qty"}, "never updates v"),
        ({"delete_when": "v = 1", "mode": "append"}, "no effect in mode append"),
        ({"columns": {"sku": {"empty": "keep"}}}, "never updates sku"),
        ({"columns": {"sku": {"default": "x"}}}, "sku.default has no effect"),
        ({"columns": {"qty": {"default": "many"}}}, "qty.default is 'many'"),
    ],
)
def test_a_rule_with_no_effect_is_refused(sqlite, file, options, message):
    sqlite.sql("CREATE TABLE items (sku TEXT PRIMARY KEY, qty INTEGER, v INTEGER)")
    with pytest.raises(importer.UsageError, match=message):
        importer.run(file("sku,qty,v", "a,1,1"), database=sqlite.url, **options)
    assert not sqlite.rows("items")
