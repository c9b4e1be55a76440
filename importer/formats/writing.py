"""What every writer is given, and what they share."""

import io
from collections.abc import Iterator
from typing import Any, Protocol

import polars as pl

from importer.schema import ColumnType

NUMBERS = ("integer", "decimal", "float")
NUMBER = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?$"


class RowSource(Protocol):
    types: dict[str, ColumnType]
    """By column name. A value may still be no value of its type: `infinity`, or a stray text."""
    strictly_typed: bool
    """Only a column of a textual type can hold free text."""

    def frames(self) -> Iterator[pl.DataFrame]:
        """Canonical text, by position. None is empty, and each call starts from the first."""


def encoded(frame: pl.DataFrame, **options: Any) -> memoryview:
    """Lines of bytes. Given the real stream, polars would go round it and wrap its errors."""
    data = io.BytesIO()
    frame.write_csv(data, include_header=False, quote_style="never", **options)
    return data.getbuffer()
