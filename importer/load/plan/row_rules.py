"""The rules that look at the stored row: `newer`, `delete_when`, `empty` and `default`."""

import re

import polars as pl
from msgspec.structs import replace

from importer.columns import canonical, match
from importer.columns.types import new_type, parse_type
from importer.destinations import Connection, catalog_of, rows_of
from importer.errors import RefusedError, UsageError
from importer.load.modes import MODES
from importer.load.plan.mapping import named
from importer.load.spec import Plan
from importer.schema import ColumnType, TableColumn
from importer.settings.modes import UPDATING
from importer.settings.options import Options

UNORDERED = ("boolean", "uuid", "binary", "json", "other")


def with_row_rules(db: Connection, plan: Plan, options: Options) -> Plan:
    """The plan with these rules. Any that could have no effect is refused."""
    if not plan.key and MODES[options.mode].needs_key:
        return plan  # The key has yet to be chosen.
    keep = [name for name, rule in options.columns.items() if rule.empty]
    settings = [name for name in ("newer", "delete_when") if getattr(options, name)]
    for setting in [*settings, *(f"columns.{name}.empty" for name in keep)]:
        if options.mode not in UPDATING:
            raise UsageError(f"{setting} has no effect in mode {options.mode}.")
        if not plan.key:
            raise UsageError(f"{setting} needs a key, to find the stored row.")
    for name, rule in options.columns.items():
        if rule.default is not None:
            text = str(rule.default).lower() if isinstance(rule.default, bool) else rule.default
            plan = _with_default(db, plan, name, str(text), options.type.get(name) or rule.type)
    if options.delete_when and not plan.table.unique:  # A new table, whose key a delete goes by.
        plan = replace(plan, table=replace(plan.table, unique=(plan.key,)))
    return replace(
        plan,
        newer=options.newer and _newer(plan, options.newer),
        keep=tuple(_updated(plan, f"columns.{name}.empty", name) for name in keep),
    )


def _updated(plan: Plan, setting: str, wanted: str) -> str:
    name = wanted if wanted in plan.given else match(wanted, plan.given)
    if name is None or name not in plan.compared:
        raise UsageError(
            f"{setting} has no effect, as this run never updates {name or wanted} from the file."
        )
    return name


def _newer(plan: Plan, wanted: str) -> str:
    headers = {column.header: column.name for column in plan.columns}
    name = named("newer", wanted, [*plan.given, *plan.unloaded], headers)
    if name in plan.unloaded:
        raise UsageError(
            f"newer compares {name} with the stored value, and {plan.table.name} has no such"
            " column; --evolve adds it."
        )
    column = plan.table.column(_updated(plan, "newer", name))
    if column.type.kind in UNORDERED:
        raise UsageError(f"newer needs values that have an order, and {name} is {column.declared}.")
    return name


def _type_of(default: str) -> ColumnType:
    if default in ("true", "false"):
        return new_type("boolean")
    return new_type("integer" if re.fullmatch(r"0|-?[1-9]\d{0,17}", default) else "text")


def _with_default(db: Connection, plan: Plan, wanted: str, text: str, type: str | None) -> Plan:
    table = plan.table
    name = wanted if wanted in table.names else match(wanted, table.names)
    if name is None and not match(wanted, plan.unloaded):  # The table is new, or may evolve.
        added = catalog_of(db).declare(wanted, parse_type(type) if type else _type_of(text))
        name, table = wanted, replace(table, columns=(*table.columns, added))
    own = (None, *plan.key, *plan.scope, plan.touch, plan.soft_delete)
    if name in own or (column := table.column(str(name))).computed or column.generated:
        raise UsageError(
            f"columns.{wanted}.default has no effect: a default is for a loaded column outside the"
            " key, which neither the run nor the database fills by itself."
        )
    if name in plan.created:
        raise UsageError(f"columns.{wanted}.default has no effect, as the run stamps {name}.")
    value = canonical(pl.Series([text]), column.type)[0]
    if value is not None and column.parsed:
        value = _as_stored(db, plan, column, value)
    if value is None:
        raise UsageError(
            f"columns.{wanted}.default is {text!r}, which does not fit {column.declared}."
        )
    return replace(plan, table=table, defaults={**plan.defaults, column.name: value})


def _as_stored(db: Connection, plan: Plan, column: TableColumn, value: str) -> str | None:
    try:
        with db.transaction(write=False):
            return str(rows_of(db, plan.table, (), {}).parse(column, pl.Series([value]))[0])
    except RefusedError:
        return None
