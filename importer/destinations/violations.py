"""Finding, with a few queries, the rows that a table's constraints are likely to refuse.

It only saves time. The others go in together, and each of these still gets its own try, so a wrong
guess changes no result.
"""

from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from importer.destinations.rows import INDEX, Select, TableRows, numbered
from importer.errors import DatabaseError


def _tests(rows: TableRows, names: list[str], new: bool) -> Iterator[tuple[list[str], str]]:
    """The columns that each test reads, and the condition under which a row of `t` fails it."""
    table, quote = rows.table, rows.db.quote
    for check in table.checks:
        if used := [name for name in names if name.lower() in check.lower()]:
            yield used, f"NOT ({check})"
    for link in (link for link in table.parents if set(link.columns) <= set(names)):
        pairs = list(zip(link.columns, link.targets, strict=True))
        given = "".join(f"{rows.column_sql(name)} IS NOT NULL AND " for name in link.columns)
        same = " AND ".join(
            f"r.{quote(target)} = {rows.column_sql(name)}" for name, target in pairs
        )
        yield list(link.columns), f"{given}NOT EXISTS (SELECT 1 FROM {link.table} r WHERE {same})"
    for index in _others(rows, names) if new else ():
        same = " AND ".join(f"r.{quote(name)} = {rows.column_sql(name)}" for name in index)
        yield list(index), f"EXISTS (SELECT 1 FROM {table.sql} r WHERE {same})"


def _others(rows: TableRows, names: list[str]) -> list[tuple[str, ...]]:
    return [i for i in rows.table.unique if set(i) <= set(names) and set(i) != set(rows.key)]


def likely_violations(rows: TableRows, frame: pl.DataFrame, new: bool) -> pl.Series:
    """Their positions, among rows to insert if `new`, else among rows to update."""
    found = [pl.Series(INDEX, [], pl.UInt32)]
    for index in _others(rows, frame.columns) if new else ():
        whole = numbered(frame.select(index)).drop_nulls()
        found.append(
            whole[INDEX].filter(~whole.select(pl.struct(index).is_first_distinct()).to_series())
        )
    for names, fails in _tests(rows, frame.columns, new):
        columns = [
            f"{rows.staged_sql(name, at)} AS {rows.db.quote(name)}" for at, name in enumerate(names)
        ]
        listed = ", ".join([*columns, f"{rows.staged_sql(INDEX, len(names))} AS _importer_index"])
        # It may read a column that the file lacks, or a table that this role cannot.
        with suppress(DatabaseError), rows.db.savepoint():
            for source, params in rows.staged(numbered(frame.select(names))):
                tail = f"(SELECT {listed} FROM {source}) t WHERE {fails}"
                select = Select({INDEX: "t._importer_index"}, tail, params)
                found.append(rows.select_text(select)[INDEX].cast(pl.UInt32))
    return pl.concat(found).unique()
