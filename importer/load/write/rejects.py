"""Rejected rows: as the ledger keeps them, and as a file that can be fixed and loaded."""

from collections.abc import Iterator
from typing import BinaryIO

import polars as pl

from importer import formats
from importer.errors import UsageError
from importer.ledger import Ledger, records, specs
from importer.ledger.records import MOST_CAUSES, Rejects
from importer.load.frames import (
    AT,
    CHUNK,
    COLUMN,
    REASON,
    as_work,
    pieces,
    unpack,
)
from importer.load.spec import Plan
from importer.load.write.read import Reader, SourceRows
from importer.model import RejectGroup

EXAMPLE_LENGTH = 80


def collect(reader: Reader, source: SourceRows, errors: pl.DataFrame) -> list[Rejects]:
    """Each of the ERRORS with its row's cells, which are read again if `source` lacks them."""
    found = []
    for (number,), some in errors.sort(AT).group_by(pl.col(AT) // CHUNK, maintain_order=True):
        at = some[AT]
        read = source if at.is_in(source.frame[AT].implode()).all() else reader.read(as_work(some))
        batch = read.batch.take(read.frame[AT].search_sorted(at))
        row = (at % CHUNK).cast(pl.UInt32)
        why = some.select(row, _line=batch.lines, _column=COLUMN, _reason=REASON)
        rejected = why.hstack(formats.rejected_cells(batch))
        found += stored(number, rejected, reader.context.plan, batch.cells)
    return found


def stored(
    number: int, rejected: pl.DataFrame, plan: Plan, given: pl.DataFrame | None = None
) -> list[Rejects]:
    """Rejected rows with their cells, as the ledger keeps them. `given` has the file's own."""
    if rejected.is_empty():
        return []
    blamed = set(rejected["_column"].unique())
    cells = [
        pl.when(pl.col("_column") == column.name).then(
            (rejected if given is None else given)[str(column.position)]
        )
        for column in plan.columns
        if column.name in blamed and column.position >= 0
    ]
    cell = rejected.with_columns(cell=pl.coalesce(*cells, pl.lit(None, pl.String)))["cell"]
    return packed(number, rejected, plan, cell)


def packed(number: int, rejected: pl.DataFrame, plan: Plan, examples: pl.Series) -> list[Rejects]:
    """The first piece carries the causes, each with its first row's example."""
    shown = rejected.select("_column", "_reason", "_line").with_columns(example=examples)
    causes = shown.group_by("_column", "_reason", maintain_order=True).agg(
        pl.len(), pl.col("_line").first(), pl.col("example").first().str.head(EXAMPLE_LENGTH)
    )
    groups = [RejectGroup(*row) for row in causes.head(MOST_CAUSES).iter_rows()]
    parts = enumerate(pieces(rejected, plan.blob_size))
    return [Rejects(number, [] if n else groups, data) for n, (_, data) in parts]


def frames(ledger: Ledger, run_id: str) -> Iterator[pl.DataFrame]:
    """In line order: `_line`, `_column`, `_reason`, and the cells."""
    for parts in records.rejects(ledger, run_id):
        yield pl.concat(map(unpack, parts)).sort(AT).drop(AT)


def write(ledger: Ledger, run_id: str, stream: BinaryIO) -> None:
    plan = specs.unverified_plan(ledger, run_id, Plan) if specs.has_plan(ledger, run_id) else None
    if not plan or not plan.layout:
        raise UsageError(f"Run {run_id} has not read a file, so it has no rejects.")
    rows, decimal = frames(ledger, run_id), specs.unverified_spec(ledger, run_id).options.decimal
    formats.write_rejects(stream, plan.layout, rows, plan.columns, run_id, decimal)
