"""Bulk reads in SQLite, as statements of many rows each.

The standard library's driver is the only one used. A second copy of SQLite in the process, such
as an Arrow driver brings, would drop the file locks of the application that calls importer.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import polars as pl

from importer.columns import canonical
from importer.destinations.connection import Params
from importer.destinations.decoding import RawRow
from importer.destinations.rows import ALL, Select, TableRange, TableRows, TooLongError, numbered
from importer.destinations.sqlite import catalog, mistyped
from importer.destinations.sqlite.catalog import TIMES
from importer.destinations.sqlite.connection import SqliteConnection
from importer.errors import ImporterError, RefusedError
from importer.schema import MISTYPED_PREFIX, NUMBER_PREFIX, ColumnType, TableColumn

MAX_PARAMETERS = 32_000
"""Parameters in one statement. SQLite allows 32,766."""
PART_CELLS = 280_000


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _stored(type: ColumnType, text: pl.Series, verbatim: bool = False) -> pl.Series:
    """The values in the storage class that their column keeps, or that they are tagged with."""
    tagged = mistyped.tagged(type, text)
    if tagged.any():
        plain = _stored(type, text.set(tagged, None), verbatim)
        mixed = zip(tagged, text, plain, strict=True)
        return pl.Series([mistyped.value(t) if m else p for m, t, p in mixed], dtype=pl.Object)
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


class SqliteRows(TableRows):
    db: SqliteConnection
    address = "t._rowid_"

    def native(self, frame: pl.DataFrame, sought: Sequence[str] = ()) -> pl.DataFrame:
        """`equal_sql` expects the values that are `sought` in one spelling."""

        def stored(name: str) -> pl.Series:
            if name not in self.columns:
                return frame[name].cast(pl.Int64)
            return _stored(
                self.columns[name].type, frame[name], self.verbatim and name not in sought
            )

        return pl.DataFrame({name: stored(name) for name in frame.columns})

    def values_sql(
        self, frame: pl.DataFrame, sought: Sequence[str] = ()
    ) -> Iterator[tuple[str, Params]]:
        width, frame = frame.width, self.native(frame, sought)
        row = f"({','.join('?' * width)})"
        restored = [mistyped.restored(s, f"column{n}") for n, s in enumerate(frame, 1)]
        listed = ", ".join(f"{sql} AS column{n}" for n, sql in enumerate(restored, 1))
        for piece in frame.iter_slices(max(1, MAX_PARAMETERS // width)):
            cells: list[Any] = [None] * (width * piece.height)
            for position, series in enumerate(piece):
                cells[position::width] = series.to_list()
            sql = f"VALUES {','.join([row] * piece.height)}"
            yield f"SELECT {listed} FROM ({sql})" if pl.Object in frame.dtypes else sql, cells

    def staged(self, frame: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        return ((f"({values}) s", cells) for values, cells in self.values_sql(frame, self.key))

    @cached_property
    def _collations(self) -> dict[str, str]:
        return catalog.collations(self.db, self.table.name)

    def collated(self, name: str, sql: str) -> str:
        inexact = name in self.key and self.columns[name].inexact_collation
        return f"{sql} COLLATE {self.db.quote(self._collations[name])}" if inexact else sql

    def staged_sql(self, name: str, position: int) -> str:
        return self.collated(name, super().staged_sql(name, position))

    def equal_sql(self, name: str, stored: str, given: str) -> str:
        """A key is found in each usual spelling, and still through its index."""
        column = self.columns.get(name)
        if not column or not column.type.keeps_spelling or column.inexact_collation:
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

    def to_text_sql(self, column: TableColumn, sql: str) -> str:
        """Any column can hold any value. Only a blob is not below the empty blob."""
        tags = bool(self.key)  # Rows read by a key may have to be put back. An export's need not.
        type, mistyped_sql = column.type, mistyped.to_text_sql(sql) if tags else sql
        if type.kind == "boolean":
            return f"CASE {sql} WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE {mistyped_sql} END"
        if type.kind == "binary":
            digits = f"lower(hex({sql}))"
            other = mistyped_sql if tags else f"iif({sql} IS NULL, NULL, {digits})"
            return f"iif({sql} >= x'', {digits}, {other})"
        if type.kind == "float" or type.significant:
            # Plain text would keep only 15 digits. Cents, the usual case, print fastest as such.
            cents = f"CAST({sql} * 100 + 0.5 AS INTEGER)"
            return (
                f"CASE WHEN {cents} / 100.0 = {sql} AND {sql} < 1e12 THEN {cents}"
                f" WHEN typeof({sql}) = 'real' THEN '=' || printf('%!.20e', {sql})"
                f" WHEN typeof({sql}) = 'integer' THEN '=' || {sql} ELSE '=' || {mistyped_sql} END"
            )
        if not tags:
            return sql
        if type.kind == "integer":
            return f"CASE WHEN {sql} = {sql} | 0 THEN {sql} ELSE {mistyped_sql} END"
        if type.kind == "text" and type.keeps_spelling:
            number = f"'{NUMBER_PREFIX}' || quote({sql})"
            return (
                f"CASE WHEN {sql} < '' THEN {number} WHEN {sql} >= x'' OR unicode({sql}) ="
                f" {ord(NUMBER_PREFIX)} THEN {mistyped_sql} ELSE {sql} END"
            )
        if type.kind == "text":
            return f"CASE WHEN {sql} >= x'' THEN {mistyped_sql} ELSE {sql} END"
        prints = f"{sql} >= '' OR CAST(CAST({sql} AS TEXT) AS NUMERIC) = {sql}"
        return f"CASE WHEN {sql} < x'' AND ({prints}) THEN {sql} ELSE {mistyped_sql} END"

    def length_sql(self, column: TableColumn, sql: str) -> str:
        binary = column.type.kind == "binary"
        return f"2 * length({sql})" if binary else f"length(CAST({sql} AS BLOB))"

    def canonicalize(self, column: TableColumn, text: pl.Series) -> pl.Series:
        kind = column.type.kind
        if kind == "float" or column.type.significant:
            cents = text.cast(pl.Int64, strict=False)
            number = (cents.cast(pl.Decimal(30, 2)) / 100).cast(pl.String)
            if cents.null_count() > text.null_count():
                unusual = cents.is_null()
                other = text.str.slice(1)
                real = other.cast(pl.Float64, strict=False).cast(pl.String)
                real = canonical(real, ColumnType("decimal")).fill_null(other)
                printed = other.str.contains(r"\de[+-]") & ~other.str.starts_with(MISTYPED_PREFIX)
                number = real.zip_with(printed, other).zip_with(unusual, number)
            if kind == "float":
                return number.cast(pl.Float64, strict=False).cast(pl.String).fill_null(number)
            return number
        if kind in (*TIMES, "uuid") and not column.type.keeps_spelling:
            return canonical(text, column.type).fill_null(text)
        return text

    def concat_sql(self, sql: str, separator: str, null: str) -> str:
        return f"CAST(group_concat(ifnull({sql}, {quoted(null)}), {quoted(separator)}) AS BLOB)"

    def select_text_bounded(self, select: Select) -> pl.DataFrame:
        limit = self.column_bytes(select.columns)
        usual = self.db.driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limit)
        try:
            return self.select_text(select)
        except ImporterError as error:
            if isinstance(error.__cause__, sqlite3.DataError):  # SQLITE_TOOBIG
                raise TooLongError from None
            raise
        finally:
            self.db.driver.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)

    def stream(self, select: Select) -> Iterator[RawRow]:
        cells = (f"CAST({sql} AS BLOB)" for sql in select.columns.values())
        try:
            with closing(self.db.driver.execute(select.sql(cells), select.params)) as cursor:
                yield from cursor
        except sqlite3.Error as error:
            raise self.db.translate_error(error) from error

    def literal(self, column: TableColumn, value: str) -> str:
        stored = _stored(column.type, pl.Series([value])).to_list()
        return str(self.db.query("SELECT quote(?)", stored)[0][0])

    def ranges(self) -> list[TableRange]:
        if not self.table.has_row_address:
            return [ALL]
        step = max(1000, PART_CELLS // len(self.columns))
        following = f"SELECT min(_rowid_) FROM {self.table.sql} WHERE _rowid_ >= ?"
        parts: list[TableRange] = []
        start = -(2**63)
        dense = self.table.estimate < 50_000_000
        while start < 2**63 and (first := self.db.query(following, [start])[0][0]) is not None:
            start = first + step
            if not dense:  # The ids lie far apart, so count rows off instead.
                sql = f"SELECT _rowid_ FROM {self.table.sql} WHERE _rowid_ >= ? LIMIT 1 OFFSET ?"
                start = (self.db.query(sql, [first, step]) or [(2**63,)])[0][0]
            parts.append(f"t._rowid_ BETWEEN {first} AND {start - 1}")
        return parts

    def stored_spellings(self, keys: pl.DataFrame) -> pl.DataFrame:
        columns = ", ".join(f"column{n + 1}" for n in range(len(self.key) + 1))
        with self.db.temporary("TABLE", [f"({columns})"]):
            for values, cells in self.values_sql(numbered(keys)):
                self.db.execute(f"INSERT INTO temp._importer_0 {values}", cells)
            return self.first_spellings("temp._importer_0 s", ())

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
            raise RefusedError(f"SQLite would reformat this number in a {column.declared} column")
        return values
