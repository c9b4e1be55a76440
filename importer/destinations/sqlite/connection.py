"""A connection to a SQLite file. The file keeps its journal mode, and its foreign keys hold."""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from importer.destinations.database import Database, Params
from importer.destinations.sqlite import catalog
from importer.errors import (
    DatabaseError,
    ImporterError,
    RefusedError,
    TransientError,
    UnreachableError,
    UsageError,
)
from importer.schema import ColumnType, Table, TableColumn

if TYPE_CHECKING:
    from importer.destinations.rows import Rows
    from importer.destinations.snapshot import Snapshot

ROW_FAULTS = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)
TRANSIENT = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_INTERRUPT)
CACHE = -24_000
"""KiB: enough for a chunk's pages, so that readers are shut out only while it commits."""
FIRST_GAP, GAP, LOOK_EVERY = 0.026, 0.105, 2.0
"""Seconds. A waiting SQLite tries every 25 ms at first, and later every 100 ms."""
POLL = 0.001
"""Seconds between tries for the write lock. SQLite's own wait sleeps for up to 0.1 s, and would
miss the short gap that another run leaves between two chunks."""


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
        self._chunks, self._shared, self._made_way = 0, False, time.monotonic()
        try:
            self.driver = sqlite3.connect(
                # Looking at a database that is not there yet does not create it.
                path if create or path.exists() else ":memory:",
                timeout=timeout,
                isolation_level=None,
                check_same_thread=False,
            )
        except sqlite3.Error as error:
            raise UnreachableError(f"Cannot open {path}: {error}.") from error
        for pragma in ("foreign_keys = ON", f"cache_size = {CACHE}", f"threads = {os.cpu_count()}"):
            self.execute(f"PRAGMA {pragma}")

    def sort(self, error: sqlite3.Error) -> ImporterError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in ROW_FAULTS:
            return RefusedError(str(error))
        kind = TransientError if code in TRANSIENT else DatabaseError
        return kind(f"{self.name}: {error}.")

    def query(self, sql: str, params: Params = ()) -> list[tuple[Any, ...]]:
        try:
            return self.driver.execute(sql, params).fetchall()
        except sqlite3.Error as error:
            raise self.sort(error) from error

    def execute(self, sql: str, params: Params = ()) -> int:
        try:
            return self.driver.execute(sql, params).rowcount
        except sqlite3.Error as error:
            raise self.sort(error) from error

    def script(self, sql: str) -> None:
        try:
            self.driver.executescript(sql)
        except sqlite3.Error as error:
            raise self.sort(error) from error

    def marks(self, sql: str) -> str:
        return sql

    def _make_way(self) -> None:
        """Leave the file free for long enough that another program's next try finds it so.

        That costs time, so it is done between all chunks only once another writer has been seen.
        """
        since = time.monotonic() - self._made_way
        if self._chunks == 1:
            gap = FIRST_GAP
        elif self._chunks and since > (GAP if self._shared else LOOK_EVERY):
            gap = GAP
        else:
            return
        before = self.query("PRAGMA data_version")
        time.sleep(gap)
        self._shared |= self.query("PRAGMA data_version") != before
        self._made_way = time.monotonic()

    def begin(self, write: bool, long: bool, tag: str) -> None:
        if not write:
            self.execute("BEGIN")
            return
        chunk = tag.partition(":")[2].rstrip(":").isdigit()
        if chunk:
            self._make_way()
        deadline = time.monotonic() + self.timeout
        self.execute("PRAGMA busy_timeout = 0")
        try:
            while True:
                time.sleep(POLL)
                try:
                    self.execute("BEGIN IMMEDIATE")
                    self._chunks += chunk
                    return
                except TransientError:
                    if time.monotonic() > deadline:
                        raise
        finally:
            self.execute(f"PRAGMA busy_timeout = {int(self.timeout * 1000)}")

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
