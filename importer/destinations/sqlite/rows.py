"""Bulk reads and writes in SQLite, as statements of many rows each.

The standard library's driver is the only one used. A second copy of SQLite in the process, such
as an Arrow driver brings, would drop the file locks of the application that calls importer.
"""

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import cached_property
from typing import Any

import polars as pl

from importer.columns import canonical
from importer.destinations.database import Params
from importer.destinations.rows import (
    ADDRESS,
    ALL,
    INDEX,
    SKIPPED,
    Range,
    RawRow,
    Refusal,
    Rows,
    TooLongError,
    numbered,
)
from importer.destinations.sqlite import catalog, strays
from importer.destinations.sqlite.catalog import TIMES
from importer.destinations.sqlite.connection import Connection
from importer.errors import ImporterError, RefusedError
from importer.schema import NUMBER_MARK, STRAY_MARK, ColumnType, TableColumn

MARKS = 32_000
"""Parameters in one statement. SQLite allows 32,766."""
PART_CELLS = 280_000


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _stored(type: ColumnType, text: pl.Series, verbatim: bool = False) -> pl.Series:
    """The values in the storage class that their column keeps, or that they are marked with."""
    marked = strays.marked(type, text)
    if marked.any():
        plain = _stored(type, text.set(marked, None), verbatim)
        mixed = zip(marked, text, plain, strict=True)
        return pl.Series([strays.value(t) if m else p for m, t, p in mixed], dtype=pl.Object)
    if type.kind == "boolean":
        text = text.replace({"true": "1", "false": "0"})
    if type.kind in ("boolean", "integer"):
        found = text.cast(pl.Int64, strict=False)
    elif type.kind == "float" or type.significant:
        found = text.cast(pl.Float64, strict=False)
        if type.significant and (found.abs() >= 2**53).any():
            return text  # SQLite keeps a whole number that large as an integer, so exactly.
    elif type.kind == "binary":
        found = text.str.decode("hex", strict=False)
    elif type.kind in TIMES and not verbatim:
        # Six places, as Python and Rails write them, so that their queries find the rows.
        return text.str.replace(r"\.(\d{0,4}[1-9])(\+|$)", ".${1}00000${2}~").str.replace(
            r"(\.\d{6})0*(\+?)~", "${1}${2}"
        )
    else:
        return text
    # Where one does not convert, all stay text, and the column's affinity converts the rest.
    return found if found.null_count() == text.null_count() else text


