"""Rows of a source as text cells, with what is wrong with their shape."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

SHAPE_ERRORS = pl.Schema(
    {
        "reason": pl.String(),  # Why the row is rejected, whatever its columns' types.
        "position": pl.Int32(),  # The column in error, if it is one.
        "broken": pl.Boolean(),  # Its cells may be out of place.
        "missing": pl.List(pl.Int32),  # The columns that a short row lacks.
        "surplus": pl.List(pl.String),  # Its cells beyond the header.
    }
)


@dataclass(frozen=True, eq=False)
class Batch:
    cells: pl.DataFrame
    """One String column for each position in the header, named `0`, `1`, and so on."""
    lines: pl.Series
    parts: pl.Series
    shape_errors: pl.DataFrame | None = None
    """A row of SHAPE_ERRORS for each row, or None when all are sound."""
    memo: dict[int, Any] = field(default_factory=dict, repr=False)
    """What has been proved about each column, so that nothing is checked twice."""

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, indices: pl.Series | None) -> "Batch":
        """These rows. None stands for all."""
        if indices is None:
            return self
        shape_errors = None if self.shape_errors is None else self.shape_errors[indices]
        return Batch(self.cells[indices], self.lines[indices], self.parts[indices], shape_errors)

    def all_shape_errors(self) -> pl.DataFrame:
        return no_errors(len(self)) if self.shape_errors is None else self.shape_errors

    def reject(self, rows: pl.Series, reason: str, position: int | None = None) -> "Batch":
        """This batch with an error, which leaves the key readable, on each marked row."""
        if not rows.any():
            return self
        fresh = pl.lit(rows) & pl.col("reason").is_null()
        shape_errors = self.all_shape_errors().with_columns(
            pl.when(fresh).then(pl.lit(value, SHAPE_ERRORS[name])).otherwise(name).alias(name)
            for name, value in {"reason": reason, "position": position, "broken": False}.items()
        )
        return Batch(self.cells, self.lines, self.parts, shape_errors)

    def reject_nul(self) -> "Batch":
        batch = self
        found = self.cells.select(pl.all().str.contains("\0", literal=True))
        for position, rows in enumerate(found):
            batch = batch.reject(rows, "holds a NUL byte", position)
        return batch


def no_errors(rows: int) -> pl.DataFrame:
    return SHAPE_ERRORS.to_frame().clear(rows)


def arrange(cells: pl.DataFrame, order: Sequence[int]) -> pl.DataFrame:
    """A part's cells in the order of the source's header."""
    return pl.DataFrame([cells.to_series(cell).alias(str(n)) for n, cell in enumerate(order)])


def concat(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    any_errors = any(batch.shape_errors is not None for batch in batches)
    return Batch(
        pl.concat(batch.cells for batch in batches).rechunk(),
        pl.concat(batch.lines for batch in batches),
        pl.concat(batch.parts for batch in batches),
        pl.concat(batch.all_shape_errors() for batch in batches) if any_errors else None,
    )
