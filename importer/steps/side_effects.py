"""What triggers and ON UPDATE stamps do to a row that an undo restores.

A later undo must not take those values, such as a new `updated_at`, for somebody's edit.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from importer.columns import comparable
from importer.destinations.rows import INDEX, Rows
from importer.ledger import Ledger, records, runs
from importer.ledger.runs import Run
from importer.schema import Table
from importer.steps.frames import made, old, unpack


def possible(table: Table) -> bool:
    return bool(table.triggers) or any(column.restamped for column in table.columns)


def _text(name: str) -> pl.Expr:
    return ("=" + pl.col(name)).fill_null("")


def noted(rows: Rows, frame: pl.DataFrame, written: Sequence[str]) -> pl.DataFrame:
    """The rows that were just written, with what the database `made` of them."""
    if frame.is_empty() or not possible(rows.table):
        return frame
    names = [c.name for c in rows.table.columns if not c.computed and c.name not in rows.key]
    stored = rows.fetch(frame, names).unique(INDEX)
    now = frame.select(pl.int_range(pl.len(), dtype=pl.UInt32).alias(INDEX)).join(
        stored, on=INDEX, how="left", maintain_order="left"
    )
    for name in names:
        type = rows.table.column(name).type
        meant = frame.select(comparable(name if name in written else old(name), type)).to_series()
        other = now.select(pl.when(comparable(name, type).ne_missing(meant)).then(_text(name)))
        if other.to_series().count():
            frame = frame.with_columns(other.to_series().alias(made(name)))
    return frame


def _pieces(ledger: Ledger, run_id: str) -> Iterator[tuple[pl.DataFrame, list[str]]]:
    for number in records.changed_chunks(ledger, run_id):
        for _, data in records.changes(ledger, run_id, number):
            if names := [n for n in pl.read_parquet_schema(data) if n.startswith(made(""))]:
                yield unpack(data), [name.removeprefix(made("")) for name in names]


def columns(ledger: Ledger, run_id: str) -> list[str]:
    """Those in which the database overruled an undo."""
    return sorted({name for _, names in _pieces(ledger, run_id) for name in names})


class Excuses:
    """The values that the database made during the undos that came after a run."""

    def __init__(self, ledger: Ledger, undone: Run, table: Table, key: Sequence[str]) -> None:
        self.key = [comparable(name, table.column(name).type) for name in key]
        later = runs.recent(ledger, 1 << 30, target=undone.target, kind="undo")
        self.hashes = pl.concat(
            [pl.Series(dtype=pl.UInt64)]
            + [
                self._hash(frame.drop_nulls(made(name)), name, pl.col(made(name)))
                for run in later
                if run.created_at >= undone.created_at and run.report.key == list(key)
                for frame, names in _pieces(ledger, run.id)
                for name in names
            ]
        )

    def _hash(self, frame: pl.DataFrame, name: str, text: pl.Expr) -> pl.Series:
        parts = pl.concat_str(*self.key, pl.lit(name), text, separator="\0")
        return frame.select(parts.hash().alias("")).to_series()

    def cover(self, frame: pl.DataFrame, name: str) -> pl.Series:
        """For each row, whether its `old` value in this column is one of them."""
        return self._hash(frame, name, _text(old(name))).is_in(self.hashes.implode())
