"""A snapshot in SQLite: a copy of the rows, in a temporary file that only this connection sees.

Outside WAL mode a reader shuts out every writer, the ledger among them, and copying is the
shortest read there is.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from importer.destinations import snapshot
from importer.destinations.snapshot import PART_BYTES, Columns, Page, Pages, Snapshot
from importer.destinations.sqlite import catalog
from importer.destinations.sqlite.catalog import SqliteCatalog
from importer.destinations.sqlite.connection import SqliteConnection
from importer.destinations.sqlite.rows import SqliteRows
from importer.schema import ColumnType, Kind, Table, TableColumn

COPY = "temp._importer_copy"
KIND_OF_VALUES: dict[str, Kind] = {
    "integer": "integer",
    "real": "float",
    "integer real": "float",
    "blob": "binary",
}


class SqliteSnapshot(Snapshot):
    table: Table
    strictly_typed = False

    def __init__(self, db: SqliteConnection) -> None:
        self.db = db

    def of_table(self, name: str) -> AbstractContextManager[Columns]:
        if not self.db.query("SELECT 1 FROM pragma_table_info(?)", [name.removeprefix("main.")]):
            raise snapshot.no_table(name, self.db.name)
        return self.of_query(f"SELECT * FROM {SqliteCatalog(self.db).resolve(name)}")

    @contextmanager
    def of_query(self, sql: str) -> Iterator[Columns]:
        db = self.db
        db.execute("PRAGMA temp_store = FILE")
        with snapshot.preparing_query():  # A view is one SELECT, and so cannot write.
            db.execute(f"CREATE TEMP VIEW _importer_query AS {sql}")
            found = db.query("SELECT name, type FROM pragma_table_info('_importer_query')")
        names = [f"c{number}" for number in range(len(found))]
        db.execute(f"CREATE TABLE {COPY} ({', '.join(names)})")
        count = db.execute(f"INSERT INTO {COPY} SELECT * FROM _importer_query")
        types = [self._type(name, row[1]) for name, row in zip(names, found, strict=True)]
        self.table = Table(COPY, COPY, tuple(map(TableColumn, names, types)), estimate=count)
        yield [(row[0], type) for row, type in zip(found, types, strict=True)]

    def _type(self, name: str, declared: str) -> ColumnType:
        """An expression has no declared type, so its values tell."""
        sql = f"SELECT DISTINCT typeof({name}) FROM {COPY} WHERE {name} NOT NULL"
        held = self.db.query(sql) if declared in ("", "ANY", "BLOB", "NUM") else []
        if not held:
            return catalog.type_of(declared)
        return ColumnType(KIND_OF_VALUES.get(" ".join(sorted(row[0] for row in held)), "text"))

    def pages(self) -> Pages:
        ((pages,),) = self.db.query("PRAGMA temp.page_count")
        ((page,),) = self.db.query("PRAGMA temp.page_size")
        rows, count = SqliteRows(self.db, self.table, (), {}), self.table.estimate
        step = max(1, count * PART_BYTES // (pages * page))
        for start in range(0, count, step):
            tail = f"{COPY} t WHERE _rowid_ > ? AND _rowid_ <= ?"
            for frame in rows.read_batches(self.table.names, tail, [start, start + step], {}):
                yield Page(frame, min(1, (start + step) / count))
