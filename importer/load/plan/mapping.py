"""Mapping a source to its table: the key, the columns that are written, and the timestamps."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl
from msgspec.structs import replace

from importer.columns import Column, canonical, match
from importer.destinations import Connection, catalog_of
from importer.errors import UsageError, nearest
from importer.formats import Layout
from importer.load.modes import MODES
from importer.load.plan import versions
from importer.load.spec import Plan, given_columns
from importer.load.transform.rules import Rules
from importer.schema import ColumnType, Table, TableColumn
from importer.settings.options import Options, names

TIMESTAMP_WORDS = {"created", "updated", "modified", "inserted", "changed"}
TIMESTAMP = ColumnType("timestamptz")


def named(
    option: str,
    wanted: str,
    known: Iterable[str],
    headers: Mapping[str, str],
    unused: Sequence[str] = (),
) -> str:
    """The column that an option means, by its own name or by its header's."""
    known = list(known)
    if found := match(wanted, known) or headers.get(match(wanted, headers) or "\0"):
        return found
    raise UsageError(
        f"--{option} names {wanted!r}, which is not a column of the file."
        + (nearest(wanted, [*known, *unused]) or f" Its columns are {', '.join(known)}.")
    )


def _own(option: str, wanted: str | None, table: Table | None, options: Options) -> str | None:
    """A column that the run fills by itself."""
    if wanted is None or table is None:
        return wanted
    if found := match(wanted, table.names):
        return found
    if options.evolve:
        return wanted
    raise UsageError(
        f"--{option} names {wanted!r}, which {table.name} lacks; --evolve adds it."
        + nearest(wanted, table.names)
    )


def describe(db: Connection, name: str, options: Options) -> Table | None:
    """The table as a run with these options sees it."""
    table = catalog_of(db).describe(name)
    if table and options.versions:
        return versions.open_rows(db, table, versions.period_of(db, table, options))
    return table


def left_out(table: Table | None, options: Options) -> set[str]:
    """The table's columns that are not written from the file, even if it has them."""
    if table is None:
        return set()
    keyed = {match(name, table.names) for name in names(options.key)}
    filled = {
        match(name, table.names)
        for name in (options.touch, options.created, options.soft_delete)
        if name
    }
    return {
        column.name
        for column in table.columns
        if column.computed
        or column.name in filled
        or (column.generated and column.name not in keyed)
    }


def _existing_key(
    db: Connection, table: Table, given: Sequence[str], covered: set[str]
) -> tuple[str, ...]:
    if given:
        if any(set(index) <= set(given) for index in table.unique):
            return tuple(given)
        raise UsageError(
            f"{table.name} has no unique index on ({', '.join(given)}), so a key could match"
            f" several rows. Add one: {catalog_of(db).unique_index(table, given)};"
        )
    usable = {frozenset(index): index for index in table.unique if set(index) <= covered}
    if len(usable) == 1:
        return next(iter(usable.values()))
    choices = " or ".join(f"--key {','.join(index)}" for index in usable.values() or table.unique)
    problem = "several unique indexes" if usable else "no unique index"
    raise UsageError(
        f"{table.name} has {problem} on the file's columns, leaving aside those that the database"
        f" generates. Choose the key with {choices or '--key'}, or use --mode append."
    )


def _key(
    db: Connection,
    table: Table | None,
    options: Options,
    given: list[str],
    loaded: Sequence[str],
    scope: Sequence[str],
) -> tuple[str, ...]:
    mode = MODES[options.mode]
    if mode.appends:
        return ()
    if table is None:
        return tuple(dict.fromkeys([*scope, *given])) if given else ()
    if options.versions:
        period = versions.period_of(db, table, options)
        return versions.key_of(db, table, period, given, loaded, scope)
    covered = {*loaded, *scope}
    if given and not any(set(index) <= set(given) for index in table.unique):
        given = list(dict.fromkeys([*scope, *given]))
    if not (mode.needs_key or given or any(set(index) <= covered for index in table.unique)):
        return ()
    return _existing_key(db, table, given, covered)


