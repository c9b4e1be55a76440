"""A snapshot in MySQL: one read-only transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from importer.destinations import snapshot
from importer.destinations.mysql import catalog, driver, types
from importer.destinations.mysql.catalog import MysqlCatalog
from importer.destinations.mysql.connection import MysqlConnection
from importer.destinations.mysql.rows import MysqlRows
from importer.destinations.snapshot import PART_BYTES, Columns, Page, Pages, Snapshot
from importer.errors import DatabaseError, UsageError
from importer.schema import Table, TableColumn

BINARY = 63
UNSIGNED = 32
FLOAT, UNFIXED = 4, 31
# The protocol's type codes. The others are text, or bytes where their character set is BINARY.
DECLARED = dict.fromkeys((1, 2, 3, 8, 9, 13), "bigint") | {
    **{4: "double", 5: "double", 6: "longtext", 245: "json"},
    **{7: "timestamp({0})", 10: "date", 11: "time({0})", 12: "datetime({0})"},
    **dict.fromkeys((0, 246), "decimal({1},{0})"),
}

# Loads leave these alone, so that a table's triggers compute what they do for the application.
QUERY_SETTINGS = {
    "net_write_timeout": 3600,
    "div_precision_increment": 4,
    "lc_time_names": "'en_US'",
    "default_week_format": 0,
}
RECURSION_DEPTH = 1_000_000
GENERATED_KEY = f"""
SELECT column_name FROM information_schema.columns WHERE {catalog.HERE}
  AND column_name = 'my_row_id' AND INSTR(extra, 'auto_increment') AND INSTR(extra, 'INVISIBLE')
"""
"""The key that sql_generate_invisible_primary_key adds, which is none of the user's data."""


def _column(field: Any) -> TableColumn:
    if field.type_code == FLOAT and field.scale >= UNFIXED:
        raise UsageError(
            f"The server would round {field.name} to six digits. Use --query"
            " with CAST(… AS DOUBLE)."
        )
    other = "longblob" if field.charsetnr == BINARY else "longtext"
    declared = DECLARED.get(field.type_code, other).format(
        field.scale, max(field.length, field.scale)
    )
    if (field.type_code, field.length) == (1, 1):
        declared = "tinyint(1)"
    elif field.type_code == 8 and field.flags & UNSIGNED:
        declared += " unsigned"
    return TableColumn(field.name, types.type_of(declared, 1 << 32), declared)


class MysqlSnapshot(Snapshot):
    table: Table
    columns: Sequence[TableColumn]
    """Those of the table that are exported."""
    query: str | None = None

    def __init__(self, db: MysqlConnection) -> None:
        self.db = db

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.db.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        depth = "max_recursive_iterations" if self.db.mariadb else "cte_max_recursion_depth"
        self.db.set_session(**QUERY_SETTINGS, **{depth: RECURSION_DEPTH})
        with self.db.transaction(write=False, long=True):
            self.db.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
            yield

    @contextmanager
    def of_table(self, name: str) -> Iterator[Columns]:
        try:
            table = MysqlCatalog(self.db).describe(name)
        except UsageError:  # It is a view.
            table = Table(name, MysqlCatalog(self.db).resolve(name), ())
        if table is None:
            raise snapshot.no_table(name, self.db.name)
        self.table = table
        if not table.columns:
            with self.of_query(f"SELECT * FROM {table.sql}") as found:
                yield found
            return
        hidden = self.db.query(GENERATED_KEY, catalog.locate(self.db, name))
        self.columns = [column for column in table.columns if (column.name,) not in hidden]
        keyed = any(all(not table.column(n).nullable for n in index) for index in table.unique)
        # In hexadecimal a large value could pass max_allowed_packet, so it travels as it is.
        if not keyed or any(c.declared in ("mediumblob", "longblob") for c in self.columns):
            rows = MysqlRows(self.db, table, (), {})
            texts = ", ".join(
                rows.column_sql(c.name) if c.type.kind == "binary" else rows.as_text(c.name)
                for c in self.columns
            )
            self.query = f"SELECT {texts} FROM {table.sql} t"
        with self._transaction():
            yield [(column.name, column.type) for column in self.columns]

    @contextmanager
    def of_query(self, sql: str) -> Iterator[Columns]:
        with self._transaction():
            with snapshot.preparing_query():  # Only a SELECT with no INTO can stand here.
                self.db.query(f"EXPLAIN SELECT EXISTS ({sql}\n)")
                try:
                    self.db.query(f"({sql}\n) LIMIT 0")
                except DatabaseError:  # MariaDB takes no WITH there, nor a repeated name here.
                    self.db.query(f"SELECT * FROM ({sql}\n) t LIMIT 0")
            self.columns = tuple(map(_column, self.db.driver.fields()))
            self.query, self.table = sql, Table("", "", self.columns)
            yield [(column.name, column.type) for column in self.columns]

    def pages(self) -> Pages:
        rows = MysqlRows(self.db, self.table, (), {})
        if self.query is None:
            ranges = rows.ranges()
            for number, where in enumerate(ranges, 1):
                for frame in rows.scan([column.name for column in self.columns], where):
                    yield Page(frame, number / len(ranges))
                if self.db.warnings:
                    self.db.check_complete()
            return
        try:
            for some in self.db.driver.stream(self.query, PART_BYTES):
                cells = zip(self.columns, zip(*some, strict=True), strict=True)
                texts = [rows.canonicalize(c, _text(c, values)) for c, values in cells]
                yield Page(pl.DataFrame({str(n): text for n, text in enumerate(texts)}), 0)
        except driver.Error as error:
            raise self.db.translate_error(error) from error
        self.db.check_complete()


def _text(column: TableColumn, values: tuple[bytes | None, ...]) -> pl.Series:
    raw, kind = pl.Series(values, dtype=pl.Binary), column.type.kind
    if kind == "binary":
        return raw.bin.encode("hex")
    text = raw.cast(pl.String)
    if kind == "integer":  # ZEROFILL pads it.
        return text.cast(pl.Int128).cast(pl.String)
    return text.replace({"1": "true", "0": "false"}) if kind == "boolean" else text