class SqliteRows(Rows):
    db: Connection
    address = "t._rowid_"
    update_verb = "UPDATE OR ABORT"  # A table's own ON CONFLICT REPLACE would delete other rows.

    def _native(self, frame: pl.DataFrame, sought: Sequence[str] = ()) -> pl.DataFrame:
        """`equal` expects the values that are `sought` in one spelling."""
        return pl.DataFrame(
            [
                _stored(
                    self.columns[series.name].type,
                    series,
                    self.verbatim and series.name not in sought,
                ).alias(series.name)
                if series.name in self.columns
                else series.cast(pl.Int64)
                for series in frame
            ]
        )

    def _values(
        self, frame: pl.DataFrame, sought: Sequence[str] = ()
    ) -> Iterator[tuple[str, Params]]:
        width, frame = frame.width, self._native(frame, sought)
        row = f"({','.join('?' * width)})"
        restored = [strays.restored(s, f"column{n}") for n, s in enumerate(frame, 1)]
        listed = ", ".join(f"{sql} AS column{n}" for n, sql in enumerate(restored, 1))
        for piece in frame.iter_slices(max(1, MARKS // width)):
            cells: list[Any] = [None] * (width * piece.height)
            for position, series in enumerate(piece):
                cells[position::width] = series.to_list()
            sql = f"VALUES {','.join([row] * piece.height)}"
            yield f"SELECT {listed} FROM ({sql})" if pl.Object in frame.dtypes else sql, cells

    def staged(self, frame: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        return ((f"({values}) s", cells) for values, cells in self._values(frame, self.key))

    @cached_property
    def _collations(self) -> dict[str, str]:
        return catalog.collations(self.db, self.table.name)

    def _collated(self, name: str, sql: str) -> str:
        loose = name in self.key and self.columns[name].loose
        return f"{sql} COLLATE {self.db.quote(self._collations[name])}" if loose else sql

    def given(self, name: str, position: int) -> str:
        return self._collated(name, super().given(name, position))

    def equal(self, name: str, stored: str, given: str) -> str:
        """A key is found in each usual spelling, and still through its index."""
        column = self.columns.get(name)
        if not column or not column.type.respelt or column.loose:
            return f"{stored} = {given}"
        if column.type.kind == "text":
            forms = [f"iif(CAST({given} + 0 AS TEXT) = {given}, {given} + 0, NULL)"]
        elif column.type.kind == "uuid":
            forms = [
                f"{case}(replace({given}, '-', '{dash}'))"
                for case in ("lower", "upper")
                for dash in ("-", "")
            ]
        else:
            bare = f"replace({given}, '+00:00', '')"
            whole = f"iif(instr({bare}, '.'), {bare}, {bare} || '.000000')"
            short = f"iif(instr({bare}, '.'), rtrim({bare}, '0'), {bare})"
            milli = f"iif({whole} LIKE '%000', substr({whole}, 1, length({whole}) - 3), NULL)"
            forms = [
                f"replace({digits}, ' ', '{mark}') || '{zone}'"
                for digits in (whole, short, milli)
                for mark in " T"
                for zone in ("", "Z", "+00:00")
            ]
        return f"{stored} IN ({given}, {', '.join(forms)})"

    def locators(self) -> list[str]:
        return [ADDRESS] if self.table.addressed else list(self.key)

    def shown(self, column: TableColumn, sql: str) -> str:
        """Any column can hold any value. Only a blob is not below the empty blob."""
        type, stray = column.type, strays.shown(sql) if self.marks_strays else sql
        if type.kind == "boolean":
            return f"CASE {sql} WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE {stray} END"
        if type.kind == "binary":
            other = stray if self.marks_strays else f"iif({sql} IS NULL, NULL, lower(hex({sql})))"
            return f"iif({sql} >= x'', lower(hex({sql})), {other})"
        if type.kind == "float" or type.significant:
            # Plain text would keep only 15 digits. Cents, the usual case, print fastest as such.
            cents = f"CAST({sql} * 100 + 0.5 AS INTEGER)"
            return (
                f"CASE WHEN {cents} / 100.0 = {sql} AND {sql} < 1e12 THEN {cents}"
                f" WHEN typeof({sql}) = 'real' THEN '=' || printf('%!.20e', {sql})"
                f" WHEN typeof({sql}) = 'integer' THEN '=' || {sql} ELSE '=' || {stray} END"
            )
        if not self.marks_strays:
            return sql
        if type.kind == "integer":
            return f"CASE WHEN {sql} = {sql} | 0 THEN {sql} ELSE {stray} END"
        if type.kind == "text" and type.respelt:
            number = f"'{NUMBER_MARK}' || quote({sql})"
            return (
                f"CASE WHEN {sql} < '' THEN {number} WHEN {sql} >= x'' OR unicode({sql}) ="
                f" {ord(NUMBER_MARK)} THEN {stray} ELSE {sql} END"
            )
        if type.kind == "text":
            return f"CASE WHEN {sql} >= x'' THEN {stray} ELSE {sql} END"
        prints = f"{sql} >= '' OR CAST(CAST({sql} AS TEXT) AS NUMERIC) = {sql}"
        return f"CASE WHEN {sql} < x'' AND ({prints}) THEN {sql} ELSE {stray} END"

    @property
    def marks_strays(self) -> bool:
        """Rows that are read by a key may have to be put back. An export's need not."""
        return bool(self.key)

    def length_sql(self, column: TableColumn, sql: str) -> str:
        binary = column.type.kind == "binary"
        return f"2 * length({sql})" if binary else f"length(CAST({sql} AS BLOB))"

    def tidy(self, column: TableColumn, text: pl.Series) -> pl.Series:
        kind = column.type.kind
        if kind == "float" or column.type.significant:
            cents = text.cast(pl.Int64, strict=False)
            number = (cents.cast(pl.Decimal(30, 2)) / 100).cast(pl.String)
            if cents.null_count() > text.null_count():
                unusual = cents.is_null()
                other = text.str.slice(1)
                real = other.cast(pl.Float64, strict=False).cast(pl.String)
                real = canonical(real, ColumnType("decimal")).fill_null(other)
                printed = other.str.contains(r"\de[+-]") & ~other.str.starts_with(STRAY_MARK)
                number = real.zip_with(printed, other).zip_with(unusual, number)
            if kind == "float":
                return number.cast(pl.Float64, strict=False).cast(pl.String).fill_null(number)
            return number
        if kind in (*TIMES, "uuid") and not column.type.respelt:
            return canonical(text, column.type).fill_null(text)
        return text

    def joined(self, sql: str, between: str, null: str) -> str:
        return f"CAST(group_concat(ifnull({sql}, {_quoted(null)}), {_quoted(between)}) AS BLOB)"

    def pull_bounded(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> pl.DataFrame:
        usual = self.db.driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, self.column_bytes(wanted))
        try:
            return self.pull(wanted, tail, params)
        except ImporterError as error:
            if isinstance(error.__cause__, sqlite3.DataError):  # SQLITE_TOOBIG
                raise TooLongError from None
            raise
        finally:
            self.db.driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)

    def stream(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> Iterator[RawRow]:
        cells = ", ".join(f"CAST({sql} AS BLOB)" for sql in wanted.values())
        try:
            with closing(self.db.driver.execute(f"SELECT {cells} FROM {tail}", params)) as cursor:
                yield from cursor
        except sqlite3.Error as error:
            raise self.db.sort(error) from error

    def literal(self, column: TableColumn, value: str) -> str:
        ((sql,),) = self.db.query(
            "SELECT quote(?)", _stored(column.type, pl.Series([value])).to_list()
        )
        return str(sql)

    def ranges(self) -> list[Range]:
        if not self.table.addressed:
            return [ALL]
        step = max(1000, PART_CELLS // len(self.columns))
        following = f"SELECT min(_rowid_) FROM {self.table.sql} WHERE _rowid_ >= ?"
        parts: list[Range] = []
        start = -(2**63)
        dense = self.table.estimate < 50_000_000
        while start < 2**63 and (first := self.db.query(following, [start])[0][0]) is not None:
            start = first + step
            if not dense:  # The ids lie far apart, so count rows off instead.
                sql = f"SELECT _rowid_ FROM {self.table.sql} WHERE _rowid_ >= ? LIMIT 1 OFFSET ?"
                start = (self.db.query(sql, [first, step]) or [(2**63,)])[0][0]
            parts.append(Range(f"t._rowid_ BETWEEN {first} AND {start - 1}"))
        return parts

    def _checked(self) -> AbstractContextManager[None]:
        """Makes foreign keys speak at once and name their columns, even the deferred ones."""
        triggers = []
        quote, table = self.db.quote, self.table.sql
        for link in catalog.foreign_keys(self.db, self.table.name):
            pairs = [(quote(a), quote(b)) for a, b in zip(link.columns, link.targets, strict=True)]
            if self.db.resolve(link.child) == table:
                parent = " AND ".join(f"p.{b} = NEW.{a}" for a, b in pairs)
                orphan = "".join(f"NEW.{a} IS NOT NULL AND " for a, _ in pairs)
                orphan += f"NOT EXISTS (SELECT 1 FROM {quote(link.parent)} p WHERE {parent})"
                why = _quoted(f"FOREIGN KEY constraint failed: {', '.join(link.columns)}")
                triggers += [
                    f"AFTER {event} ON {table} WHEN {orphan} BEGIN SELECT RAISE(ABORT, {why}); END"
                    for event in ("INSERT", f"UPDATE OF {self.db.listed(link.columns)}")
                ]
            if self.db.resolve(link.parent) == table and link.on_delete == "NO ACTION":
                child = " AND ".join(f"c.{a} = OLD.{b}" for a, b in pairs)
                why = _quoted(f"a row of {link.child} refers to it")
                triggers.append(
                    f"AFTER DELETE ON {table} WHEN EXISTS (SELECT 1 FROM {quote(link.child)} c"
                    f" WHERE {child}) BEGIN SELECT RAISE(ABORT, {why}); END"
                )
        return self.db.temporary("TRIGGER", triggers)

    def _inserting(self, names: Sequence[str]) -> str:
        return f"INSERT OR ABORT INTO {self.table.sql} ({self.db.listed(names)})"

    def insert(self, frame: pl.DataFrame) -> int:
        head, frame = self._inserting(frame.columns), self.arranged(frame)
        with self._checked():
            return sum(
                self.db.execute(f"{head} {sql}", cells) for sql, cells in self._values(frame)
            )

    def update(self, frame: pl.DataFrame, names: Sequence[str]) -> int:
        with self._checked():
            return super().update(frame, names)

    def delete(self, keys: pl.DataFrame) -> int:
        with self._checked():
            return super().delete(keys)

    def deleting(self, source: str, where: str) -> str:
        found = (
            ["_rowid_"]
            if self.table.addressed
            else [self.db.quote(n) for n in self.table.unique[0]]
        )
        return (
            f"DELETE FROM {self.table.sql} WHERE ({', '.join(found)}) IN (SELECT"
            f" {', '.join(f't.{name}' for name in found)} FROM {source}"
            f" CROSS JOIN {self.table.sql} t WHERE {where})"
        )

    def write_each(
        self, frame: pl.DataFrame, ways: pl.Series, insert: Sequence[str], update: Sequence[str]
    ) -> list[Refusal]:
        names = list(dict.fromkeys([*self.key, *insert, *update]))
        frame = self._native(frame[names])
        mark = {s.name: strays.restored(s, f"?{position}") for position, s in enumerate(frame, 1)}
        sets = ", ".join(f"{self.db.quote(name)} = {mark[name]}" for name in update or self.key)
        where = " AND ".join(
            self.equal(n, self.db.quote(n), self._collated(n, mark[n])) for n in self.key
        )
        # Each statement must mention the last parameter, or it would take fewer of them.
        last = f"(1 OR ?{len(names)})"
        adding = (
            f"{self._inserting(insert)} SELECT {', '.join(mark[n] for n in insert)} WHERE {last}"
        )
        changing = f"{self.update_verb} {self.table.sql} SET {sets} WHERE {where} AND {last}"
        statements = {"insert": [adding], "update": [changing], "either": [changing, adding]}
        faults: list[Refusal] = []
        run = self.db.driver.execute
        # RAISE(FAIL) refuses a row, but keeps what its statement has written so far.
        fails = self.table.triggers and self.db.query(
            "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND sql LIKE '%raise%fail%'"
        )
        with self._checked():
            rows = frame.iter_rows()
            for index, (way, row) in enumerate(zip(ways.to_list(), rows, strict=True)):
                if fails:
                    self.db.execute("SAVEPOINT one")
                try:
                    if not any(run(sql, row).rowcount for sql in statements[way]):
                        faults.append((index, None, SKIPPED))
                except sqlite3.Error as error:
                    fault = self.db.sort(error)
                    if not isinstance(fault, RefusedError) or not self.db.driver.in_transaction:
                        raise self.db.lost(fault) from error
                    faults.append((index, self._blamed(str(fault)), str(fault)))
                    if fails:
                        self.db.execute("ROLLBACK TO one")
                if fails:
                    self.db.execute("RELEASE one")
        return faults

    def keys_if_inserted(self, frame: pl.DataFrame) -> list[tuple[str | None, ...]]:
        """OR REPLACE also holds for the triggers' statements, so no stored row is in the way."""
        if not self.table.addressed:
            return []
        adding = (
            f"INSERT OR REPLACE INTO {self.table.sql} ({self.db.listed(frame.columns)})"
            f" VALUES ({', '.join('?' * frame.width)})"
        )
        shown = (f"CAST({self.shown(self.columns[n], self.of(n))} AS TEXT)" for n in self.key)
        asking = (
            f"SELECT {', '.join(shown)} FROM {self.table.sql} t WHERE _rowid_ = last_insert_rowid()"
        )
        found = []
        self.db.execute("PRAGMA defer_foreign_keys = ON")
        for index, row in enumerate(self._native(frame).iter_rows()):
            with suppress(RefusedError), self.db.savepoint(keep=False):
                if self.db.execute(adding, row):
                    found += [(str(index), *key) for key in self.db.query(asking)]
        self.db.execute("PRAGMA defer_foreign_keys = OFF")
        return found

    def _blamed(self, message: str) -> str | None:
        words = set(re.findall(r"\w+", message.partition(": ")[2]))
        return ",".join(name for name in self.columns if name in words) or None

    def respell(self, keys: pl.DataFrame) -> pl.DataFrame:
        typed = [self.given(name, at) for at, name in enumerate(self.key)]
        index = self.given(INDEX, len(self.key))
        spelt = ", ".join(
            f"coalesce({self.of(name)}, first_value({sql}) OVER same) AS {self.db.quote(name)}"
            for name, sql in zip(self.key, typed, strict=True)
        )
        inner = (
            f"SELECT {spelt}, {index} AS _importer_index FROM temp._importer_0 s"
            f" LEFT JOIN {self.table.sql} t ON {self.matching(self.key)}"
            f" WINDOW same AS (PARTITION BY {', '.join(typed)} ORDER BY {index})"
        )
        columns = ", ".join(f"column{n + 1}" for n in range(len(self.key) + 1))
        with self.db.temporary("TABLE", [f"({columns})"]):
            for values, cells in self._values(numbered(keys)):
                self.db.execute(f"INSERT INTO temp._importer_0 {values}", cells)
            return self.read(self.key, f"({inner}) t", (), {INDEX: "t._importer_index"})

    def parse(self, column: TableColumn, values: pl.Series) -> pl.Series:
        """Under JSON or an unknown type, SQLite turns whatever looks like a number into one.

        Such a text passes only if the number prints as that text again.
        """
        numeric = values.str.contains(r"(?-u)^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$")
        whole = values.cast(pl.Int64, strict=False).cast(pl.String).eq_missing(values)
        short = values.str.contains(r"^-?([1-9]\d*\.\d*[1-9]|0\.0{0,3}[1-9](\d*[1-9])?)$") & (
            values.str.replace(r"^[-0.]+", "").str.count_matches(r"\d") <= catalog.FLOAT_DIGITS
        )
        if (numeric & ~whole & ~short).any():
            raise RefusedError(f"SQLite would respell this number in a {column.declared} column")
        return values
