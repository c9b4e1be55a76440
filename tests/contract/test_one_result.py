"""Whatever the chunks and the workers, the table ends as the row-by-row model does."""

import random

import pytest
from msgspec.structs import asdict

import importer
from tests.support import model

SHAPES = {
    "plain": {},
    "checked": {"checked": True},
    "second unique": {"checked": True, "unique_tag": True},
    "case-blind": {"blind": True},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_nights_of_random_files(db, tmp_path, shape):
    for seed in range(3):
        rng = random.Random(f"{shape}{seed}")
        table, expected = f"stock{seed}", model.Model(**SHAPES[shape])
        expected.create(db, table)
        for night in range(3):
            keys = rng.choice([4, 12, 500])
            lines = model.random_lines(rng, rng.randint(1, 30), keys, cases=expected.blind)
            update = rng.choice([("qty", "price", "tag")] * 3 + [("price",), ("qty", "tag")])
            summary = model.load(
                model.write(tmp_path / "night.csv", lines),
                table=table,
                key="depot,sku",
                update=update,
                chunk_rows=rng.choice([1, 3, 7, 1000]),
                workers=rng.randint(1, 4),
            )
            counts, bad = expected.apply(lines, update)
            assert not summary.chunks.failed, summary.error
            assert model.stored(db, table) == expected.rows(), (seed, night)
            found = asdict(summary.rows)
            assert found["unloaded"] == 0, summary.error
            assert found["inserted"] == counts["inserted"]
            if expected.checked:
                # A row that a later one supersedes need never meet the database's refusal.
                assert len(bad) <= found["rejected"] <= counts["rejected"]
            else:
                assert found == {name: counts[name] for name in found}, (seed, night)
            with importer.Client() as client:
                rejected = [row.line for row in client.rejects()]
            assert rejected == sorted(set(rejected))
            assert len(rejected) == found["rejected"]
            assert set(bad) <= set(rejected)


def test_new_tables(db, tmp_path):
    for seed in range(8):
        rng = random.Random(seed)
        lines = model.random_lines(rng, 40, rng.choice([5, 30]))
        expected = model.Model()
        summary = importer.run(
            model.write(tmp_path / f"new{seed}.csv", lines),
            key=["depot", "sku"],
            type={"depot": "integer", "qty": "integer", "price": "decimal(8,2)"},
            chunk_rows=rng.choice([1, 4, 1000]),
            workers=rng.randint(1, 4),
        )
        counts, _ = expected.apply(lines)
        assert model.stored(db, f"new{seed}") == expected.rows()
        assert asdict(summary.rows) == {name: counts[name] for name in asdict(summary.rows)}


def test_a_file_too_large_to_compare_in_memory(db, tmp_path, monkeypatch):
    monkeypatch.setattr("importer.load.diff.spill.LOOSE_BYTES", 2000)
    monkeypatch.setattr("importer.load.diff.spill.MEMORY_BYTES", 6000)
    monkeypatch.setattr("importer.load.write.fetching.SAMPLE", 1)
    monkeypatch.setattr("importer.load.write.fetching.WORTH_SAMPLING", 1)
    rng, expected = random.Random(1), model.Model()
    expected.create(db, "stock")
    for _ in range(2):
        lines = model.random_lines(rng, 900, 300)
        summary = importer.run(model.write(tmp_path / "stock.csv", lines), chunk_rows=100)
        counts, _ = expected.apply(lines)
        assert model.stored(db, "stock") == expected.rows()
        assert asdict(summary.rows) == {name: counts[name] for name in asdict(summary.rows)}


def test_earlier_rows_count_even_when_the_last_matches_the_table(db, file):
    db.sql(
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, ean INTEGER UNIQUE)",
        "INSERT INTO items VALUES ('a', 1)",
    )
    importer.run(file("sku,ean", "a,2", "b,1", "a,1"), key="sku")
    assert db.rows("items") == [("a", 2), ("b", 1)]
