"""A connection to MySQL or MariaDB, on which a warning counts as an error."""

import math
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from importer.destinations.connection import Connection, Params
from importer.destinations.mysql import driver
from importer.errors import (
    DatabaseError,
    ImporterError,
    LockedError,
    RefusedError,
    TimedOutError,
    TransientError,
    UnreachableError,
)

# The server's error numbers. Row errors also show by their SQLSTATE.
ROW_ERRORS = {1118, 1263, 1265, 1300, 1364, 1366, 3819, 3988}
ROW_STATES = ("22", "23", "45")
UNREACHABLE = {0, 1040, 1053, 1152, 1290, 1927, 2003, 2006, 2013, 4031}
SERVER_ERRORS = {1021, 1030, 1037, 1041, 1044, 1054, 1114, 1142, 1143, 1146, 1153, 1197, 1792, 1836}
"""Resources, privileges and the table's own shape. A trigger may raise any other number."""
ERRORS = {(1205, 1213, 3572): LockedError, (1969, 3024): TimedOutError, (1317,): TransientError}
COLUMN_EXISTS, INDEX_EXISTS, NO_SUCH_THREAD = 1060, 1061, 1094
INCOMPLETE = (1260, 1301, 1931)
"""Warnings that GROUP_CONCAT was cut, a long value became NULL, or a query was stopped early."""
WRITES = ("INSERT", "UPDATE", "DELETE", "LOAD")
MODE = "STRICT_ALL_TABLES,NO_ZERO_IN_DATE,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION"
# A session inherits these from the server, where they could change a value, drop a row, hide a
# warning or end the work early. The driver sets the character sets.
SETTINGS = {
    "sql_mode": f"'{MODE}'",
    "time_zone": "'+00:00'",
    "lc_messages": "'en_US'",
    "sql_notes": 1,
    "sql_select_limit": 2**64 - 1,
    "sql_big_selects": 1,
    "sql_safe_updates": 0,
    "sql_auto_is_null": 0,
    "sql_quote_show_create": 1,
    "group_concat_max_len": 1 << 30,
    "foreign_key_checks": 1,
    "unique_checks": 1,
    "completion_type": "'NO_CHAIN'",
} | {
    name: f"CAST(GREATEST(@@{name}, {default}) AS UNSIGNED)"
    for name, default in (
        ("max_sort_length", 1024),
        ("wait_timeout", 28800),
        ("net_read_timeout", 30),
        ("net_write_timeout", 60),
    )
}
MARIADB_SETTINGS = {
    "max_error_count": 1024,
    "max_statement_time": 0,
    "idle_transaction_timeout": 0,
    "idle_readonly_transaction_timeout": 0,
    "idle_write_transaction_timeout": 0,
}
MYSQL_SETTINGS = {
    "max_execution_time": 0,
    # Its hash join misses some texts that the collation holds equal.
    "optimizer_switch": "'block_nested_loop=off'",
}


def quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def row_error(message: str) -> RefusedError:
    """Without the value and the row number, so that equal causes group together."""
    column = re.search(r"(?:[Cc]olumn|Field|FOREIGN KEY \() ?(?:`[^`]*`\.)*['`]([^'`]+)", message)
    plain = re.sub(r"(?s)(?<=entry|alue:) '.*'(?= for )| at row \d+", "", message)
    return RefusedError(plain, column[1] if column else None)


