"""Look-ups: on several columns, creating what is missing, and into the table being loaded."""

import json
import random
from collections import Counter

import pytest
from msgspec.structs import asdict

import importer
from importer.api.detail import detail
from tests.support.servers import wait_for

CREATE = {
    "table": "brands",
    "match": "name",
    "ignore_case": True,
    "missing": "create",
    "values": {"slug": "lower(brand)"},
}
BRAND = {"brand_id": {"from": "Brand", "lookup": CREATE}}
PARENT = {"parent_id": {"from": "parent", "lookup": {"table": "items", "match": "sku"}}}
DATABASES = ("sqlite", "postgres", "sqlite", "mariadb", "sqlite")


def counts(rows):
    return {name: count for name, count in asdict(rows).items() if count and name != "read"}


def undo(run="last", **options):
    with importer.Client() as client:
        return client.undo(run, **options)


def use(request, monkeypatch, kind):
    db = request.getfixturevalue(kind)
    monkeypatch.setenv("IMPORTER_DATABASE", db.url)
    return db


@pytest.fixture
def lite(request, monkeypatch):
    return use(request, monkeypatch, "sqlite")


def shop(db, *tables):
    db.sql(
        f"CREATE TABLE brands (id {db.serial}, name {db.exact} NOT NULL,"
        f" slug {db.exact} NOT NULL CHECK (slug <> 'bad'))",
        "INSERT INTO brands (name, slug) VALUES ('Old', 'old')",
        *(
            f"CREATE TABLE {table} (sku {db.exact} PRIMARY KEY, v INTEGER,"
            " qty INTEGER CHECK (qty >= 0), brand_id BIGINT,"
            " FOREIGN KEY (brand_id) REFERENCES brands (id) ON DELETE CASCADE)"
            for table in tables or ["items"]
        ),
    )


def branded(db, table="items", columns="sku, name"):
    return db.rows(f"{table} LEFT JOIN brands b ON b.id = brand_id", columns)


def tree(db):
    db.sql(
        f"CREATE TABLE items (id {db.serial}, sku {db.exact} NOT NULL UNIQUE,"
        " qty INTEGER CHECK (qty >= 0), parent_id BIGINT,"
        " FOREIGN KEY (parent_id) REFERENCES items (id))"
    )


def parents(db):
    return dict(db.rows("items c LEFT JOIN items p ON p.id = c.parent_id", "c.sku, p.sku"))


def test_several_columns_from_the_file_an_expression_and_the_scope(db, file):
    db.sql(
        f"CREATE TABLE kinds (id INTEGER, name {db.exact}, size INTEGER, shop INTEGER)",
        "INSERT INTO kinds VALUES (1, '007', 2, 1), (2, '007', 2, 2), (3, '8', 4, 1),"
        " (4, '8', 4, 1)",
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, shop INTEGER, kind_id INTEGER)",
    )
    lookup = {"table": "kinds", "match": {"name": "kind", "size": "twice", "shop": "shop"}}
    columns = {"twice": {"expr": "n * 2"}, "kind_id": {"lookup": lookup}}
    path = file("sku,kind,n", "a,007,1", "b,8,2", "c,7,1", "d,,1")
    done = importer.run(path, columns=columns, scope={"shop": 1})
    assert db.rows("items") == [("a", 1, 1), ("d", 1, None)]
    assert [(group.column, group.reason[:15], group.example) for group in done.rejects] == [
        ("kind_id", "matches several", "8, 4, 1"),
        ("kind_id", "matches no row ", "7, 2, 1"),
    ]


def test_an_expression_any_case_and_missing_empty(lite, file):
    shop(lite)
    lite.sql("INSERT INTO brands VALUES (7, 'Ärger', 'x')")
    lookup = {"table": "brands", "match": "name", "ignore_case": True, "missing": "empty"}
    columns = {"brand_id": {"expr": "replace(maker, '!', '')", "lookup": lookup}}
    importer.run(file("sku,maker", "a,äRGER!", "b,Nobody", "c,old"), columns=columns)
    assert branded(lite) == [("a", "Ärger"), ("b", None), ("c", "Old")]


