"""Bulk writes in SQLite."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

import polars as pl

from importer.destinations.rows import ADDRESS
from importer.destinations.sqlite import catalog, mistyped
from importer.destinations.sqlite.connection import SqliteConnection
from importer.destinations.sqlite.rows import SqliteRows, quoted
from importer.destinations.writer import SKIPPED, RowError, RowWriter
from importer.errors import RefusedError


class SqliteWriter(RowWriter):
    db: SqliteConnection
    rows: SqliteRows
    update_verb = "UPDATE OR ABORT"  # A table's own ON CONFLICT REPLACE would delete other rows.

    def locators(self) -> list[str]:
        return [ADDRESS] if self.table.has_row_address else list(self.key)

    def _immediate_foreign_keys(self) -> AbstractContextManager[None]:
        """Makes foreign keys fail at once and name their columns, even the deferred ones."""
        triggers, resolve = [], catalog.SqliteCatalog(self.db).resolve
        quote, table = self.db.quote, self.table.sql
        for link in catalog.foreign_keys(self.db, self.table.name):
            pairs = [(quote(a), quote(b)) for a, b in zip(link.columns, link.targets, strict=True)]
            if resolve(link.child) == table:
                parent = " AND ".join(f"p.{b} = NEW.{a}" for a, b in pairs)
                orphan = "".join(f"NEW.{a} IS NOT NULL AND " for a, _ in pairs)
                orphan += f"NOT EXISTS (SELECT 1 FROM {quote(link.parent)} p WHERE {parent})"
                why = quoted(f"FOREIGN KEY constraint failed: {', '.join(link.columns)}")
                triggers += [
                    f"AFTER {event} ON {table} WHEN {orphan} BEGIN SELECT RAISE(ABORT, {why}); END"
                    for event in ("INSERT", f"UPDATE OF {self.db.listed(link.columns)}")
                ]
            if resolve(link.parent) == table and link.on_delete == "NO ACTION":
                child = " AND ".join(f"c.{a} = OLD.{b}" for a, b in pairs)
                why = quoted(f"a row of {link.child} refers to it")
                triggers.append(
                    f"AFTER DELETE ON {table} WHEN EXISTS (SELECT 1 FROM {quote(link.child)} c"
                    f" WHERE {child}) BEGIN SELECT RAISE(ABORT, {why}); END"
                )
        return self.db.temporary("TRIGGER", triggers)

    def _insert_sql(self, names: Sequence[str]) -> str:
        return f"INSERT OR ABORT INTO {self.table.sql} ({self.db.listed(names)})"

    def insert(self, frame: pl.DataFrame) -> int:
        head, frame = self._insert_sql(frame.columns), self.in_insert_order(frame)
        with self._immediate_foreign_keys():
            return sum(
                self.db.execute(f"{head} {sql}", cells)
                for sql, cells in self.rows.values_sql(frame)
            )

    def update(self, frame: pl.DataFrame, names: Sequence[str]) -> int:
        with self._immediate_foreign_keys():
            return super().update(frame, names)

    def delete(self, keys: pl.DataFrame) -> int:
        with self._immediate_foreign_keys():
            return super().delete(keys)

    def delete_sql(self, source: str, where: str) -> str:
        names = ["_rowid_"] if self.table.has_row_address else self.table.unique[0]
        found = f"SELECT {', '.join(map(self.rows.column_sql, names))} FROM {source}"
        found += f" CROSS JOIN {self.table.sql} t WHERE {where}"
        return f"DELETE FROM {self.table.sql} WHERE ({self.db.listed(names)}) IN ({found})"

    def write_each(
        self,
        frame: pl.DataFrame,
        operations: pl.Series,
        insert: Sequence[str],
        update: Sequence[str],
    ) -> list[RowError]:
        names = list(dict.fromkeys([*self.key, *insert, *update]))
        frame = self.rows.native(frame[names])
        value = {
            s.name: mistyped.restored(s, f"?{position}") for position, s in enumerate(frame, 1)
        }
        sets = ", ".join(f"{self.db.quote(name)} = {value[name]}" for name in update or self.key)
        where = " AND ".join(
            self.rows.equal_sql(n, self.db.quote(n), self.rows.collated(n, value[n]))
            for n in self.key
        )
        # Each statement must mention the last parameter, or it would take fewer of them.
        last = f"(1 OR ?{len(names)})"
        adding = (
            f"{self._insert_sql(insert)} SELECT {', '.join(value[n] for n in insert)} WHERE {last}"
        )
        changing = f"{self.update_verb} {self.table.sql} SET {sets} WHERE {where} AND {last}"
        statements = {"insert": [adding], "update": [changing], "either": [changing, adding]}
        errors: list[RowError] = []
        run = self.db.driver.execute
        # RAISE(FAIL) refuses a row, but keeps what its statement has written so far.
        fails = self.table.triggers and self.db.query(
            "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%raise%fail%'"
        )
        with self._immediate_foreign_keys():
            rows = frame.iter_rows()
            for index, (operation, row) in enumerate(zip(operations.to_list(), rows, strict=True)):
                if fails:
                    self.db.execute("SAVEPOINT one")
                try:
                    if not any(run(sql, row).rowcount for sql in statements[operation]):
                        errors.append((index, None, SKIPPED))
                except sqlite3.Error as error:
                    why = self.db.translate_error(error)
                    if not isinstance(why, RefusedError) or not self.db.driver.in_transaction:
                        raise self.db.transaction_lost(why) from error
                    errors.append((index, self._columns_named(str(why)), str(why)))
                    if fails:
                        self.db.execute("ROLLBACK TO one")
                if fails:
                    self.db.execute("RELEASE one")
        return errors

    def keys_if_inserted(self, frame: pl.DataFrame) -> list[tuple[str | None, ...]]:
        """OR REPLACE also holds for the triggers' statements, so no stored row is in the way."""
        if not self.table.has_row_address:
            return []
        adding = (
            f"INSERT OR REPLACE INTO {self.table.sql} ({self.db.listed(frame.columns)})"
            f" VALUES ({', '.join('?' * frame.width)})"
        )
        texts = (f"CAST({self.rows.as_text(n)} AS TEXT)" for n in self.key)
        asking = (
            f"SELECT {', '.join(texts)} FROM {self.table.sql} t WHERE _rowid_ = last_insert_rowid()"
        )
        found = []
        self.db.execute("PRAGMA defer_foreign_keys = ON")
        for index, row in enumerate(self.rows.native(frame).iter_rows()):
            with suppress(RefusedError), self.db.savepoint(keep=False):
                if self.db.execute(adding, row):
                    found += [(str(index), *key) for key in self.db.query(asking)]
        self.db.execute("PRAGMA defer_foreign_keys = OFF")
        return found

    def _columns_named(self, message: str) -> str | None:
        words = set(re.findall(r"\w+", message.partition(": ")[2]))
        return ",".join(name for name in self.columns if name in words) or None
