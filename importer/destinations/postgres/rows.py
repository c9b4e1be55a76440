"""Bulk reads and writes in PostgreSQL. Rows travel as parameters: no temporary table is needed."""

import io
import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from importer.destinations.capacity import Capacity
from importer.destinations.database import Params
from importer.destinations.postgres import sequences, tids
from importer.destinations.postgres.connection import SERVER_FAULTS, Connection, quoted
from importer.destinations.postgres.versions import PostgresVersions
from importer.destinations.rows import (
    ADDRESS,
    AGGREGATE_BYTES,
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
from importer.destinations.versions import Versions
from importer.errors import RefusedError
from importer.schema import Kind, Table, TableColumn

WAY = "\0way"
PART_BYTES = 10 << 20
PIECES = 10
"""To a part. The server then reuses its buffers, which takes a third off its time."""
EACH_ROWS = 5_000
PAGE_AND_ROW_HEADERS = 56
FIXED_BYTES: dict[Kind, int] = {
    **dict.fromkeys(("integer", "float", "time", "timestamp", "timestamptz"), 8),
    **{"boolean": 1, "date": 4, "decimal": 5, "uuid": 16},
}
LONG_VALUE, LEFT_OUT = 1000, "\x1d"
"""A value of more bytes may be compressed, so the table's size says nothing of its length."""
# Arrays whose input cuts or rounds, each with one that keeps the whole value.
ROOMIER = {
    '"char"[]': "text[]",
    "name[]": "text[]",
    "oid[]": "bigint[]",
    "real[]": "numeric[]",
    "double precision[]": "numeric[]",
    "date[]": "timestamp[]",
}
TIMED = r"(interval|time|timestamp|ts(tz)?(multi)?range)\b"

# The pages of the largest partition, and the bytes of them all, out-of-line values included.
SIZE = """
WITH RECURSIVE family(oid) AS (
  SELECT $1::regclass::oid UNION SELECT inhrelid FROM pg_inherits, family WHERE inhparent = oid)
SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int,
  sum(pg_relation_size(oid) + 4 * (pg_table_size(oid) - pg_relation_size(oid)))::bigint FROM family
"""

# The columns of each constraint and index, so that a refusal can name them.
CONSTRAINED = """
SELECT name::text, string_agg(attname, ',' ORDER BY attnum) FROM (
  SELECT conname AS name, conkey FROM pg_constraint WHERE conrelid = $1::regclass
  UNION SELECT relname, indkey::int2[] FROM pg_index JOIN pg_class ON oid = indexrelid
  WHERE indrelid = $1::regclass AND NOT EXISTS (SELECT FROM pg_constraint
    WHERE conindid = indexrelid AND conrelid = indrelid AND contype <> 'f')) rules
JOIN pg_attribute ON attrelid = $1::regclass AND attnum = ANY (conkey) GROUP BY name
"""

# Whether a type, or that of its elements, is composite or geometric.
COMPOUND = """
SELECT 1 FROM pg_type a JOIN pg_type b ON b.oid IN (a.oid, a.typelem)
WHERE a.oid = $1::regtype AND b.typcategory IN ('C', 'G')
"""

# One round trip takes many rows, each under its own savepoint, and gives back what they `said`.
EACH = """
#variable_conflict use_column
DECLARE s record; said json[] := '{{}}'; one json; why text; col text; rule text; stack text;
BEGIN
  FOR s IN SELECT * FROM {source} LOOP BEGIN {body} END; END LOOP;
  PERFORM set_config('importer.said', to_json(said)::text, true);
END
"""
WRITE = """
  IF {way} <> 'insert' THEN {update}; END IF;
  IF {way} = 'insert' OR {way} = 'either' AND NOT FOUND THEN {insert}; END IF;
  IF NOT FOUND THEN said := said || json_build_array({index}, '', '', {skipped}, '23', ''); END IF;
{catch}
  GET STACKED DIAGNOSTICS why = MESSAGE_TEXT, col = COLUMN_NAME, rule = CONSTRAINT_NAME;
  said := said || json_build_array({index}, col, rule, why, SQLSTATE, stack);
"""
TRY_INSERT = """
  {insert} ON CONFLICT ({key}) DO UPDATE SET {first} = EXCLUDED.{first}
    RETURNING json_build_array({index}, {shown}) INTO one;
  IF FOUND THEN said := said || one; END IF;
  RAISE 'only a trial';
{catch}
"""
# The server's own trouble, such as a lock, ends the loop at once.
CATCH = f"""EXCEPTION WHEN OTHERS OR assert_failure THEN
  GET STACKED DIAGNOSTICS stack = PG_EXCEPTION_CONTEXT;
  IF SQLSTATE ~ '^({"|".join(SERVER_FAULTS)})' AND split_part(stack, chr(10), 1) !~ 'RAISE$' THEN
    RAISE;
  END IF;"""


def _unlimited(declared: str) -> str:
    """A type without its length or scale. A cast to `varchar(5)` cuts; an assignment refuses."""
    bare = re.sub(r'\([\d, -]+\)(?![^"]*"(\[\])?$)', "", declared)
    bare = re.sub(r"^interval [a-z ]+", "interval", bare)
    return re.sub(
        r"^(character|bit)(?=$|\[)", lambda m: "varbit" if m[1] == "bit" else "bpchar", bare
    )


class PostgresRows(Rows):
    db: Connection
    address = "t.ctid"
    _has_long_values = False

    def _encoded(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(
            ("\\x" + frame[name]).alias(name)
            for name in frame.columns
            if name in self.columns and self.columns[name].type.kind == "binary"
        )

    def __init__(
        self, db: Connection, table: Table, key: Sequence[str], scope: Mapping[str, str]
    ) -> None:
        super().__init__(db, table, key, scope)
        db.driver.adapters.register_dumper(tids.Tids, tids.TidsDumper)

    def staged(self, frame: pl.DataFrame) -> Iterator[tuple[str, Params]]:
        cells = self._encoded(frame.drop(ADDRESS, strict=False)).cast(pl.String)
        between, null = "\x1f", "\x1e"
        while True:
            filled = pl.all().fill_null(null)
            # Joining would make several copies of a single row, which may be very long.
            joined = cells.select(filled if frame.height == 1 else filled.str.join(between))
            marks = joined.select(pl.all().str.count_matches(between, literal=True)).row(0)
            nulls = joined.select(pl.all().str.count_matches(null, literal=True)).row(0)
            if set(marks) == {max(0, frame.height - 1)} and nulls == cells.null_count().row(0):
                break
            between, null = (f"<{secrets.token_hex(8)}>" for _ in range(2))
        # A closing mark keeps a single empty text apart from no value at all.
        texts = {name: text + between for name, text in joined.row(0, named=True).items()}
        tables = ", ".join(
            f"unnest(${n}::tid[]) AS column{n}"
            if name == ADDRESS
            else f"string_to_table(${n}::text, {quoted(between)}, {quoted(null)}) AS column{n}"
            for n, name in enumerate(frame.columns, 1)
        )
        params = [tids.Tids(s) if s.name == ADDRESS else texts[s.name] for s in frame]
        yield f"(SELECT {tables} LIMIT {frame.height}) s", params

    def given(self, name: str, position: int) -> str:
        sql = super().given(name, position)
        return f"{sql}::{_unlimited(self.columns[name].declared)}" if name in self.columns else sql

    def matching(self, names: Sequence[str]) -> str:
        """Beside an address the key is only a check, so the planner must not take its index."""
        terms = super().matching(names)
        if ADDRESS not in names:
            return terms
        address, _, key = terms.partition(" AND ")
        return f"{address} AND ({key}) IS TRUE"

    def shown(self, column: TableColumn, sql: str) -> str:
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

    def tidy(self, column: TableColumn, text: pl.Series) -> pl.Series:
        if column.type.kind == "float":
            return text.cast(pl.Float64).cast(pl.String)
        if column.type.kind == "timestamptz":
            return text.str.replace("+00", "+00:00", literal=True)
        return text

    def joined(self, sql: str, between: str, null: str) -> str:
        return f"textsend(string_agg(coalesce(({sql})::text, {quoted(null)}), {quoted(between)}))"

    def pull_bounded(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> pl.DataFrame:
        """Measuring takes another pass, so it starts only once a long value has been met."""
        long = self.long_columns(wanted)
        if not self._has_long_values:
            short = {
                name: f"CASE WHEN {self.length_sql(self.columns[name], self.of(name))}"
                f" > {LONG_VALUE} THEN {quoted(LEFT_OUT)} ELSE {wanted[name]} END"
                for name in long
            }
            frame = self.pull({**wanted, **short}, tail, params, part)
            if not any((frame[name] == LEFT_OUT).any() for name in long):
                return frame
            self._has_long_values = True
        sql = part.around(f"SELECT sum({self.size_sql(long)}) FROM {tail}")
        if sum(size or 0 for (size,) in self.db.query(sql, params)) > AGGREGATE_BYTES // 4:
            raise TooLongError
        return self.pull(wanted, tail, params, part)

    def stream(
        self, wanted: Mapping[str, str], tail: str, params: Params, part: Range
    ) -> Iterator[RawRow]:
        cells = (
            f"tidsend({sql})" if name == ADDRESS else f"textsend(({sql})::text)"
            for name, sql in wanted.items()
        )
        sql = part.around(f"SELECT {', '.join(cells)} FROM {tail}")
        with self.db.sorted_errors(), self.db.driver.cursor() as cursor:
            yield from cursor.stream(sql.encode(), params or None, binary=True)

    def capacity(self) -> Capacity:
        ((page,),) = self.db.query("SELECT current_setting('block_size')::int")
        return Capacity("PostgreSQL", 1600, page - PAGE_AND_ROW_HEADERS, FIXED_BYTES, 18)

    def literal(self, column: TableColumn, value: str) -> str:
        return quoted("\\x" + value if column.type.kind == "binary" else value)

    def ranges(self, part_bytes: int | None = None) -> list[Range]:
        ((pages, size),) = self.db.query(SIZE, [self.table.sql])
        if not pages:  # The rows may be on other servers, as under Citus.
            return [ALL]
        step = max(1, pages * (part_bytes or PART_BYTES) // size // PIECES)
        edges = [f'"({page},0)"' for page in (*range(0, pages, step), 2**32 - 1)]
        parts = []
        for at in range(0, len(edges) - 1, PIECES):
            some = edges[at : at + PIECES + 1]
            lows, highs = (f"'{{{','.join(side)}}}'::tid[]" for side in (some[:-1], some[1:]))
            each = f"unnest({lows}, {highs}) edge(low, high)"
            parts.append(Range("t.ctid >= edge.low AND t.ctid < edge.high", each))
        return parts

    def joined_addresses(self, sql: str) -> str:
        return tids.joined(sql)

    def split_addresses(self, pieces: Sequence[bytes]) -> pl.Series:
        return tids.split(b"".join(pieces))

    def versions(self) -> Versions:
        return PostgresVersions(self)

    def at(self, addresses: pl.Series) -> tuple[str, Params]:
        # The subquery hides the list's length, for which the server would scan the whole table.
        return "t.ctid = ANY ((SELECT $1::tid[])::tid[])", [tids.Tids(addresses)]

    def locked(self, join: str, fully: bool = False) -> str:
        # An aggregate cannot lock, so the rows are locked on their way to it.
        source, _, rest = join.partition(f" CROSS JOIN {self.table.sql} t ")
        mode = "FOR UPDATE" if fully else "FOR NO KEY UPDATE"
        row = f"SELECT t.ctid, t.* FROM {self.table.sql} t {rest} {mode}"
        return f"{source} CROSS JOIN LATERAL ({row}) t"

    def insert(self, frame: pl.DataFrame) -> int:
        data = io.BytesIO()
        # Alone on a line, an unquoted \. would end the data.
        style = "non_numeric" if frame.width == 1 else "necessary"
        self._encoded(self.arranged(frame)).write_csv(data, include_header=False, quote_style=style)  # type: ignore[call-overload]
        sql = f"COPY {self.table.sql} ({self.db.listed(frame.columns)}) FROM STDIN (FORMAT csv)"
        with self.db.sorted_errors(), self.db.driver.cursor() as cursor:
            with cursor.copy(sql.encode()) as copy:
                copy.write(data.getbuffer())
            return cursor.rowcount

    def reserve_ids(self, column: TableColumn, ids: pl.Series) -> None:
        sequences.reserve(self.db, self.table, column, ids)

    @contextmanager
    def free_joins(self) -> Iterator[None]:
        with self.db.transaction(write=False, long=True):
            self.db.execute("SET LOCAL enable_hashjoin = on")
            yield
            self.db.execute("SET LOCAL enable_hashjoin = off")

    def deleting(self, source: str, where: str) -> str:
        return f"DELETE FROM {self.table.sql} t USING {source} WHERE {where}"

    def _each(self, frame: pl.DataFrame, body: str) -> list[list[Any]]:
        said = []
        for piece in frame.iter_slices(EACH_ROWS):
            ((source, params),) = self.staged(piece)
            # A DO block takes no parameters, so they wait in settings of this transaction.
            self.db.query(
                "SELECT count(set_config('importer.p' || n, value, true))"
                " FROM unnest($1::text[]) WITH ORDINALITY given(value, n)",
                [params],
            )
            source = re.sub(r"\$(\d+)", r"current_setting('importer.p\1')", source)
            self.db.execute(f"DO {quoted(EACH.format(source=source, body=body))}")
            said += json.loads(self.db.query("SELECT current_setting('importer.said')")[0][0])
        return said

    def _inserting(self, names: Sequence[str], value: Mapping[str, str]) -> str:
        return (
            f"INSERT INTO {self.table.sql} AS t ({self.db.listed(names)}) OVERRIDING SYSTEM VALUE"
            f" VALUES ({', '.join(value[name] for name in names)})"
        )

    def write_each(
        self, frame: pl.DataFrame, ways: pl.Series, insert: Sequence[str], update: Sequence[str]
    ) -> list[Refusal]:
        names = list(dict.fromkeys([*self.key, *insert, *update]))
        frame = numbered(frame[names].with_columns(ways.cast(pl.String).alias(WAY)))
        value = {name: self.given(name, at) for at, name in enumerate(frame.columns)}
        sets = ", ".join(f"{self.db.quote(name)} = {value[name]}" for name in update or self.key)
        changing = f"UPDATE {self.table.sql} t SET {sets} WHERE {self.matching(self.key)}"
        body = WRITE.format(
            way=value[WAY],
            index=value[INDEX],
            update=changing if self.key else "NULL",
            insert=self._inserting(insert, value) if insert else "NULL",
            skipped=quoted(SKIPPED),
            catch=CATCH,
        )
        faults = self._each(frame, body)
        columns = dict(self.db.query(CONSTRAINED, [self.table.sql])) if faults else {}
        refusals: list[Refusal] = []
        for index, column, rule, why, code, context in faults:
            if not isinstance(error := self.db.error(code, why, context, column), RefusedError):
                raise error
            refusals.append((int(index), column or columns.get(rule), str(error)))
        return refusals

    def update_unmoved(self, frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        if not self.table.addressed or self.table.triggers:  # A rule forbids the WITH.
            return super().update_unmoved(frame, names)
        ((sql, params),) = self._updates(frame, names)
        found = (
            f"CASE WHEN count(*) < {frame.height} THEN coalesce({tids.joined('column1')}, '') END"
        )
        ((done,),) = self.db.query(
            f"WITH done AS ({sql} RETURNING s.column1) SELECT {found} FROM done", params
        )
        if done is None:
            return frame.clear()
        return frame.filter(~pl.col(ADDRESS).is_in(tids.split(done).implode()))

    def keys_if_inserted(self, frame: pl.DataFrame) -> list[tuple[str | None, ...]]:
        names, frame = frame.columns, numbered(frame)
        value = {name: self.given(name, at) for at, name in enumerate(frame.columns)}
        index = next(index for index in self.table.unique if set(index) <= set(self.key))
        body = TRY_INSERT.format(
            insert=self._inserting(names, value),
            key=self.db.listed(index),
            first=self.db.quote(index[0]),
            index=value[INDEX],
            shown=", ".join(self.shown(self.columns[name], self.of(name)) for name in self.key),
            catch=CATCH,
        )
        return list(map(tuple, self._each(frame, body)))

    def respell(self, keys: pl.DataFrame) -> pl.DataFrame:
        ((source, params),) = self.staged(numbered(keys))
        typed = [self.given(name, at) for at, name in enumerate(self.key)]
        index = self.given(INDEX, len(self.key))
        # Through coalesce, the staged values take on the columns' own collations.
        either = [f"coalesce({self.of(n)}, {sql})" for n, sql in zip(self.key, typed, strict=True)]
        spelt = ", ".join(
            f"first_value({sql}) OVER same AS {self.db.quote(name)}"
            for name, sql in zip(self.key, either, strict=True)
        )
        inner = (
            f"SELECT {spelt}, {index} AS _importer_index FROM {source}"
            f" LEFT JOIN {self.table.sql} t ON {self.matching(self.key)}"
            f" WINDOW same AS (PARTITION BY {', '.join(either)} ORDER BY {index}::int)"
        )
        return self.read(self.key, f"({inner}) t", params, {INDEX: "t._importer_index"})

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
        elif roomier := ROOMIER.get(free):
            exact = f"{stored}::text::{roomier} = ({given})::{roomier}"
        elif free != column.declared:
            exact = f"{stored}::{free} = ({given})::{free}"
        text = self.pull({INDEX: f"CASE WHEN {exact} THEN {stored} END"}, source, params)[INDEX]
        too_fine = re.match(TIMED, free) and values.str.contains(r"\.\d{6}0*[1-9]").any()
        if too_fine or text.has_nulls() or self._loses_figures(column, values, text):
            raise RefusedError(f"does not fit {column.declared} exactly", column.name)
        return self.tidy(column, text)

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
