"""Logical replication carries no DDL: a subscriber stops at a table or column that it lacks."""

from importer.destinations.database import Database
from importer.destinations.postgres.partitions import lineage

COVERING = """
SELECT pubname::text FROM pg_publication p WHERE puballtables OR EXISTS (
  SELECT FROM unnest($1::text[]) name
  WHERE to_regclass(name) IN (SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid) {})
ORDER BY 1
"""
IN_SCHEMA = """
  OR coalesce((parse_ident(name))[cardinality(parse_ident(name)) - 1], current_schema()) IN (
    SELECT nspname FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid
    WHERE pnpubid = p.oid)
"""


def covering(db: Database, table: str, server_version: int) -> list[str]:
    """The publications that publish the table, or would once it is created."""
    sql = COVERING.format(IN_SCHEMA if server_version >= 150000 else "")
    return [name for (name,) in db.query(sql, [[table, *lineage(db, table)]])]
