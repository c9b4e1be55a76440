"""A table's rows, read in bulk as frames of canonical text.

Frames name their columns as the table does. The engine's own columns start with NUL, which no
database allows in a name.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, NamedTuple

import polars as pl

from importer.destinations.capacity import Capacity
from importer.destinations.connection import Connection, Params
from importer.destinations.decoding import RawRow, decode, split
from importer.destinations.versions import RowVersions
from importer.errors import DatabaseError
from importer.schema import Reference, Table, TableColumn

ADDRESS = "\0address"
"""Where a row lies, as a number in physical order. Only tables with `has_row_address` have it."""
NOWHERE = pl.lit(None, pl.Int64).alias(ADDRESS)
INDEX = "\0index"
"""The position, in the frame that was given, of the row that a result belongs to."""
INSIDE = "\0inside"
"""Whether a row is within the scope."""
SIZE = "\0size"
LONG_KINDS = ("text", "json", "binary", "other")
"""The kinds whose values may be of any length."""
SHORT_BYTES = 16
"""Roughly the length of any other value as text."""
AGGREGATE_BYTES = 64 << 20
"""A longer result is streamed row by row, in batches of STREAM_BYTES."""
STREAM_BYTES = 8 << 20


class TooLongError(Exception):
    """A result is too long to come in one piece."""


TableRange = str
"""A condition on `t` for a part of a table, of a few megabytes."""
ALL: TableRange = "1 = 1"


class Select(NamedTuple):
    """`SELECT columns FROM tail`. Each column is an expression of text, under a frame's name."""

    columns: Mapping[str, str]
    tail: str
    params: Params = ()

    def sql(self, entries: Iterable[str]) -> str:
        return f"SELECT {', '.join(entries)} FROM {self.tail}"


