"""Which tables share rows through partitioning."""

from importer.destinations.database import Database

LINEAGE = """
SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid IN (SELECT relid FROM pg_partition_ancestors(to_regclass($1)))
  OR c.oid IN (WITH RECURSIVE below(oid) AS (
    SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits, below WHERE inhparent = oid
  ) TABLE below)
"""


def lineage(db: Database, table: str) -> list[str]:
    """The table, its ancestors and its partitions. `pg_partition_tree` would lock each of them."""
    return [name for (name,) in db.query(LINEAGE, [table])]
