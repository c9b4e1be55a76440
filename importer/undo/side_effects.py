"""What triggers and ON UPDATE timestamps do to a row that an undo restores.

A later undo must not take those values, such as a new `updated_at`, for somebody's edit.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from importer.columns import comparable
from importer.destinations.rows import INDEX, TableRows
from importer.ledger import Ledger, records, runs
from importer.ledger.runs import Run
from importer.load.frames import made, old
from importer.schema import Table


def possible(table: Table) -> bool:
    return bool(table.triggers) or any(column.auto_updated for column in table.columns)


def _text(name: str) -> pl.Expr:
    return ("=" + pl.col(name)).fill_null("")


def noted(rows: TableRows, frame: pl.DataFrame, written: Sequence[str]) -> list[pl.Series]:
    """What the database `made` of the rows that were just written, where it overruled the undo."""
    if frame.is_empty() or not possible(rows.table):
        return []
    names = [c.name for c in rows.table.columns if not c.computed and c.name not in rows.key]
    stored = rows.fetch(frame, names).unique(INDEX)
    now = frame.select(pl.int_range(pl.len(), dtype=pl.UInt32).alias(INDEX)).join(
        stored, on=INDEX, how="left", maintain_order="left"
    )
    found = []
    for name in names:
        type, automatic = rows.columns[name].type, rows.columns[name].auto_updated
        meant = frame.select(comparable(name if name in written else old(name), type)).to_series()
        # A coarse timestamp may be the same again, and still not what an earlier run left.
        overruled = comparable(name, type).ne_missing(meant) | (automatic and name not in written)
        found.append(now.select(pl.when(overruled).then(_text(name)).alias(made(name))).to_series())
    return [column for column in found if column.count()]


def _pieces(ledger: Ledger, run_id: str) -> Iterator[tuple[str, int, int]]:
    for number in records.changed_chunks(ledger, run_id):
        yield from ((run_id, number, piece) for piece in records.pieces(ledger, run_id, number))


def _overruled(data: bytes) -> list[str]:
    names = (name for name in pl.read_parquet_schema(data) if name.startswith(made("")))
    return [name.removeprefix(made("")) for name in names]


def columns(ledger: Ledger, run_id: str) -> list[str]:
    """Those in which the database overruled an undo."""
    found = (_overruled(records.piece(ledger, *place)[1]) for place in _pieces(ledger, run_id))
    return sorted({name for names in found for name in names})


class DatabaseValues:
    """The values that the database made during the undos that came after a run."""

    def __init__(self, undone: Run, table: Table, key: Sequence[str]) -> None:
        self.undone = undone
        # Two runs may spell one key in different case.
        texts = ((comparable(c.name, c.type), c.inexact_collation) for c in map(table.column, key))
        self.key = [text.str.to_lowercase() if inexact else text for text, inexact in texts]
        self.hashes = pl.Series(dtype=pl.UInt64)
        self._read: set[tuple[str, int, int]] = set()

    def refresh(self, ledger: Ledger) -> None:
        """The present undo counts too, as a run may have changed one row in several slices."""
        for run in runs.recent(ledger, 1 << 30, target=self.undone.target, kind="undo"):
            if run.created_at < self.undone.created_at or run.report.key != self.undone.report.key:
                continue
            for place in set(_pieces(ledger, run.id)) - self._read:
                data = records.piece(ledger, *place)[1]
                for name in _overruled(data):
                    frame = pl.read_parquet(data, columns=[*run.report.key, made(name)])
                    self.hashes.append(self._hash(frame.drop_nulls(), name, pl.col(made(name))))
                self._read.add(place)

    def _hash(self, frame: pl.DataFrame, name: str, text: pl.Expr) -> pl.Series:
        parts = pl.concat_str(*self.key, pl.lit(name), text, separator="\0")
        return frame.select(parts.hash().alias("")).to_series()

    def contain(self, frame: pl.DataFrame, name: str) -> pl.Series:
        """For each row, whether its `old` value in this column is one of them."""
        return self._hash(frame, name, _text(old(name))).is_in(self.hashes.implode())
