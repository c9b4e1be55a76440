"""The values of the columns that a run fills with the present time."""

from collections.abc import Iterable
from datetime import UTC, datetime

import polars as pl

from importer.schema import ColumnType, Table


def text(now: datetime, type: ColumnType) -> str:
    """A moment in UTC, as a column of this type holds it."""
    if type.kind == "integer":
        return str(int(now.timestamp()))
    if type.kind == "boolean":
        return "true"
    if type.kind == "date":
        return now.date().isoformat()
    fraction = f".{now.microsecond:06}"[: 7 if type.scale is None else type.scale + 1]
    zone = "+00:00" if type.kind == "timestamptz" else ""
    return f"{now:%Y-%m-%d %H:%M:%S}{fraction.rstrip('0').rstrip('.')}{zone}"


def now(table: Table, names: Iterable[str]) -> list[pl.Expr]:
    return [pl.lit(text(datetime.now(UTC), table.column(name).type)).alias(name) for name in names]
