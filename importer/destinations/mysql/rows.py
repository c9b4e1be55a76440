"""Bulk reads in MySQL. Rows travel as JSON tables, so no temporary table is needed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import polars as pl
from pymysql.cursors import SSCursor

from importer.destinations.capacity import Capacity
from importer.destinations.connection import Params
from importer.destinations.decoding import RawRow
from importer.destinations.mysql import catalog, driver, types
from importer.destinations.mysql.connection import MysqlConnection, quoted
from importer.destinations.rows import (
    ALL,
    INDEX,
    Select,
    TableRange,
    TableRows,
    TooLongError,
    numbered,
)
from importer.errors import RefusedError
from importer.schema import Kind, Reference, TableColumn

WEIGHT, VALUE = "\0weight", "\0value"
STATEMENT_BYTES = 2 << 20
PART_CELLS = 400_000
PAGE_AND_ROW_HEADERS = 84
FIXED_BYTES: dict[Kind, int] = {
    **dict.fromkeys(("integer", "float", "timestamp", "timestamptz"), 8),
    **{"boolean": 1, "date": 3, "time": 6, "decimal": 30, "uuid": 37},
}
JSON_ESCAPES = {"\\": "\\\\\\\\", '"': '\\\\"', "'": "''"} | {
    chr(n): f"\\\\u{n:04x}" for n in range(32)
}
"""For a JSON string that stands inside an SQL string."""
NUMBERS = ("integer", "boolean", "decimal", "float")
TOO_MANY_DIGITS = r"\d{19}|\.\d{15}|\d{2,}\.\d{14}|\d{8}\.\d{8}"


def server_text(column: TableColumn, text: pl.Expr) -> pl.Expr:
    """Canonical text as the server reads it."""
    if column.type.kind == "boolean":
        return text.replace({"true": "1", "false": "0"})
    return text.str.strip_suffix("+00:00") if column.type.kind == "timestamptz" else text


def literals(column: TableColumn, text: pl.Expr) -> pl.Expr:
    text = server_text(column, text)
    spelt = "'" + text.str.replace_many({"\\": "\\\\", "'": "''"}) + "'"
    if column.declared.startswith("bit("):
        spelt = "CAST(" + spelt + " AS UNSIGNED)"
    return ("UNHEX(" + spelt + ")" if column.type.kind == "binary" else spelt).fill_null("NULL")


class MysqlRows(TableRows):
    db: MysqlConnection
    address = ""

    def pieces(self, items: pl.Series) -> Iterator[str]:
        """The items joined by commas, in as few statements as the server's packet size allows."""
        room = min(STATEMENT_BYTES, self.db.max_value_bytes or 0)
        piece = (items.str.len_bytes().cast(pl.Int64) + 1).cum_sum() // room
        start = 0
        for length in piece.rle().struct.field("len"):
            yield items.slice(start, length).str.join(",")[0]
            start += length

    def staged(self, frame: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        cells, definitions = [], []
        for position, name in enumerate(frame.columns):
            text, column = pl.nth(position).cast(pl.String), self.columns.get(name)
            text = (server_text(column, text) if column else text).str.replace_many(JSON_ESCAPES)
            cells.append(('"' + text + '"').fill_null("null"))
            short = frame[name].cast(pl.String).str.len_bytes().le(200).all()
            holder = "VARCHAR(200)" if short else "LONGTEXT"
            definitions.append(
                f"column{position + 1} {holder} CHARACTER SET utf8mb4 PATH '$[{position}]'"
            )
        rows = frame.select("[" + pl.concat_str(cells, separator=",") + "]").to_series()
        for piece in self.pieces(rows):
            yield f"JSON_TABLE('[{piece}]', '$[*]' COLUMNS ({', '.join(definitions)})) s", ()

    def typed(self, column: TableColumn, sql: str) -> str:
        """Compared with text, a number would be taken as a float."""
        type, declared = column.type, column.declared
        if type.kind in ("integer", "boolean"):
            return f"CAST({sql} AS {'UNSIGNED' if type.unsigned else 'SIGNED'})"
        if type.kind == "decimal":
            return f"CAST({sql} AS DECIMAL(65, {type.scale}))"
        if type.kind == "float" and type.bits == 32:
            return f"CAST({sql} AS FLOAT)"
        if type.kind == "binary":
            return f"UNHEX({sql})"
        if collation := types.collation_of(column):
            return f"CONVERT({sql} USING {collation.partition('_')[0]}) COLLATE {collation}"
        timed = declared.startswith(("datetime", "timestamp"))
        return f"CAST({sql} AS DATETIME(6))" if timed else sql

    def staged_sql(self, name: str, position: int) -> str:
        sql = super().staged_sql(name, position)
        return self.typed(self.columns[name], sql) if name in self.columns else sql

    def to_text_sql(self, column: TableColumn, sql: str) -> str:
        kind = column.type.kind
        if kind == "boolean":
            return f"CASE {sql} WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE CONCAT({sql} + 0) END"
        if kind == "binary":
            return f"LOWER(HEX({sql}))"
        if kind == "float":
            return f"CAST({sql} AS DOUBLE)"
        if kind == "decimal" and (column.type.scale or 0) >= 30:
            return f"TRIM(TRAILING '.' FROM TRIM(TRAILING '0' FROM {sql}))"
        if "zerofill" in column.declared or column.declared.startswith("bit("):
            return f"({sql} + 0)"
        return sql if kind in NUMBERS else f"CONVERT({sql} USING utf8mb4)"

    def length_sql(self, column: TableColumn, sql: str) -> str:
        return f"{'2 * ' * (column.type.kind == 'binary')}LENGTH({sql})"

    def canonicalize(self, column: TableColumn, text: pl.Series) -> pl.Series:
        type = column.type
        if type.kind == "float":
            if type.bits == 32:
                text = text.cast(pl.Float64).cast(pl.Float32).cast(pl.String)
            return text.cast(pl.Float64).cast(pl.String)
        if type.kind in ("time", "timestamp", "timestamptz") and type.scale:
            text = text.str.strip_chars_end("0").str.strip_suffix(".")
        return text + "+00:00" if type.kind == "timestamptz" else text

    def concat_sql(self, sql: str, separator: str, null: str) -> str:
        return (
            f"CAST(GROUP_CONCAT(IFNULL({sql}, {quoted(null)}) SEPARATOR"
            f" {quoted(separator)}) AS BINARY)"
        )

    def aggregate(self, sql: str, select: Select) -> list[tuple[Any, ...]]:
        limit = f"group_concat_max_len = {self.column_bytes(select.columns)}"
        if self.db.mariadb:
            sql = f"SET STATEMENT {limit} FOR {sql}"
        else:
            sql = sql.replace("SELECT", f"SELECT /*+ SET_VAR({limit}) */", 1)
        rows = self.db.query(sql, select.params)
        warnings = self.db.query("SHOW WARNINGS") if self.db.warnings else ()
        if any(code in (1260, 1301) for _, code, _ in warnings):
            raise TooLongError
        return rows

    def select_text_bounded(self, select: Select) -> pl.DataFrame:
        return super().select_text(select)

    def select_text(self, select: Select) -> pl.DataFrame:
        try:
            return self.select_text_bounded(select)
        except TooLongError:
            return pl.concat(self.select_text_streamed(select))

    def stream(self, select: Select) -> Iterator[RawRow]:
        cells = (f"CAST({sql} AS BINARY)" for sql in select.columns.values())
        try:
            with self.db.driver.cursor(SSCursor) as cursor:
                cursor.execute(select.sql(cells), select.params or None)
                yield from cursor
        except driver.Error as error:
            raise self.db.translate_error(error) from error
        self.db.check_complete()

    def capacity(self) -> Capacity:
        """Two rows must fit a page."""
        ((page,),) = self.db.query("SELECT @@innodb_page_size")
        return Capacity(
            "InnoDB", 1017, min(page, 32768) // 2 - PAGE_AND_ROW_HEADERS, FIXED_BYTES, 22
        )

    def literal(self, column: TableColumn, value: str) -> str:
        sql: str = pl.select(literals(column, pl.lit(value))).item()
        return self.typed(column, sql) if column.type.kind in NUMBERS else sql

    def ranges(self) -> list[TableRange]:
        """Along the index that the rows are stored in."""
        required = (i for i in self.table.unique if not any(self.columns[n].nullable for n in i))
        usable = [i for i in required if not any(self.columns[n].type.choices for n in i)]
        if not usable:
            return [ALL]
        names = [self.column_sql(name) for name in usable[0]]
        step = max(1000, PART_CELLS // len(self.columns))
        parts, above = [], ALL
        listed = ", ".join(names)
        while found := self.db.query(
            f"SELECT {listed} FROM {self.table.sql} t WHERE {above} ORDER BY"
            f" {listed} LIMIT 1 OFFSET {step}"
        ):
            pairs = list(zip(names, map(self.db.driver.escape, found[0]), strict=True))
            parts.append(f"{above} AND {_beyond(pairs, '<', '<')}")
            above = _beyond(pairs, ">", ">=")
        return [*parts, above]

    def locking_sql(self, join: str, fully: bool = False) -> str:
        if self.db.mariadb:
            return f"{join} FOR UPDATE"
        return f"{join} FOR UPDATE OF t{' NOWAIT' * self.db.low_priority}"

    @contextmanager
    def any_join_method(self) -> Iterator[None]:
        """MariaDB allows hash joins only from this level on."""
        if not self.db.mariadb:
            yield
            return
        self.db.execute("SET SESSION join_cache_level = 4")
        yield
        self.db.execute("SET SESSION join_cache_level = DEFAULT")

    def cascades(self) -> Sequence[Reference]:
        return self._cascades

    @cached_property
    def _cascades(self) -> tuple[Reference, ...]:
        distant = catalog.distant_cascades(self.db, self.table)
        return tuple(dict.fromkeys([*self.table.cascades, *distant]))

    def lock_parents(self, frame: pl.DataFrame | None, links: Sequence[Reference]) -> None:
        """A new child locks only its parent's entry in the index that it refers to."""
        for targets in dict.fromkeys(link.targets for link in links):
            if frame is None:
                tail = f"{self.table.sql} t WHERE {self.scope_sql()} FOR UPDATE"
                parents = self.read(targets, tail, (), {})
            else:
                parents = self.fetch(frame, targets, lock=True)
            if (parents := parents.drop_nulls(targets)).height:
                MysqlRows(self.db, self.table, targets, {}).fetch(parents, [], lock=True)

    def stored_spellings(self, keys: pl.DataFrame) -> pl.DataFrame:
        """The keys may not fit one statement, so the server gives each one's weight to group by."""
        weights = []
        for at, name in enumerate(self.key):
            column, sql = self.columns[name], self.staged_sql(name, at)
            if column.inexact_collation:
                # Spaces at the end are dropped only where the collation ignores them.
                space = self.typed(column, "' '")
                bare = f"TRIM(TRAILING WEIGHT_STRING({space}) FROM WEIGHT_STRING(RTRIM({sql})))"
                sql = f"IF({space} = '', {bare}, WEIGHT_STRING({sql}))"
            weights.append(f"HEX({sql})" if column.type.kind in ("text", "binary") else sql)
        wanted = {
            INDEX: self.staged_sql(INDEX, len(self.key)),
            WEIGHT: f"CONCAT_WS(' ', {', '.join(weights)})",
        }
        weighed = pl.concat(
            self.select_text(Select(wanted, source)).select(pl.col(INDEX).cast(pl.UInt32), WEIGHT)
            for source, _ in self.staged(numbered(keys))
        ).sort(INDEX)
        first = keys[weighed.select(pl.col(INDEX).first().over(WEIGHT)).to_series()]
        if not self.db.query(f"SELECT 1 FROM {self.table.sql} LIMIT 1"):
            return numbered(first)
        return numbered(first).update(self.fetch(keys, self.key).select(*self.key, INDEX), on=INDEX)

    def parse(self, column: TableColumn, values: pl.Series) -> pl.Series:
        if column.declared.startswith("binary("):
            if (values.str.len_bytes() != 2 * (column.type.size or 0)).any():
                raise RefusedError(f"is shorter than {column.declared}, which would pad it")
            return values
        if column.declared.startswith("set("):  # It would read a number as a mask of bits.
            labels, given = types.labels(column.declared), pl.first().str.split(",")
            if values.filter(values != "").str.split(",").explode().is_in(labels).not_().any():
                raise RefusedError("is not a list of the column's choices")
            chosen = [pl.when(given.list.contains(pl.lit(one))).then(pl.lit(one)) for one in labels]
            joined = pl.concat_str(chosen, separator=",", ignore_nulls=True)
            return values.to_frame().select(joined).to_series()
        sql = self.typed(column, "s.column1")
        if column.type.kind == "json":
            if values.str.replace_all(r'"(?:[^"\\]|\\.)*"', "").str.contains(TOO_MANY_DIGITS).any():
                raise RefusedError("holds a number that the JSON column would round")
            sql = "CAST(s.column1 AS JSON)"
        elif column.declared.startswith("char("):
            values = values.str.strip_chars_end(" ")  # They are the type's padding.
        wanted = {VALUE: f"CONVERT({sql} USING utf8mb4)"}
        stored = pl.concat(
            self.select_text(Select(wanted, source))
            for source, _ in self.staged(values.to_frame(INDEX))
        )[VALUE]
        if column.type.kind != "json" and not stored.equals(values):
            raise RefusedError("has a character that the column's character set lacks")
        return stored


def _beyond(pairs: Sequence[tuple[str, str]], operator: str, last: str) -> str:
    """A comparison of rows, spelt out so that the server takes it as a range of the index."""
    (name, value), rest = pairs[0], pairs[1:]
    if not rest:
        return f"{name} {last} {value}"
    return f"({name} {operator} {value} OR {name} = {value} AND {_beyond(rest, operator, last)})"
