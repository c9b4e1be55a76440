"""Whether two scopes may hold the same rows, as the database compares values."""

import json
from collections.abc import Collection
from contextlib import suppress

from importer.destinations import Connection, catalog_of, rows_of
from importer.errors import DatabaseError
from importer.schema import Table


def disjoint(db: Connection, table_name: str, scope: str, others: Collection[str]) -> set[str]:
    """Those of the other scopes, all in JSON, that share no row with this one.

    A column that does not exist yet holds no rows, so its values are compared as text. Nothing
    rests on that: an older run is checked again before it writes, when the column is there.
    """
    candidates = set(others) - {scope, "{}"}
    if scope == "{}" or not candidates:
        return set()
    from importer.columns import match  # polars is slow to import.

    table, mine = catalog_of(db).describe(table_name), json.loads(scope)
    existing = table.names if table else ()

    def by_column(values: dict[str, str]) -> dict[str, str]:
        return {match(n, existing) or match(n, mine) or n: value for n, value in values.items()}

    def differ(name: str, one: str, other: str) -> bool:
        if one != other and table and name in existing:
            return _distinct(db, table, name, [one, other])
        return one != other

    ours = by_column(mine)
    return {
        other
        for other in candidates
        if any(
            differ(name, ours.get(name, value), value)
            for name, value in by_column(json.loads(other)).items()
        )
    }


def _distinct(db: Connection, table: Table, name: str, values: list[str]) -> bool:
    """False too where the database cannot tell."""
    import polars as pl

    from importer.columns import canonical

    column, rows = table.column(name), rows_of(db, table, (), {})
    typed = canonical(pl.Series(values), column.type)
    if typed.has_nulls():
        return False
    # The empty first branch gives the union the column's type and collation.
    branches = [f"SELECT {db.quote(name)} FROM {table.sql} WHERE 1 = 0"]
    branches += [f"SELECT {rows.literal(column, value)}" for value in typed]
    with suppress(DatabaseError), db.transaction(write=False), db.savepoint():
        return len(db.query(" UNION ".join(branches))) > 1
    return False
