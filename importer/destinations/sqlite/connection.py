"""A connection to a SQLite file. The file keeps its journal mode, and its foreign keys hold."""

import logging
import os
import re
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from importer.destinations.address import check_parameters
from importer.destinations.database import Database, Params
from importer.destinations.sqlite import catalog
from importer.errors import (
    DatabaseError,
    ImporterError,
    LockedError,
    RefusedError,
    TimedOutError,
    TransientError,
    UnreachableError,
    UsageError,
)
from importer.schema import ColumnType, Table, TableColumn

if TYPE_CHECKING:
    from importer.destinations.rows import Rows
    from importer.destinations.snapshot import Snapshot

log = logging.getLogger("importer")
T = TypeVar("T")
ROW_FAULTS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)
LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
BAD_STATEMENT = "no such|has no column|syntax error|too many|too large|mismatch|cannot"
LOCKS = Path("/proc/locks")
CACHE = -24_000
"""KiB: enough for a chunk's pages, so that readers are shut out only while it commits."""
POLL = 0.001
"""Seconds between tries for the write lock. SQLite's own wait sleeps for up to 0.1 s, and would
miss the short gap that another run leaves between two chunks."""
NOTICEABLE = 0.3
"""Seconds of waiting after which it is said, and after which a chunk gives its lock up again."""
STEPS = 5_000_000
"""Of SQLite's virtual machine, between looks at the clock."""


