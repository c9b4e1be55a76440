"""Dry runs, deletes, guards, undo and history."""

import random
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec.structs import asdict

import importer
from tests.contract.test_one_result import SHAPES
from tests.support import model
from tests.support.model import load


@pytest.fixture
def client(db):
    with importer.Client() as made:
        yield made


@pytest.fixture
def stock(db, file):
    """Ten rows with generated ids, and a column that no file has."""
    db.sql(
        f"CREATE TABLE items (id {db.serial}, sku {db.exact} NOT NULL UNIQUE, price DECIMAL(8, 2),"
        " mine TEXT, gone TIMESTAMP NULL)"
    )
    importer.run(file("sku,price", *(f"k{n},{n + 1}.50" for n in range(10))))
    db.sql("UPDATE items SET mine = 'ours' WHERE sku > 'k5'")
    return db.rows("items")


def first(file, count, *more):
    return file("sku,price", *(f"k{n},{n + 1}.50" for n in range(count)), *more)


@pytest.mark.parametrize("shape", SHAPES)
def test_dry_runs_foresee_scopes_hold_and_undo_restores(db, client, tmp_path, shape):
    for seed in range(2):
        rng = random.Random(f"safety{shape}{seed}")
        table, expected, past = f"stock{seed}", model.Model(**SHAPES[shape]), []
        expected.create(db, table)
        for night in range(3):
            lines = model.random_lines(rng, rng.randint(8, 25), 10, cases=expected.blind)
            depot = rng.choice([None, 1, 2]) if night else None
            mode = rng.choice(["upsert", "sync", "replace"])
            options = {
                "table": table,
                "key": "depot,sku",
                "mode": mode,
                **({"scope": {"depot": depot}} if depot else {}),
                "atomic": rng.random() < 0.3,
                "max_deleted": "100%",
                "chunk_rows": rng.choice([2, 7, 1000]),
            }
            path, before = model.write(tmp_path / "night.csv", lines), db.rows(table)
            dry = load(path, dry_run=True, **options)
            assert (dry.status, db.rows(table)) == ("planned", before)
            real = load(path, **options)
            counts, _ = expected.apply(lines, sync=mode != "upsert", depot=depot)
            assert model.stored(db, table) == expected.rows(), (seed, night)
            if not expected.checked:
                assert asdict(real.rows) == {name: counts[name] for name in asdict(real.rows)}
                assert dry.rows == real.rows, (seed, night)
            past.append((real.run, before))
        for run, before in reversed(past):
            undone = client.undo(run)
            assert (undone.status, undone.rejects, undone.rows.unloaded) == ("succeeded", [], 0)
            assert db.rows(table) == before, seed


def test_a_cut_file_is_held_then_approved_then_undone(db, client, file, stock):
    held = importer.run(first(file, 6), mode="sync")
    assert (held.status, held.exit_code, db.rows("items")) == ("held", 4, stock)
    assert held.error == "4 of 10 rows would be deleted (40%), and max_deleted is 20%."
    assert len(held.preview.breaches[0].examples) == 4
    assert client.approve(held.run).rows.deleted == 4
    assert db.count("items") == 6
    assert client.undo(held.run, dry_run=True).rows.inserted == 4
    assert db.count("items") == 6
    assert client.undo("last").rows.inserted == 4
    assert db.rows("items") == stock
    assert client.status(held.run).status == "undone"


def test_approval_holds_again_if_the_breach_has_grown(db, client, file, stock):
    held = importer.run(first(file, 6), mode="sync")
    db.sql("INSERT INTO items (sku) VALUES ('new')")
    assert client.approve(held.run).status == "held"
    assert client.approve(held.run).rows.deleted == 5


def test_a_newer_run_overtakes_a_held_one(client, file, stock):
    held = importer.run(first(file, 6), mode="sync")
    importer.run(first(file, 10))
    with pytest.raises(importer.ImporterError, match="newer run"):
        client.approve(held.run)


@pytest.mark.parametrize(
    ("guard", "status"),
    [
        ({"max_changed": 1}, "held"),
        ({"max_changed": "20%"}, "succeeded"),
        ({"max_rejected": "10%"}, "held"),
        ({"max_rejected": 1}, "succeeded"),
        ({"max_jump": {"price": "50%"}}, "held"),
        ({"max_jump": {"price": "9900%"}}, "succeeded"),
    ],
)
def test_guards(db, file, stock, guard, status):
    summary = importer.run(file("sku,price", "k0,150.00", "k1,2.60", "k2,x"), **guard)
    assert summary.status == status
    assert (db.rows("items") == stock) == (status == "held")


