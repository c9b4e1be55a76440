"""Numbers with an exponent, written out in full."""

from decimal import Decimal

import polars as pl


def expand(text: pl.Series) -> pl.Series:
    """`1.5e-3` as `0.0015`. Anything else, and an absurd exponent, stays as it is."""
    found = text.filter(text.str.contains(r"^-?[0-9]+(?:\.[0-9]+)?[eE][+-]?[0-9]{1,3}$")).unique()
    if found.is_empty():
        return text
    return text.replace(found, pl.Series([format(Decimal(value), "f") for value in found]))
