"""A connection to PostgreSQL. It keeps no session state, so a transaction pooler can carry it."""

import math
import re
import select
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo, TransactionStatus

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

# Prefixes of SQLSTATE codes.
ROW_ERRORS = ("22", "23", "44", "54000")
ERRORS = {
    ("40P01", "55P03"): LockedError,
    ("57014",): TimedOutError,
    ("40", "53200"): TransientError,
}
SERVER_ERRORS = ("08", "25", "40", "53", "55P03", "57", "58", "XX")
UNREACHABLE = ("08", "57P", "53300", "25P03", "25006")

SHORT_LOCK_TIMEOUT = 50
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

# The sessions that a run waits for. Their statements may hold secrets, and are left out.
SESSION = """concat('process ', a.pid, ' (', concat_ws(', ', 'user ' || a.usename,
  nullif(a.application_name, ''), a.state), ')')"""

# Whoever locks a row also holds a lock on its table. A foreign key may lead to another's.
HOLDERS = f"""
SELECT {SESSION} FROM pg_stat_activity a
WHERE a.pid <> pg_backend_pid() AND NOT starts_with(a.application_name, 'importer')
  AND coalesce(a.xact_start <= clock_timestamp() - $2 * interval '1 second', true)
  AND a.datname = current_database() AND a.pid IN (
    SELECT pid FROM pg_locks WHERE granted AND mode <> 'AccessShareLock' AND relation IN (
      SELECT to_regclass($1) UNION SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_constraint
      WHERE contype = 'f' AND to_regclass($1) IN (conrelid, confrelid)))
ORDER BY a.xact_start LIMIT 3
"""

TABLE_HOLDERS = f"""
SELECT DISTINCT {SESSION} FROM pg_stat_activity w, pg_stat_activity a
WHERE w.wait_event = 'relation' AND starts_with(w.application_name, 'importer')
  AND a.pid = ANY (pg_blocking_pids(w.pid)) AND w.pid IN (
    SELECT pid FROM pg_locks WHERE NOT granted AND relation = to_regclass($1))
LIMIT 3
"""


def quoted(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def is_row_error(code: str, message: str, context: str) -> bool:
    """Whether an error is about the row being written. Whatever a trigger raises is."""
    if re.match(r"PL/pgSQL.*\(.*\b(RAISE|ASSERT)$", context.partition("\n")[0]):
        return True
    in_function = re.search(r"(?m)^(PL/.*\(|SQL function )", context)
    if in_function and not code.startswith(SERVER_ERRORS):
        return True
    return code.startswith(ROW_ERRORS) or "violates row-level security" in message


def without_value(message: str) -> str:
    """A message without the value that it quotes, so that equal causes group together."""
    return re.sub(r'(?s): ".*"$', "", message)


class PostgresConnection(Connection):
    has_xmin = True
    max_key_bytes = 2600

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        super().__init__(url, timeout, create)
        self.open_another = partial(PostgresConnection, url, timeout, create)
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
        self.version = self.driver.info.server_version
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
        """Between transactions a server writes only to hang up, as under idle_session_timeout."""
        if self.driver.pgconn.transaction_status != TransactionStatus.IDLE:
            return
        socket = select.poll()
        socket.register(self.driver, select.POLLIN)
        if socket.poll(0):
            with closing(self.driver) as dropped:
                self.driver = self._connect(dropped)

    @contextmanager
    def translating_errors(self) -> Iterator[None]:
        self._reconnect_if_dropped()
        try:
            yield
        except psycopg.Error as error:
            code, diag = error.sqlstate or "", error.diag
            message = diag.message_primary or str(error).partition("\n")[0]
            raise self.error_from(code, message, diag.context or "", diag.column_name) from error

    def error_from(
        self, code: str, message: str, context: str, column: str | None
    ) -> ImporterError:
        if self.read_only and code == "25006":  # Otherwise it means a failover to a standby.
            return DatabaseError(f"{self.name}: {message}.")
        if not self.driver.closed and is_row_error(code, message, context):
            return RefusedError(without_value(message), column)
        if self.driver.closed or code.startswith(UNREACHABLE):
            return UnreachableError(f"Lost the connection to {self.name}: {message}.")
        kind = next((k for codes, k in ERRORS.items() if code.startswith(codes)), DatabaseError)
        return kind(f"{self.name}: {message}.")

    def query(self, sql: str, params: Params = ()) -> list[tuple[Any, ...]]:
        self.check_deadline()
        with self.translating_errors():
            cursor = self.driver.execute(sql.encode(), params or None, binary=True)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def execute(self, sql: str, params: Params = ()) -> int:
        with self.translating_errors():
            return self.driver.execute(sql.encode(), params or None).rowcount

    def _set_local(self, seconds: float | None, **extra: object) -> str:
        limit = math.ceil(self.timeout * 1000)
        settings = {
            "statement_timeout": math.ceil((seconds or 0) * 1000),
            "lock_timeout": SHORT_LOCK_TIMEOUT if self.low_priority else limit,
            "idle_in_transaction_session_timeout": 5 * limit if seconds else 0,
            **({"transaction_timeout": 0} if self.version >= 170000 else {}),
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
    def repeatable_read(self) -> Iterator[None]:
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
        return [name for (name,) in self.query(HOLDERS, [table, since])]

    def table_lock_holders(self, table: str) -> list[str] | None:
        return [name for (name,) in self.query(TABLE_HOLDERS, [table])] or None

    def unsupported_characters(self, characters: Collection[str]) -> set[str]:
        for character in set(characters) - self._has.keys():
            self._has[character] = False
            with suppress(RefusedError), self.transaction(write=False), self.savepoint():
                self._has[character] = self.query("SELECT $1::text", [character]) == [(character,)]
        return {character for character in characters if not self._has[character]}

    def terminate_transactions(self, tag: str) -> None:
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