def required_timestamps(table: Table | None, filled: Iterable[str | None]) -> list[str]:
    """Columns such as Django's and Rails's created_at, without which no row could go in."""
    return [
        column.name
        for column in (table.columns if table else ())
        if column.type.kind in ("timestamp", "timestamptz")
        and TIMESTAMP_WORDS & set(column.name.lower().split("_"))
        and not (column.nullable or column.has_default or column.computed or column.name in filled)
    ]


def _scope(options: Options, table: Table | None, loaded: Sequence[str]) -> dict[str, str]:
    return {
        (table is None and match(name, loaded)) or _own("scope", name, table, options) or name: str(
            value
        )
        for name, value in options.scope.items()
    }


def draft(
    db: Connection,
    before: Table,
    layout: Layout,
    columns: Sequence[Column],
    rules: Rules,
    key: Sequence[str] = (),
) -> Plan:
    """The plan for these columns. A new table has none `before`. `key` is the default key."""
    table, options = before if before.columns else None, rules.reading
    derived, unloaded = rules.split(columns)
    loaded = given_columns(columns, derived, unloaded)
    headers = {column.header: column.name for column in columns}
    scope = _scope(options, table, loaded)
    touch, created, soft_delete = (
        _own(option.replace("_", "-"), getattr(options, option), table, options)
        for option in ("touch", "created", "soft_delete")
    )
    columns = [c for c in columns if c.name not in (touch, created, soft_delete)]
    loaded = given_columns(columns, derived, unloaded)
    given = [named("key", name, [*loaded, *scope], headers) for name in names(options.key) or key]
    key = _key(db, table, options, list(dict.fromkeys(given)), loaded, list(scope))
    update = [
        named("update", name, loaded, headers, layout.header) for name in names(options.update)
    ]

    present = {column.name: column for column in table.columns} if table else {}
    for column in columns:
        if (
            column.widened
            and column.name in present
            and column.name not in (*rules.inputs, *unloaded)
        ):
            wider = catalog_of(db).declare(column.name, column.type)
            present[column.name] = replace(
                present[column.name], type=wider.type, declared=wider.declared
            )
    wanted = {name: ColumnType("text") for name in scope if name not in loaded}
    wanted |= {column.name: column.type for column in columns if column.name in loaded}
    wanted |= {one.name: one.type for one in derived if one.name in loaded}
    wanted |= dict.fromkeys(filter(None, [created, touch, soft_delete]), TIMESTAMP)
    for missing in [name for name in wanted if name not in present]:
        present[missing] = catalog_of(db).declare(missing, wanted[missing], missing in key)
    whole = replace(before, columns=tuple(present.values()))

    if before.unsupported_reason:
        raise UsageError(f"Cannot load {before.name}: {before.unsupported_reason}")
    mode, updated = MODES[options.mode], update or loaded
    changing = mode.compared([*updated, *(c.name for c in before.columns if c.computed)])
    fragile = [name for name in before.set_null_on_update if name in changing and name not in key]
    if fragile and key and not options.cascade:
        raise UsageError(
            f"A change to {fragile[0]} would blank the rows of another table that refer to it."
            " Leave it out with --update, or let it with --cascade."
        )
    required = required_timestamps(table, [*loaded, *scope, touch, created])
    compared = dict.fromkeys(mode.compared([*updated, *filter(None, [soft_delete])]))
    plan = Plan(
        layout=layout,
        columns=tuple(columns),
        rewrites=rules.rewrites,
        derived=derived,
        checks={name: check.sql for name, check in rules.checks.items()},
        unloaded=unloaded,
        table=whole,
        key=key,
        scope={name: _scope_value(whole.column(name), value) for name, value in scope.items()},
        compared=tuple(name for name in compared if name not in key and name not in scope),
        touch=touch,
        created=(*filter(None, [created]), *required),
        soft_delete=soft_delete,
        blob_size=db.max_value_bytes,
        cascade=options.cascade,
        where=options.where,
        delete_when=options.delete_when,
    )
    if not options.versions:
        return plan
    return versions.with_period(
        db, plan, versions.period_of(db, table, options), options, not table
    )


def _scope_value(column: TableColumn, value: str) -> str:
    found: str | None = canonical(pl.Series([value]), column.type)[0]
    if not found:
        raise UsageError(f"--scope {column.name}={value} does not fit {column.declared}.")
    return found