@pytest.mark.parametrize(
    ("lookup", "more", "message"),
    [
        ({"match": "slug", "values": {"slug": "brand"}}, {}, "both match and values"),
        ({"missing": "empty"}, {}, "no effect without"),
        ({"values": {"slug": "lower(bran)"}}, {}, "values.slug needs 'bran'"),
        ({"table": "makers", "match": "name"}, {}, "needs rate"),
        ({"table": "items", "match": "sku", "take": "v"}, {}, "table being loaded"),
        ({"match": {"name": "sku"}}, {}, "never uses"),
        ({}, {"delete_when": "brand_id = 1"}, "no other rule can read it"),
    ],
)
def test_what_cannot_work_is_refused(lite, file, lookup, more, message):
    shop(lite)
    lite.sql("CREATE TABLE makers (id INTEGER PRIMARY KEY, name TEXT, slug TEXT, rate NOT NULL)")
    columns = {"brand_id": {"from": "Brand", "lookup": CREATE | lookup}}
    with pytest.raises((importer.UsageError, importer.InputError), match=message):
        importer.run(file("sku,Brand", "a,New"), columns=columns, **more)
    assert (lite.count("items"), lite.count("brands")) == (0, 1)


def test_a_created_row_in_the_key_under_the_tables_collation(db, file):
    db.sql(
        f"CREATE TABLE brands (id {db.serial}, name {db.blind})",
        f"CREATE TABLE items (sku {db.exact}, brand_id BIGINT, v INTEGER,"
        " PRIMARY KEY (sku, brand_id))",
    )
    lookup = {"table": "brands", "match": "name", "missing": "create"}
    options = {"columns": {"brand_id": {"from": "Brand", "lookup": lookup}}, "newer": "v"}
    path = file("sku,Brand,v", "a,Acme,2", "b,ACME,1", "a,Zed,1", "a,Acme,1", "a,Zed,3")
    done = importer.run(path, chunk_rows=3, **options)
    assert counts(done.rows) == {"inserted": 3, "skipped": 1, "superseded": 1}
    wanted = [("a", "Acme", 2), ("a", "Zed", 3), ("b", "Acme", 1)]
    assert branded(db, columns="sku, name, v") == wanted
    db.sql("INSERT INTO items SELECT 'z', id, 1 FROM brands WHERE name = 'Zed'")
    undo()
    assert db.rows("brands", "name") == [("Zed",)]


def test_undo_leaves_what_is_needed_and_says_so(db, file):
    shop(db, "items", "others")
    importer.run(file("sku,Brand", "a,Acme", "b,Used", "c,Edited"), columns=BRAND)
    with importer.Client() as client:
        assert [change.action for change in client.history("items", "a")] == ["insert"]
    db.sql(
        "INSERT INTO others (sku, brand_id) SELECT 'x', id FROM brands WHERE name = 'Used'",
        "UPDATE brands SET slug = 'mine' WHERE name = 'Edited'",
    )
    assert undo(dry_run=True).rows.deleted == 3
    assert sorted(undo().notes) == [
        "Left 1 row of brands, which the run had created: changed since.",
        "Left 1 row of brands, which the run had created: still referred to.",
        "Removed 1 row of brands, which the run had created.",
    ]
    assert db.rows("brands", "name") == [("Edited",), ("Old",), ("Used",)]
    assert branded(db, "others") == [("x", "Used")]


def row_by_row(items, brands, lines, options, refuses):
    """Changes `items` and `brands`. Gives the numbers of rejected, skipped and deleted rows."""
    found = Counter()
    for sku, v, qty, brand, action in lines:
        stored = items.get(sku)
        older = "newer" in options and stored and v < stored[0]
        if older or (action == "X" and "where" in options):
            found["skipped"] += 1
        elif action == "D" and "delete_when" in options:
            found.update(skipped=1, deleted=int(items.pop(sku, None) is not None))
        elif refuses and (qty < 0 or brand == "Bad"):
            found["rejected"] += 1
        else:
            items[sku] = (v, qty, brands.setdefault(brand.lower(), brand) if brand else None)
    return +found


