"""A connection to PostgreSQL. It keeps no session state, so a transaction pooler can carry it."""

import math
import re
import select
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import psycopg
from msgspec.structs import replace
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo, TransactionStatus

from importer.destinations.address import check_parameters
from importer.destinations.database import Database, Grantee, Params
from importer.destinations.postgres import catalog, grants, locks, partitions, publications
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

# Prefixes of SQLSTATE codes.
ROW_FAULTS = ("22", "23", "44", "54000")
LOCKED = ("40P01", "55P03")
TRANSIENT = ("40", "53200")
SERVER_FAULTS = ("08", "25", "40", "53", "55P03", "57", "58", "XX")
UNREACHABLE = ("08", "57P", "53300", "25P03", "25006")

YIELD_AFTER = 50
"""Milliseconds. The server ends a deadlock by failing whoever has waited for `deadlock_timeout`, a
second by default. So a transaction that never waits long is never part of one."""

# Each transaction sets these, so that no setting of the server, database or role changes a value or
# drops a row. Like pg_dump it leaves lc_monetary, which decides what a stored `money` is worth.
SETTINGS = {
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": 1,
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "xmloption": "content",
    "gin_fuzzy_search_limit": 0,
    "synchronize_seqscans": "off",
    "jit": "off",
    "max_parallel_workers_per_gather": 0,
}


