"""Row addresses, and ranges of them. Each is six big-endian bytes there, one integer here."""

import struct
from itertools import pairwise

import polars as pl
from psycopg.adapt import Dumper
from psycopg.pq import Format

from importer.destinations.connection import Connection
from importer.destinations.integers import from_bytes, to_bytes
from importer.destinations.rows import ALL, TableRange
from importer.schema import Table

TID, TID_ARRAY = 27, 1010

# The pages of the largest partition, and the bytes of them all, out-of-line values included.
SIZE = """
WITH RECURSIVE family(oid) AS (
  SELECT $1::regclass::oid UNION SELECT inhrelid FROM pg_inherits, family WHERE inhparent = oid)
SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int,
  sum(pg_relation_size(oid) + 4 * (pg_table_size(oid) - pg_relation_size(oid)))::bigint FROM family
"""


class Tids:
    """A parameter of the type `tid[]`."""

    def __init__(self, addresses: pl.Series) -> None:
        count, numbers = len(addresses), to_bytes(addresses)
        items = bytearray(struct.pack(">i6x", 6)) * count
        for byte in range(6):
            items[4 + byte :: 10] = numbers[5 - byte :: 8]
        self.data = struct.pack(">5i", 1, 0, TID, count, 1) + items


class TidsDumper(Dumper):
    format, oid = Format.BINARY, TID_ARRAY

    def dump(self, obj: Tids) -> bytes:
        return obj.data


def concat(sql: str) -> str:
    return f"string_agg(tidsend({sql}), '')"


def split(data: bytes) -> pl.Series:
    numbers = bytearray(len(data) // 6 * 8)
    for byte in range(6):
        numbers[5 - byte :: 8] = data[byte::6]
    return from_bytes(bytes(numbers))


def page_ranges(db: Connection, table: Table, part_bytes: int) -> list[TableRange]:
    ((pages, size),) = db.query(SIZE, [table.sql])
    if not pages:  # The rows may be on other servers, as under Citus.
        return [ALL]
    edges = (*range(0, pages, max(1, pages * part_bytes // size)), 2**32 - 1)
    return [f"t.ctid >= '({low},0)' AND t.ctid < '({high},0)'" for low, high in pairwise(edges)]
