"""Finding the row of a table that a row's values name."""

from copy import copy

import polars as pl
from msgspec.structs import replace

from importer.columns import canonical, comparable, match
from importer.columns.cells import keep
from importer.destinations import rows_of
from importer.destinations.rows import INDEX, TableRows, numbered
from importer.load.spec import Derived, Plan
from importer.load.transform.expressions.typecheck import operand_kind
from importer.load.transform.placeholders import PREFIX, UNFIT, wanted
from importer.load.transform.working import RESULT, WorkingRows
from importer.schema import ColumnType, Table

VALUE, MATCHES = "\0value", "\0matches"


def match_text(one: Derived, table: Table, *, any_case: bool = False) -> pl.Expr:
    """One text for the columns that are matched. It is null if any of them is."""
    assert one.lookup
    parts = []
    for column in map(table.column, one.pairs):
        text = comparable(column.name, column.type)
        folds = column.type.kind == "text" and (any_case or one.lookup.ignore_case)
        parts.append(text.str.to_lowercase() if folds else text)
    return pl.concat_str(parts, separator="\x1f")


def _matching(rows: TableRows, one: Derived, distinct: pl.DataFrame) -> pl.DataFrame:
    """The INDEX and the VALUE of each match."""
    assert one.lookup
    table, take = one.other or rows.table, one.lookup.take
    names = list(dict.fromkeys([*one.pairs, take]))
    if distinct.is_empty() or not set(names) <= set(table.names):
        return pl.DataFrame(schema={INDEX: pl.UInt32, VALUE: pl.String})
    other = rows_of(rows.db, replace(table, has_row_address=False), list(one.pairs), {})
    other.only = "" if one.other else rows.only
    with rows.db.transaction(write=False):
        if one.lookup.ignore_case:  # No index helps, and the databases differ on what case is.
            text = match_text(one, table).alias(MATCHES)
            stored = other.read(names, f"{table.sql} t WHERE {other.scope_sql()}", (), {}).select(
                text, take
            )
            found = numbered(distinct.select(text)).join(stored, on=MATCHES)
        else:  # The database says what matches, so its collation holds.
            with other.any_join_method():
                found = other.fetch(distinct, [take])
    return found.select(INDEX, pl.col(take).alias(VALUE))


def find(rows: TableRows, one: Derived, given: pl.DataFrame) -> pl.DataFrame:
    """For each row, the number of its MATCHES, and the VALUE of one."""
    distinct = given.unique().drop_nulls()
    found = _matching(rows, one, distinct).group_by(INDEX)
    counted = found.agg(pl.col(VALUE).first(), pl.len().alias(MATCHES))
    known = numbered(distinct).join(counted, on=INDEX)
    every = given.join(known, on=given.columns, how="left", maintain_order="left")
    return every.select(VALUE, pl.col(MATCHES).fill_null(0))


def reasons(plan: Plan, one: Derived, given: pl.DataFrame, matches: pl.Series) -> pl.Series:
    """Why each row is rejected that has so many matches, if it is."""
    assert one.lookup
    bad = matches > 1 if one.lookup.missing != "reject" else matches != 1
    bad &= given.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    if not bad.any():
        return pl.repeat(None, len(bad), dtype=pl.String, eager=True)
    table, names = (one.other or plan.table).name, list(one.pairs)
    where = f"{table}.{names[0]}" if len(names) == 1 else f"{table} ({', '.join(names)})"
    none = f"matches no row of {where}"
    if one.in_own_table:
        none = f"a parent must stand above its children in the file, and this {none}"
    text = pl.when(matches > 1).then(pl.lit(f"matches several rows of {where}"))
    reason = text.otherwise(pl.lit(none))
    computed = any(other.expr and other.name == one.name for other in plan.derived)
    if computed or list(one.pairs.values()) != [one.name]:  # No cell shows the value.
        reason += RESULT + pl.concat_str(pl.all().str.head(80), separator=", ")
    return given.select(pl.when(bad).then(reason)).to_series()


def _ours(work: WorkingRows, plan: Plan, name: str) -> pl.Series:
    scoped = plan.scope.get(match(name, plan.scope) or "\0")
    if name not in work.values:
        return pl.repeat(scoped, work.values.height, dtype=pl.String, eager=True)
    return work.values[name] if scoped is None else work.values[name].fill_null(scoped)


def _as_type(work: WorkingRows, name: str, values: pl.Series, type: ColumnType) -> pl.Series:
    if type.kind == "text" or (name in work.columns and work.columns[name].type.kind == type.kind):
        return values
    return canonical(values, ColumnType(type.kind))


def _new_rows(work: WorkingRows, one: Derived, given: pl.DataFrame) -> pl.DataFrame:
    """The row that each would create, or why that is UNFIT."""
    assert one.lookup
    assert one.other
    if one.alias:
        work = copy(work)
        cell = pl.col(one.name).alias(one.alias)
        work.values, work.written = work.values.with_columns(cell), work.written.with_columns(cell)
        work.columns = work.columns | {one.alias: replace(work.columns[one.name], name=one.alias)}
    problems = []
    for name, sql in one.lookup.values.items():
        made = work.evaluate(str(sql), operand_kind(one.other.column(name).type))
        given = given.with_columns(made["value"].alias(name))
        problems.append(pl.lit(made["reason"]))
    for column in map(one.other.column, given.columns):
        values = given[column.name]
        fitting = canonical(values, column.type).alias(column.name)
        start = f"{one.other.name}.{column.name} does not fit {column.declared}{RESULT}"
        unfit = fitting.is_null() & values.is_not_null()
        problems.append(pl.when(unfit).then(start + pl.lit(values.str.head(80))))
        given = given.with_columns(fitting.fill_null(values))
    return given.with_columns(pl.coalesce(problems).alias(UNFIT))


def look_up(
    work: WorkingRows, plan: Plan, rows: TableRows, one: Derived, skipped: pl.Series
) -> list[pl.Series]:
    """Store the values. A deferred lookup gives its placeholders, and its `wanted` columns."""
    assert one.lookup
    table = one.other or plan.table
    ours = pl.DataFrame(
        keep(_ours(work, plan, name), ~skipped).alias(its) for its, name in one.pairs.items()
    )
    given = pl.DataFrame(
        _as_type(work, name, ours[its], table.column(its).type).alias(its)
        for its, name in one.pairs.items()
    )
    found, more = find(rows, one, given), list[pl.Series]()
    reason = reasons(plan, one, ours, found[MATCHES])
    if one in plan.deferred:
        filled, readable = (
            some.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
            for some in (ours, given)
        )
        waiting = readable & (found[MATCHES] != 1 if one.in_own_table else found[MATCHES] == 0)
        if one.creates:
            unreadable = f"is not a value of {table.name} ({', '.join(one.pairs)})"
            work.reject(filled & ~readable, one.name, unreadable)
        placeholder = pl.when(waiting).then(PREFIX + match_text(one, table))
        more.append(given.select(placeholder.alias(one.name)).to_series())
        if one.creates and waiting.any():
            given = _new_rows(work, one, given)
        elif one.creates:
            nothing = pl.lit(None, pl.String)
            given = given.with_columns(nothing.alias(n) for n in (*one.lookup.values, UNFIT))
        more += [column.alias(wanted(one, column.name)) for column in given]
        reason = keep(reason, ~waiting)
    made = pl.DataFrame({"value": keep(found[VALUE], found[MATCHES] == 1), "reason": reason})
    work.store(one, made, plan.table.column(one.name) if one.name in plan.given else None)
    return more
