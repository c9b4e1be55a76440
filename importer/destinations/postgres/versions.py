"""Which rows have been written since, by `xmin`: the transaction that made a row's version."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import polars as pl

from importer.destinations.postgres import tids
from importer.destinations.postgres.connection import PostgresConnection
from importer.destinations.versions import RowVersions, XminHorizon
from importer.errors import DatabaseError
from importer.schema import Table

PART_BYTES = 256 << 20

# A restore, a TRUNCATE and a rewrite change the cluster or the table's file. A column can be
# swapped for another, and an enum's label renamed, with no row touched. `xmin` has 32 bits, so the
# identity also changes before a horizon could be taken for one a whole turn later.
HORIZON = """
SELECT md5(concat_ws(' ', (SELECT system_identifier FROM pg_control_system()), c.oid, relfilenode,
    horizon >> 30,
    (SELECT string_agg(concat_ws(' ', attnum, attname, atttypid, atttypmod), ',' ORDER BY attnum)
      FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
    (SELECT string_agg(oid || ' ' || enumlabel, ',' ORDER BY oid) FROM pg_enum))),
  horizon, pg_relation_size(c.oid)
FROM pg_class c, txid_snapshot_xmin(txid_current_snapshot()) horizon
WHERE c.oid = to_regclass($1) AND relkind = 'r' AND NOT relhassubclass AND NOT relrowsecurity
"""


class PostgresVersions(RowVersions):
    def __init__(self, db: PostgresConnection, table: Table, scope_sql: str) -> None:
        self.db, self.table, self.scope_sql = db, table, scope_sql

    def horizon(self) -> XminHorizon | None:
        try:
            found = self.db.query(HORIZON, [self.table.sql])
        except DatabaseError:  # A hosted server may withhold pg_control_system.
            return None
        if not found:
            return None
        ((identity, horizon, size),) = found
        # Rows that take no room here are on other servers, which number transactions their own way.
        elsewhere = not size and self.db.query(f"SELECT 1 FROM {self.table.sql} LIMIT 1")
        return None if elsewhere else XminHorizon(identity, horizon)

    def repeatable_read(self) -> AbstractContextManager[None]:
        return self.db.repeatable_read()

    def written_since(self, horizon: int) -> Iterator[tuple[int, pl.Series]]:
        # The age of a very old row wraps round, so that it only counts as written since.
        recent = f"age(t.xmin) <= (SELECT age('{horizon % (1 << 32)}'::xid))"
        for part in tids.page_ranges(self.db, self.table, PART_BYTES):
            ((count, addresses),) = self.db.query(
                f"SELECT count(*), coalesce({tids.concat('t.ctid')} FILTER (WHERE {recent}), '')"
                f" FROM {self.table.sql} t WHERE {part} AND {self.scope_sql}"
            )
            yield count, tids.split(addresses)
