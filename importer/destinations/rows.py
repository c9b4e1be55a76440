"""A table's rows, read and written in bulk as frames of canonical text.

Frames name their columns as the table does. The engine's own columns start with NUL, which no
database allows in a name.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import polars as pl

from importer.destinations.capacity import Capacity
from importer.destinations.database import Database, Params
from importer.destinations.versions import Versions
from importer.errors import DatabaseError, ImporterError
from importer.schema import STRAY_MARK, Reference, Table, TableColumn

ADDRESS = "\0address"
"""Where a row lies, as a number in the table's physical order. Only `addressed` tables have it."""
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
WORTH_SORTING = 2_000
SKIPPED = "a trigger or a rule of the table skipped the row"

Refusal = tuple[int, str | None, str]
RawRow = Sequence[bytes | None]


class TooLongError(Exception):
    """A result is too long to come in one piece."""


class StaleError(ImporterError):
    """A statement reached fewer rows than it was given."""


class Range(NamedTuple):
    """A part of a table, of a few megabytes."""

    where: str
    each: str = ""
    """A relation that `where` refers to. The part is read in pieces, one for each of its rows."""

    def around(self, select: str) -> str:
        return f"SELECT piece.* FROM {self.each}, LATERAL ({select}) piece" if self.each else select


ALL = Range("1 = 1")


