"""Bulk reads in PostgreSQL. Rows travel as parameters: no temporary table is needed."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import polars as pl

from importer.destinations.capacity import Capacity
from importer.destinations.connection import Params
from importer.destinations.decoding import RawRow
from importer.destinations.postgres import tids
from importer.destinations.postgres.connection import PostgresConnection, quoted
from importer.destinations.postgres.versions import PostgresVersions
from importer.destinations.rows import (
    ADDRESS,
    AGGREGATE_BYTES,
    INDEX,
    Select,
    TableRange,
    TableRows,
    TooLongError,
    numbered,
)
from importer.destinations.versions import RowVersions
from importer.errors import RefusedError
from importer.schema import Kind, Table, TableColumn

PART_BYTES = 10 << 20
PAGE_AND_ROW_HEADERS = 56
FIXED_BYTES: dict[Kind, int] = {
    **dict.fromkeys(("integer", "float", "time", "timestamp", "timestamptz"), 8),
    **{"boolean": 1, "date": 4, "decimal": 5, "uuid": 16},
}
LONG_VALUE, OMITTED = 1000, "\x1d"
"""A value of more bytes may be compressed, so the table's size says nothing of its length."""
# Arrays whose input cuts or rounds, each with one that keeps the whole value.
WIDER = {
    '"char"[]': "text[]",
    "name[]": "text[]",
    "oid[]": "bigint[]",
    "real[]": "numeric[]",
    "double precision[]": "numeric[]",
    "date[]": "timestamp[]",
}
TIMED = r"(interval|time|timestamp|ts(tz)?(multi)?range)\b"


# Whether a type, or that of its elements, is composite or geometric.
COMPOUND = """
SELECT 1 FROM pg_type a JOIN pg_type b ON b.oid IN (a.oid, a.typelem)
WHERE a.oid = $1::regtype AND b.typcategory IN ('C', 'G')
"""


def _unlimited(declared: str) -> str:
    """A type without its length or scale. A cast to `varchar(5)` cuts; an assignment refuses."""
    bare = re.sub(r'\([\d, -]+\)(?![^"]*"(\[\])?$)', "", declared)
    bare = re.sub(r"^interval [a-z ]+", "interval", bare)
    return re.sub(
        r"^(character|bit)(?=$|\[)", lambda m: "varbit" if m[1] == "bit" else "bpchar", bare
    )