class MysqlConnection(Connection):
    unsupported_floats = ("NaN", "inf", "-inf")

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        super().__init__(url, timeout, create)
        try:
            self.driver = driver.connect(url, timeout)
        except (driver.Error, OSError) as error:
            raise UnreachableError(f"Cannot connect to {self.name}: {error.args[-1]}.") from None
        self.url, self.warnings = url, 0
        self.mariadb = "MariaDB" in self.driver.get_server_info()
        # The server stops waiting for a lock just before the socket would.
        self._wait = max(1, math.ceil(timeout) - 1)
        self.set_session(
            **SETTINGS,
            **(MARIADB_SETTINGS if self.mariadb else MYSQL_SETTINGS),
            innodb_lock_wait_timeout=self._wait,
            lock_wait_timeout=self._wait,
        )
        self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        ((packet, self.local_infile, self.schema, kept_warnings),) = self.query(
            "SELECT @@max_allowed_packet, @@local_infile, DATABASE(), @@max_error_count"
        )
        if not kept_warnings:  # In MySQL only an administrator can set this, even for a session.
            self.close()
            raise DatabaseError(
                f"{self.name} has max_error_count = 0, which hides the warning that a value was"
                " altered. Raise it on the server."
            )
        self.max_value_bytes = packet * 2 // 5  # Bytes travel as hexadecimal.

    def set_session(self, **settings: object) -> None:
        self.execute("SET " + ", ".join(f"{name} = {value}" for name, value in settings.items()))

    def translate_error(self, error: Exception, writing: bool = False) -> ImporterError:
        code, message = error.args if len(error.args) == 2 else (0, str(error))
        if code in UNREACHABLE and "timed out" in message:
            return TimedOutError(f"{self.name}: a statement took more than {self.timeout:g} s.")
        if code in UNREACHABLE:
            return UnreachableError(
                f"Lost the connection to {self.name}: {message or 'it is closed'}."
            )
        if code in ROW_ERRORS or (getattr(error, "sqlstate", None) or "").startswith(ROW_STATES):
            return row_error(message)
        kind = next((kind for codes, kind in ERRORS.items() if code in codes), None)
        if not kind and self.low_priority and writing and code not in SERVER_ERRORS:
            return row_error(message)
        return (kind or DatabaseError)(f"{self.name}: {message}.")

    def _run(self, sql: str, params: Params) -> Any:
        cursor = self.driver.cursor()
        try:
            cursor.execute(sql, params or None)
        except driver.Error as error:
            migrating = sql.startswith(("ALTER TABLE", "CREATE INDEX")) and "_importer_" in sql
            done_already = (COLUMN_EXISTS, INDEX_EXISTS) if migrating else (NO_SUCH_THREAD,)
            if not error.args or error.args[0] not in done_already:
                writing = sql.startswith(WRITES) and "_importer_" not in sql[:200]
                raise self.translate_error(error, writing) from error
        self.warnings = cursor.warning_count
        return cursor

    def query(self, sql: str, params: Params = ()) -> list[tuple[Any, ...]]:
        return list(self._run(sql, params).fetchall())

    def execute(self, sql: str, params: Params = ()) -> int:
        return int(self._run(sql, params).rowcount)

    def check_complete(self) -> None:
        """Raise if the last result lacks data, which the server says only in a warning."""
        for _, code, message in self.query("SHOW WARNINGS"):
            if code in INCOMPLETE:
                raise DatabaseError(
                    f"{self.name} left data out of its answer: {message.rstrip('.')}."
                    " Raise that limit on the server."
                )

    def script(self, sql: str) -> None:
        self.driver.wait_at_most(None)
        self.execute(sql)

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def _set_lock_wait(self, low_priority: bool, seconds: float | None) -> None:
        """InnoDB ends a deadlock at once, and by failing the smaller transaction. So a chunk must
        not wait at all. MySQL waits a second at least, unless a locking read says NOWAIT.
        """
        self.set_session(
            innodb_lock_wait_timeout=int(not self.mariadb) if low_priority else self._wait,
            lock_wait_timeout=1 if low_priority else self._wait,
            **({"max_statement_time": seconds or 0} if self.mariadb else {}),
        )

    def begin(self, write: bool, seconds: float | None, tag: str) -> None:
        self.driver.wait_at_most(seconds and self.timeout)
        if self.low_priority:
            self._set_lock_wait(True, seconds)
        self.execute("START TRANSACTION")
        if tag:  # Named locks are the one label of a session that another can read.
            names = dict.fromkeys([tag, tag.partition(":")[0]])
            locks = (f"GET_LOCK(CONCAT({quoted(name)}, '#', CONNECTION_ID()), 0)" for name in names)
            self.execute(f"DO {', '.join(locks)}")

    @contextmanager
    def transaction(self, **how: Any) -> Iterator[None]:
        outermost = not self.in_transaction
        try:
            with super().transaction(**how):
                yield
        finally:
            if outermost:
                self.driver.wait_at_most(self.timeout)
                with suppress(ImporterError):
                    if how.get("tag"):
                        self.execute("DO RELEASE_ALL_LOCKS()")
                    if how.get("low_priority"):
                        self._set_lock_wait(False, None)

    def lock_holders(self, table: str, since: float) -> list[str]:
        """The oldest transaction that holds rows. It takes the PROCESS privilege to see it."""
        with suppress(DatabaseError):
            return [
                f"connection {thread} (user {user})"
                for thread, user in self.query(
                    "SELECT p.id, p.user FROM information_schema.innodb_trx x"
                    " JOIN information_schema.processlist p ON p.id = x.trx_mysql_thread_id"
                    " WHERE x.trx_rows_locked + x.trx_rows_modified > 0 AND p.db = DATABASE()"
                    " AND p.id <> CONNECTION_ID() ORDER BY x.trx_started, x.trx_weight LIMIT 1"
                )
            ]
        return []

    def table_lock_holders(self, table: str) -> list[str] | None:
        waiting = self.query(
            "SELECT 1 FROM information_schema.processlist"
            " WHERE state LIKE 'Waiting for table%%lock' AND INSTR(info, %s)",
            [table],
        )
        return [] if waiting else None

    def terminate_transactions(self, tag: str) -> None:
        for (thread,) in self.query(
            "SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID()"
            " AND IS_USED_LOCK(CONCAT(%s, '#', id)) = id",
            [tag],
        ):
            self.execute(f"KILL {int(thread)}")

    def interrupt(self) -> None:
        with suppress(ImporterError), closing(type(self)(self.url, self.timeout, False)) as other:
            other.execute(f"KILL QUERY {int(self.driver.thread_id())}")

    def close(self) -> None:
        with suppress(driver.Error):
            self.driver.close()
