"""What stands for a looked-up value that is not there yet, until its row is written."""

from collections.abc import Collection

import polars as pl

from importer.load.spec import Derived, Plan
from importer.schema import MISTYPED_PREFIX

PREFIX = f"{MISTYPED_PREFIX}(new) "
"""No cell starts so. A dry run's samples show what follows the NUL."""
UNFIT = "\0unfit"
"""Among the `wanted` columns: why no row can be created from these values."""


def wanted(one: Derived, column: str) -> str:
    """The frame's column with what a row wants in this column of the looked-up table."""
    return f"\0wanted {one.name}\0{column}"


def wanted_values(one: Derived, frame: pl.DataFrame) -> pl.DataFrame:
    """The values that the rows look up, under the looked-up table's names."""
    return frame.select(pl.col(wanted(one, name)).alias(name) for name in one.pairs)


def is_placeholder(name: str) -> pl.Expr:
    return pl.col(name).str.starts_with(PREFIX).fill_null(False)


def has_placeholders(plan: Plan, frame: pl.DataFrame) -> bool:
    return any(frame.select(is_placeholder(one.name).any()).item() for one in plan.deferred)


def hidden(plan: Plan, frame: pl.DataFrame, among: Collection[str] | None = None) -> pl.DataFrame:
    """The frame with NULL for its placeholders, which no database can read."""
    names = [one.name for one in plan.deferred if among is None or one.name in among]
    if not names:
        return frame
    return frame.with_columns(pl.when(~is_placeholder(n)).then(n).alias(n) for n in names)
