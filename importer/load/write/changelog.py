"""Turning a chunk's outcome into the ledger's records of rejects and of changes."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from importer.columns import comparable
from importer.destinations.integers import to_bytes
from importer.formats import Batch, rejected_cells
from importer.ledger.records import MOST_CAUSES, Changes, Rejects
from importer.load.frames import AT, LINE, PART, made, old, pieces
from importer.load.spec import Plan
from importer.model import Change, RejectGroup
from importer.schema import NUMBER_MARK, STRAY_MARK

EXAMPLE_LENGTH = 80


def causes(rejected: pl.DataFrame, example: pl.Expr) -> list[RejectGroup]:
    groups = rejected.group_by("_column", "_reason", maintain_order=True).agg(
        pl.len(), pl.col("_line").first(), example.first().str.head(EXAMPLE_LENGTH).alias("example")
    )
    return [RejectGroup(*row) for row in groups.head(MOST_CAUSES).iter_rows()]


def rejects(number: int, batch: Batch, faults: pl.DataFrame, plan: Plan) -> list[Rejects]:
    """`faults` has a `row` in the chunk, a `column` and a `reason` for each row of the batch."""
    found = pl.DataFrame(
        {
            AT: faults["row"],
            "_line": batch.lines,
            "_column": faults["column"],
            "_reason": faults["reason"],
        }
    )
    return stored(number, found.hstack(rejected_cells(batch)), plan, batch.cells)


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
    examples = rejected.select(
        "_line", "_column", "_reason", cell=pl.coalesce(*cells, pl.lit(None, pl.String))
    )
    groups = causes(examples, pl.col("cell"))
    packed = enumerate(pieces(rejected, plan.blob_size))
    return [Rejects(number, [] if n else groups, data) for n, (_, data) in packed]


def key_hashes(keys: pl.DataFrame, plan: Plan) -> bytes:
    """Four bytes a row. Hashes may change with polars, so each record also names its `hasher`."""
    parts = [comparable(name, plan.table.column(name).type) for name in plan.key]
    hashes = keys.select(pl.concat_str(parts, separator="\x1f").hash(1)).to_series()
    return to_bytes(hashes.cast(pl.UInt32, wrap_numerical=True))


def hasher() -> str:
    probe = (
        pl.Series(["", "SKU-1", "a longer key, " * 20]).hash(1).cast(pl.UInt32, wrap_numerical=True)
    )
    return to_bytes(probe).hex()


def change(plan: Plan, action: Any, row: dict[str, Any], names: Sequence[str]) -> Change:
    """A row of a frame with old and new values, as one change."""
    before = {name: row[old(name)] for name in names if old(name) in row and action != "insert"}
    after = {name: row[name] for name in names if name in row and action != "delete"}
    key = {name: row[name] for name in plan.key}
    key, before, after = (
        {
            name: value and value.removeprefix(NUMBER_MARK).removeprefix(STRAY_MARK)
            for name, value in side.items()
        }
        for side in (key, before, after)
    )
    return Change(action, key, before, after, row.get(LINE))


def changes(
    action: str, frame: pl.DataFrame, plan: Plan, new: Sequence[str], before: Iterable[str]
) -> list[Changes]:
    """The record of one kind of change: keys, lines, `new` values and those from `before`."""
    if frame.is_empty():
        return []
    places = [name for name in (LINE, PART) if name in frame.columns]
    places += [name for name in frame.columns if name.startswith(made(""))]
    kept = frame.select(*dict.fromkeys([*plan.key, *new]), *map(old, before), *places)
    return [
        Changes(action, hasher(), key_hashes(piece, plan), data)
        for piece, data in pieces(kept, plan.blob_size)
    ]
