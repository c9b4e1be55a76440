"""The supplier's feed that a checkout comes with."""

import shutil
from decimal import Decimal

import importer
from importer.setup.doctor import examine
from tests.support.command import ROOT

COLUMNS = "sku, grams, price, stock, available, changed_on, state"


def counts(pipeline):
    rows = importer.run(pipeline).rows
    assert not rows.rejected
    return rows.inserted, rows.updated, rows.deleted, rows.skipped


def test_the_feed_and_its_delta_load_from_a_fresh_checkout(sqlite):
    for folder in ("pipelines", "sample_data"):
        shutil.copytree(ROOT / folder, folder)
    shutil.copy(ROOT / "config.yaml", ".")
    problems = [one.subject for one in examine(None, None) if one.level == "problem"]
    assert not [subject for subject in problems if "supplier" in subject]
    assert counts("supplier-feed") == (24, 0, 0, 1)
    assert counts("supplier-feed") == (0, 0, 0, 1)
    assert counts("supplier-delta") == (1, 2, 1, 3)
    rows = {sku: tuple(rest) for sku, *rest in sqlite.rows("articles", COLUMNS)}
    assert len(rows) == 24
    assert not {"K-9001", "H-9001", "G-3007"} & set(rows)
    assert rows["G-3005"] == (Decimal("0.5"), Decimal("6.9"), 35, 1, "2026-11-23", "new")
    assert rows["G-3008"] == (40, Decimal("2.95"), 0, 1, "2026-10-19", "new")
    assert rows["K-2006"] == (250, Decimal("10.8"), 0, 0, "2026-11-30", "new")
    assert rows["K-2001"] == (1000, Decimal("26.5"), 180, 1, "2026-12-07", "new")
    assert rows["K-2004"] == (1000, Decimal("22.5"), 64, 1, "2026-11-30", "new")
    assert rows["H-4001"] == (500, Decimal("9.8"), 48, 1, "2026-12-08", "new")
