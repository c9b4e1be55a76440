"""A snapshot in PostgreSQL: a read-only transaction, which a second connection may share."""

import secrets
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain

import polars as pl

from importer.destinations import snapshot
from importer.destinations.decoding import split
from importer.destinations.postgres.catalog import PostgresCatalog
from importer.destinations.postgres.connection import PostgresConnection, quoted
from importer.destinations.postgres.rows import PostgresRows
from importer.destinations.postgres.types import type_of
from importer.destinations.rows import ALL, TableRange
from importer.destinations.snapshot import PART_BYTES, Columns, Page, Pages, Snapshot
from importer.errors import UnreachableError
from importer.schema import Table, TableColumn

FETCH_ROWS = 50_000
TYPE_NAMES = "SELECT oid::int8, typname::text FROM pg_type WHERE oid = ANY ($1::int8[]::oid[])"
RELATION = """
SELECT relkind::text, amname = 'heap' AND NOT relhassubclass, row_security_active(c.oid)
FROM pg_class c LEFT JOIN pg_am a ON a.oid = relam WHERE c.oid = to_regclass($1)
"""


class PostgresSnapshot(Snapshot):
    table: Table

    def __init__(self, db: PostgresConnection) -> None:
        self.db = db
        self.readers = [db]
        self.ranges: list[TableRange] = []

    @contextmanager
    def of_table(self, name: str) -> Iterator[Columns]:
        db, sql = self.db, PostgresCatalog(self.db).resolve(name)
        found = db.query(RELATION, [sql])
        if not found:
            raise snapshot.no_table(name, db.name)
        ((kind, plain, row_security),) = found
        if row_security:
            self.notes = (f"{name} has row security: these are the rows that this role may see.",)
        with db.repeatable_read(), ExitStack() as stack:
            if kind in "rp":  # A snapshot from before a TRUNCATE would see no rows after it.
                db.execute(f"LOCK TABLE {sql} IN ACCESS SHARE MODE")
            columns = self._describe(sql)
            if plain:
                self.ranges = PostgresRows(db, Table(name, sql, ()), (), {}).ranges()
            if len(self.ranges) > 1:
                ((snapshot_id,),) = db.query("SELECT pg_export_snapshot()")
                with suppress(UnreachableError):  # The role may have only one connection.
                    other = stack.enter_context(closing(db.open_another()))
                    stack.enter_context(other.repeatable_read())
                    other.execute(f"SET TRANSACTION SNAPSHOT {quoted(snapshot_id)}")
                    self.readers.append(other)
            yield columns

    @contextmanager
    def of_query(self, sql: str) -> Iterator[Columns]:
        with self.db.repeatable_read():
            with snapshot.preparing_query():
                columns = self._describe(f"({sql}\n)")
            yield columns

    def _describe(self, source: str) -> Columns:
        with self.db.translating_errors():  # The binary protocol takes only one statement.
            sql = f"SELECT * FROM {source} t LIMIT 0"
            found = self.db.driver.execute(sql.encode(), binary=True).pgresult
        assert found
        oids = [found.ftype(n) for n in range(found.nfields)]
        names = dict(self.db.query(TYPE_NAMES, [oids]))
        columns = [
            ((found.fname(n) or b"").decode(), type_of(names[oid], found.fmod(n)))
            for n, oid in enumerate(oids)
        ]
        # A query may repeat a name, so the columns go by their positions.
        numbered = tuple(TableColumn(f"c{n}", type) for n, (_, type) in enumerate(columns))
        self.table = Table(source, source, numbered)
        return columns

    @property
    def _source(self) -> str:
        return f"{self.table.sql} t({', '.join(self.table.names)})"

    def pages(self) -> Pages:
        # A table with no pages here may have any number of rows elsewhere, as under Citus.
        return self._fetched() if self.ranges in ([], [ALL]) else self._scanned(self.ranges)

    def _scanned(self, ranges: list[TableRange]) -> Pages:
        """Each reader fetches the first batch of its next range while the others' are written."""
        readers = [PostgresRows(db, self.table, (), {}) for db in self.readers]
        started: deque[tuple[Generator[pl.DataFrame, None, None], Future[pl.DataFrame]]] = deque()

        def start(number: int) -> None:
            if number < len(ranges):
                tail = f"{self._source} WHERE {ranges[number]}"
                batches = readers[number % len(readers)].read_batches(
                    self.table.names, tail, (), {}
                )
                started.append((batches, pool.submit(next, batches)))

        try:
            with ThreadPoolExecutor(len(readers)) as pool:
                for number in range(len(readers)):
                    start(number)
                for number in range(len(ranges)):
                    batches, first = started[0]
                    last = first.result()
                    for batch in batches:
                        yield Page(last, number / len(ranges))
                        last = batch
                    started.popleft()
                    start(number + len(readers))
                    yield Page(last, (number + 1) / len(ranges))
        finally:
            for batches, _ in started:
                batches.close()

    def _fetched(self) -> Pages:
        """Through a cursor, each row as one text. It cannot go back, so separators are long."""
        db, names = self.db, self.table.names
        rows, cursor = PostgresRows(db, self.table, (), {}), f"export_{secrets.token_hex(4)}"
        separator, null = (f"\x1f{secrets.token_urlsafe(7)}" for _ in range(2))
        cells = ", ".join(map(rows.as_text, names))
        row = f"textsend(array_to_string(ARRAY[{cells}], {quoted(separator)}, {quoted(null)}))"
        db.query(f"DECLARE {cursor} NO SCROLL CURSOR FOR SELECT {row} FROM {self._source}")
        count = 1
        while found := db.query(f"FETCH {count} FROM {cursor}"):
            text = separator.encode().join(chain.from_iterable(found))
            count = max(1, min(count * 8, FETCH_ROWS, count * PART_BYTES // (len(text) + 1)))
            values = split([text], separator, null)[0]
            texts = {n: values.gather_every(len(names), at) for at, n in enumerate(names)}
            yield Page(rows.canonical(pl.DataFrame(texts), names), 0)
