"""A connection to a SQLite file. The file keeps its journal mode, and its foreign keys hold."""

import logging
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from importer.destinations.address import check_parameters
from importer.destinations.connection import Connection, Params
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

log = logging.getLogger("importer")
T = TypeVar("T")
ROW_ERRORS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)
LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
BAD_STATEMENT = "no such|has no column|syntax error|too many|too large|mismatch|cannot"
LOCKS = Path("/proc/locks")
CACHE = -24_000
"""KiB: enough for a chunk's pages, so that readers are shut out only while it commits."""
POLL = 0.001
"""Seconds between tries for the write lock. SQLite's own wait sleeps for up to 0.1 s, and would
miss the short gap that another run leaves between two chunks."""
LONG_WAIT = 0.3
"""Seconds after which a wait is logged, and after which a chunk releases its lock again."""
STEPS = 5_000_000
"""Of SQLite's virtual machine, between looks at the clock."""


class SqliteConnection(Connection):
    single_writer = True
    unsupported_floats = ("NaN",)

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

    def translate_error(self, error: sqlite3.Error) -> ImporterError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        # A trigger's functions fail with the same general code as a name that is unknown.
        in_trigger = self.low_priority and code == sqlite3.SQLITE_ERROR
        if code in ROW_ERRORS or (in_trigger and not re.search(BAD_STATEMENT, str(error))):
            return RefusedError(str(error))
        if code == sqlite3.SQLITE_INTERRUPT:
            return (TimedOutError if self.overdue() else TransientError)(f"{self.name}: {error}.")
        return (LockedError if code in LOCKED else DatabaseError)(f"{self.name}: {error}.")

    def _run(self, sql: str, params: Params, finish: Callable[[sqlite3.Cursor], T]) -> T:
        """A statement that finds the file locked has done nothing, and can be tried again."""
        started, asked = time.monotonic(), False
        # While a commit waits for a reader, it shuts out all others.
        max_wait = LONG_WAIT if self.low_priority and sql == "COMMIT" else self.timeout
        while True:
            try:
                return finish(self.driver.execute(sql, params))
            except sqlite3.Error as error:
                waited, translated = time.monotonic() - started, self.translate_error(error)
                if not isinstance(translated, LockedError) or waited > max_wait:
                    raise translated from error
            if waited > LONG_WAIT and not asked:
                asked = True
                for holder in self.lock_holders("", waited)[:1]:
                    log.warning("Waiting for a lock on %s, held by %s.", self.name, holder)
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
            raise self.translate_error(error) from error
        finally:
            self.execute("PRAGMA busy_timeout = 0")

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

    def terminate_transactions(self, tag: str) -> None:
        """A dead process's locks go with it, and a frozen one's cannot be taken."""

    def interrupt(self) -> None:
        self.driver.interrupt()

    def close(self) -> None:
        self.driver.close()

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

    @classmethod
    def files(cls, url: str) -> list[str]:
        path = Path(url.removeprefix("sqlite:///")).resolve()
        return [f"{path}{ending}" for ending in ("", "-journal", "-wal", "-shm")]
