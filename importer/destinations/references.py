"""Which of a table's rows other rows refer to, through a foreign key."""

from collections.abc import Sequence

import polars as pl

from importer.destinations.rows import INDEX, TableRows, numbered
from importer.schema import Reference


def _link(rows: TableRows, reference: Reference) -> str:
    pairs = zip(reference.columns, reference.targets, strict=True)
    # SQLite compares under the left side's collation, and a foreign key under the parent's.
    return " AND ".join(f"{rows.column_sql(b)} = r.{rows.db.quote(a)}" for a, b in pairs)


def any_referred(rows: TableRows, reference: Reference) -> bool:
    """Whether any row within the scope is referred to, by a row that is not itself one."""
    tables = f"{rows.table.sql} t JOIN {reference.table} r ON {_link(rows, reference)}"
    where = rows.scope_sql()
    if reference in rows.table.self_foreign_keys:
        where += f" AND ({rows.scope_sql('r')}) IS NOT TRUE"
    with rows.any_join_method():
        return bool(rows.db.query(f"SELECT 1 FROM {tables} WHERE {where} LIMIT 1"))


def _referring(
    rows: TableRows, keys: pl.DataFrame, reference: Reference, names: Sequence[str]
) -> pl.DataFrame:
    listed = [f"r.{rows.db.quote(name)}" for name in names]
    listed.append(f"{rows.staged_sql(INDEX, len(rows.key))} AS _importer_index")
    frames = []
    with rows.any_join_method():
        for source, params in rows.staged(numbered(keys.select(rows.key))):
            found = (
                f"(SELECT DISTINCT {', '.join(listed)} FROM {source} CROSS JOIN"
                f" {rows.table.sql} t JOIN {reference.table} r ON {_link(rows, reference)}"
                f" WHERE {rows.match_sql(rows.key)}) t"
            )
            frames.append(rows.read(names, found, params, {INDEX: "t._importer_index"}))
    return pl.concat(frames).with_columns(pl.col(INDEX).cast(pl.UInt32))


def referred(rows: TableRows, keys: pl.DataFrame, reference: Reference) -> pl.Series:
    """The positions of those keys whose rows a row of the reference's table refers to."""
    return _referring(rows, keys, reference, [])[INDEX]


def children(rows: TableRows, keys: pl.DataFrame, reference: Reference) -> pl.DataFrame:
    """Under a foreign key to this same table: each child's key, and its parent's INDEX."""
    return _referring(rows, keys, reference, rows.key)
