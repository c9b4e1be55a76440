"""What earlier releases stored still opens whole.

Each dump has the ledger of one format version, after the sample and a sync of its second night.
"""

from decimal import Decimal

import pytest

import importer
from importer.ledger.migrations import MIGRATIONS
from tests.support.command import ROOT

FROZEN = ROOT / "tests/frozen"


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_frozen_ledger_shows_its_runs_and_can_undo_them(sqlite, version):
    with sqlite.connect() as connection:
        connection.executescript((FROZEN / f"ledger-{version}.sql").read_text())
    with importer.Client() as client:
        second, first = client.runs()
        assert (first.rows.inserted, second.status, second.rows.deleted) == (12, "succeeded", 1)
        assert [row.line for row in client.rejects(second.run)] == [6, 11, 14]
        update = client.history("prices", ["KT-2002"])[-1]
        assert (update.old["price"], update.new["price"]) == ("4.99", "5.49")
        undone = client.undo(second.run).rows
        assert (undone.inserted, undone.updated, undone.deleted, undone.rejected) == (1, 3, 1, 0)
        assert sqlite.rows("prices WHERE sku = 'KT-2002'", "price") == [(Decimal("4.99"),)]
        assert client.undo(first.run).rows.deleted == 12
