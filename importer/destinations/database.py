"""One connection. It needs no polars, so commands that only read the ledger start quickly."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from importer.destinations.address import public_url
from importer.errors import DatabaseError, ImporterError, RefusedError, TimedOutError
from importer.schema import ColumnType, Table, TableColumn

if TYPE_CHECKING:
    from importer.destinations.rows import Rows
    from importer.destinations.snapshot import Snapshot

Params = Sequence[object]


class Grantee(NamedTuple):
    """A role with privileges on some tables. Its name is quoted for SQL."""

    name: str
    privileges: frozenset[str]
    on_all: bool
    by_default: bool
    """They are those that default privileges give it."""


class Database(ABC):
    """Every method raises the errors of `importer.errors`, never the driver's."""

    words: ClassVar[Mapping[str, str]]
    """What the ledger's SQL cannot spell one way: `now`, `share`, `lock`, `search` and types."""
    single_writer: ClassVar[bool] = False
    stamps_rows: ClassVar[bool] = False
    """Each row tells which transaction wrote it, under the word `writer`."""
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
        """The transaction writes the user's rows, and gives way to any other that holds a lock."""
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
    def marks(self, sql: str) -> str:
        """Fixed SQL, with each `?` turned into the driver's mark for a parameter."""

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

    @abstractmethod
    def ledger_prefix(self, schema: str | None) -> str:
        """What stands before a ledger table's name."""

    @abstractmethod
    def ledger_exists(self, schema: str | None) -> bool: ...

    @abstractmethod
    def ledger_setup(self, schema: str | None) -> AbstractContextManager[None]:
        """A transaction that only one process at a time is in, to make the ledger."""

    def has_schema(self, schema: str) -> bool:
        return True

    def ledger_home(self, schema: str | None) -> list[str]:
        """The statements that make the ledger's schema."""
        return []

    def revoke_all(self, kind: str, names: Sequence[str]) -> list[str]:
        """The statements that take from a new TABLE or SCHEMA what it grants by default."""
        return []

    def grantees(self, tables: Sequence[str]) -> list[Grantee]:
        """Those with grants on the tables themselves, but for the owner and this session's role."""
        return []

    def publications(self, table: str) -> list[str]:
        """Those that replicate the table's rows without its DDL, or would once it is created."""
        return []

    def unless_there(self, column: str) -> str:
        """What makes an INSERT do nothing where its key exists."""
        return "ON CONFLICT DO NOTHING"

    def ledger_statement(self, sql: str) -> str:
        """One of the ledger's DDL statements, as this database does it best."""
        return sql

    @abstractmethod
    def resolve(self, name: str) -> str:
        """The `Table.sql` that a user's name for a table stands for, whether or not it exists."""

    def lineage(self, table: str) -> list[str]:
        """A resolved name, with those of the table's ancestors and partitions."""
        return [table]

    @abstractmethod
    def describe(self, name: str) -> Table | None: ...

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

    @abstractmethod
    def rows(self, table: Table, key: Sequence[str], scope: Mapping[str, str]) -> "Rows": ...

    @abstractmethod
    def snapshot(self) -> "Snapshot": ...

    @classmethod
    def files(cls, url: str) -> list[str]:
        """The files on this machine that hold the database, which nothing may overwrite."""
        return []

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def listed(self, names: Sequence[str]) -> str:
        return ", ".join(map(self.quote, names))

    def definitions(self, table: Table) -> str:
        return ", ".join(
            f"{self.quote(column.name)} {column.declared}{'' if column.nullable else ' NOT NULL'}"
            for column in table.columns
        )

    def unique_index(self, table: Table, key: Sequence[str]) -> str:
        """The statement that would give an existing table this key."""
        name = self.quote("_".join([table.name.rpartition(".")[2], *key, "key"]))
        return f"CREATE UNIQUE INDEX {name} ON {table.sql} ({self.listed(key)})"

    def add_column(self, table: Table, column: TableColumn) -> None:
        self.execute(f"ALTER TABLE {table.sql} ADD {self.quote(column.name)} {column.declared}")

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
    def savepoint(
        self, stay: Callable[[], bool] = lambda: False, keep: bool = True
    ) -> Iterator[None]:
        """An error inside takes back only what was done inside. Without `keep`, so does its end.

        If `stay` then holds, the rest of the transaction goes on inside the savepoint.
        """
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
                raise self.lost(error) from error
            raise
        finally:
            self._savepoints -= 1
        if not keep:
            self.execute(f"ROLLBACK TO {name}")
        if not stay():
            self.execute(f"RELEASE {name}")

    @staticmethod
    def lost(error: ImporterError) -> ImporterError:
        """An error that took the whole transaction with it is no longer one row's fault."""
        return DatabaseError(str(error)) if isinstance(error, RefusedError) else error
