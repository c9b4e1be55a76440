"""What the ledger's SQL cannot spell one way on every database."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from importer.destinations.connection import Connection


class Grantee(NamedTuple):
    """A role with privileges on some tables. Its name is quoted for SQL."""

    name: str
    privileges: frozenset[str]
    on_all: bool
    by_default: bool
    """They are those that default privileges give it."""


class LedgerDialect(ABC):
    now: str
    """SQL for the server's clock, in seconds since 1970."""
    share, lock = "FOR SHARE", "FOR UPDATE"
    search = "INSTR"
    name, text, blob = "TEXT", "TEXT", "BLOB"
    options = ""
    """What follows a CREATE TABLE."""

    def __init__(self, db: Connection) -> None:
        self.db = db

    def fragments(self) -> dict[str, str]:
        """What `{now}`, `{share}` and the like stand for in the ledger's SQL."""
        names = ("now", "share", "lock", "search", "name", "text", "blob", "options")
        return {name: getattr(self, name) for name in names}

    def placeholders(self, sql: str) -> str:
        """Fixed SQL, with each `?` turned into the driver's placeholder."""
        return sql

    def prefix(self, schema: str | None) -> str:
        """What stands before a ledger table's name."""
        return f"{self.db.quote(schema)}." if schema else ""

    @abstractmethod
    def location(self, schema: str | None) -> list[str]:
        """What tells this ledger from another. Not its URL, which differs between machines."""

    @abstractmethod
    def exists(self, schema: str | None) -> bool: ...

    @abstractmethod
    def migrating(self, schema: str | None) -> AbstractContextManager[None]:
        """A transaction that only one process at a time is in, to make the ledger."""

    def has_schema(self, schema: str) -> bool:
        return True

    def create_schema(self, schema: str | None) -> list[str]:
        """The statements that make the ledger's schema."""
        return []

    def revoke_all(self, kind: str, names: Sequence[str]) -> list[str]:
        """The statements that take from a new TABLE or SCHEMA what it grants by default."""
        return []

    def grantees(self, tables: Sequence[str]) -> list[Grantee]:
        """Those with grants on the tables themselves, but for the owner and this session's role."""
        return []

    def ignore_duplicate(self, column: str) -> str:
        """What makes an INSERT do nothing where its key exists."""
        return "ON CONFLICT DO NOTHING"

    def adapt_ddl(self, sql: str) -> str:
        """One of the ledger's DDL statements, as this database does it best."""
        return sql
