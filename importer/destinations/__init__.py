"""Databases. Each has a folder that hides its SQL and its driver.

A folder such as `sqlite/` has the modules connection, dialect, catalog, rows, writer and snapshot,
with the classes SqliteConnection, SqliteDialect and so on. Each is imported on its first use.
"""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from importer.destinations.address import public_url
from importer.destinations.catalog import Catalog
from importer.destinations.connection import Connection
from importer.destinations.dialect import LedgerDialect
from importer.destinations.snapshot import Snapshot
from importer.errors import UsageError
from importer.schema import Table

if TYPE_CHECKING:  # They import polars.
    from importer.destinations.rows import TableRows
    from importer.destinations.writer import RowWriter

__all__ = ["Connection", "public_url"]

URL_SCHEMES = {
    "sqlite": ("sqlite",),
    "postgres": ("postgresql", "postgres"),
    "mysql": ("mysql", "mariadb"),
}
"""Each folder, with the schemes that it serves."""


def _implementation(url: str, module: str) -> Any:
    scheme = url.partition("://")[0].partition("+")[0].lower()
    for folder, schemes in URL_SCHEMES.items():
        if scheme in schemes:
            name = folder.title() + module.title()
            return pkgutil.resolve_name(f"{__name__}.{folder}.{module}:{name}")
    *others, last = (f"{schemes[0]}://" for schemes in URL_SCHEMES.values())
    raise UsageError(
        f"Cannot load into {public_url(url)}. A database's URL starts with"
        f" {', '.join(others)} or {last}."
    )


def adapter(url: str) -> type[Connection]:
    return cast("type[Connection]", _implementation(url, "connection"))


def dialect_of(db: Connection) -> LedgerDialect:
    return cast("LedgerDialect", _implementation(db.name, "dialect")(db))


def catalog_of(db: Connection) -> Catalog:
    return cast("Catalog", _implementation(db.name, "catalog")(db))


def rows_of(
    db: Connection, table: Table, key: Sequence[str], scope: Mapping[str, str]
) -> "TableRows":
    return cast("TableRows", _implementation(db.name, "rows")(db, table, key, scope))


def writer_of(rows: "TableRows") -> "RowWriter":
    return cast("RowWriter", _implementation(rows.db.name, "writer")(rows))


def snapshot_of(db: Connection) -> Snapshot:
    return cast("Snapshot", _implementation(db.name, "snapshot")(db))
