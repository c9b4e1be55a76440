"""A run's rejected rows, as a file that can be mended and loaded."""

from collections.abc import Iterator
from typing import BinaryIO

import polars as pl

from importer import formats
from importer.errors import UsageError
from importer.ledger import Ledger, records, specs
from importer.load.frames import AT, unpack
from importer.load.spec import Plan
from importer.settings.values import load


def frames(ledger: Ledger, run_id: str) -> Iterator[pl.DataFrame]:
    """In line order: `_line`, `_column`, `_reason`, and the cells."""
    for pieces in records.rejects(ledger, run_id):
        yield pl.concat(map(unpack, pieces)).sort(AT).drop(AT)


def write(ledger: Ledger, run_id: str, stream: BinaryIO) -> None:
    stored = specs.unverified_plan(ledger, run_id)
    plan = load(stored, Plan) if stored else None
    if not plan or not plan.layout:
        raise UsageError(f"Run {run_id} has not read a file, so it has no rejects.")
    rows, decimal = frames(ledger, run_id), specs.unverified_spec(ledger, run_id).options.decimal
    formats.write_rejects(stream, plan.layout, rows, plan.columns, run_id, decimal)
