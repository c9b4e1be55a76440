"""`extract` and `map`, which change a cell's text before it is typed."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from importer.columns.cells import keep
from importer.errors import UsageError
from importer.formats import Batch, Layout
from importer.formats.layout import Field
from importer.load.spec import Rewrite
from importer.load.transform.function import Transformed

LISTED_KEYS = 8
_MEMO = -1


@dataclass
class Rewritten:
    batch: Batch
    """The cells to type. One that a rule refuses is empty."""
    refusals: list[tuple[pl.Series, str, str]]
    """Which rows are bad, in which column, and why."""


def check_pattern(pattern: str, origin: str) -> None:
    blank = pl.Series([""])
    try:
        blank.str.contains(pattern)
        groups = len(blank.str.extract_groups(f"({pattern})").struct.fields) - 1
    except pl.exceptions.PolarsError as error:
        why = str(error).rpartition("error: ")[2].partition("\n")[0]
        raise UsageError(f"{origin}: '{pattern}' is not a regular expression: {why}.") from None
    if groups != 1:
        raise UsageError(
            f"{origin}: '{pattern}' has {groups} groups, and needs one, in ( ), around the value."
            " Write any other as (?: )."
        )


def with_extracts(layout: Layout, rewrites: Sequence[Rewrite]) -> Layout:
    """A part of a cell is not of the type that the file declares, unless it is part of a number."""
    fields = list(layout.fields)
    for position in (one.position for one in rewrites if one.extract):
        field = fields[position]
        if not (field.type and field.type.kind in ("integer", "decimal", "float")):
            fields[position] = Field(field.header, hint="" if field.type else field.hint)
    return replace(layout, fields=tuple(fields))


def _extracted(text: pl.Series, pattern: str) -> tuple[pl.Series, pl.Series]:
    found = text.str.extract(pattern, 1)
    unmatched = found.is_null() & text.is_not_null()
    if unmatched.any():  # The group may be optional.
        unmatched &= ~keep(text, unmatched).str.contains(pattern).fill_null(False)
    return found, unmatched


def _mapped(text: pl.Series, values: dict[str, str]) -> tuple[pl.Series, pl.Series]:
    text = text.fill_null("")
    new = [value or None for value in values.values()]
    found = text.replace_strict(list(values), new, default=None, return_dtype=pl.String)
    return found, ~text.is_in([*values, ""])


def _rewrite(batch: Batch, rewrites: Sequence[Rewrite]) -> Rewritten:
    cells, refusals = batch.output if isinstance(batch, Transformed) else batch.cells, []
    for one in rewrites:
        text = cells.to_series(one.position)
        empty = [null for null in ("", *one.nulls) if one.extract or null not in (one.map or ())]
        text = keep(text, ~text.is_in(empty))
        if one.extract:
            text, bad = _extracted(text, one.extract)
            refusals.append((bad, one.name, f"does not match {one.extract}"))
        if one.map:
            text, unknown = _mapped(text, one.map)
            text = keep(text, ~bad) if one.extract else text
            keys = ", ".join(map(repr, list(one.map)[:LISTED_KEYS]))
            more = ", …" * (len(one.map) > LISTED_KEYS)
            refusals.append((unknown, one.name, f"is not in the map, which has {keys}{more}"))
        cells = cells.with_columns(text.alias(str(one.position)))
    return Rewritten(Batch(cells, batch.lines, batch.parts, batch.shape_errors), refusals)


def rewritten(batch: Batch, rewrites: Sequence[Rewrite]) -> Rewritten:
    """The batch after `transform`, `extract` and `map`. Inference and typing share the result."""
    if not (rewrites or isinstance(batch, Transformed)):
        return Rewritten(batch, [])
    if _MEMO not in batch.memo:
        batch.memo[_MEMO] = _rewrite(batch, rewrites)
    found: Rewritten = batch.memo[_MEMO]
    return found
