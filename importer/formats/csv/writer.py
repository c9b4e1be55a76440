"""CSV and TSV. NULL is an empty cell, and empty text is `""`."""

from collections.abc import Sequence
from typing import BinaryIO

import polars as pl

from importer.formats.writing import RowSource, encoded
from importer.settings.export import DELIMITERS, Export

FREE_TEXT = ("text", "json", "other")
FORMULA = r"(?s)^(?:=|[-+@\t\r].*(?:[|!]|\pL[\w.]*\())"
"""A sign alone, as in a phone number, runs nothing: it takes a call, or a link to another file."""


def write(rows: RowSource, stream: BinaryIO, export: Export) -> list[str]:
    delimiter, exact = DELIMITERS[export.chosen_format()], export.exact
    header = pl.DataFrame([[name] for name in rows.types], orient="col")
    header, escaped = _escape_formulas(header, [] if exact else range(header.width))
    stream.write(_lines(header, delimiter))
    texts = [at for at, type in enumerate(rows.types.values()) if type.kind in FREE_TEXT]
    checked = [] if exact else texts if rows.strictly_typed else range(header.width)
    for original in rows.frames():
        frame, count = _escape_formulas(original, checked)
        escaped += count
        stream.write(_lines(frame, delimiter))
    if not escaped:
        return []
    return [
        f"Put an apostrophe before {escaped:,} cell{'s' * (escaped > 1)} that a spreadsheet would"
        " run as a formula. --exact writes such text as it is."
    ]


def _escape_formulas(frame: pl.DataFrame, columns: Sequence[int]) -> tuple[pl.DataFrame, int]:
    """The frame with an apostrophe before each formula in these columns, and their number."""
    found = frame.select(pl.nth(at).str.contains(FORMULA) for at in columns)
    hits = [mask for mask in found if mask.any()]
    escaped = (
        pl.when(mask).then("'" + frame[mask.name]).otherwise(frame[mask.name]).alias(mask.name)
        for mask in hits
    )
    return frame.with_columns(escaped), sum(int(mask.sum()) for mask in hits)


def _lines(frame: pl.DataFrame, delimiter: str) -> memoryview:
    """Quotes also guard spaces that a reader would trim, and the line that ends a COPY."""
    cell = pl.all()
    needs = cell.str.contains(rf'["\r\n{delimiter}]|^[ \t]|[ \t]$|^(?:\\\.)?$')
    quoted = '"' + cell.str.replace_all('"', '""', literal=True) + '"'
    cells = frame.select(pl.when(needs).then(quoted).otherwise(cell).name.keep())
    return encoded(cells, separator=delimiter)
