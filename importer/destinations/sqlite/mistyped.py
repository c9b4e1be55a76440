"""Values of another storage class than their column's, such as a blob among text.

They travel as a prefix and their SQL literal, so that undo can put back the very same value.
"""

from contextlib import suppress

import polars as pl

from importer.schema import MISTYPED_PREFIX, NUMBER_PREFIX, ColumnType

RAW_TEXT = b"\0text that is not UTF-8\0"
"""The driver cannot send such text, so it goes as a blob that starts with this."""


def to_text_sql(sql: str) -> str:
    return f"char({ord(MISTYPED_PREFIX)}) || nullif(quote({sql}), 'NULL')"


def tagged(type: ColumnType, text: pl.Series) -> pl.Series:
    found = text.str.starts_with(MISTYPED_PREFIX)
    if type.kind == "text" and type.keeps_spelling:
        found |= text.str.starts_with(NUMBER_PREFIX)
    return found.fill_null(False)


def value(text: str) -> int | float | str | bytes:
    literal = text[1:]
    if text.startswith(MISTYPED_PREFIX):
        if literal.startswith("'"):
            return literal[1:-1].replace("''", "'")
        if literal.startswith(("X'", "CAST(X'")):
            return RAW_TEXT * literal.startswith("CAST") + bytes.fromhex(literal.split("'")[1])
    with suppress(ValueError):
        return int(literal) if literal.lstrip("-").isdigit() else float(literal)
    return text


def restored(values: pl.Series, sql: str) -> str:
    """SQL for a parameter that is one of these values."""
    if values.dtype != pl.Object:
        return sql
    raw = f"substr({sql}, 1, {len(RAW_TEXT)}) = x'{RAW_TEXT.hex()}'"
    return f"iif({raw}, CAST(substr({sql}, {len(RAW_TEXT) + 1}) AS TEXT), {sql})"
