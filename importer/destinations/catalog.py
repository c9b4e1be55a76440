"""Tables: what a name stands for, what a table looks like, and the DDL that changes it."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from importer.destinations.connection import Connection
from importer.errors import UsageError
from importer.schema import ColumnType, Table, TableColumn


class Index(NamedTuple):
    columns: tuple[str | None, ...]
    """None stands for an expression."""
    unique: bool
    where: str | None
    """The condition of a partial index."""
    drop: str
    """How to remove it."""


class Catalog(ABC):
    def __init__(self, db: Connection) -> None:
        self.db = db

    @abstractmethod
    def resolve(self, name: str) -> str:
        """The `Table.sql` that a user's name for a table stands for, whether or not it exists."""

    def lineage(self, table: str) -> list[str]:
        """A resolved name, with those of the table's ancestors and partitions."""
        return [table]

    def publications(self, table: str) -> list[str]:
        """Those that replicate the table's rows without its DDL, or would once it is created."""
        return []

    @abstractmethod
    def describe(self, name: str, views: bool = False) -> Table | None:
        """A view is refused, unless `views` allows it."""

    @abstractmethod
    def indexes(self, table: Table) -> list[Index]: ...

    @abstractmethod
    def declare(self, name: str, type: ColumnType, key: bool = False) -> TableColumn:
        """The column that a new table gets for this type."""

    @abstractmethod
    def create(self, table: Table, key: Sequence[str]) -> None:
        """Create the table. Where it is faster so, the key waits for `add_key`."""

    @abstractmethod
    def add_key(self, name: str, key: Sequence[str]) -> None: ...

    @abstractmethod
    def widen(self, table: Table, column: TableColumn) -> None: ...

    def definitions(self, table: Table) -> str:
        return ", ".join(
            f"{self.db.quote(c.name)} {c.declared}{'' if c.nullable else ' NOT NULL'}"
            for c in table.columns
        )

    def unique_index(self, table: Table, key: Sequence[str]) -> str:
        """The statement that would give an existing table this key."""
        name = self.db.quote("_".join([table.name.rpartition(".")[2], *key, "key"]))
        return f"CREATE UNIQUE INDEX {name} ON {table.sql} ({self.db.listed(key)})"

    def open_index(self, table: Table, key: Sequence[str], end: str) -> str:
        """The statement for an index that finds a key's open version: the one with no `end`."""
        name = self.db.quote(f"{table.name.rpartition('.')[2][:40]}_open_{secrets.token_hex(3)}")
        return (
            f"CREATE UNIQUE INDEX {name} ON {table.sql} ({self.db.listed(key)})"
            f" WHERE {self.db.quote(end)} IS NULL"
        )

    def versioned_ddl(self, table: Table, key: Sequence[str], start: str, end: str) -> list[str]:
        primary = f"PRIMARY KEY ({self.db.listed([*key, start])})"
        create = f"CREATE TABLE {self.new_name(table)} ({self.definitions(table)}, {primary})"
        return [create, self.open_index(table, key, end)]

    def new_name(self, table: Table) -> str:
        """What CREATE TABLE calls it."""
        return table.sql

    def create_versioned(self, table: Table, key: Sequence[str], start: str, end: str) -> None:
        """Create a table that holds several versions of a key, with its indexes."""
        for statement in self.versioned_ddl(table, key, start, end):
            self.db.execute(statement)

    def add_column(self, table: Table, column: TableColumn) -> None:
        self.db.execute(
            f"ALTER TABLE {table.sql} ADD {self.db.quote(column.name)} {column.declared}"
        )


def view(name: str, sql: str, columns: Iterable[TableColumn]) -> Table:
    return Table(name, sql, tuple(columns), unsupported_reason="it is a view.")


def not_a_table(name: str, what: str = "a view") -> UsageError:
    return UsageError(f"{name} is {what}. Name the table that holds its rows with --table.")
