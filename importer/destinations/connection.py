"""One connection: statements, transactions, savepoints and errors.

It needs no polars, so commands that only read the ledger start quickly.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

from importer.destinations.address import public_url
from importer.errors import DatabaseError, ImporterError, RefusedError, TimedOutError

Params = Sequence[object]


class Connection(ABC):
    """Every method raises the errors of `importer.errors`, never the driver's."""

    single_writer: ClassVar[bool] = False
    has_xmin: ClassVar[bool] = False
    """Each row tells which transaction wrote it."""
    max_key_bytes: ClassVar[int | None] = None
    """The most bytes that a key's index can hold."""
    unsupported_floats: ClassVar[tuple[str, ...]] = ()
    """The floats that it cannot store."""
    max_value_bytes: int | None = None
    """The most bytes that one statement can carry."""
    unicode = True
    """Its encoding has every character."""

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        """`timeout` bounds connecting, waiting for a lock, and each statement of a chunk."""
        self.name = public_url(url)
        self.timeout = timeout
        self.in_transaction = False
        self.low_priority = False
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

    def unsupported_characters(self, characters: Collection[str]) -> set[str]:
        """Those of the characters that the database's encoding does not have."""
        return set()

    @abstractmethod
    def terminate_transactions(self, tag: str) -> None:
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
        low_priority: bool = False,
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
            self.in_transaction, self.low_priority = True, low_priority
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
            self.in_transaction = self.low_priority = False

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
