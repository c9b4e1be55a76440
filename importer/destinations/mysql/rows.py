"""Bulk reads and writes in MySQL. Rows travel as JSON tables, so no temporary table is needed."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import polars as pl
from pymysql.cursors import SSCursor

from importer.destinations.capacity import Capacity
from importer.destinations.database import Params
from importer.destinations.mysql import catalog, driver
from importer.destinations.mysql.connection import Connection, quoted
from importer.destinations.rows import (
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
from importer.errors import DatabaseError, RefusedError
from importer.schema import Kind, Reference, TableColumn

WEIGHT, VALUE = "\0weight", "\0value"
STATEMENT_BYTES = 2 << 20
PART_CELLS = 400_000
WORTH_A_FILE = 2_000
PAGE_AND_ROW_HEADERS = 84
FIXED_BYTES: dict[Kind, int] = {
    **dict.fromkeys(("integer", "float", "timestamp", "timestamptz"), 8),
    **{"boolean": 1, "date": 3, "time": 6, "decimal": 30, "uuid": 37},
}
JSON_ESCAPES = {"\\": "\\\\\\\\", '"': '\\\\"', "'": "''"} | {
    chr(n): f"\\\\u{n:04x}" for n in range(32)
}
"""For a JSON string that stands inside an SQL string."""
FILE_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n"}
NUMBERS = ("integer", "boolean", "decimal", "float")
TOO_MANY_DIGITS = r"\d{19}|\.\d{15}|\d{2,}\.\d{14}|\d{8}\.\d{8}"


def _plain(column: TableColumn, text: pl.Expr) -> pl.Expr:
    """Canonical text as the server reads it."""
    if column.type.kind == "boolean":
        return text.replace({"true": "1", "false": "0"})
    return text.str.strip_suffix("+00:00") if column.type.kind == "timestamptz" else text


def _literal(column: TableColumn, text: pl.Expr) -> pl.Expr:
    text = _plain(column, text)
    spelt = "'" + text.str.replace_many({"\\": "\\\\", "'": "''"}) + "'"
    if column.declared.startswith("bit("):
        spelt = "CAST(" + spelt + " AS UNSIGNED)"
    return ("UNHEX(" + spelt + ")" if column.type.kind == "binary" else spelt).fill_null("NULL")


class MysqlRows(Rows):
    db: Connection
    address = ""
    key_first = True

    def _pieces(self, items: pl.Series) -> Iterator[str]:
        """The items joined by commas, in as few statements as the server's packet size allows."""
        room = min(STATEMENT_BYTES, self.db.blob_size or 0)
        piece = (items.str.len_bytes().cast(pl.Int64) + 1).cum_sum() // room
        start = 0
        for length in piece.rle().struct.field("len"):
            yield items.slice(start, length).str.join(",")[0]
            start += length

    def staged(self, frame: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        cells, definitions = [], []
        for position, name in enumerate(frame.columns):
            text, column = pl.nth(position).cast(pl.String), self.columns.get(name)
            text = (_plain(column, text) if column else text).str.replace_many(JSON_ESCAPES)
            cells.append(('"' + text + '"').fill_null("null"))
            short = frame[name].cast(pl.String).str.len_bytes().le(200).all()
            holder = "VARCHAR(200)" if short else "LONGTEXT"
            definitions.append(
                f"column{position + 1} {holder} CHARACTER SET utf8mb4 PATH '$[{position}]'"
            )
        rows = frame.select("[" + pl.concat_str(cells, separator=",") + "]").to_series()
        for piece in self._pieces(rows):
            yield f"JSON_TABLE('[{piece}]', '$[*]' COLUMNS ({', '.join(definitions)})) s", ()

    def _typed(self, column: TableColumn, sql: str) -> str:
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
        if collation := catalog.collation_of(column):
            return f"CONVERT({sql} USING {collation.partition('_')[0]}) COLLATE {collation}"
        return (
            f"CAST({sql} AS DATETIME(6))" if declared.startswith(("datetime", "timestamp")) else sql
        )

    def given(self, name: str, position: int) -> str:
        sql = super().given(name, position)
        return self._typed(self.columns[name], sql) if name in self.columns else sql

    def shown(self, column: TableColumn, sql: str) -> str:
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

    def tidy(self, column: TableColumn, text: pl.Series) -> pl.Series:
        type = column.type
        if type.kind == "float":
            if type.bits == 32:
                text = text.cast(pl.Float64).cast(pl.Float32).cast(pl.String)
            return text.cast(pl.Float64).cast(pl.String)
        if type.kind in ("time", "timestamp", "timestamptz") and type.scale:
            text = text.str.strip_chars_end("0").str.strip_suffix(".")
        return text + "+00:00" if type.kind == "timestamptz" else text

    def joined(self, sql: str, between: str, null: str) -> str:
        return (
            f"CAST(GROUP_CONCAT(IFNULL({sql}, {quoted(null)}) SEPARATOR"
            f" {quoted(between)}) AS BINARY)"
        )

    def aggregate(self, sql: str, params: Params, wanted: Iterable[str]) -> list[tuple[Any, ...]]:
        limit = f"group_concat_max_len = {self.column_bytes(wanted)}"
        if self.db.mariadb:
            sql = f"SET STATEMENT {limit} FOR {sql}"
        else:
            sql = sql.replace("SELECT", f"SELECT /*+ SET_VAR({limit}) */", 1)
        rows = self.db.query(sql, params)
        if self.db.warnings and any(
            code in (1260, 1301) for _, code, _ in self.db.query("SHOW WARNINGS")
        ):
            raise TooLongError
        return rows

    def pull_bounded(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> pl.DataFrame:
        return super().pull(wanted, tail, params)

    def pull(
        self, wanted: Mapping[str, str], tail: str, params: Params = (), part: Range = ALL
    ) -> pl.DataFrame:
        try:
            return self.pull_bounded(wanted, tail, params, part)
        except TooLongError:
            return pl.concat(self.pull_streamed(wanted, tail, params, part))

    def stream(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> Iterator[RawRow]:
        cells = ", ".join(f"CAST({sql} AS BINARY)" for sql in wanted.values())
        try:
            with self.db.driver.cursor(SSCursor) as cursor:
                cursor.execute(f"SELECT {cells} FROM {tail}", params or None)
                yield from cursor
        except driver.Error as error:
            raise self.db.sort(error) from error
        self.db.check_complete()

    def capacity(self) -> Capacity:
        """Two rows must fit a page."""
        ((page,),) = self.db.query("SELECT @@innodb_page_size")
        return Capacity(
            "InnoDB", 1017, min(page, 32768) // 2 - PAGE_AND_ROW_HEADERS, FIXED_BYTES, 22
        )

    def literal(self, column: TableColumn, value: str) -> str:
        sql: str = pl.select(_literal(column, pl.lit(value))).item()
        return self._typed(column, sql) if column.type.kind in NUMBERS else sql

    def ranges(self) -> list[Range]:
        """Along the index that the rows are stored in."""
        solid = (i for i in self.table.unique if not any(self.columns[n].nullable for n in i))
        index = next((i for i in solid if not any(self.columns[n].type.choices for n in i)), None)
        if index is None:
            return [ALL]
        names, step = [self.of(name) for name in index], max(1000, PART_CELLS // len(self.columns))
        parts, above = [], "1 = 1"
        listed = ", ".join(names)
        while found := self.db.query(
            f"SELECT {listed} FROM {self.table.sql} t WHERE {above} ORDER BY"
            f" {listed} LIMIT 1 OFFSET {step}"
        ):
            pairs = list(zip(names, map(self.db.driver.escape, found[0]), strict=True))
            parts.append(f"{above} AND {_beyond(pairs, '<', '<')}")
            above = _beyond(pairs, ">", ">=")
        return [Range(where) for where in (*parts, above)]

    def locked(self, join: str, fully: bool = False) -> str:
        if self.db.mariadb:
            return f"{join} FOR UPDATE"
        return f"{join} FOR UPDATE OF t{' NOWAIT' * self.db.yielding}"

    def _exactly(self, sql: str) -> int:
        """A computed column's rounding is the table's own design."""
        return self.db.exactly(sql, [c.name for c in self.table.columns if c.computed])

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
                tail = f"{self.table.sql} t WHERE {self.inside()} FOR UPDATE"
                parents = self.read(targets, tail, (), {})
            else:
                parents = self.fetch(frame, targets, lock=True)
            if (parents := parents.drop_nulls(targets)).height:
                self.db.rows(self.table, targets, {}).fetch(parents, [], lock=True)

    def reserve_ids(self, column: TableColumn, ids: pl.Series) -> None:
        """MariaDB's SETVAL leaves a sequence alone that is further on."""
        for edge in (ids.min(), ids.max()):
            self.db.query(f"SELECT SETVAL({column.sequence}, {edge!s})")

    def trial_id(self, column: TableColumn) -> str:
        return "0"  # A greater one would move AUTO_INCREMENT for good.

    def keys_if_inserted(self, frame: pl.DataFrame) -> list[tuple[str | None, ...]]:
        """MySQL has no RETURNING. But a row that clashes shows its values, if only with itself."""
        names = [self.db.quote(name) for name in self.key]
        shown = (self.shown(self.columns[n], f"VALUES({self.db.quote(n)})") for n in self.key)
        noting = f"@importer_key := JSON_ARRAY({', '.join(f'CONCAT({sql})' for sql in shown)})"
        tail = f" ON DUPLICATE KEY UPDATE {names[0]} = IF(({noting}) IS NULL, NULL, {names[0]})"
        found = []
        for index, row in enumerate(self._values(frame)):
            with suppress(RefusedError), self.db.savepoint(keep=False):
                self.db.execute(f"{self._inserting(frame.columns)}{row}, {row}{tail}")
                ((key,),) = self.db.query("SELECT CONVERT(@importer_key USING utf8mb4)")
                found.append((str(index), *json.loads(key)))
        return found

    def _values(self, frame: pl.DataFrame) -> pl.Series:
        cells = [_literal(self.columns[name], pl.col(name)) for name in frame.columns]
        return frame.select("(" + pl.concat_str(cells, separator=",") + ")").to_series()

    def _inserting(self, names: Sequence[str]) -> str:
        return f"INSERT INTO {self.table.sql} ({self.db.listed(names)}) VALUES "

    def insert(self, frame: pl.DataFrame) -> int:
        # LOAD DATA takes generated ids in large blocks, and wastes what is left of the last.
        counted, frame = self.generates(frame), self.arranged(frame)
        textual = all(
            self.columns[name].type.kind != "binary"
            and not self.columns[name].declared.startswith("bit(")
            for name in frame.columns
        )
        if self.db.local_infile and textual and not counted and frame.height >= WORTH_A_FILE:
            return self._load(frame)
        head = self._inserting(frame.columns)
        return sum(self._exactly(head + piece) for piece in self._pieces(self._values(frame)))

    def _load(self, frame: pl.DataFrame) -> int:
        cells = frame.select(
            pl.col(name).str.replace_many(FILE_ESCAPES)
            if self.columns[name].type.kind in ("text", "json")
            else _plain(self.columns[name], pl.col(name))
            for name in frame.columns
        )
        with tempfile.TemporaryFile() as file:  # It has no name, so a crash leaves nothing behind.
            cells.write_csv(
                file, include_header=False, separator="\t", quote_style="never", null_value="\\N"
            )
            file.seek(0)
            self.db.driver.offer(path := f"/dev/fd/{file.fileno()}")
            try:
                return self._exactly(
                    f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE {self.table.sql}"
                    f" CHARACTER SET utf8mb4 ({self.db.listed(frame.columns)})"
                )
            finally:
                self.db.driver.offer(None)

    def _only_the_key_can_clash(self, names: Sequence[str]) -> bool:
        """Whether inserting these columns of an existing row does nothing but find that row."""
        table = self.table
        rules = table.tangled(self.key) or table.triggers or table.checks or table.parents
        return not rules and not any(
            c.generated or c.computed or not (c.nullable or c.has_default or c.name in names)
            for c in table.columns
        )

    def update(self, frame: pl.DataFrame, names: Sequence[str]) -> int:
        # Left out, a column with ON UPDATE would take the time in place of the frame's value.
        kept = [c.name for c in self.table.columns if c.restamped and c.name in frame.columns]
        names = list(dict.fromkeys([*names, *kept]))
        frame = self.in_key_order(frame[[*self.key, *names]])
        if self._only_the_key_can_clash(frame.columns):  # Twice as fast as an update with a join.
            head = self._inserting(frame.columns)
            tail = ", ".join(f"{name} = VALUES({name})" for name in map(self.db.quote, names))
            for piece in self._pieces(self._values(frame)):
                self._exactly(f"{head}{piece} ON DUPLICATE KEY UPDATE {tail}")
            return frame.height  # Each is there: it was locked when it was fetched.
        values = {name: self.given(name, len(self.key) + at) for at, name in enumerate(names)}
        sets = ", ".join(f"{self.of(name)} = {sql}" for name, sql in values.items())
        joined = f"STRAIGHT_JOIN {self.table.sql} t ON {self.matching(self.key)}"
        return sum(
            self._exactly(f"UPDATE {source} {joined} SET {sets}")
            for source, _ in self.staged(frame)
        )

    def deleting(self, source: str, where: str) -> str:
        return f"DELETE t FROM {source} STRAIGHT_JOIN {self.table.sql} t WHERE {where}"

    def write_each(
        self, frame: pl.DataFrame, ways: pl.Series, insert: Sequence[str], update: Sequence[str]
    ) -> list[Refusal]:
        def listed(names: Sequence[str], separator: str, typed: bool) -> pl.Expr:
            terms = []
            for name in names:
                column = self.columns[name]
                exact = typed and column.type.kind in NUMBERS
                opening, _, closing = (self._typed(column, "\0") if exact else "\0").partition("\0")
                terms.append(
                    f"{self.db.quote(name)} = {opening}" + _literal(column, pl.col(name)) + closing
                )
            return pl.concat_str(terms or [pl.lit("")], separator=separator)

        sets, where = listed(update or self.key, ", ", False), listed(self.key, " AND ", True)
        changing = frame.with_columns(
            (f"UPDATE {self.table.sql} SET " + sets + " WHERE " + where).alias(INDEX)
        )[INDEX]
        adding = self._inserting(insert) + self._values(frame.select(insert))
        faults: list[Refusal] = []
        for index, (way, change, add) in enumerate(zip(ways, changing, adding, strict=True)):
            statements = {"insert": [add], "update": [change], "either": [change, add]}[way]
            try:
                if not any(map(self._exactly, statements)):
                    faults.append((index, None, SKIPPED))
            except RefusedError as error:
                if error.__cause__ is None:  # Only a warning: the altered row is written.
                    raise DatabaseError(f"{self.db.name} would alter a value: {error}") from error
                faults.append((index, error.column or self._blamed(str(error)), str(error)))
        return faults

    @cached_property
    def _rules(self) -> dict[str, str]:
        return catalog.rules(self.db, self.table)

    def _blamed(self, message: str) -> str | None:
        rule = re.search(r"(?:for key|CONSTRAINT|constraint) ['`](?:[^'`]*\.)?([^'`]+)", message)
        text = self._rules.get(rule[1], "") if rule else ""
        return ",".join(name for name in self.columns if self.db.quote(name) in text) or None

    def respell(self, keys: pl.DataFrame) -> pl.DataFrame:
        """The keys may not fit one statement, so the server gives each one's weight to group by."""
        weights = []
        for at, name in enumerate(self.key):
            column, sql = self.columns[name], self.given(name, at)
            if column.loose:  # Spaces at the end are dropped only where the collation ignores them.
                space = self._typed(column, "' '")
                bare = f"TRIM(TRAILING WEIGHT_STRING({space}) FROM WEIGHT_STRING(RTRIM({sql})))"
                sql = f"IF({space} = '', {bare}, WEIGHT_STRING({sql}))"
            weights.append(f"HEX({sql})" if column.type.kind in ("text", "binary") else sql)
        wanted = {
            INDEX: self.given(INDEX, len(self.key)),
            WEIGHT: f"CONCAT_WS(' ', {', '.join(weights)})",
        }
        weighed = pl.concat(
            self.pull(wanted, source).select(pl.col(INDEX).cast(pl.UInt32), WEIGHT)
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
            labels, given = catalog.labels(column.declared), pl.first().str.split(",")
            if values.filter(values != "").str.split(",").explode().is_in(labels).not_().any():
                raise RefusedError("is not a list of the column's choices")
            chosen = [pl.when(given.list.contains(pl.lit(one))).then(pl.lit(one)) for one in labels]
            return (
                values.to_frame()
                .select(pl.concat_str(chosen, separator=",", ignore_nulls=True))
                .to_series()
            )
        sql = self._typed(column, "s.column1")
        if column.type.kind == "json":
            if values.str.replace_all(r'"(?:[^"\\]|\\.)*"', "").str.contains(TOO_MANY_DIGITS).any():
                raise RefusedError("holds a number that the JSON column would round")
            sql = "CAST(s.column1 AS JSON)"
        elif column.declared.startswith("char("):
            values = values.str.strip_chars_end(" ")  # They are the type's padding.
        wanted = {VALUE: f"CONVERT({sql} USING utf8mb4)"}
        stored = pl.concat(
            self.pull(wanted, source) for source, _ in self.staged(values.to_frame(INDEX))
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