def quoted(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def is_row_fault(code: str, message: str, context: str) -> bool:
    """Whether an error is about the row being written. Whatever a trigger raises is."""
    if re.match(r"PL/pgSQL.*\(.*\b(RAISE|ASSERT)$", context.partition("\n")[0]):
        return True
    in_function = re.search(r"(?m)^(PL/.*\(|SQL function )", context)
    if in_function and not code.startswith(SERVER_FAULTS):
        return True
    return code.startswith(ROW_FAULTS) or "violates row-level security" in message


def without_value(message: str) -> str:
    """A message without the value that it quotes, so that equal causes group together."""
    return re.sub(r'(?s): ".*"$', "", message)


class Connection(Database):
    words = MappingProxyType(
        {
            "now": "CAST(extract(epoch FROM clock_timestamp()) AS float8)",
            "share": "FOR SHARE",
            "lock": "FOR UPDATE",
            "search": "pg_catalog.position",
            "writer": "xmin::text",
            "name": "text",
            "text": "text",
            "blob": "bytea",
            "options": "",
        }
    )
    stamps_rows = True
    key_size = 2600

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        super().__init__(url, timeout, create)
        self.again = partial(Connection, url, timeout, create)
        self.read_only = False
        given: dict[str, Any] = {"malformed": "@"}
        with suppress(psycopg.Error):  # Its message could quote the password.
            given = conninfo_to_dict("postgresql://" + url.partition("://")[2])
        if "malformed" in given:
            known = [option.keyword.decode() for option in Conninfo.get_defaults()]
            check_parameters(url.replace("ssl=true", "sslmode=require"), known)  # As libpq does.
        if any("@" in str(given.get(part)) for part in ("malformed", "host", "port", "dbname")):
            raise UsageError(
                f"The URL of {self.name} is malformed. In a password, write @ as %40, / as %2F"
                " and % as %25."
            )
        seconds = math.ceil(timeout)
        self._parameters: dict[str, Any] = {
            "connect_timeout": seconds,
            "keepalives_idle": seconds,
            "tcp_user_timeout": seconds * 1000,
            "fallback_application_name": "importer",
            **given,
            "client_encoding": "UTF8",
        }
        self.driver = self._connect()
        self._version = self.driver.info.server_version
        self.unicode = self.driver.info.parameter_status("server_encoding") in ("UTF8", "SQL_ASCII")
        self._has: dict[str, bool] = {}

    def _connect(self, previous: psycopg.Connection | None = None) -> psycopg.Connection:
        try:
            return psycopg.Connection.connect(
                **self._parameters,
                context=previous,
                autocommit=True,
                prepare_threshold=None,
                cursor_factory=psycopg.RawCursor,
            )
        except psycopg.Error as error:
            cause = str(error).splitlines()[0].rpartition("failed: ")[2].replace("FATAL:  ", "")
            raise UnreachableError(f"Cannot connect to {self.name}: {cause}.") from None

    def _reconnect_if_dropped(self) -> None:
        """Between transactions a server speaks only to hang up, as under idle_session_timeout."""
        if self.driver.pgconn.transaction_status != TransactionStatus.IDLE:
            return
        socket = select.poll()
        socket.register(self.driver, select.POLLIN)
        if socket.poll(0):
            with closing(self.driver) as dropped:
                self.driver = self._connect(dropped)

    @contextmanager
    def sorted_errors(self) -> Iterator[None]:
        self._reconnect_if_dropped()
        try:
            yield
        except psycopg.Error as error:
            raise self._sort(error) from error

    def _sort(self, error: psycopg.Error) -> ImporterError:
        code = error.sqlstate or ""
        message = error.diag.message_primary or str(error).partition("\n")[0]
        return self.error(code, message, error.diag.context or "", error.diag.column_name)

    def error(self, code: str, message: str, context: str, column: str | None) -> ImporterError:
        if self.read_only and code == "25006":  # Otherwise it means a failover to a standby.
            return DatabaseError(f"{self.name}: {message}.")
        if not self.driver.closed and is_row_fault(code, message, context):
            return RefusedError(without_value(message), column)
        if self.driver.closed or code.startswith(UNREACHABLE):
            return UnreachableError(f"Lost the connection to {self.name}: {message}.")
        if code in LOCKED:
            return LockedError(f"{self.name}: {message}.")
        if code == "57014":
            return TimedOutError(f"{self.name}: {message}.")
        kind = TransientError if code.startswith(TRANSIENT) else DatabaseError
        return kind(f"{self.name}: {message}.")

    def query(self, sql: str, params: Params = ()) -> list[tuple[Any, ...]]:
        self.check_deadline()
        with self.sorted_errors():
            cursor = self.driver.execute(sql.encode(), params or None, binary=True)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def execute(self, sql: str, params: Params = ()) -> int:
        with self.sorted_errors():
            return self.driver.execute(sql.encode(), params or None).rowcount

    def marks(self, sql: str) -> str:
        numbers = count(1)
        return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)

    def _set_local(self, seconds: float | None, **extra: object) -> str:
        limit = math.ceil(self.timeout * 1000)
        settings = {
            "statement_timeout": math.ceil((seconds or 0) * 1000),
            "lock_timeout": YIELD_AFTER if self.yielding else limit,
            "idle_in_transaction_session_timeout": 5 * limit if seconds else 0,
            **({"transaction_timeout": 0} if self._version >= 170000 else {}),
            **SETTINGS,
            **extra,
        }
        return "; ".join(f"SET LOCAL {name} = {value}" for name, value in settings.items())

    def begin(self, write: bool, seconds: float | None, tag: str) -> None:
        # A join to staged rows must never scan the whole table, and deferred constraints must
        # fail at once, while the row at fault is known.
        settings = self._set_local(
            seconds,
            work_mem=32768,
            enable_hashjoin="off",
            enable_mergejoin="off",
            application_name=quoted(f"importer {tag}".strip()),
        )
        self.execute(
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}; SET CONSTRAINTS ALL IMMEDIATE"
        )

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """A transaction that sees one moment for as long as it takes, and cannot write."""
        self.read_only = True
        settings = self._set_local(None, cursor_tuple_fraction=1)
        self.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {settings}")
        try:
            yield
        finally:
            self.read_only = False
            with suppress(ImporterError):
                self.execute("ROLLBACK")

    def lock_holders(self, table: str, since: float) -> list[str]:
        return locks.holders(self, table, since)

    def table_lock_holders(self, table: str) -> list[str] | None:
        return locks.table_holders(self, table)

    def lacking(self, characters: Collection[str]) -> set[str]:
        for character in set(characters) - self._has.keys():
            self._has[character] = False
            with suppress(RefusedError), self.transaction(write=False), self.savepoint():
                self._has[character] = self.query("SELECT $1::text", [character]) == [(character,)]
        return {character for character in characters if not self._has[character]}

    def evict(self, tag: str) -> None:
        self.query(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
            " AND usename = current_user AND starts_with(application_name, $1)",
            [f"importer {tag}"],
        )

    def interrupt(self) -> None:
        with suppress(psycopg.Error):
            self.driver.cancel_safe(timeout=self.timeout)

    def close(self) -> None:
        self.driver.close()

    def ledger_prefix(self, schema: str | None) -> str:
        return f"{self.quote(schema)}." if schema else ""

    def ledger_exists(self, schema: str | None) -> bool:
        name = f"{self.ledger_prefix(schema)}_importer_format"
        return bool(self.query("SELECT to_regclass($1) IS NOT NULL", [name])[0][0])

    def has_schema(self, schema: str) -> bool:
        return bool(self.query("SELECT 1 FROM pg_namespace WHERE nspname = $1", [schema]))

    def ledger_home(self, schema: str | None) -> list[str]:
        return [f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}"] if schema else []

    def revoke_all(self, kind: str, names: Sequence[str]) -> list[str]:
        return [grants.revoke_all(kind, list(map(quoted, names)))] if names else []

    def grantees(self, tables: Sequence[str]) -> list[Grantee]:
        return grants.grantees(self, tables)

    def publications(self, table: str) -> list[str]:
        return publications.covering(self, table, self._version)

    def ledger_statement(self, sql: str) -> str:
        # The blobs are compressed already, and the server would spend its time trying again.
        blobs = [f"ALTER {name} SET STORAGE EXTERNAL" for name in re.findall(r"(\w+) bytea", sql)]
        table = re.match(r"CREATE TABLE IF NOT EXISTS (.*) \(\n", sql)
        return f"{sql};\nALTER TABLE {table[1]} {', '.join(blobs)}" if table and blobs else sql

    @contextmanager
    def ledger_setup(self, schema: str | None) -> Iterator[None]:
        with self.transaction(long=True):
            self.query("SELECT pg_advisory_xact_lock(hashtext('_importer_format'))::text")
            # Only a new lock on a relation makes this backend see what the one before it created.
            self.query("SELECT count(*) FROM pg_namespace")
            yield

    def resolve(self, name: str) -> str:
        return catalog.resolve(self, name)

    def lineage(self, table: str) -> list[str]:
        return partitions.lineage(self, table)

    def describe(self, name: str) -> Table | None:
        return catalog.describe(self, name)

    def result(self, sql: str) -> list[tuple[str, ColumnType]]:
        """The names and types of a query's columns. The binary protocol takes one statement."""
        with self.sorted_errors():
            found = self.driver.execute(sql.encode(), binary=True).pgresult
        assert found
        numbers = range(found.nfields)
        types = catalog.types(self, [(found.ftype(n), found.fmod(n)) for n in numbers])
        return [((found.fname(n) or b"").decode(), types[n]) for n in numbers]

    def declare(self, name: str, type: ColumnType, key: bool = False) -> TableColumn:
        return replace(catalog.declare(name, type), nullable=not key)

    def create(self, table: Table, key: Sequence[str]) -> None:
        # With room for a second version of each row on its page, updates leave the indexes alone:
        # a night that changes every row is three times as fast to write.
        room = " WITH (fillfactor = 50)" if key else ""
        self.execute(f"CREATE TABLE {table.sql} ({self.definitions(table)}){room}")
        # Once published, a table with no key would refuse updates and deletes.
        self.execute(f"ALTER TABLE {table.sql} REPLICA IDENTITY FULL")

    def add_key(self, name: str, key: Sequence[str]) -> None:
        self.execute("SET LOCAL maintenance_work_mem = '256MB'")
        self.execute(
            f"ALTER TABLE {self.resolve(name)} ADD PRIMARY KEY ({self.listed(key)}),"
            " REPLICA IDENTITY DEFAULT"
        )

    def widen(self, table: Table, column: TableColumn) -> None:
        name = self.quote(column.name)
        self.execute(f"ALTER TABLE {table.sql} ALTER {name} TYPE {column.declared}")

    def rows(self, table: Table, key: Sequence[str], scope: Mapping[str, str]) -> "Rows":
        from importer.destinations.postgres.rows import PostgresRows

        return PostgresRows(self, table, key, scope)

    def snapshot(self) -> "Snapshot":
        from importer.destinations.postgres.snapshot import PostgresSnapshot

        return PostgresSnapshot(self)