def test_a_breach_after_the_first_write_stops_the_run(db, file):
    db.sql(f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, qty INTEGER CHECK (qty > 0))")
    path = file("sku,qty", "a,1", "b,0", "c,0", "d,1")
    with pytest.raises(importer.InputError, match="max_rejected"):
        importer.run(path, max_rejected=1, chunk_rows=1, workers=1)
    assert db.rows("items") == [("a", 1)]


def test_a_dry_run_shows_changes_and_creates_nothing(db, file, stock):
    preview = importer.run(file("sku,price", "k0,1.50", "k1,9.99", "z,1"), dry_run=True).preview
    assert preview.columns == {"price": 1}
    assert [(one.action, one.line, one.new) for one in preview.samples] == [
        ("update", 3, {"price": "9.99"}),
        ("insert", 4, {"price": "1"}),
    ]
    assert importer.run(first(file, 3), table="fresh", dry_run=True).rows.inserted == 3
    assert "fresh" not in db.tables()


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (["sku,price"], "no rows"),
        (["sku,price", "k0,1.50", 'k1,"2.50', "k2,3.50"], "line 3 cannot be read"),
        (["_line,_column,_reason,sku,price", "2,price,bad,k0,1.50"], "rejects file"),
    ],
)
def test_a_bad_file_deletes_nothing(db, file, stock, lines, why):
    summary = importer.run(file(*lines), mode="sync", max_deleted="100%")
    assert why in summary.notes[-1]
    assert db.rows("items") == stock


def test_a_rejected_rows_key_is_present_and_a_total_stops_nothing(db, file, stock):
    summary = importer.run(first(file, 8, "k8,ask", ",1.00", "Total,40.00"), mode="sync")
    assert (summary.rows.rejected, summary.rows.deleted) == (3, 1)
    assert db.count("items", "sku = 'k8'") == 1


def test_soft_deletes_come_and_go(db, client, file, stock):
    options = {"mode": "sync", "soft_delete": "gone"}
    assert importer.run(first(file, 8), **options).rows.deleted == 2
    assert importer.run(first(file, 8), **options).rows.deleted == 0
    assert importer.run(first(file, 9), **options).rows.updated == 1
    assert (db.count("items"), db.count("items", "gone IS NOT NULL")) == (10, 1)


@pytest.mark.parametrize("rule", ["ON DELETE CASCADE", ""])
def test_deletes_stay_out_of_other_tables(db, client, file, stock, rule):
    db.sql(
        f"CREATE TABLE orders (item BIGINT, FOREIGN KEY (item) REFERENCES items (id) {rule})",
        "INSERT INTO orders SELECT id FROM items WHERE sku = 'k9'",
    )
    path = first(file, 8)
    if rule:
        with pytest.raises(importer.InputError, match=r"--soft-delete.*--cascade"):
            importer.run(path, mode="sync")
        assert db.rows("items") == stock
    rows = importer.run(path, mode="sync", cascade=bool(rule)).rows
    assert (rows.deleted, rows.kept, db.count("orders")) == ((2, 0, 0) if rule else (1, 1, 1))


def test_undo_refuses_to_cascade(db, client, file, stock):
    run = importer.run(file("sku,price", "k0,7", "new,1")).run
    db.sql(
        "CREATE TABLE orders (item BIGINT, FOREIGN KEY (item) REFERENCES items"
        " (id) ON DELETE CASCADE)",
        "INSERT INTO orders SELECT id FROM items WHERE sku = 'new'",
    )
    with pytest.raises(importer.InputError, match="cascade"):
        client.undo(run)
    assert db.count("items", "price = 7") == db.count("orders") == 1


def test_a_key_outside_the_scope_is_not_taken_over(db, file):
    importer.run(file("sku,maker,qty", "a,acme,1", "b,beta,2"))
    options = {"scope": {"maker": "beta"}, "mode": "sync", "max_deleted": 5}
    for dry_run in (True, False):
        rows = importer.run(file("sku,qty", "a,9", "c,3"), dry_run=dry_run, **options).rows
        assert (rows.rejected, rows.inserted, rows.deleted) == (1, 1, 1)
    assert db.rows("items") == [("a", "acme", 1), ("c", "beta", 3)]