class Rows(ABC):
    """In the SQL, `t` is the table and `s` a staged frame."""

    def __init__(
        self, db: Database, table: Table, key: Sequence[str], scope: Mapping[str, str]
    ) -> None:
        self.db, self.table, self.key, self.scope = db, table, tuple(key), scope
        self.columns = {column.name: column for column in table.columns}

    # What each database does its own way.

    address: str
    """SQL for the address of a row of `t`."""
    key_first = False
    """Even a new table has its key from the start."""
    verbatim = False
    """The values to write were read from this table, and keep their spelling."""

    @abstractmethod
    def staged(self, frame: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        """The frame, in one or more pieces, as a relation `s` with `column1`, `column2`, …"""

    @abstractmethod
    def shown(self, column: TableColumn, sql: str) -> str:
        """SQL for a value as text, which `tidy` then makes canonical."""

    @abstractmethod
    def length_sql(self, column: TableColumn, sql: str) -> str:
        """SQL for roughly the bytes of a value of one of the LONG_KINDS, as text."""

    @abstractmethod
    def tidy(self, column: TableColumn, text: pl.Series) -> pl.Series: ...

    @abstractmethod
    def joined(self, sql: str, between: str, null: str) -> str:
        """An aggregate that joins a text expression's values into UTF-8."""

    @abstractmethod
    def pull_bounded(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> pl.DataFrame:
        """`pull`, or TooLongError before much more than AGGREGATE_BYTES are in memory."""

    @abstractmethod
    def stream(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> Iterator[RawRow]:
        """What `pull` gives, a row at a time, in UTF-8. The connection is busy until the end."""

    @abstractmethod
    def literal(self, column: TableColumn, value: str) -> str: ...

    @abstractmethod
    def ranges(self) -> list[Range]: ...

    def joined_addresses(self, sql: str) -> str:
        return self.joined(sql, ",", "")

    def split_addresses(self, pieces: Sequence[bytes]) -> pl.Series:
        return pl.Series(pieces).cast(pl.String).str.split(",").explode().cast(pl.Int64)

    def capacity(self) -> Capacity | None:
        """None where a table holds whatever a file may."""
        return None

    def versions(self) -> Versions | None:
        return None

    def at(self, addresses: pl.Series) -> tuple[str, Params]:
        """A condition for the rows at these addresses. It may take in some others."""
        first, last = addresses.sort()[[0, -1]]
        if last - first < 2 * len(addresses):
            return f"{self.address} BETWEEN {first} AND {last}", ()
        return f"{self.address} IN ({addresses.cast(pl.String).str.join(',')[0]})", ()

    @abstractmethod
    def insert(self, frame: pl.DataFrame) -> int:
        """Insert in order, and count the rows that went in."""

    @abstractmethod
    def write_each(
        self, frame: pl.DataFrame, ways: pl.Series, insert: Sequence[str], update: Sequence[str]
    ) -> list[Refusal]:
        """Write one row after the other, so that a refusal costs only its row.

        A row's way is `insert`, `update`, or `either`: update, and insert if that found no row.
        """

    @abstractmethod
    def respell(self, keys: pl.DataFrame) -> pl.DataFrame:
        """For each key, its spelling in the table or else its first among these, with INDEX.

        Keys whose spelling stays may be left out.
        """

    @abstractmethod
    def parse(self, column: TableColumn, values: pl.Series) -> pl.Series:
        """Values of a type that only the database reads, as it would store them."""

    @abstractmethod
    def keys_if_inserted(self, frame: pl.DataFrame) -> list[tuple[str | None, ...]]:
        """For each row that the table would take, its INDEX and its key as triggers leave it.

        The keys are as `shown` gives them. A row whose key exists counts as taken. Nothing stays.
        """

    def reserve_ids(self, column: TableColumn, ids: pl.Series) -> None:
        """Move the column's sequence past these ids and the table's, and never backwards."""
        return

    # What they share.

    def aggregate(self, sql: str, params: Params, wanted: Iterable[str]) -> list[tuple[Any, ...]]:
        return self.db.query(sql, params)

    def pull(
        self, wanted: Mapping[str, str], tail: str, params: Params = (), part: Range = ALL
    ) -> pl.DataFrame:
        """The text expressions' values for `FROM tail`.

        The server joins each column into one text, which polars splits. That makes no Python
        object per cell, and is about twice as fast as COPY or an Arrow driver.
        """
        between, null = "\x1f", "\x1e"
        texts = [
            name
            for name in wanted
            if name in self.columns and self.columns[name].type.kind in ("text", "other")
        ]
        names = [name for name in wanted if name != ADDRESS]
        for _ in range(2):
            parts = [self.joined(wanted[name], between, null) for name in names]
            parts.append(self._count_values(texts))
            parts += [self.joined_addresses(wanted[ADDRESS])] if ADDRESS in wanted else []
            sql = part.around(f"SELECT count(*), {', '.join(parts)} FROM {tail}")
            if not (pieces := [row for row in self.aggregate(sql, params, wanted) if row[0]]):
                return self._frame(wanted, [])
            counts, *columns = zip(*pieces, strict=True)
            count, mark = sum(counts), between.encode()
            whole = [mark.join(text or b"" for text in column) for column in columns[: len(names)]]
            found = dict(zip(names, split(whole, between, null), strict=True))
            if ADDRESS in wanted:
                found[ADDRESS] = self.split_addresses(columns.pop())
            filled = sum(found[name].count() for name in texts) == sum(columns[len(names)])
            if filled and all(len(series) == count for series in found.values()):
                return pl.DataFrame(found)
            # A value holds one of the marks.
            between, null = (f"<{secrets.token_hex(8)}>" for _ in range(2))
        raise DatabaseError(f"{self.db.name} gave fewer values than {self.table.name} has rows.")

    def _count_values(self, names: Sequence[str]) -> str:
        """One entry of a SELECT list. Servers limit the entries, and the aggregates too."""
        if len(names) <= 100:
            return sum_sql([f"count({self.of(name)})" for name in names])
        filled = [f"CASE WHEN {self.of(name)} IS NULL THEN 0 ELSE 1 END" for name in names]
        return f"sum({sum_sql(filled)})"

    def long_columns(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if n in self.columns and self.columns[n].type.kind in LONG_KINDS]

    def column_bytes(self, names: Iterable[str]) -> int:
        """Each long column's share of AGGREGATE_BYTES."""
        return max(256 << 10, AGGREGATE_BYTES // max(2, len(self.long_columns(names))))

    def _frame(self, names: Iterable[str], rows: Sequence[RawRow]) -> pl.DataFrame:
        if not rows:
            return pl.DataFrame(schema={n: pl.Int64 if n == ADDRESS else pl.String for n in names})
        return pl.DataFrame(
            [
                (self.split_addresses(values) if name == ADDRESS else _decoded(values)).alias(name)
                for name, values in zip(names, zip(*rows, strict=True), strict=True)
            ]
        )

    def pull_streamed(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> Iterator[pl.DataFrame]:
        batch: list[RawRow] = []
        size = 0
        for row in self.stream(wanted, tail, params, part):
            batch.append(row)
            size += sum(map(len, filter(None, row))) + SHORT_BYTES * len(row)
            if size >= STREAM_BYTES:
                yield self._frame(wanted, batch)
                batch, size = [], 0
        yield self._frame(wanted, batch)

    def read_batches(
        self,
        names: Sequence[str],
        tail: str,
        params: Params,
        extra: Mapping[str, str],
        part: Range = ALL,
    ) -> Generator[pl.DataFrame, None, None]:
        """Canonical text, in one or more frames that are bounded by bytes."""
        wanted = {name: self.shown(self.columns[name], self.of(name)) for name in names} | {**extra}
        frames: Iterable[pl.DataFrame]
        try:
            frames = [self.pull_bounded(wanted, tail, params, part)]
        except TooLongError:
            frames = self.pull_streamed(wanted, tail, params, part)
        try:
            for frame in frames:
                yield frame.with_columns(
                    self.tidy(self.columns[name], frame[name]).alias(name) for name in names
                )
        finally:
            if isinstance(frames, Generator):
                frames.close()

    def read(
        self, names: Sequence[str], tail: str, params: Params, extra: Mapping[str, str]
    ) -> pl.DataFrame:
        return pl.concat(self.read_batches(names, tail, params, extra))

    @property
    def located(self) -> dict[str, str]:
        return {ADDRESS: self.address} if self.table.addressed else {}

    def in_key_order(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Roughly the index's order, which keeps its pages warm."""
        first = pl.col(self.key[0])
        number = self.columns[self.key[0]].type.kind == "integer"
        return frame.sort(first.cast(pl.Int128, strict=False) if number else first)

    def generates(self, frame: pl.DataFrame) -> bool:
        return any(c.generated and c.name not in frame.columns for c in self.table.columns)

    def arranged(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Rows to insert, in the key's order where there is an index and the order cannot show."""
        table = self.table
        indexed = self.key and (self.key_first or table.unique) and frame.height >= WORTH_SORTING
        shows = self.generates(frame) or table.triggers or table.tangled(self.key)
        return self.in_key_order(frame) if indexed and not shows else frame

    def of(self, name: str) -> str:
        return f"t.{self.db.quote(name)}"

    def given(self, name: str, position: int) -> str:
        """SQL for a staged value, of its column's type."""
        return f"s.column{position + 1}"

    def equal(self, name: str, stored: str, given: str) -> str:
        return f"{stored} = {given}"

    def matching(self, names: Sequence[str]) -> str:
        """The condition that `t` has the values that `s` has in its first columns."""
        return " AND ".join(
            self.equal(
                name, self.address if name == ADDRESS else self.of(name), self.given(name, position)
            )
            for position, name in enumerate(names)
        )

    def inside(self, alias: str = "t") -> str:
        if not set(self.scope) <= set(self.columns):  # The run has yet to add the column.
            return "1 = 0"
        terms = (
            f"{alias}.{self.db.quote(name)} = {self.literal(self.columns[name], value)}"
            for name, value in self.scope.items()
        )
        return " AND ".join(terms) or "1 = 1"

    def scan(self, names: Sequence[str], part: Range) -> Iterator[pl.DataFrame]:
        """The rows within the scope, in one of `ranges`."""
        tail = f"{self.table.sql} t WHERE {part.where} AND {self.inside()}"
        with self.db.transaction(write=False, long=True):
            yield from self.read_batches(names, tail, (), self.located, part)

    def count(self) -> int:
        return int(
            self.db.query(f"SELECT count(*) FROM {self.table.sql} t WHERE {self.inside()}")[0][0]
        )

    def locked(self, join: str, fully: bool = False) -> str:
        """A join of `s` and `t` that locks the rows of `t`; `fully`, even against new children."""
        return join

    def _joins(self, keys: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        for source, params in self.staged(self.in_key_order(numbered(keys.select(self.key)))):
            yield f"{source} CROSS JOIN {self.table.sql} t WHERE {self.matching(self.key)}", params

    def fetch(
        self, keys: pl.DataFrame, names: Sequence[str], lock: bool = False, fully: bool = False
    ) -> pl.DataFrame:
        """The rows whose keys the database holds equal to these, with INDEX and INSIDE."""
        return pl.concat(self.fetch_batches(keys, names, lock, fully))

    def fetch_batches(
        self, keys: pl.DataFrame, names: Sequence[str], lock: bool = False, fully: bool = False
    ) -> Iterator[pl.DataFrame]:
        extra = {INDEX: self.given(INDEX, len(self.key)), **self.located}
        if self.scope:
            extra[INSIDE] = f"CASE WHEN {self.inside()} THEN 1 ELSE 0 END"
        inside = pl.col(INSIDE) == "1" if self.scope else pl.lit(True)
        for join, params in self._joins(keys):
            tail = self.locked(join, fully) if lock else join
            for frame in self.read_batches(names, tail, params, extra):
                yield frame.with_columns(pl.col(INDEX).cast(pl.UInt32), inside.alias(INSIDE))

    def size_sql(self, names: Sequence[str]) -> str:
        """SQL for roughly the bytes that a row of `t` has in these columns, as text."""
        long = [self.columns[name] for name in self.long_columns(names)]
        lengths = [f"coalesce({self.length_sql(c, self.of(c.name))}, 0)" for c in long]
        return sum_sql([str(SHORT_BYTES * (len(names) - len(long))), *lengths])

    def sizes(self, keys: pl.DataFrame, names: Sequence[str]) -> pl.Series:
        """For each key, roughly the bytes of its row in these columns as text; 0 if it has none."""
        sizes = pl.zeros(keys.height, pl.Int64, eager=True).alias(SIZE)
        if keys.is_empty():
            return sizes
        present = [name for name in names if name in self.columns]
        wanted = {INDEX: self.given(INDEX, len(self.key)), SIZE: self.size_sql(present)}
        for join, params in self._joins(keys):
            found = self.pull(wanted, join, params).cast(pl.Int64)
            sizes.scatter(found[INDEX], found[SIZE])
        return sizes

    def fetch_at(self, addresses: pl.Series, names: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The rows within the scope that lie at these addresses now, and maybe some near them."""
        where, params = self.at(addresses)
        tail = f"{self.table.sql} t WHERE {where} AND {self.inside()}"
        return self.read_batches(names, tail, params, self.located)

    update_verb = "UPDATE"

    def locators(self) -> list[str]:
        """The columns by which `update` finds a row that this transaction has fetched."""
        return [ADDRESS, *self.key] if self.table.addressed else list(self.key)

    def _updates(self, frame: pl.DataFrame, names: Sequence[str]) -> Iterator[tuple[str, Params]]:
        locators = self.locators()
        if self.table.addressed:
            frame = frame if frame[ADDRESS].is_sorted() else frame.sort(ADDRESS)
        values = {name: self.given(name, len(locators) + at) for at, name in enumerate(names)}
        for source, params in self.staged(frame[[*locators, *names]]):
            yield self.updating(source, values, self.matching(locators)), params

    def update(self, frame: pl.DataFrame, names: Sequence[str]) -> int:
        """Set these columns, and count the rows that were still where the frame says."""
        return sum(self.db.execute(*statement) for statement in self._updates(frame, names))

    def update_unmoved(self, frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """Like `update`, but it gives back the rows that another writer has moved meanwhile."""
        if self.update(frame, names) != frame.height:
            raise StaleError
        return frame.clear()

    def updating(self, source: str, values: Mapping[str, str], where: str) -> str:
        sets = ", ".join(f"{self.db.quote(name)} = {sql}" for name, sql in values.items())
        return f"{self.update_verb} {self.table.sql} AS t SET {sets} FROM {source} WHERE {where}"

    @abstractmethod
    def deleting(self, source: str, where: str) -> str: ...

    def delete(self, keys: pl.DataFrame) -> int:
        return sum(
            self.db.execute(self.deleting(source, self.matching(self.key)), params)
            for source, params in self.staged(keys[list(self.key)])
        )

    def clear(self) -> int:
        """Delete every row within the scope."""
        return self.db.execute(self.deleting("(SELECT 1) s", self.inside()))

    def reserve(self, frame: pl.DataFrame, new: pl.Expr | bool = True) -> None:
        """Before the `new` rows go in, so that the application's next id is free come what may."""
        for column in (c for c in self.table.columns if c.sequence and c.name in frame.columns):
            if len(ids := frame.filter(new).select(drawn(column)).to_series().drop_nulls()):
                self.reserve_ids(column, ids)

    def cascades(self) -> Sequence[Reference]:
        """The foreign keys through which a delete here changes rows of their tables."""
        return self.table.cascades

    def lock_parents(self, frame: pl.DataFrame | None, links: Sequence[Reference]) -> None:
        """Until the transaction ends, no new row can refer to these keys (None: the whole scope).

        One that is on its way is waited for.
        """
        if frame is None:
            join = f"(SELECT 1 AS one) s CROSS JOIN {self.table.sql} t WHERE {self.inside()}"
            self.db.query(f"SELECT count(*) FROM {self.locked(join, fully=True)}")
        else:
            self.fetch(frame, [], lock=True, fully=True)

    def free_joins(self) -> AbstractContextManager[None]:
        """Inside, the server may choose any kind of join, as a foreign key may have no index."""
        return nullcontext()

    def _link(self, reference: Reference) -> str:
        pairs = zip(reference.columns, reference.targets, strict=True)
        # SQLite compares under the left side's collation, and a foreign key under the parent's.
        return " AND ".join(f"{self.of(b)} = r.{self.db.quote(a)}" for a, b in pairs)

    def any_referred(self, reference: Reference) -> bool:
        """Whether any row within the scope is referred to, by a row that is not itself one."""
        tables = f"{self.table.sql} t JOIN {reference.table} r ON {self._link(reference)}"
        where = self.inside()
        if reference in self.table.tree:
            where += f" AND ({self.inside('r')}) IS NOT TRUE"
        with self.free_joins():
            return bool(self.db.query(f"SELECT 1 FROM {tables} WHERE {where} LIMIT 1"))

    def _referring(
        self, keys: pl.DataFrame, reference: Reference, names: Sequence[str]
    ) -> pl.DataFrame:
        listed = [f"r.{self.db.quote(name)}" for name in names]
        listed.append(f"{self.given(INDEX, len(self.key))} AS _importer_index")
        frames = []
        with self.free_joins():
            for source, params in self.staged(numbered(keys.select(self.key))):
                found = (
                    f"(SELECT DISTINCT {', '.join(listed)} FROM {source} CROSS JOIN"
                    f" {self.table.sql} t JOIN {reference.table} r ON {self._link(reference)}"
                    f" WHERE {self.matching(self.key)}) t"
                )
                frames.append(self.read(names, found, params, {INDEX: "t._importer_index"}))
        return pl.concat(frames).with_columns(pl.col(INDEX).cast(pl.UInt32))

    def referred(self, keys: pl.DataFrame, reference: Reference) -> pl.Series:
        """The positions of those keys whose rows a row of the reference's table refers to."""
        return self._referring(keys, reference, [])[INDEX]

    def children(self, keys: pl.DataFrame, reference: Reference) -> pl.DataFrame:
        """Under a foreign key to this same table: each child's key, and its parent's INDEX."""
        return self._referring(keys, reference, self.key)

    def trial_id(self, column: TableColumn) -> str:
        """An id that no row has, and that moves no counter."""
        return str((1 << column.type.bits - 1) - 2)

    def stored_keys(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`keys_if_inserted`, as a frame of canonical text. It uses up none of the table's ids."""
        ids = (c for c in self.table.columns if c.generated and c.type.kind == "integer")
        frame = frame.with_columns(
            pl.lit(self.trial_id(c)).alias(c.name) for c in ids if c.name not in frame
        )
        schema = dict.fromkeys([INDEX, *self.key], pl.String)
        with self.db.transaction(long=True):
            found = pl.DataFrame(self.keys_if_inserted(frame), schema=schema, orient="row")
        return found.with_columns(
            pl.col(INDEX).cast(pl.UInt32),
            *(self.tidy(self.columns[name], found[name]).alias(name) for name in self.key),
        )


def sum_sql(terms: Sequence[str]) -> str:
    """A balanced sum, as servers limit the depth of an expression."""
    if half := len(terms) // 2:
        return f"({sum_sql(terms[:half])} + {sum_sql(terms[half:])})"
    return terms[0] if terms else "0"


def drawn(column: TableColumn) -> pl.Expr:
    """The number that its sequence would give for each value. In text, that is the last digits."""
    digits = r"(\d+)$" if column.type.kind == "text" else r"^(-?\d+)(?:\.0*)?$"
    return pl.col(column.name).str.extract(digits).cast(pl.Int64, strict=False)


def numbered(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.int_range(pl.len(), dtype=pl.UInt32).alias(INDEX))


def _text_or_stray(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        lead, mark, quoted = value.partition(f"{STRAY_MARK}'".encode())
        if not mark or len(lead) > 1:
            return f"{STRAY_MARK}CAST(X'{value.hex()}' AS TEXT)"
        # It is marked already, as text in a column of another type.
        return lead.decode() + _text_or_stray(quoted[:-1].replace(b"''", b"'"))


def _decoded(values: RawRow) -> pl.Series:
    try:
        return pl.Series(values, dtype=pl.Binary).cast(pl.String)
    except pl.exceptions.ComputeError:  # SQLite lets a text column hold any bytes.
        return pl.Series([None if value is None else _text_or_stray(value) for value in values])


def split(joined: Sequence[bytes], between: str, null: str) -> list[pl.Series]:
    """Each column's values. One call splits them all, as a call costs more than a short column."""
    try:
        whole = pl.Series(joined).cast(pl.String)
    except pl.exceptions.ComputeError:  # SQLite lets a text column hold any bytes.
        values = (map(_text_or_stray, text.split(between.encode())) for text in joined)
        whole = pl.Series(list(map(between.join, values)))
    return [
        values.set(values == null, None) if null.encode() in text else values
        for text, values in zip(joined, whole.str.split(between), strict=True)
    ]
