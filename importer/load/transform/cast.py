"""From a batch of cells to rows that the table can take. The planner and the chunks share this."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from importer.columns import Column, canonical, convert
from importer.columns.cells import Cells, keep
from importer.columns.values import breaches, read
from importer.destinations import rows_of
from importer.destinations.rows import INDEX, TableRows, numbered
from importer.errors import RefusedError
from importer.formats import Batch
from importer.load.spec import Derived, Plan
from importer.load.transform.expressions import computed_column, evaluate_stored
from importer.load.transform.expressions.typecheck import operand_kind
from importer.schema import ColumnType, TableColumn

REQUIRED = "is empty, and the table requires a value"


@dataclass
class Typed:
    values: pl.DataFrame
    """One row for each of the batch's, with the plan's `loaded` columns."""
    errors: pl.DataFrame
    """The `row`, `column` and `reason` of each bad row, and whether its record is `broken`."""
    short: pl.DataFrame
    clean: tuple[str, ...]

    @property
    def valid(self) -> pl.Series:
        return pl.repeat(True, self.values.height, eager=True).scatter(self.errors["row"], False)

    def reject(self, bad: pl.Series, column: str, reason: str | pl.Series) -> None:
        if not bad.any():
            return
        found = pl.DataFrame({"row": bad.arg_true()}).with_columns(
            column=pl.lit(column),
            reason=pl.lit(reason) if isinstance(reason, str) else reason.filter(bad),
            broken=False,
        )
        both = pl.concat([self.errors.select(found.columns), found])
        self.errors = both.unique("row", keep="first").sort("row")


def digest(rows: pl.Series) -> int:
    """Stands for a set of rows, given in order."""
    return zlib.crc32(rows.cast(pl.String).str.join(",")[0].encode()) if len(rows) else 0


def _parsed(rows: TableRows, column: TableColumn, values: pl.Series) -> pl.DataFrame:
    """Each distinct value as the database would store it, or its reason for refusing."""
    found = pl.DataFrame({"value": values, "stored": None, "reason": None}).cast(pl.String)
    try:
        with rows.db.savepoint():
            return found.with_columns(stored=rows.parse(column, values))
    except RefusedError as error:
        if len(values) == 1:
            return found.with_columns(reason=pl.lit(str(error)))
    half = len(values) // 2
    return pl.concat(_parsed(rows, column, part) for part in (values[:half], values[half:]))


def _looked_up(rows: TableRows, derived: Derived, cells: pl.Series) -> pl.DataFrame:
    """The database says what matches, so its collation holds."""
    assert derived.lookup
    assert derived.other
    match, take = derived.lookup.match, derived.lookup.take
    distinct = cells.drop_nulls().unique().to_frame(match)
    if distinct.is_empty():
        return pl.DataFrame({"value": cells, "reason": cells})
    with rows.db.transaction(write=False):
        found = rows_of(rows.db, derived.other, [match], {}).fetch(distinct, [take])
    matches = found.group_by(INDEX).agg(value=pl.col(take).first(), matches=pl.len())
    known = numbered(distinct.rename({match: "cell"})).join(matches, on=INDEX, how="left")
    where = f"{derived.other.name}.{match}"
    reason = (
        pl.when(pl.col("matches") > 1)
        .then(pl.lit(f"matches several rows of {where}"))
        .when(pl.col("matches").is_null() & pl.col("cell").is_not_null())
        .then(pl.lit(f"matches no row of {where}"))
    )
    every = cells.to_frame("cell").join(known, on="cell", how="left", maintain_order="left")
    return every.select("value", reason=reason)


def _as_written(batch: Batch, values: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """What text functions see: the file's own spelling of each value that is not NULL."""
    return values.with_columns(
        keep(
            read(Cells(batch.cells.to_series(one.position)), ColumnType("text"), one.form),
            values[one.name].is_not_null(),
        ).alias(one.name)
        for one in columns
        if operand_kind(one.type) != "text"
    )


