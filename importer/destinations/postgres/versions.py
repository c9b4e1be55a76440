"""Which rows have been written since, by `xmin`: the transaction that made a row's version."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import polars as pl

from importer.destinations.postgres import tids
from importer.destinations.versions import Versions, XminHorizon
from importer.errors import DatabaseError

if TYPE_CHECKING:
    from importer.destinations.postgres.rows import PostgresRows

PART_BYTES = 256 << 20

# A restore, a TRUNCATE and a rewrite change the cluster or the table's file. A column can be
# swapped for another, and an enum's label renamed, with no row touched. `xmin` has 32 bits, so the
# identity also changes before a horizon could be taken for one a whole turn later.
ERA = """
SELECT md5(concat_ws(' ', (SELECT system_identifier FROM pg_control_system()), c.oid, relfilenode,
    horizon >> 30,
    (SELECT string_agg(concat_ws(' ', attnum, attname, atttypid, atttypmod), ',' ORDER BY attnum)
      FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
    (SELECT string_agg(oid || ' ' || enumlabel, ',' ORDER BY oid) FROM pg_enum))),
  horizon, pg_relation_size(c.oid)
FROM pg_class c, txid_snapshot_xmin(txid_current_snapshot()) horizon
WHERE c.oid = to_regclass($1) AND relkind = 'r' AND NOT relhassubclass AND NOT relrowsecurity
"""


class PostgresVersions(Versions):
    def __init__(self, rows: "PostgresRows") -> None:
        self.rows, self.db = rows, rows.db

    def era(self) -> XminHorizon | None:
        try:
            found = self.db.query(ERA, [self.rows.table.sql])
        except DatabaseError:  # A hosted server may withhold pg_control_system.
            return None
        if not found:
            return None
        ((identity, horizon, size),) = found
        # Rows that take no room here are on other servers, which number transactions their own way.
        elsewhere = not size and self.db.query(f"SELECT 1 FROM {self.rows.table.sql} LIMIT 1")
        return None if elsewhere else XminHorizon(identity, horizon)

    def triggered(self) -> bool:
        sql = "SELECT 1 FROM pg_trigger WHERE tgrelid = to_regclass($1) AND NOT tgisinternal"
        return bool(self.db.query(sql, [self.rows.table.sql]))

    def moment(self) -> AbstractContextManager[None]:
        return self.db.frozen()

    def touched(self, known: int | Sequence[str]) -> Iterator[tuple[int, pl.Series]]:
        if isinstance(known, int):
            # The age of a very old row wraps round, so that it only counts as touched.
            unknown = f"age(t.xmin) <= (SELECT age('{known % (1 << 32)}'::xid))"
        else:
            unknown = f"NOT t.xmin = ANY ('{{{','.join(known)}}}'::xid[])"
        for part in self.rows.ranges(PART_BYTES):
            sql = (
                f"SELECT count(*), coalesce({tids.joined('t.ctid')} FILTER (WHERE {unknown}), '')"
                f" FROM {self.rows.table.sql} t WHERE {part.where} AND {self.rows.inside()}"
            )
            counts, addresses = zip(*self.db.query(part.around(sql)), strict=True)
            yield sum(counts), self.rows.split_addresses(addresses)
