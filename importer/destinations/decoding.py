"""Columns of text from the bytes that a database sends."""

from collections.abc import Sequence

import polars as pl

from importer.schema import MISTYPED_PREFIX

RawRow = Sequence[bytes | None]


def _decode_or_tag(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        lead, prefix, quoted = value.partition(f"{MISTYPED_PREFIX}'".encode())
        if not prefix or len(lead) > 1:
            return f"{MISTYPED_PREFIX}CAST(X'{value.hex()}' AS TEXT)"
        # It is tagged already, as text in a column of another type.
        return lead.decode() + _decode_or_tag(quoted[:-1].replace(b"''", b"'"))


def decode(values: RawRow) -> pl.Series:
    try:
        return pl.Series(values, dtype=pl.Binary).cast(pl.String)
    except pl.exceptions.ComputeError:  # SQLite lets a text column hold any bytes.
        return pl.Series([None if value is None else _decode_or_tag(value) for value in values])


def split(joined: Sequence[bytes], separator: str, null: str) -> list[pl.Series]:
    """Each column's values. One call splits them all, as a call costs more than a short column."""
    try:
        whole = pl.Series(joined).cast(pl.String)
    except pl.exceptions.ComputeError:  # SQLite lets a text column hold any bytes.
        values = (map(_decode_or_tag, text.split(separator.encode())) for text in joined)
        whole = pl.Series(list(map(separator.join, values)))
    return [
        values.set(values == null, None) if null.encode() in text else values
        for text, values in zip(joined, whole.str.split(separator), strict=True)
    ]
