"""CSV and TSV. NULL is an empty cell, and empty text is `""`."""

from typing import BinaryIO

import polars as pl

from importer.writers.rows import Rows, encoded

FREE_TEXT = ("text", "json", "other")


def write(rows: Rows, stream: BinaryIO, delimiter: str) -> None:
    header = pl.DataFrame([[name] for name in rows.types], orient="col")
    stream.write(_careful(header, delimiter))
    texts = [at for at, type in enumerate(rows.types.values()) if type.kind in FREE_TEXT]
    for frame in rows.frames():
        if any(_has_padding(frame.to_series(at)) for at in texts) or frame.width == 1:
            stream.write(_careful(frame, delimiter))
        else:
            stream.write(encoded(frame, separator=delimiter, quote_style="necessary"))


def _has_padding(text: pl.Series) -> bool:
    return bool((text.str.strip_chars(" \t").str.len_bytes() != text.str.len_bytes()).any())


def _careful(frame: pl.DataFrame, delimiter: str) -> memoryview:
    """Also quotes spaces that a reader would trim, and the line that ends PostgreSQL's COPY."""
    cell = pl.all()
    needs = cell.str.contains(rf'["\r\n{delimiter}]|^[ \t]|[ \t]$|^(?:\\\.)?$')
    quoted = '"' + cell.str.replace_all('"', '""', literal=True) + '"'
    return encoded(
        frame.select(pl.when(needs).then(quoted).otherwise(cell).name.keep()), separator=delimiter
    )
