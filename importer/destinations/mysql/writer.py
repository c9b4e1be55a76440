"""Bulk writes in MySQL."""

import json
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import polars as pl

from importer.destinations.mysql import catalog
from importer.destinations.mysql.connection import MysqlConnection, row_error
from importer.destinations.mysql.rows import NUMBERS, MysqlRows, literals, server_text
from importer.destinations.rows import INDEX
from importer.destinations.writer import SKIPPED, RowError, RowWriter
from importer.errors import DatabaseError, RefusedError
from importer.schema import TableColumn

HARMLESS_WARNINGS = {1287, 1592}
"""A deprecation, and a remark on the binary log."""
MIN_ROWS_TO_LOAD = 2_000
FILE_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n"}


class MysqlWriter(RowWriter):
    db: MysqlConnection
    rows: MysqlRows
    key_first = True

    def _execute_strictly(self, sql: str) -> int:
        """Write rows. Where the server cut, rounded or skipped one, the caller must roll back."""
        self.db.check_deadline()
        count = self.db.execute(sql)
        # A computed column's rounding is the table's own design.
        computed = [column.name for column in self.table.columns if column.computed]
        for _, code, message in self.db.query("SHOW WARNINGS") if self.db.warnings else ():
            if code not in HARMLESS_WARNINGS and row_error(message).column not in computed:
                raise row_error(message)
        return count

    def reserve_ids(self, column: TableColumn, ids: pl.Series) -> None:
        """MariaDB's SETVAL leaves a sequence alone that is further on."""
        for edge in (ids.min(), ids.max()):
            self.db.query(f"SELECT SETVAL({column.sequence}, {edge!s})")

    def trial_id(self, column: TableColumn) -> str:
        return "0"  # A greater one would move AUTO_INCREMENT for good.

    def keys_if_inserted(self, frame: pl.DataFrame) -> list[tuple[str | None, ...]]:
        """MySQL has no RETURNING. But a row that clashes shows its values, if only with itself."""
        quote, to_text_sql = self.db.quote, self.rows.to_text_sql
        first = quote(self.key[0])
        texts = (to_text_sql(self.columns[name], f"VALUES({quote(name)})") for name in self.key)
        noting = f"@importer_key := JSON_ARRAY({', '.join(f'CONCAT({sql})' for sql in texts)})"
        tail = f" ON DUPLICATE KEY UPDATE {first} = IF(({noting}) IS NULL, NULL, {first})"
        found = []
        for index, row in enumerate(self._values(frame)):
            with suppress(RefusedError), self.db.savepoint(keep=False):
                self.db.execute(f"{self._insert_sql(frame.columns)}{row}, {row}{tail}")
                ((key,),) = self.db.query("SELECT CONVERT(@importer_key USING utf8mb4)")
                found.append((str(index), *json.loads(key)))
        return found

    def _values(self, frame: pl.DataFrame) -> pl.Series:
        cells = [literals(self.columns[name], pl.col(name)) for name in frame.columns]
        return frame.select("(" + pl.concat_str(cells, separator=",") + ")").to_series()

    def _insert_sql(self, names: Sequence[str]) -> str:
        return f"INSERT INTO {self.table.sql} ({self.db.listed(names)}) VALUES "

    def insert(self, frame: pl.DataFrame) -> int:
        # LOAD DATA takes generated ids in large blocks, and wastes what is left of the last.
        counted, frame = self.generates_ids(frame), self.in_insert_order(frame)
        textual = all(
            self.columns[name].type.kind != "binary"
            and not self.columns[name].declared.startswith("bit(")
            for name in frame.columns
        )
        if self.db.local_infile and textual and not counted and frame.height >= MIN_ROWS_TO_LOAD:
            return self._load(frame)
        head = self._insert_sql(frame.columns)
        return sum(
            self._execute_strictly(head + piece) for piece in self.rows.pieces(self._values(frame))
        )

    def _load(self, frame: pl.DataFrame) -> int:
        cells = frame.select(
            pl.col(name).str.replace_many(FILE_ESCAPES)
            if self.columns[name].type.kind in ("text", "json")
            else server_text(self.columns[name], pl.col(name))
            for name in frame.columns
        )
        with tempfile.TemporaryFile() as file:  # It has no name, so a crash leaves nothing behind.
            cells.write_csv(
                file, include_header=False, separator="\t", quote_style="never", null_value="\\N"
            )
            file.seek(0)
            self.db.driver.offer(path := f"/dev/fd/{file.fileno()}")
            try:
                return self._execute_strictly(
                    f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE {self.table.sql}"
                    f" CHARACTER SET utf8mb4 ({self.db.listed(frame.columns)})"
                )
            finally:
                self.db.driver.offer(None)

    def _only_the_key_can_clash(self, names: Sequence[str]) -> bool:
        """Whether inserting these columns of an existing row does nothing but find that row."""
        table = self.table
        rules = table.order_dependent(self.key) or table.triggers or table.checks or table.parents
        return not (rules or self.rows.only) and not any(
            c.generated or c.computed or not (c.nullable or c.has_default or c.name in names)
            for c in table.columns
        )

    def update(self, frame: pl.DataFrame, names: Sequence[str]) -> int:
        # Left out, a column with ON UPDATE would take the time in place of the frame's value.
        kept = [c.name for c in self.table.columns if c.auto_updated and c.name in frame.columns]
        names = list(dict.fromkeys([*names, *kept]))
        frame = self.rows.in_key_order(frame[[*self.key, *names]])
        if self._only_the_key_can_clash(frame.columns):  # Twice as fast as an update with a join.
            head = self._insert_sql(frame.columns)
            tail = ", ".join(f"{name} = VALUES({name})" for name in map(self.db.quote, names))
            for piece in self.rows.pieces(self._values(frame)):
                self._execute_strictly(f"{head}{piece} ON DUPLICATE KEY UPDATE {tail}")
            return frame.height  # Each is there: it was locked when it was fetched.
        sets = ", ".join(
            f"{self.rows.column_sql(name)} = {self.rows.staged_sql(name, at)}"
            for at, name in enumerate(names, len(self.key))
        )
        joined = f"STRAIGHT_JOIN {self.table.sql} t ON {self.rows.match_sql(self.key)}"
        return sum(
            self._execute_strictly(f"UPDATE {source} {joined} SET {sets}")
            for source, _ in self.rows.staged(frame)
        )

    def delete_sql(self, source: str, where: str) -> str:
        return f"DELETE t FROM {source} STRAIGHT_JOIN {self.table.sql} t WHERE {where}"

    def write_each(
        self,
        frame: pl.DataFrame,
        operations: pl.Series,
        insert: Sequence[str],
        update: Sequence[str],
    ) -> list[RowError]:
        def listed(names: Sequence[str], separator: str, typed: bool) -> pl.Expr:
            terms = []
            for name in names:
                column = self.columns[name]
                exact = typed and column.type.kind in NUMBERS
                cast = self.rows.typed(column, "\0") if exact else "\0"
                opening, closing = f"{self.db.quote(name)} = {cast}".split("\0")
                terms.append(opening + literals(column, pl.col(name)) + closing)
            return pl.concat_str(terms or [pl.lit("")], separator=separator)

        sets, where = listed(update or self.key, ", ", False), listed(self.key, " AND ", True)
        changing = frame.with_columns(
            (f"UPDATE {self.table.sql} SET " + sets + " WHERE " + where).alias(INDEX)
        )[INDEX]
        adding = self._insert_sql(insert) + self._values(frame.select(insert))
        errors: list[RowError] = []
        rows = zip(operations, changing, adding, strict=True)
        for index, (operation, change, add) in enumerate(rows):
            statements = {"insert": [add], "update": [change], "either": [change, add]}[operation]
            try:
                if not any(map(self._execute_strictly, statements)):
                    errors.append((index, None, SKIPPED))
            except RefusedError as error:
                if error.__cause__ is None:  # Only a warning: the altered row is written.
                    raise DatabaseError(f"{self.db.name} would alter a value: {error}") from error
                errors.append((index, error.column or self._columns_named(str(error)), str(error)))
        return errors

    @cached_property
    def _rules(self) -> dict[str, str]:
        return catalog.rules(self.db, self.table)

    def _columns_named(self, message: str) -> str | None:
        rule = re.search(r"(?:for key|CONSTRAINT|constraint) ['`](?:[^'`]*\.)?([^'`]+)", message)
        text = self._rules.get(rule[1], "") if rule else ""
        return ",".join(name for name in self.columns if self.db.quote(name) in text) or None
