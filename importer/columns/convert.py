"""A batch's cells as canonical values, with the reason for each row that cannot load."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from importer.columns.cells import NULL_MARKER, SHEET_ERROR, Cells, apply, keep
from importer.columns.column import Column
from importer.columns.values import breaches, read
from importer.formats import Batch

_ERRORS = pl.Schema(
    {"row": pl.UInt32(), "column": pl.String(), "reason": pl.String(), "broken": pl.Boolean()}
)
_SHORT = pl.Schema({"row": pl.UInt32(), "column": pl.String()})
_EXPECTED = {
    "boolean": "is not true or false",
    "integer": "is not a whole number",
    "decimal": "is not a number",
    "float": "is not a number that a float holds exactly",
    "date": "is not a date",
    "time": "is not a time",
    "timestamp": "is not a date and time",
    "timestamptz": "is not a date and time, or not a single moment in its zone",
    "uuid": "is not a UUID",
    "binary": "is not hexadecimal",
    "json": "is not JSON",
}
_NUMBER_REASONS = {
    r"^-?0[0-9]+(?:[.,][0-9]+)?$": "has a leading zero; --type says that it is a number",
    r"^[0-9][.,][0-9]+E\+[0-9]+$": "has an exponent, so a spreadsheet may have cut its digits",
    r"\p{Sc}.*[0-9]|[0-9].*\p{Sc}": "has a currency sign that the column does not share",
}
_DATE_REASONS = {r"^[0-9]{5}(?:[.,][0-9]+)?$": "is a spreadsheet's day number; format it as a date"}
_ZONE_REASONS = {r":[0-9.]+ ?[+-][0-9:]+$": "names a zone, and the column has none; see --timezone"}


@dataclass(frozen=True, eq=False)
class Converted:
    values: pl.DataFrame
    """Canonical text by column name, for every row. A bad cell is null."""
    errors: pl.DataFrame
    """`row`, `column`, `reason`, and `broken` where the key cannot be trusted. One to a row."""
    short: pl.DataFrame
    """`row` and `column` of each cell that a padded row lacked."""
    clean: tuple[str, ...]
    """The columns whose cells were canonical and fitting as they stood."""


def convert(
    batch: Batch,
    columns: Sequence[Column],
    key: Sequence[str],
    *,
    clean: Collection[str] = (),
    all_errors: bool = False,
) -> Converted:
    """Read each column. `clean` is what an earlier call found for the same cells and columns."""
    errors, short = [_ERRORS.to_frame()], _SHORT.to_frame()
    if batch.shape_errors is not None:
        names = {column.position: column.name for column in columns}
        name = pl.col("position").replace_strict(names, default=None, return_dtype=pl.String)
        shape_errors = batch.shape_errors.with_row_index("row")
        errors.append(
            shape_errors.drop_nulls("reason").with_columns(column=name).select(_ERRORS.names())
        )
        lacked = shape_errors.filter(pl.col("reason").is_null(), pl.col("missing").is_not_null())
        lacked = lacked.select("row", position="missing").explode("position")
        short = lacked.select("row", column=name).drop_nulls()
    values, untouched = {}, []
    for column in columns:
        text = batch.cells.to_series(column.position)
        same = column.name in clean
        if not same:
            cells = Cells.of(batch, column.position, column.form.nulls)
            nulls, text = text.null_count(), read(cells, column.type, column.form)
            if text.null_count() > cells.text.null_count():
                errors.append(_unreadable(cells.text, text, column))
            for invalid, reason in list(breaches(text, column.type, cells)):
                errors.append(_errors(invalid.arg_true(), column.name, reason))
                text = keep(text, ~invalid)
            same = text is cells.text and text.null_count() == nulls
        values[column.name] = text
        if same:
            untouched.append(column.name)
    errors.extend(_empty_keys(values, key))
    found = pl.concat(errors)
    if found.height and not all_errors:
        found = found.unique("row", keep="first", maintain_order=True).sort("row")
    frame = pl.DataFrame(values) if values else pl.DataFrame(height=len(batch))
    return Converted(frame, found, short, tuple(untouched))


def _errors(rows: pl.Series, name: str, reason: str | pl.Series) -> pl.DataFrame:
    frame = rows.cast(pl.UInt32).to_frame("row")
    return frame.with_columns(column=pl.lit(name), reason=pl.lit(reason), broken=False)


def _unreadable(cells: pl.Series, values: pl.Series, column: Column) -> pl.DataFrame:
    """The errors of the cells that gave no value, but for those that stand for NULL."""
    rows, kind = (values.is_null() & cells.is_not_null()).arg_true(), column.type.kind
    text, source = cells.gather(rows), column.form.source
    bad = ~text.str.contains(NULL_MARKER)
    if source and source.kind in ("float", "binary"):
        bad = text.is_not_null()  # A stored NaN is a value, not a marker.
    reasons = {SHEET_ERROR: "is a spreadsheet error"}
    reasons |= _NUMBER_REASONS if kind in ("integer", "decimal", "float") else {}
    reasons |= _DATE_REASONS if kind in ("date", "timestamp", "timestamptz") else {}
    reasons |= _ZONE_REASONS if kind == "timestamp" and not column.form.zone else {}
    signs = (pl.when(pl.first().str.contains(k)).then(pl.lit(why)) for k, why in reasons.items())
    reason = pl.coalesce(*signs, pl.lit(_EXPECTED.get(kind, "is not text")))
    return _errors(rows.filter(bad), column.name, apply(text.filter(bad), reason))


def _empty_keys(values: dict[str, pl.Series], key: Sequence[str]) -> Iterator[pl.DataFrame]:
    for name in key:
        if name in values and (empty := values[name].str.contains(r"^\s*$").fill_null(True)).any():
            yield _errors(empty.arg_true(), name, "the key is empty")
