"""Planning for a table that keeps versions: its columns, its key, and the run's moment."""

import re
import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from msgspec.structs import replace

from importer.columns import match
from importer.destinations import Connection, catalog_of, rows_of
from importer.destinations.catalog import Index
from importer.destinations.rows import TableRows
from importer.errors import UsageError, nearest
from importer.load.spec import Period, Plan
from importer.load.transform import timestamps
from importer.schema import ColumnType, Table
from importer.settings.options import Options

KINDS = ("timestamptz", "timestamp", "date", "text")
TEXT_LENGTH = len("2026-03-04 10:00:00.000001")
MOST_AHEAD = timedelta(seconds=5)
"""How long a run waits for its clock to pass the table's latest time."""


def period_of(db: Connection, table: Table | None, options: Options) -> Period:
    wanted = options.versions["from"], options.versions["to"]
    if table is None:
        return Period(*wanted)
    for name in (name for name in wanted if not match(name, table.names)):
        declared = catalog_of(db).declare(name, ColumnType("timestamptz")).declared
        raise UsageError(
            f"versions names {name!r}, which {table.name} lacks.{nearest(name, table.names)}"
            f" To add it: ALTER TABLE {table.sql} ADD {db.quote(name)} {declared};"
        )
    start, end = (table.column(match(name, table.names) or name) for name in wanted)
    for column in (start, end):
        short = (column.type.length or TEXT_LENGTH) < TEXT_LENGTH
        if column.type.kind not in KINDS or column.type.kind != start.type.kind or short:
            raise UsageError(
                f"versions needs two timestamps of one type, or two dates. In {table.name},"
                f" {start.name} is {start.declared} and {end.name} is {end.declared}."
            )
        assigned = *table.set_by_insert_trigger, *table.set_by_update_trigger
        if column.computed or column.auto_updated or column.name in assigned:
            raise UsageError(f"versions cannot use {column.name}, as the database may set it.")
    if not end.nullable:
        raise UsageError(f"{table.name}.{end.name} must allow NULL, which marks an open row.")
    return Period(start.name, end.name)


def _is_on_open_rows(index: Index, period: Period) -> bool:
    def bare(sql: str) -> str:
        return re.sub(r"""[\s()"`\[\];]""", "", sql).lower()

    return bare(index.where or "") == bare(f"{period.end} IS NULL")


def _columns(index: Index, period: Period) -> tuple[str, ...]:
    return tuple(name or "" for name in index.columns if name not in (period.start, period.end))


def open_rows(db: Connection, table: Table, period: Period) -> Table:
    """The table of the open rows. No foreign key acts, as no row goes or changes its values."""
    partial = [
        i for i in catalog_of(db).indexes(table) if i.unique and (i.where or not all(i.columns))
    ]
    plain = [i for i in partial if _is_on_open_rows(i, period) and all(i.columns)]
    return replace(
        table,
        unique=(*table.unique, *(tuple(filter(None, index.columns)) for index in plain)),
        exclusive=() if plain and plain == partial else table.exclusive,
        self_foreign_keys=(),
        referrers=(),
        cascades=(),
        hidden_references=None,
        set_null_on_update=(),
        update_cascades=(),
        maybe_set_null_on_update=(),
    )


def key_of(
    db: Connection,
    table: Table,
    period: Period,
    given: Sequence[str],
    loaded: Collection[str],
    scope: Sequence[str],
) -> tuple[str, ...]:
    """The key of an existing table, which must be able to hold its versions and to find them."""
    indexes = [
        index
        for index in catalog_of(db).indexes(table)
        if not index.where or _is_on_open_rows(index, period)
    ]
    unique = [_columns(index, period) for index in indexes if index.unique]
    keys = {frozenset(one): one for one in unique if one and set(one) <= {*loaded, *scope}}
    if given:
        key = tuple(
            given if any(one <= set(given) for one in keys) else dict.fromkeys([*scope, *given])
        )
    elif len(keys) == 1:
        (key,) = keys.values()
    else:
        raise UsageError(f"Name the columns that a row's versions share in {table.name}: --key.")
    fix = catalog_of(db).open_index(table, key, period.end)
    fresh = {c.name for c in table.columns if (c.generated or c.computed) and c.name not in key}
    for index in (index for index in indexes if index.unique and not index.where):
        if not {None, period.start, period.end, *fresh}.intersection(index.columns):
            columns = _columns(index, period)
            raise UsageError(
                f"{table.name} cannot hold two versions of a row, as ({', '.join(columns)}) is"
                f" unique. To change that: {index.drop};"
                f" {catalog_of(db).open_index(table, columns, period.end)};"
            )
    leads = (
        set(takewhile(key.__contains__, (name for name in index.columns if name != period.end)))
        for index in indexes
    )
    if not any(lead and (lead >= set(key) - set(scope) or lead in keys) for lead in leads):
        raise UsageError(
            f"{table.name} has no index on ({', '.join(key)}) to find open rows by. Add one: {fix};"
        )
    if rewritten := [name for name in key if name in table.set_by_insert_trigger]:
        raise UsageError(f"versions cannot go by {rewritten[0]}, as a trigger may change it.")
    return key