class TableRows(ABC):
    """In the SQL, `t` is the table and `s` a staged frame."""

    def __init__(
        self, db: Connection, table: Table, key: Sequence[str], scope: Mapping[str, str]
    ) -> None:
        self.db, self.table, self.key, self.scope = db, table, tuple(key), scope
        self.columns = {column.name: column for column in table.columns}

    # What each database does its own way.

    address: str
    """SQL for the address of a row of `t`."""
    verbatim = False
    """The values to write were read from this table, and keep their spelling."""
    only = ""
    """A condition on `t`. A row that fails it is not seen, even by its key."""
    by_index = False
    """Each key is looked up in an index, however few rows the server expects `only` to leave."""

    @abstractmethod
    def staged(self, frame: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        """The frame, in one or more pieces, as a relation `s` with `column1`, `column2`, …"""

    @abstractmethod
    def to_text_sql(self, column: TableColumn, sql: str) -> str:
        """SQL for a value as text, which `canonicalize` then makes canonical."""

    @abstractmethod
    def length_sql(self, column: TableColumn, sql: str) -> str:
        """SQL for roughly the bytes of a value of one of the LONG_KINDS, as text."""

    @abstractmethod
    def canonicalize(self, column: TableColumn, text: pl.Series) -> pl.Series: ...

    @abstractmethod
    def concat_sql(self, sql: str, separator: str, null: str) -> str:
        """An aggregate that joins a text expression's values into UTF-8."""

    @abstractmethod
    def select_text_bounded(self, select: Select) -> pl.DataFrame:
        """`select_text`, or TooLongError before much more than AGGREGATE_BYTES are in memory."""

    @abstractmethod
    def stream(self, select: Select) -> Iterator[RawRow]:
        """`select_text`, a row at a time, in UTF-8. The connection is busy until the end."""

    @abstractmethod
    def literal(self, column: TableColumn, value: str) -> str: ...

    @abstractmethod
    def ranges(self) -> list[TableRange]: ...

    def concat_addresses_sql(self, sql: str) -> str:
        return self.concat_sql(sql, ",", "")

    def split_addresses(self, pieces: Sequence[bytes]) -> pl.Series:
        return pl.Series(pieces).cast(pl.String).str.split(",").explode().cast(pl.Int64)

    def capacity(self) -> Capacity | None:
        """None where a table holds whatever a file may."""
        return None

    def versions(self) -> RowVersions | None:
        return None

    def addresses_sql(self, addresses: pl.Series) -> tuple[str, Params]:
        """A condition for the rows at these addresses. It may take in some others."""
        first, last = addresses.sort()[[0, -1]]
        if last - first < 2 * len(addresses):
            return f"{self.address} BETWEEN {first} AND {last}", ()
        return f"{self.address} IN ({addresses.cast(pl.String).str.join(',')[0]})", ()

    @abstractmethod
    def stored_spellings(self, keys: pl.DataFrame) -> pl.DataFrame:
        """For each key, its spelling in the table or else its first among these, with INDEX.

        Keys whose spelling stays may be left out.
        """

    def first_spellings(self, source: str, params: Params) -> pl.DataFrame:
        """`stored_spellings`, where all the numbered keys are in one relation `s`."""
        typed = [self.staged_sql(name, at) for at, name in enumerate(self.key)]
        index = self.staged_sql(INDEX, len(self.key))
        # Through coalesce, the staged values take on the columns' own collations.
        either = [
            f"coalesce({self.column_sql(n)}, {sql})" for n, sql in zip(self.key, typed, strict=True)
        ]
        spelt = ", ".join(
            f"first_value({sql}) OVER same AS {self.db.quote(name)}"
            for name, sql in zip(self.key, either, strict=True)
        )
        inner = (
            f"SELECT {spelt}, {index} AS _importer_index FROM {source}"
            f" LEFT JOIN {self.table.sql} t ON {self.match_sql(self.key)}"
            f" WINDOW same AS (PARTITION BY {', '.join(either)} ORDER BY CAST({index} AS int))"
        )
        return self.read(self.key, f"({inner}) t", params, {INDEX: "t._importer_index"})

    @abstractmethod
    def parse(self, column: TableColumn, values: pl.Series) -> pl.Series:
        """Values of a type that only the database reads, as it would store them."""

    # What they share.

    def aggregate(self, sql: str, select: Select) -> list[tuple[Any, ...]]:
        return self.db.query(sql, select.params)

    def select_text(self, select: Select) -> pl.DataFrame:
        """The result as a frame.

        The server joins each column into one text, which polars splits. That makes no Python
        object per cell, and is about twice as fast as COPY or an Arrow driver.
        """
        wanted, separator, null = select.columns, "\x1f", "\x1e"
        texts = [
            name
            for name in wanted
            if name in self.columns and self.columns[name].type.kind in ("text", "other")
        ]
        names = [name for name in wanted if name != ADDRESS]
        for _ in range(2):
            parts = [self.concat_sql(wanted[name], separator, null) for name in names]
            parts.append(self._count_values(texts))
            parts += [self.concat_addresses_sql(wanted[ADDRESS])] if ADDRESS in wanted else []
            ((count, *joined),) = self.aggregate(select.sql(["count(*)", *parts]), select)
            if not count:
                return self._frame(wanted, [])
            whole = [text or b"" for text in joined[: len(names)]]
            found = dict(zip(names, split(whole, separator, null), strict=True))
            if ADDRESS in wanted:
                found[ADDRESS] = self.split_addresses([joined.pop()])
            filled = sum(found[name].count() for name in texts) == joined[len(names)]
            if filled and all(len(series) == count for series in found.values()):
                return pl.DataFrame(found)
            # A value holds one of the separators.
            separator, null = (f"<{secrets.token_hex(8)}>" for _ in range(2))
        raise DatabaseError(f"{self.db.name} gave fewer values than {self.table.name} has rows.")

    def _count_values(self, names: Sequence[str]) -> str:
        """One entry of a SELECT list. Servers limit the entries, and the aggregates too."""
        if len(names) <= 100:
            return sum_sql([f"count({self.column_sql(name)})" for name in names])
        filled = [f"CASE WHEN {self.column_sql(name)} IS NULL THEN 0 ELSE 1 END" for name in names]
        return f"sum({sum_sql(filled)})"

    def long_columns(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if n in self.columns and self.columns[n].type.kind in LONG_KINDS]

    def column_bytes(self, names: Iterable[str]) -> int:
        """Each long column's share of AGGREGATE_BYTES."""
        return max(256 << 10, AGGREGATE_BYTES // max(2, len(self.long_columns(names))))

    def _frame(self, names: Iterable[str], rows: Sequence[RawRow]) -> pl.DataFrame:
        if not rows:
            return pl.DataFrame(schema={n: pl.Int64 if n == ADDRESS else pl.String for n in names})
        columns = zip(names, zip(*rows, strict=True), strict=True)
        return pl.DataFrame(
            {n: self.split_addresses(raw) if n == ADDRESS else decode(raw) for n, raw in columns}
        )

    def select_text_streamed(self, select: Select) -> Generator[pl.DataFrame, None, None]:
        batch: list[RawRow] = []
        size = 0
        for row in self.stream(select):
            batch.append(row)
            size += sum(map(len, filter(None, row))) + SHORT_BYTES * len(row)
            if size >= STREAM_BYTES:
                yield self._frame(select.columns, batch)
                batch, size = [], 0
        yield self._frame(select.columns, batch)

    def read_batches(
        self, names: Sequence[str], tail: str, params: Params, extra: Mapping[str, str]
    ) -> Generator[pl.DataFrame, None, None]:
        """Canonical text, in one or more frames that are bounded by bytes."""
        select = Select({n: self.as_text(n) for n in names} | {**extra}, tail, params)
        try:
            frames = (frame for frame in [self.select_text_bounded(select)])
        except TooLongError:
            frames = self.select_text_streamed(select)
        with closing(frames):
            for frame in frames:
                yield self.canonical(frame, names)

    def canonical(self, frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
        """The frame, with `canonicalize` applied to these columns."""
        return frame.with_columns(
            self.canonicalize(self.columns[name], frame[name]).alias(name) for name in names
        )

    def read(
        self, names: Sequence[str], tail: str, params: Params, extra: Mapping[str, str]
    ) -> pl.DataFrame:
        return pl.concat(self.read_batches(names, tail, params, extra))

    @property
    def address_column(self) -> dict[str, str]:
        return {ADDRESS: self.address} if self.table.has_row_address else {}

    def in_key_order(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Roughly the index's order, which keeps its pages warm."""
        first = pl.col(self.key[0])
        number = self.columns[self.key[0]].type.kind == "integer"
        return frame.sort(first.cast(pl.Int128, strict=False) if number else first)

    def column_sql(self, name: str) -> str:
        return f"t.{self.db.quote(name)}"

    def as_text(self, name: str) -> str:
        return self.to_text_sql(self.columns[name], self.column_sql(name))

    def staged_sql(self, name: str, position: int) -> str:
        """SQL for a staged value, of its column's type."""
        return f"s.column{position + 1}"

    def equal_sql(self, name: str, stored: str, given: str) -> str:
        return f"{stored} = {given}"

    def match_sql(self, names: Sequence[str]) -> str:
        """The condition that `t` has the values that `s` has in its first columns."""
        terms = (
            self.equal_sql(
                name,
                self.address if name == ADDRESS else self.column_sql(name),
                self.staged_sql(name, position),
            )
            for position, name in enumerate(names)
        )
        return " AND ".join(filter(None, [*terms, self.only]))

    def scope_sql(self, alias: str = "t") -> str:
        if not set(self.scope) <= set(self.columns):  # The run has yet to add the column.
            return "1 = 0"
        terms = (
            f"{alias}.{self.db.quote(name)} = {self.literal(self.columns[name], value)}"
            for name, value in self.scope.items()
        )
        return " AND ".join(filter(None, [*terms, self.only])) or "1 = 1"

    def scan(self, names: Sequence[str], part: TableRange) -> Iterator[pl.DataFrame]:
        """The rows within the scope, in one of `ranges`."""
        tail = f"{self.table.sql} t WHERE {part} AND {self.scope_sql()}"
        with self.db.transaction(write=False, long=True):
            yield from self.read_batches(names, tail, (), self.address_column)

    def count(self) -> int:
        sql = f"SELECT count(*) FROM {self.table.sql} t WHERE {self.scope_sql()}"
        return int(self.db.query(sql)[0][0])

    def locking_sql(self, join: str, fully: bool = False) -> str:
        """A join of `s` and `t` that locks the rows of `t`; `fully`, even against new children."""
        return join

    def indexed_sql(self, join: str) -> str:
        """A join of `s` and `t` that goes through `s`, and looks each row of `t` up."""
        return join

    def _joins(self, keys: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        for source, params in self.staged(self.in_key_order(numbered(keys.select(self.key)))):
            yield f"{source} CROSS JOIN {self.table.sql} t WHERE {self.match_sql(self.key)}", params

    def fetch(
        self, keys: pl.DataFrame, names: Sequence[str], lock: bool = False, fully: bool = False
    ) -> pl.DataFrame:
        """The rows whose keys the database holds equal to these, with INDEX and INSIDE."""
        return pl.concat(self.fetch_batches(keys, names, lock, fully))

    def fetch_batches(
        self, keys: pl.DataFrame, names: Sequence[str], lock: bool = False, fully: bool = False
    ) -> Iterator[pl.DataFrame]:
        extra = {INDEX: self.staged_sql(INDEX, len(self.key)), **self.address_column}
        if self.scope:
            extra[INSIDE] = f"CASE WHEN {self.scope_sql()} THEN 1 ELSE 0 END"
        inside = pl.col(INSIDE) == "1" if self.scope else pl.lit(True)
        for join, params in self._joins(keys):
            unlocked = self.indexed_sql(join) if self.by_index else join
            tail = self.locking_sql(join, fully) if lock else unlocked
            for frame in self.read_batches(names, tail, params, extra):
                yield frame.with_columns(pl.col(INDEX).cast(pl.UInt32), inside.alias(INSIDE))

    def size_sql(self, names: Sequence[str]) -> str:
        """SQL for roughly the bytes that a row of `t` has in these columns, as text."""
        long = [self.columns[name] for name in self.long_columns(names)]
        lengths = [f"coalesce({self.length_sql(c, self.column_sql(c.name))}, 0)" for c in long]
        return sum_sql([str(SHORT_BYTES * (len(names) - len(long))), *lengths])

    def sizes(self, keys: pl.DataFrame, names: Sequence[str]) -> pl.Series:
        """For each key, roughly the bytes of its row in these columns as text; 0 if it has none."""
        sizes = pl.zeros(keys.height, pl.Int64, eager=True).alias(SIZE)
        if keys.is_empty():
            return sizes
        present = [name for name in names if name in self.columns]
        wanted = {INDEX: self.staged_sql(INDEX, len(self.key)), SIZE: self.size_sql(present)}
        for join, params in self._joins(keys):
            found = self.select_text(Select(wanted, join, params)).cast(pl.Int64)
            sizes.scatter(found[INDEX], found[SIZE])
        return sizes

    def fetch_at(self, addresses: pl.Series, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The rows within the scope that lie at these addresses now, and maybe some near them."""
        where, params = self.addresses_sql(addresses)
        tail = f"{self.table.sql} t WHERE {where} AND {self.scope_sql()}"
        return self.read_batches(names, tail, params, self.address_column)

    def cascades(self) -> Sequence[Reference]:
        """The foreign keys through which a delete here changes rows of their tables."""
        return self.table.cascades

    def lock_parents(self, frame: pl.DataFrame | None, links: Sequence[Reference]) -> None:
        """Until the transaction ends, no new row can refer to these keys (None: the whole scope).

        One that is on its way is waited for.
        """
        if frame is None:
            join = f"(SELECT 1 AS one) s CROSS JOIN {self.table.sql} t WHERE {self.scope_sql()}"
            self.db.query(f"SELECT count(*) FROM {self.locking_sql(join, fully=True)}")
        else:
            self.fetch(frame, [], lock=True, fully=True)

    def any_join_method(self) -> AbstractContextManager[None]:
        """Inside, the server may choose any kind of join, as a foreign key may have no index."""
        return nullcontext()


def sum_sql(terms: Sequence[str]) -> str:
    """A balanced sum, as servers limit the depth of an expression."""
    if half := len(terms) // 2:
        return f"({sum_sql(terms[:half])} + {sum_sql(terms[half:])})"
    return terms[0] if terms else "0"


def numbered(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.int_range(pl.len(), dtype=pl.UInt32).alias(INDEX))