class Connection(Database):
    words = MappingProxyType(
        {
            "now": "((julianday('now') - 2440587.5) * 86400)",
            "share": "",
            "lock": "",
            "search": "instr",
            "name": "TEXT",
            "text": "TEXT",
            "blob": "BLOB",
            "options": "",
        }
    )
    single_writer = True
    lacks = ("NaN",)

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        super().__init__(url, timeout, create)
        if not url.startswith("sqlite:///") or url.endswith(("/", ":memory:")):
            raise UsageError(f"{url} names no file. Write it as sqlite:///prices.db.")
        path = Path(url.removeprefix("sqlite:///"))
        if not path.exists():
            check_parameters(url, ())
        try:
            self.driver = sqlite3.connect(
                # Looking at a database that is not there yet does not create it.
                path if create or path.exists() else ":memory:",
                timeout=0,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise UnreachableError(f"Cannot open {path}: {error}.") from error
        self.driver.set_progress_handler(self.overdue, STEPS)
        for pragma in ("foreign_keys = ON", f"cache_size = {CACHE}", f"threads = {os.cpu_count()}"):
            self.execute(f"PRAGMA {pragma}")

    def sort(self, error: sqlite3.Error) -> ImporterError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        # A trigger's functions fail with the same general code as a name that is unknown.
        in_trigger = self.yielding and code == sqlite3.SQLITE_ERROR
        if code in ROW_FAULTS or (in_trigger and not re.search(BAD_STATEMENT, str(error))):
            return RefusedError(str(error))
        if code == sqlite3.SQLITE_INTERRUPT:
            return (TimedOutError if self.overdue() else TransientError)(f"{self.name}: {error}.")
        return (LockedError if code in LOCKED else DatabaseError)(f"{self.name}: {error}.")

    def _run(self, sql: str, params: Params, finish: Callable[[sqlite3.Cursor], T]) -> T:
        """A statement that finds the file locked has done nothing, and can be tried again."""
        started, said = time.monotonic(), False
        # While a commit waits for a reader, it shuts out all others.
        patience = NOTICEABLE if self.yielding and sql == "COMMIT" else self.timeout
        while True:
            try:
                return finish(self.driver.execute(sql, params))
            except sqlite3.Error as error:
                waited, fault = time.monotonic() - started, self.sort(error)
                if not isinstance(fault, LockedError) or waited > patience:
                    raise fault from error
            if waited > NOTICEABLE and not said and (holders := self.lock_holders("", waited)):
                log.warning("Waiting for a lock on %s, held by %s.", self.name, holders[0])
                said = True
            time.sleep(POLL)

    def query(self, sql: str, params: Params = ()) -> list[tuple[Any, ...]]:
        return self._run(sql, params, sqlite3.Cursor.fetchall)

    def execute(self, sql: str, params: Params = ()) -> int:
        return self._run(sql, params, lambda cursor: cursor.rowcount)

    def script(self, sql: str) -> None:
        self.execute(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")
        try:
            self.driver.executescript(sql)
        except sqlite3.Error as error:
            raise self.sort(error) from error
        finally:
            self.execute("PRAGMA busy_timeout = 0")

    def marks(self, sql: str) -> str:
        return sql

    def begin(self, write: bool, seconds: float | None, tag: str) -> None:
        if write:
            time.sleep(POLL)  # Another run that is waiting for the file gets its chance.
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def lock_holders(self, table: str, since: float) -> list[str]:
        """The other processes that Linux lists with a lock on the file, writers first."""
        with suppress(OSError):
            files = [Path(name) for name in self.files(self.name)]
            inodes = "|".join(str(file.stat().st_ino) for file in files if file.exists())
            locks = re.findall(rf"(WRITE|READ) (\d+) \S+:({inodes}) ", LOCKS.read_text())
            writers = [pid for kind, pid, _ in locks if kind == "WRITE"]
            pids = dict.fromkeys(writers or [pid for _, pid, _ in locks])
            return [f"process {pid}" for pid in pids if int(pid) != os.getpid()]
        return []

    def evict(self, tag: str) -> None:
        """A dead process's locks go with it, and a frozen one's cannot be taken."""

    def interrupt(self) -> None:
        self.driver.interrupt()

    def close(self) -> None:
        self.driver.close()

    def ledger_prefix(self, schema: str | None) -> str:
        return ""

    def ledger_exists(self, schema: str | None) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = '_importer_format'"))

    def ledger_setup(self, schema: str | None) -> AbstractContextManager[None]:
        return self.transaction()

    def resolve(self, name: str) -> str:
        # Names are blind to the case of ASCII letters only.
        return self.quote(name.removeprefix("main.").encode().lower().decode())

    def describe(self, name: str) -> Table | None:
        return catalog.describe(self, name)

    def declare(self, name: str, type: ColumnType, key: bool = False) -> TableColumn:
        return replace(catalog.declare(name, type), nullable=not key)

    def create(self, table: Table, key: Sequence[str]) -> None:
        name = self.quote(table.name.removeprefix("main."))
        self.execute(f"CREATE TABLE {name} ({self.definitions(table)})")

    def add_key(self, name: str, key: Sequence[str]) -> None:
        index = f"{name}_key"
        if self.query("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", [index]):
            index += secrets.token_hex(3)
        table = self.resolve(name)
        self.execute("PRAGMA cache_size = -2000")  # Small batches let several threads sort.
        self.execute(f"CREATE UNIQUE INDEX {self.quote(index)} ON {table} ({self.listed(key)})")
        self.execute(f"PRAGMA cache_size = {CACHE}")

    def widen(self, table: Table, column: TableColumn) -> None:
        catalog.redeclare(self, table, column)

    @contextmanager
    def temporary(self, kind: str, definitions: Sequence[str]) -> Iterator[None]:
        """Tables or triggers, named _importer_0 and so on, that only this connection sees."""
        for number, definition in enumerate(definitions):
            self.execute(f"CREATE TEMP {kind} _importer_{number} {definition}")
        try:
            yield
        finally:
            for number in range(len(definitions)):
                self.execute(f"DROP {kind} IF EXISTS temp._importer_{number}")

    def rows(self, table: Table, key: Sequence[str], scope: Mapping[str, str]) -> "Rows":
        from importer.destinations.sqlite.rows import SqliteRows

        return SqliteRows(self, table, key, scope)

    def snapshot(self) -> "Snapshot":
        from importer.destinations.sqlite.snapshot import SqliteSnapshot

        return SqliteSnapshot(self)

    @classmethod
    def files(cls, url: str) -> list[str]:
        path = Path(url.removeprefix("sqlite:///")).resolve()
        return [f"{path}{ending}" for ending in ("", "-journal", "-wal", "-shm")]
