"""`mode: insert` loads new keys only, and skips the other rows."""

import random

import pytest

import importer


@pytest.mark.parametrize("unique", ["", "UNIQUE"])
def test_it_ends_as_row_after_row_would(db, file, unique):
    rng, table = random.Random(1), {}
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY,"
        f" qty INTEGER NOT NULL {unique} CHECK (qty < 60))"
    )
    for night in range(1, 7):
        keys = [f"s{rng.randrange(6 * night)}" for _ in range(20)]
        keys = list(dict.fromkeys(keys)) if night == 3 else keys
        rows = [(key, rng.choice(["", *range(night % 2 * 20 + 60)])) for key in keys]
        counts = [0, 0, 0]
        for sku, qty in rows:
            if sku in table:
                counts[1] += 1
            elif qty == "" or qty >= 60 or (unique and qty in table.values()):
                counts[2] += 1
            else:
                table[sku] = qty
                counts[0] += 1
        path = file("sku,qty", *(f"{sku},{qty}" for sku, qty in rows))
        options = {"mode": "insert", "key": "sku", "chunk_rows": rng.choice([3, 7, 100])}
        dry = importer.run(path, dry_run=True, **options).preview.rows
        done = importer.run(path, **options).rows
        assert db.rows("items") == sorted(table.items())
        assert [done.inserted, done.skipped, done.rejected] == counts
        assert (done.updated, done.unchanged, done.superseded, done.unloaded) == (0, 0, 0, 0)
        if not (unique or night % 2):  # The database refuses nothing.
            assert [dry.inserted, dry.skipped, dry.rejected] == counts


def test_a_killed_run_resumes_with_the_same_counts(db, cli, file):
    importer.run(file("sku,qty", "a,0"))
    path = file("sku,qty", "b,1", "a,2", "c,3", "b,4", "d,5", "c,6")
    command = ("run", path, "--mode", "insert", "--chunk-rows", 2, "--json")
    cli(*command, faults="chunk.committing:2:kill", code=-9)
    assert cli(*command).rows == {"read": 6, "inserted": 3, "skipped": 3}
    assert db.rows("items") == [("a", 0), ("b", 1), ("c", 3), ("d", 5)]
    cli("undo", "last")
    assert db.rows("items") == [("a", 0)]


def test_options_for_existing_rows_are_refused(cli, file):
    for flag in (("--update", "qty"), ("--max-changed", "5")):
        assert "mode insert" in cli("run", file("id,qty"), "--mode", "insert", *flag, code=2).err