def _derive(result: Typed, batch: Batch, plan: Plan, rows: TableRows) -> None:
    columns = {column.name: column for column in plan.columns}
    written = result.values
    if plan.checks or any(one.expr for one in plan.derived):
        written = _as_written(batch, result.values, plan.columns)
    for one in plan.derived:
        if one.expr:
            made = evaluate_stored(
                one.expr, result.values, written, columns, operand_kind(one.type)
            )
        else:
            made = _looked_up(rows, one, result.values[one.name])
        result.reject(made["reason"].is_not_null(), one.name, made["reason"])
        column = plan.table.column(one.name) if one.name in plan.given else None
        values = canonical(made["value"], column.type if column else one.type)
        invalid = values.is_null() & made["value"].is_not_null()
        result.reject(
            invalid,
            one.name,
            f"does not fit {column.declared if column else one.type.kind} exactly",
        )
        result.values = result.values.with_columns(values.alias(one.name))
        written = written.with_columns(values.alias(one.name))
        columns[one.name] = computed_column(one.name, one.type, columns.values())
    for name, sql in plan.checks.items():
        made = evaluate_stored(sql, result.values, written, columns, None)
        result.reject(made["reason"].is_not_null(), name, made["reason"])
        result.reject((made["value"] == "false").fill_null(False), name, f"fails the check {sql}")
    for name in {one.name for one in plan.derived} & set(plan.key):
        result.reject((result.values[name] == "").fill_null(True), name, "the key is empty")
    result.values = result.values.drop(plan.unloaded)


def typed(batch: Batch, plan: Plan, rows: TableRows, clean: Collection[str] = ()) -> Typed:
    given = [name for name in plan.key if name not in plan.scope]
    converted = convert(batch, plan.columns, given, clean=clean)
    result = Typed(converted.values, converted.errors, converted.short, converted.clean)
    _derive(result, batch, plan, rows)
    for name, value in plan.scope.items():
        if name in result.values.columns:
            outside = (result.values[name] != value).fill_null(False)
            result.reject(outside, name, f"is outside the scope {name}={value}")
        own = pl.col(name).fill_null(value) if name in result.values.columns else pl.lit(value)
        result.values = result.values.with_columns(own.alias(name))
    if plan.soft_delete:
        result.values = result.values.with_columns(
            pl.lit(plan.live_mark, pl.String).alias(plan.soft_delete)
        )
    fresh = {column.name: column.type for column in plan.columns if column.new}
    for name in plan.given:
        column, values = plan.table.column(name), result.values[name]
        # A trigger could fill it, and outside `compared` only a new row needs it.
        if not column.nullable and name in plan.compared and not plan.table.triggers:
            result.reject(values.is_null(), name, REQUIRED)
        if (
            fresh.get(name, column.type) != column.type
        ):  # The reader has not heard of this database's limits.
            for invalid, reason in breaches(values, column.type):
                result.reject(invalid, name, reason)
        if column.type.kind == "float" and rows.db.unsupported_floats:
            lacking = values.is_in(rows.db.unsupported_floats).fill_null(False)
            result.reject(lacking, name, "is a float that this database cannot hold")
        if not rows.db.unicode and column.type.kind in ("text", "json", "other"):
            unusual = values.str.extract_all(r"[^\x00-\x7f]").explode().drop_nulls().unique()
            if absent := rows.db.unsupported_characters(unusual.to_list()):
                lacking = values.str.contains_any(list(absent)).fill_null(False)
                result.reject(lacking, name, "has a character that the database's encoding lacks")
                values = values.set(lacking, None)
                result.values = result.values.with_columns(values)
        if column.parsed and values.count():
            with rows.db.transaction(write=False):
                known = _parsed(rows, column, values.drop_nulls().unique())
            stored = values.to_frame("value").join(
                known, on="value", how="left", maintain_order="left"
            )
            result.reject(stored["reason"].is_not_null(), name, stored["reason"])
            result.values = result.values.with_columns(stored["stored"].alias(name))
    if given and (limit := rows.db.max_key_bytes):
        size = result.values.select(pl.sum_horizontal(pl.col(plan.key).str.len_bytes())).to_series()
        result.reject(size > limit, given[0], f"makes a key of more than {limit} bytes")
    return result