@pytest.mark.parametrize("seed", range(10))
def test_created_rows_are_those_of_row_after_row(request, monkeypatch, file, seed):
    db, rng = use(request, monkeypatch, DATABASES[seed % 5]), random.Random(seed)
    shop(db)
    items, brands, refuses = {f"k{n}": (2, 0, "Old") for n in range(3)}, {"old": "Old"}, seed % 2
    db.sql(*(f"INSERT INTO items VALUES ('{sku}', 2, 0, 1)" for sku in items))
    rules = {"where": "action <> 'X'", "newer": "v", "delete_when": "action = 'D'"}
    options = {name: rule for name, rule in rules.items() if rng.random() < 0.6}
    names = ["", "OLD", "Bad" if refuses else "Good", *"AaBbCcDEFG"]
    cells = (
        [f"k{n}" for n in range(8)],
        range(1, 5),
        [1, 2, -1 if refuses else 3],
        names,
        "UUUUDX",
    )
    lines = [tuple(map(rng.choice, cells)) for _ in range(16)]
    path = file("sku,v,qty,Brand,action", *(",".join(map(str, line)) for line in lines))
    before = db.rows("items"), db.rows("brands")
    wanted = row_by_row(items, brands, lines, options, refuses)
    options |= {"columns": BRAND, "chunk_rows": rng.choice([3, 7, 100]), "max_deleted": "100%"}
    dry = importer.run(path, dry_run=True, **options)
    assert (db.rows("items"), db.rows("brands")) == before
    done = importer.run(path, **options)
    assert db.rows("brands", "slug, name") == sorted(brands.items())
    assert {sku: tuple(rest) for sku, *rest in branded(db, columns="sku, v, qty, name")} == items
    assert {n: count for n in wanted if (count := getattr(done.rows, n))} == wanted
    created = len(brands) - 1
    assert [int(n.split()[2]) for n in done.notes if "created" in n] == [created][:created]
    if not refuses:
        assert [int(n.split()[3]) for n in dry.notes if "create" in n] == [created][:created]
        for name in ("inserted", "rejected", "skipped", "deleted", "updated"):
            assert getattr(dry.rows, name) == getattr(done.rows, name), name
    undo()
    assert (db.rows("items"), db.rows("brands")) == before


TREE = ("sku,parent,qty", "a,,1", "b,a,1", "c,b,1", "early,late,1", "late,,1", "d,a,1", "e,early,1")


@pytest.mark.parametrize("chunk_rows", [2, 100])
def test_a_tree_loads_in_one_run(db, file, chunk_rows):
    tree(db)
    path = file(*TREE, "bad,a,-1", "f,bad,1", "c,d,2")
    done = importer.run(path, columns=PARENT, chunk_rows=chunk_rows)
    assert counts(done.rows) == {"inserted": 5, "superseded": 1, "rejected": 4}
    assert parents(db) == {"a": None, "b": "a", "c": "d", "late": None, "d": "a"}
    assert "a parent must stand above its children" in done.rejects[0].reason
    assert done.rejects[0].example == "late"
    undo()
    assert not db.rows("items")


@pytest.mark.parametrize("seed", range(6))
def test_a_tree_ends_as_row_after_row(lite, file, seed):
    tree(lite)
    rng, wanted, lines, rejected = random.Random(seed), {}, [], 0
    for _ in range(25):
        sku, parent = rng.choice("abcdefghij"), rng.choice(["", "", *"abcdefghij"])
        lines.append(f"{sku},{parent},{(qty := rng.choice([1, 2, 3, 4, -1]))}")
        if qty < 0 or (parent and parent not in wanted):
            rejected += 1
        else:
            wanted[sku] = parent or None
    options = {"columns": PARENT | ({"qty": {"empty": "keep"}} if seed % 2 else {})}
    done = importer.run(
        file("sku,parent,qty", *lines), chunk_rows=[6, 100, 100][seed % 3], **options
    )
    assert parents(lite) == wanted
    assert (done.rows.inserted, done.rows.rejected) == (len(wanted), rejected)