def with_period(db: Connection, plan: Plan, period: Period, options: Options, new: bool) -> Plan:
    taken = *plan.loaded, plan.touch, options.created, *options.columns
    for name in (period.start, period.end):
        if match(name, list(filter(None, taken))):
            raise UsageError(
                f"versions fills {name}, so neither the file nor another setting may. Leave the"
                f" file's column out with --ignore {name}, or --rename it."
            )
    table = plan.table
    if new:
        added = (
            catalog_of(db).declare(name, ColumnType("timestamptz"), name == period.start)
            for name in (period.start, period.end)
        )
        table = replace(
            table, columns=(*table.columns, *added), unique=((*plan.key, period.start),)
        )
    return replace(plan, table=table, period=period)


def _all_versions(plan: Plan, rows: TableRows) -> TableRows:
    """Those of every key that the run could write."""
    scope = {name: value for name, value in plan.scope.items() if name in plan.key}
    return rows_of(rows.db, rows.table, plan.key, scope)


def refuse_two_open_rows(plan: Plan, rows: TableRows) -> None:
    table, key = rows.table, rows.db.listed(plan.key)
    if not set(plan.key) <= set(table.names) or any(set(i) <= set(plan.key) for i in table.unique):
        return
    where = [rows.only, _all_versions(plan, rows).scope_sql()]
    where += [f"{rows.column_sql(name)} IS NOT NULL" for name in plan.key]
    twice = (
        f"(SELECT {key} FROM {table.sql} t WHERE {' AND '.join(where)} GROUP BY {key}"
        " HAVING count(*) > 1 LIMIT 1) t"
    )
    with rows.db.transaction(write=False, long=True):
        found = rows.read(plan.key, twice, (), {})
    if found.height:
        named = ", ".join(f"{name} = {value}" for name, value in found.row(0, named=True).items())
        raise UsageError(f"{table.name} has several open rows with {named}. Close all but one.")


def _latest(plan: Plan, rows: TableRows, names: Sequence[str]) -> datetime | None:
    if not rows.columns:
        return None
    listed = ", ".join(f"max({name}) AS {name}" for name in map(rows.db.quote, names))
    where = _all_versions(plan, rows).scope_sql()
    with rows.db.transaction(write=False, long=True):
        found = rows.read(
            names, f"(SELECT {listed} FROM {rows.table.sql} t WHERE {where}) t", (), {}
        )
    try:
        times = [datetime.fromisoformat(t) for t in found.row(0) if t not in (None, "-infinity")]
    except ValueError as error:
        raise UsageError(f"versions cannot read a time in {rows.table.name}: {error}.") from None
    return max((one if one.tzinfo else one.replace(tzinfo=UTC) for one in times), default=None)


def with_moment(plan: Plan, rows: TableRows) -> Plan:
    """The moment is later than any in the table, so it also tells the run's own versions."""
    assert plan.period
    names = plan.period.start, plan.period.end
    types = [plan.table.column(name).type for name in names]
    type = replace(types[0], scale=min(6 if one.scale is None else one.scale for one in types))
    if latest := _latest(plan, rows, names):
        tick = (
            timedelta(days=1)
            if type.kind == "date"
            else timedelta(seconds=0.1 ** (type.scale or 0))
        )
        if latest - datetime.now(UTC) + tick > MOST_AHEAD:
            remedy = "An open row has NULL in {1}, and no time may lie ahead."
            if type.kind == "date":
                remedy = "Dates allow one run a day: undo today's, or make {0} and {1} timestamps."
            raise UsageError(
                f"{rows.table.name} has a version that starts or ends at"
                f" {timestamps.text(latest.astimezone(UTC), type)}, and a new one must start later."
                f" {remedy.format(*names)}"
            )
        while (ahead := latest - datetime.now(UTC) + tick) > timedelta():
            time.sleep(ahead.total_seconds())
    moment = timestamps.text(datetime.now(UTC), type)
    return replace(plan, period=replace(plan.period, moment=moment))
