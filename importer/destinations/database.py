"""One connection: statements, transactions, savepoints and errors.

It needs no polars, so commands that only read the ledger start quickly.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar

from importer import destinations
from importer.destinations.address import public_url
from importer.errors import DatabaseError, ImporterError, RefusedError, TimedOutError
from importer.schema import ColumnType, Table, TableColumn

if TYPE_CHECKING:
    from importer.destinations.dialect import Grantee
    from importer.destinations.rows import Rows
    from importer.destinations.snapshot import Snapshot

Params = Sequence[object]


class Database(ABC):
    """Every method raises the errors of `importer.errors`, never the driver's."""

    single_writer: ClassVar[bool] = False
    stamps_rows: ClassVar[bool] = False
    """Each row tells which transaction wrote it."""
    key_size: ClassVar[int | None] = None
    """The most bytes that a key's index can hold."""
    lacks: ClassVar[tuple[str, ...]] = ()
    """The floats that it cannot store."""
    blob_size: int | None = None
    """The most bytes that one statement can carry."""
    unicode = True
    """Its encoding has every character."""

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        """`timeout` bounds connecting, waiting for a lock, and each statement of a chunk."""
        self.name = public_url(url)
        self.timeout = timeout
        self.in_transaction = False
        self.yielding = False
        """The transaction writes the user's rows, and fails rather than wait for a lock."""
        self._savepoints = 0
        self._deadline: float | None = None

    @abstractmethod
    def query(self, sql: str, params: Params = ()) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def execute(self, sql: str, params: Params = ()) -> int:
        """Run one statement, and count the rows that it matched."""

    def script(self, sql: str) -> None:
        """Run a user's statements, outside any transaction."""
        self.execute(sql)

    @abstractmethod
    def begin(self, write: bool, seconds: float | None, tag: str) -> None:
        """`seconds` is the limit on each statement's time."""

    def lock_holders(self, table: str, since: float) -> list[str]:
        """Who may have had rows of the table locked for so many seconds, if the server tells."""
        return []

    def table_lock_holders(self, table: str) -> list[str] | None:
        """Who keeps one of our sessions waiting for the whole table. None if none is waiting."""
        return None

    def lacking(self, characters: Collection[str]) -> set[str]:
        """Those of the characters that the database's encoding does not have."""
        return set()

    @abstractmethod
    def evict(self, tag: str) -> None:
        """End the transactions whose tag starts so: a dead or frozen process left them open."""

    @abstractmethod
    def interrupt(self) -> None:
        """Stop the running statement, from another thread."""

    @abstractmethod
    def close(self) -> None: ...

    @classmethod
    def files(cls, url: str) -> list[str]:
        """The files on this machine that hold the database, which nothing may overwrite."""
        return []

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def listed(self, names: Sequence[str]) -> str:
        return ", ".join(map(self.quote, names))

    @contextmanager
    def transaction(
        self,
        *,
        write: bool = True,
        long: bool = False,
        tag: str = "",
        yielding: bool = False,
        limit: float | None = None,
    ) -> Iterator[None]:
        """Commit on leaving; inside another transaction, just join it.

        `long` lifts the limit on a statement's time, and `limit` bounds the whole transaction's.
        A chunk's `tag` is `RUN:NUMBER:`.
        """
        if self.in_transaction:
            yield
            return
        try:
            self.in_transaction, self.yielding = True, yielding
            self.begin(write, None if long else min(limit or self.timeout, self.timeout), tag)
            self._deadline = limit and time.monotonic() + limit
            yield
            self._deadline = None
            self.execute("COMMIT")
        except BaseException:
            self._deadline = None
            with suppress(ImporterError):
                self.execute("ROLLBACK")
            raise
        finally:
            self.in_transaction = self.yielding = False

    def overdue(self) -> bool:
        return self._deadline is not None and time.monotonic() > self._deadline

    def check_deadline(self) -> None:
        if self.overdue():
            raise TimedOutError(f"{self.name}: a transaction took too long.")

    @contextmanager
    def savepoint(self, keep: bool = True) -> Iterator[None]:
        """An error inside rolls back what was done inside. Without `keep`, so does its end."""
        self.check_deadline()
        self._savepoints += 1
        name = f"SAVEPOINT attempt{self._savepoints}"  # In MySQL, one of the same name replaces it.
        try:
            self.execute(name)
            yield
        except ImporterError as error:
            try:
                self.execute(f"ROLLBACK TO {name}")
                self.execute(f"RELEASE {name}")
            except ImporterError:
                raise self.transaction_lost(error) from error
            raise
        finally:
            self._savepoints -= 1
        if not keep:
            self.execute(f"ROLLBACK TO {name}")
        self.execute(f"RELEASE {name}")

    @staticmethod
    def transaction_lost(error: ImporterError) -> ImporterError:
        """An error that took the whole transaction with it is no longer a row error."""
        return DatabaseError(str(error)) if isinstance(error, RefusedError) else error

    # Forwarded.

    @property
    def words(self) -> Mapping[str, str]:
        return destinations.dialect_of(self).fragments()

    def marks(self, sql: str) -> str:
        return destinations.dialect_of(self).placeholders(sql)

    def ledger_prefix(self, schema: str | None) -> str:
        return destinations.dialect_of(self).prefix(schema)

    def ledger_exists(self, schema: str | None) -> bool:
        return destinations.dialect_of(self).exists(schema)

    def ledger_setup(self, schema: str | None) -> AbstractContextManager[None]:
        return destinations.dialect_of(self).migrating(schema)

    def has_schema(self, schema: str) -> bool:
        return destinations.dialect_of(self).has_schema(schema)

    def ledger_home(self, schema: str | None) -> list[str]:
        return destinations.dialect_of(self).create_schema(schema)

    def revoke_all(self, kind: str, names: Sequence[str]) -> list[str]:
        return destinations.dialect_of(self).revoke_all(kind, names)

    def grantees(self, tables: Sequence[str]) -> list["Grantee"]:
        return destinations.dialect_of(self).grantees(tables)

    def publications(self, table: str) -> list[str]:
        return destinations.catalog_of(self).publications(table)

    def unless_there(self, column: str) -> str:
        return destinations.dialect_of(self).ignore_duplicate(column)

    def ledger_statement(self, sql: str) -> str:
        return destinations.dialect_of(self).adapt_ddl(sql)

    def resolve(self, name: str) -> str:
        return destinations.catalog_of(self).resolve(name)

    def lineage(self, table: str) -> list[str]:
        return destinations.catalog_of(self).lineage(table)

    def describe(self, name: str) -> Table | None:
        return destinations.catalog_of(self).describe(name)

    def declare(self, name: str, type: ColumnType, key: bool = False) -> TableColumn:
        return destinations.catalog_of(self).declare(name, type, key)

    def create(self, table: Table, key: Sequence[str]) -> None:
        return destinations.catalog_of(self).create(table, key)

    def add_key(self, name: str, key: Sequence[str]) -> None:
        return destinations.catalog_of(self).add_key(name, key)

    def widen(self, table: Table, column: TableColumn) -> None:
        return destinations.catalog_of(self).widen(table, column)

    def rows(self, table: Table, key: Sequence[str], scope: Mapping[str, str]) -> "Rows":
        return destinations.rows_of(self, table, key, scope)

    def snapshot(self) -> "Snapshot":
        return destinations.snapshot_of(
            self,
        )

    def definitions(self, table: Table) -> str:
        return destinations.catalog_of(self).definitions(table)

    def unique_index(self, table: Table, key: Sequence[str]) -> str:
        return destinations.catalog_of(self).unique_index(table, key)

    def add_column(self, table: Table, column: TableColumn) -> None:
        return destinations.catalog_of(self).add_column(table, column)