@pytest.mark.parametrize("chunk_rows", [1, 3])
def test_a_dry_run_sees_the_parents_of_earlier_chunks(lite, file, chunk_rows):
    tree(lite)
    dry = importer.run(file(*TREE), columns=PARENT, chunk_rows=chunk_rows, dry_run=True)
    assert counts(dry.rows) == {"inserted": 5, "rejected": 2}


def test_a_view_is_looked_in_and_never_written(db, file):
    shop(db)
    db.sql("CREATE VIEW loud AS SELECT id, upper(name) AS name, slug FROM brands")
    path, lookup = file("sku,Brand", "a,OLD", "b,NEW"), {"table": "loud", "match": "name"}
    with pytest.raises(importer.UsageError, match="it is a view"):
        importer.run(path, columns={"brand_id": {"from": "Brand", "lookup": CREATE | lookup}})
    importer.run(path, columns={"brand_id": {"from": "Brand", "lookup": lookup}})
    assert branded(db) == [("a", "Old")]


def test_a_held_run_creates_nothing_until_it_is_approved(lite, file):
    shop(lite)
    lite.sql("INSERT INTO items (sku) VALUES ('a')")
    held = importer.run(file("sku,Brand", "a,Acme"), columns=BRAND, max_changed="0")
    assert (held.status, held.notes) == ("held", ["Look-ups would create 1 row of brands."])
    assert lite.count("brands") == 1
    with importer.Client() as client:
        assert client.approve("last").notes == ["Look-ups created 1 row of brands."]
        assert [change.action for change in detail(client, "last").changes] == ["update"]


def test_a_tree_into_a_new_table_and_again(db, file):
    lookup = {"table": "items", "match": "name"}
    options = {"columns": {"parent_id": {"from": "parent", "lookup": lookup}}}
    path = file("id,name,parent", "1,Toys,", "2,Cars,Toys", "3,Red,Cars")
    assert counts(importer.run(path, dry_run=True, **options).rows) == {"inserted": 3}
    assert counts(importer.run(path, chunk_rows=2, **options).rows) == {"inserted": 3}
    assert db.rows("items") == [(1, "Toys", None), (2, "Cars", 1), (3, "Red", 2)]
    assert counts(importer.run(path, **options).rows) == {"unchanged": 3}


def pipeline(file, table, *lines):
    source = file("sku,Brand", *lines, name=f"{table}.csv")
    settings = {"source": str(source), "table": table, "chunk_rows": 2, "columns": BRAND}
    file(json.dumps(settings), name=f"pipelines/{table}.yaml")
    return "run", table, "--json", "--workers", 1


def test_a_killed_run_leaves_no_brand_without_its_row(postgres, cli, file):
    shop(postgres)
    lines = ("a,A", "b,B", "c,a", "d,C", "e,c", "f,D", "g,E", "h,b")
    command = (*pipeline(file, "items", *lines), "--database", postgres.url)
    for point in ("chunk.committing:2", "chunk.starting:2", "chunk.reading:2"):
        cli(*command, faults=f"{point}:kill", code=-9)
        assert not postgres.count("brands", "id > 1 AND id NOT IN (SELECT brand_id FROM items)")
    assert cli(*command).rows == {"read": 8, "inserted": 8}
    assert [name for _, name in branded(postgres)] == list("ABACCDEB")
    assert postgres.count("brands") == 6


def test_two_runs_at_once_create_one_brand(postgres, cli, file):
    shop(postgres, "items", "others")
    database = "--database", postgres.url
    first = cli.start(
        *pipeline(file, "items", "a,Acme"), *database, faults="chunk.committing:1:pause"
    )
    first.paused()
    second = cli.start(*pipeline(file, "others", "b,ACME"), *database)
    wait_for(lambda: postgres.count("_importer_runs", "error IS NOT NULL"), "the second's wait")
    first.go()
    first.ends()
    second.ends()
    assert postgres.rows("brands", "name") == [("Acme",), ("Old",)]
    assert branded(postgres, "others") == [("b", "Acme")]
