"""How wide a row may be, so that a table that cannot work is refused before it is made."""

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from importer.errors import InputError
from importer.schema import Kind, Table

WIDE = 200
"""A row of fewer columns always fits, as its long values move out of it."""


class Capacity(NamedTuple):
    engine: str
    columns: int
    row_bytes: int
    fixed: Mapping[Kind, int]
    """The least that a value of each kind takes. Any other takes its length and one byte,"""
    pointer: int
    """or this much once it has moved out of the row."""

    def check(self, table: Table, values: pl.DataFrame) -> None:
        """Refuse a new table that could not exist, or that most of these rows would not fit."""
        way_out = "Split the file's columns over two tables, or load it into SQLite."
        if len(table.columns) > self.columns:
            raise InputError(
                f"{table.name} would have {len(table.columns):,} columns, and a table in"
                f" {self.engine} holds at most {self.columns:,}. {way_out}"
            )
        if values.is_empty():
            return
        present = set(values.columns)
        sizes = [self._size(c.name, c.type.kind) for c in table.columns if c.name in present]
        usual = values.select(pl.sum_horizontal(sizes).quantile(0.5, "lower")).item()
        if usual > self.row_bytes:
            raise InputError(
                f"With {len(table.columns):,} columns, most rows of {table.name} would take"
                f" {usual:,.0f} bytes or more, and a row in {self.engine} holds at most"
                f" {self.row_bytes:,}. {way_out}"
            )

    def _size(self, name: str, kind: Kind) -> pl.Expr:
        if kind in self.fixed:
            return pl.col(name).is_not_null().cast(pl.UInt32) * self.fixed[kind]
        length = pl.col(name).str.len_bytes() // (2 if kind == "binary" else 1)
        return (length + 1).clip(upper_bound=self.pointer)