class PostgresRows(TableRows):
    db: PostgresConnection
    address = "t.ctid"
    _has_long_values = False

    def encoded(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(
            ("\\x" + frame[name]).alias(name)
            for name in frame.columns
            if name in self.columns and self.columns[name].type.kind == "binary"
        )

    def __init__(
        self, db: PostgresConnection, table: Table, key: Sequence[str], scope: Mapping[str, str]
    ) -> None:
        super().__init__(db, table, key, scope)
        db.driver.adapters.register_dumper(tids.Tids, tids.TidsDumper)

    def staged(self, frame: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        cells = self.encoded(frame.drop(ADDRESS, strict=False)).cast(pl.String)
        separator, null = "\x1f", "\x1e"
        while True:
            filled = pl.all().fill_null(null)
            # Joining would make several copies of a single row, which may be very long.
            joined = cells.select(filled if frame.height == 1 else filled.str.join(separator))
            separators = joined.select(pl.all().str.count_matches(separator, literal=True)).row(0)
            nulls = joined.select(pl.all().str.count_matches(null, literal=True)).row(0)
            if set(separators) == {max(0, frame.height - 1)} and nulls == cells.null_count().row(0):
                break
            separator, null = (f"<{secrets.token_hex(8)}>" for _ in range(2))
        # A closing separator keeps a single empty text apart from no value at all.
        texts = {name: text + separator for name, text in joined.row(0, named=True).items()}
        tables = ", ".join(
            f"unnest(${n}::tid[]) AS column{n}"
            if name == ADDRESS
            else f"string_to_table(${n}::text, {quoted(separator)}, {quoted(null)}) AS column{n}"
            for n, name in enumerate(frame.columns, 1)
        )
        params = [tids.Tids(s) if s.name == ADDRESS else texts[s.name] for s in frame]
        yield f"(SELECT {tables} LIMIT {frame.height}) s", params

    def staged_sql(self, name: str, position: int) -> str:
        sql = super().staged_sql(name, position)
        return f"{sql}::{_unlimited(self.columns[name].declared)}" if name in self.columns else sql

    def match_sql(self, names: Sequence[str]) -> str:
        """Beside an address the key is only a check, so the planner must not take its index."""
        terms = super().match_sql(names)
        if ADDRESS not in names:
            return terms
        address, _, key = terms.partition(" AND ")
        return f"{address} AND ({key}) IS TRUE"

    def to_text_sql(self, column: TableColumn, sql: str) -> str:
        return f"encode({sql}, 'hex')" if column.type.kind == "binary" else f"{sql}::text"

    def length_sql(self, column: TableColumn, sql: str) -> str:
        """The length of text and bytes is in their header, so they are not detoasted."""
        if column.type.kind == "binary":
            return f"2 * octet_length({sql})::bigint"
        length = f"octet_length({sql}::text)::bigint"
        if column.type.kind == "text":
            return length
        plain = f"pg_column_compression({sql}) IS NULL"
        return f"CASE WHEN {plain} THEN pg_column_size({sql}) ELSE {length} END"

    def canonicalize(self, column: TableColumn, text: pl.Series) -> pl.Series:
        if column.type.kind == "float":
            return text.cast(pl.Float64).cast(pl.String)
        if column.type.kind == "timestamptz":
            return text.str.replace("+00", "+00:00", literal=True)
        return text

    def concat_sql(self, sql: str, separator: str, null: str) -> str:
        return f"textsend(string_agg(coalesce(({sql})::text, {quoted(null)}), {quoted(separator)}))"

    def select_text_bounded(self, select: Select) -> pl.DataFrame:
        """Measuring takes another pass, so it starts only once a long value has been met."""
        wanted, long = select.columns, self.long_columns(select.columns)
        if not self._has_long_values:
            short = {
                name: f"CASE WHEN {self.length_sql(self.columns[name], self.column_sql(name))}"
                f" > {LONG_VALUE} THEN {quoted(OMITTED)} ELSE {wanted[name]} END"
                for name in long
            }
            frame = self.select_text(select._replace(columns={**wanted, **short}))
            if not any((frame[name] == OMITTED).any() for name in long):
                return frame
            self._has_long_values = True
        sizes = self.db.query(select.sql([f"sum({self.size_sql(long)})"]), select.params)
        if sum(size or 0 for (size,) in sizes) > AGGREGATE_BYTES // 4:
            raise TooLongError
        return self.select_text(select)

    def stream(self, select: Select) -> Iterator[RawRow]:
        cells = (
            f"tidsend({sql})" if name == ADDRESS else f"textsend(({sql})::text)"
            for name, sql in select.columns.items()
        )
        with self.db.translating_errors(), self.db.driver.cursor() as cursor:
            yield from cursor.stream(select.sql(cells).encode(), select.params or None, binary=True)

    def capacity(self) -> Capacity:
        ((page,),) = self.db.query("SELECT current_setting('block_size')::int")
        return Capacity("PostgreSQL", 1600, page - PAGE_AND_ROW_HEADERS, FIXED_BYTES, 18)

    def literal(self, column: TableColumn, value: str) -> str:
        return quoted("\\x" + value if column.type.kind == "binary" else value)

    def ranges(self) -> list[TableRange]:
        return tids.page_ranges(self.db, self.table, PART_BYTES)

    def concat_addresses_sql(self, sql: str) -> str:
        return tids.concat(sql)

    def split_addresses(self, pieces: Sequence[bytes]) -> pl.Series:
        return tids.split(b"".join(pieces))

    def versions(self) -> RowVersions:
        return PostgresVersions(self.db, self.table, self.scope_sql())

    def addresses_sql(self, addresses: pl.Series) -> tuple[str, Params]:
        # The subquery hides the list's length, for which the server would scan the whole table.
        return "t.ctid = ANY ((SELECT $1::tid[])::tid[])", [tids.Tids(addresses)]

    def _lateral(self, join: str, ending: str) -> str:
        source, _, rest = join.partition(f" CROSS JOIN {self.table.sql} t ")
        row = f"SELECT t.ctid, t.* FROM {self.table.sql} t {rest} {ending}"
        return f"{source} CROSS JOIN LATERAL ({row}) t"

    def locking_sql(self, join: str, fully: bool = False) -> str:
        # An aggregate cannot lock, so the rows are locked on their way to it.
        return self._lateral(join, "FOR UPDATE" if fully else "FOR NO KEY UPDATE")

    def indexed_sql(self, join: str) -> str:
        return self._lateral(join, "OFFSET 0")

    @contextmanager
    def any_join_method(self) -> Iterator[None]:
        with self.db.transaction(write=False, long=True):
            self.db.execute("SET LOCAL enable_hashjoin = on")
            yield
            self.db.execute("SET LOCAL enable_hashjoin = off")

    def stored_spellings(self, keys: pl.DataFrame) -> pl.DataFrame:
        ((source, params),) = self.staged(numbered(keys))
        return self.first_spellings(source, params)

    def parse(self, column: TableColumn, values: pl.Series) -> pl.Series:
        ((source, params),) = self.staged(values.to_frame(INDEX))
        given, free = "s.column1", _unlimited(column.declared)
        if free.endswith("[]"):  # A list from Parquet or JSON Lines comes as JSON.
            items = f"ARRAY(SELECT json_array_elements_text({given}::json))::text"
            given = f"CASE WHEN {given} ~ '^\\[[^=]*\\]$|^\\[\"' THEN {items} ELSE {given} END"
        stored = f"({given})::{column.declared}"
        exact = "true"
        if free == "money":
            exact = f"{stored}::numeric = replace(replace({given}, '$', ''), ',', '')::numeric"
        elif free == "money[]":
            exact = f"{stored}::numeric[] = replace({given}, '$', '')::numeric[]"
        elif wider := WIDER.get(free):
            exact = f"{stored}::text::{wider} = ({given})::{wider}"
        elif free != column.declared:
            exact = f"{stored}::{free} = ({given})::{free}"
        select = Select({INDEX: f"CASE WHEN {exact} THEN {stored} END"}, source, params)
        text = self.select_text(select)[INDEX]
        too_fine = re.match(TIMED, free) and values.str.contains(r"\.\d{6}0*[1-9]").any()
        if too_fine or text.has_nulls() or self._loses_figures(column, values, text):
            raise RefusedError(f"does not fit {column.declared} exactly", column.name)
        return self.canonicalize(column, text)

    def _loses_figures(self, column: TableColumn, given: pl.Series, stored: pl.Series) -> bool:
        """No wider type can check a composite or a shape, so each of its numbers must come back."""
        if column.type.kind != "other" or not self.db.query(COMPOUND, [column.declared]):
            return False
        figures = pl.all().str.extract_all(r"[0-9]+(?:\.[0-9]*[1-9])?|\.[0-9]*[1-9]")
        found = pl.DataFrame({"given": given, "stored": stored}).select(
            figures.list.eval(pl.element().str.strip_chars_start("0"))
        )
        lost = found["given"].list.set_difference(found["stored"]).explode()
        return bool((lost != "").any())