def test_replace_without_a_key(db, client, file):
    importer.run(file("maker,qty", "acme,1", "acme,1", "beta,2"), mode="replace")
    options = {"mode": "replace", "scope": {"maker": "acme"}}
    assert importer.run(file("qty", "5"), **options).status == "held"
    assert importer.run(file("qty", "5", "6"), **options).rows.deleted == 2
    assert db.rows("items") == [("acme", 5), ("acme", 6), ("beta", 2)]
    with pytest.raises(importer.ImporterError, match="no key"):
        client.undo("last")


def test_undo_keeps_and_reports_later_edits(db, client, file, stock):
    run = importer.run(file("sku,price", "k0,7", "k1,7", "k2,7", "a,7", "b,7", "c,7")).run
    db.sql(
        "UPDATE items SET price = 8 WHERE sku IN ('k0', 'a')",
        "UPDATE items SET mine = 'noted' WHERE sku = 'b'",
        "DELETE FROM items WHERE sku = 'k2'",
    )
    undone = client.undo(run)
    assert (undone.rows.updated, undone.rows.deleted, undone.rows.rejected, undone.exit_code) == (
        1,
        1,
        4,
        3,
    )
    assert [row.cells for row in client.rejects()] == [["k0"], ["k2"], ["a"], ["b"]]
    assert db.rows("items WHERE sku < 'k3'", "sku, price") == [
        ("a", 8),
        ("b", 7),
        ("k0", 8),
        ("k1", Decimal("2.5")),
    ]


def test_history_tells_why(db, client, file, stock, monkeypatch):
    run = importer.run(
        file("sku,price", "k1,2.50", "k9,4.99", name="tuesday.csv"), table="items"
    ).run
    importer.run(first(file, 9), mode="sync")
    client.undo("last")
    changes = client.history("items", ["k9"])
    assert [change.action for change in changes] == ["insert", "update", "delete", "insert"]
    update = changes[1]
    assert (update.run, Path(update.file).name, update.line) == (run, "tuesday.csv", 3)
    assert (update.old, update.new) == ({"price": "10.50"}, {"price": "4.99"})
    assert client.history("items", ["nobody"]) == []
    monkeypatch.setattr("importer.load.write.changelog.hasher", lambda: "of another polars")
    monkeypatch.setattr("importer.load.write.changelog.key_hashes", lambda *_: b"else")
    assert client.history("items", ["k9"]) == changes


def test_refused_rows_cannot_empty_a_table(db, file):
    db.sql(f"CREATE TABLE items (sku {db.exact}, qty INTEGER CHECK (qty > 0))")
    importer.run(file("sku,qty", *(f"k{n},1" for n in range(5))), mode="append")
    refused = [f"k{n},-1" for n in range(4)]
    with pytest.raises(importer.ImporterError, match="shrink by 4 of 5"):
        importer.run(file("sku,qty", *refused, "k4,2"), mode="replace")
    db.sql("CREATE UNIQUE INDEX items_sku ON items (sku)")
    with pytest.raises(importer.ImporterError, match="Every row"):
        importer.run(file("sku,qty", *refused), mode="sync")
    assert db.count("items", "qty = 1") == 5


def test_undo_keeps_an_edit_in_a_later_column(db, client, file):
    importer.run(file("sku,qty", "a,1", "b,1"))
    db.sql("ALTER TABLE items ADD note TEXT", "UPDATE items SET note = 'x' WHERE sku = 'a'")
    assert client.undo("last").rows.rejected == 1
    assert db.rows("items") == [("a", 1, "x")]


def test_a_boolean_marks_soft_deletes(db, file):
    db.sql(f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, gone BOOLEAN NOT NULL DEFAULT false)")
    for skus in ("ab", "a", "a"):
        importer.run(file("sku", *skus), mode="sync", soft_delete="gone", max_deleted=1)
    assert db.rows("items") == [("a", False), ("b", True)]


def test_a_scope_on_a_new_column(db, file):
    importer.run(file("sku", "a"))
    assert (
        importer.run(
            file("sku", "b"), scope={"maker": "x"}, evolve=True, dry_run=True
        ).rows.inserted
        == 1
    )
