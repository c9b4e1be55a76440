"""From a batch of cells to rows that the table can take. The planner and the chunks share this."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import polars as pl

from importer.columns.cells import keep
from importer.columns.values import breaches
from importer.destinations.rows import TableRows
from importer.errors import RefusedError
from importer.formats import Batch
from importer.load.spec import Plan
from importer.load.transform import conditions
from importer.load.transform.function import REJECT, Transformed
from importer.load.transform.lookups import look_up
from importer.load.transform.working import WorkingRows, errors_at
from importer.schema import TableColumn

REQUIRED = "is empty, and the table requires a value"


@dataclass
class Typed:
    values: pl.DataFrame
    """One row for each of the batch's, with the plan's `loaded` columns."""
    errors: pl.DataFrame
    """The `row`, `column` and `reason` of each bad row, and whether its record is `broken`."""
    short: pl.DataFrame
    clean: tuple[str, ...]
    skipped: pl.Series
    """Whether `where` leaves each row out. It then has no errors, and no sure values."""
    deleting: pl.Series
    """Whether it meets `delete_when`. Then only its key and its `newer` value mean anything."""
    wanted: list[pl.Series] = field(default_factory=list)
    """The `wanted` columns of the deferred lookups, whose `values` may be placeholders."""

    @property
    def valid(self) -> pl.Series:
        return pl.repeat(True, self.values.height, eager=True).scatter(self.errors["row"], False)

    @property
    def loading(self) -> pl.Series:
        """Whether each row has values to write."""
        return self.valid & ~self.skipped & ~self.deleting

    def reject(self, bad: pl.Series, column: str, reason: str | pl.Series) -> None:
        if bad.any():
            self.errors = _first(pl.concat([self.errors, errors_at(bad, column, reason)]))


def _first(errors: pl.DataFrame) -> pl.DataFrame:
    return errors.unique("row", keep="first").sort("row") if errors.height else errors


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


def _derive(
    work: WorkingRows, plan: Plan, rows: TableRows, skipped: pl.Series
) -> dict[str, pl.Series]:
    """Gives the placeholders and the `wanted` columns of the deferred lookups, by name."""
    deferred: dict[str, pl.Series] = {}
    stored = set(plan.given) - {one.name for one in plan.derived if one.lookup}
    for one in plan.derived:
        if one.expr:
            work.compute(one, plan.table.column(one.name) if one.name in stored else None)
        else:
            deferred |= {made.name: made for made in look_up(work, plan, rows, one, skipped)}
    for name, sql in plan.checks.items():
        made = work.evaluate(sql)
        work.reject(made["reason"].is_not_null(), name, made["reason"])
        work.reject((made["value"] == "false").fill_null(False), name, f"fails the check {sql}")
    for name in {one.name for one in plan.derived} & set(plan.key):
        values = work.values[name].fill_null(deferred.get(name, ""))
        work.reject((values == "").fill_null(True), name, "the key is empty")
    return deferred


def _fill(work: WorkingRows, plan: Plan) -> None:
    """Leave just the `loaded` columns, with those that the run fills by itself."""
    work.values = work.values.drop(plan.unloaded)
    for name, value in plan.scope.items():
        if name in work.values.columns:
            outside = (work.values[name] != value).fill_null(False)
            work.reject(outside, name, f"is outside the scope {name}={value}")
        own = pl.col(name).fill_null(value) if name in work.values.columns else pl.lit(value)
        work.values = work.values.with_columns(own.alias(name))
    if plan.soft_delete:
        work.values = work.values.with_columns(
            pl.lit(plan.live_mark, pl.String).alias(plan.soft_delete)
        )


def _fit(
    work: WorkingRows,
    plan: Plan,
    rows: TableRows,
    skipped: pl.Series,
    deferred: Mapping[str, pl.Series],
) -> None:
    """Reject what this table, in this database, cannot hold."""
    fresh = {column.name: column.type for column in plan.columns if column.new}
    for name in plan.given:
        column, values = plan.table.column(name), work.values[name]
        # A trigger could fill it, and outside `compared` only a new row needs it.
        required = not column.nullable and name in plan.compared and not plan.table.triggers
        if required and name not in (*plan.keep, *plan.defaults):
            filled = values.fill_null(deferred[name]) if name in deferred else values
            work.reject(filled.is_null(), name, REQUIRED)
        if name == plan.newer:
            work.reject(values.is_null(), name, "is empty, and newer needs a value")
        if (
            fresh.get(name, column.type) != column.type
        ):  # The reader has not heard of this database's limits.
            for invalid, reason in breaches(values, column.type):
                work.reject(invalid, name, reason)
        if column.type.kind == "float" and rows.db.unsupported_floats:
            lacking = values.is_in(rows.db.unsupported_floats).fill_null(False)
            work.reject(lacking, name, "is a float that this database cannot hold")
        if not rows.db.unicode and column.type.kind in ("text", "json", "other"):
            unusual = values.str.extract_all(r"[^\x00-\x7f]").explode().drop_nulls().unique()
            if absent := rows.db.unsupported_characters(unusual.to_list()):
                lacking = values.str.contains_any(list(absent)).fill_null(False)
                work.reject(lacking, name, "has a character that the database's encoding lacks")
                values = values.set(lacking, None)
                work.values = work.values.with_columns(values)
        if column.parsed and (values := keep(values, ~skipped)).count():
            with rows.db.transaction(write=False):
                known = _parsed(rows, column, values.drop_nulls().unique())
            stored = values.to_frame("value").join(
                known, on="value", how="left", maintain_order="left"
            )
            work.reject(stored["reason"].is_not_null(), name, stored["reason"])
            work.values = work.values.with_columns(stored["stored"].alias(name))
    given = [name for name in plan.key if name not in plan.scope]
    if given and (limit := rows.db.max_key_bytes):
        size = work.values.select(pl.sum_horizontal(pl.col(plan.key).str.len_bytes())).to_series()
        work.reject(size > limit, given[0], f"makes a key of more than {limit} bytes")


def typed(batch: Batch, plan: Plan, rows: TableRows, clean: Collection[str] = ()) -> Typed:
    key = [name for name in plan.key if name not in plan.scope]
    sql = plan.checks or plan.where or plan.delete_when or any(one.expr for one in plan.derived)
    sql = sql or any(one.lookup and one.lookup.values for one in plan.derived)
    work = WorkingRows.of(batch, plan.columns, plan.rewrites, key, clean, for_expressions=bool(sql))
    if isinstance(batch, Transformed):
        refused = errors_at(batch.reasons.is_not_null(), REJECT, batch.reasons)
        work.errors = pl.concat([refused, work.errors])
    skipped = deleting = pl.repeat(False, len(batch), eager=True)
    undecided = work.errors.clear()
    if plan.where:
        skipped, undecided = conditions.skipped_rows(work, plan.where, plan.derived)
    deferred = _derive(work, plan, rows, skipped)
    if plan.delete_when:
        deleting, needed = conditions.deleting_rows(work, plan)
    _fill(work, plan)
    _fit(work, plan, rows, skipped, deferred)
    for name in (one.name for one in plan.deferred):
        work.values = work.values.with_columns(pl.col(name).fill_null(deferred.pop(name)))
    if plan.delete_when:
        spoilt = work.errors_in([*needed, REJECT])
        work.excuse(deleting, but=spoilt)
        deleting &= ~(skipped | work.marked(spoilt) | work.marked(undecided))
    work.excuse(skipped, but=undecided)
    if plan.layout and plan.layout.is_rejects_file and deleting.any():
        work.reject(deleting, plan.key[-1], "is a delete row, and a rejects file never deletes")
        deleting &= False
    short = work.short.filter(~(skipped | deleting).gather(work.short["row"]))
    wanted = list(deferred.values())
    return Typed(work.values, _first(work.errors), short, work.clean, skipped, deleting, wanted)
