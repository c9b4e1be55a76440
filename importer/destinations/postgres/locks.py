"""Naming the sessions that a run waits for. Their statements may hold secrets, and stay unsaid."""

from importer.destinations.database import Database

SESSION = """concat('process ', a.pid, ' (', concat_ws(', ', 'user ' || a.usename,
  nullif(a.application_name, ''), a.state), ')')"""

# Whoever locks a row also holds a lock on its table. A foreign key may lead to another's.
HOLDERS = f"""
SELECT {SESSION} FROM pg_stat_activity a
WHERE a.pid <> pg_backend_pid() AND NOT starts_with(a.application_name, 'importer')
  AND coalesce(a.xact_start <= clock_timestamp() - $2 * interval '1 second', true)
  AND a.datname = current_database() AND a.pid IN (
    SELECT pid FROM pg_locks WHERE granted AND mode <> 'AccessShareLock' AND relation IN (
      SELECT to_regclass($1) UNION SELECT unnest(ARRAY[conrelid, confrelid]) FROM pg_constraint
      WHERE contype = 'f' AND to_regclass($1) IN (conrelid, confrelid)))
ORDER BY a.xact_start LIMIT 3
"""

TABLE_HOLDERS = f"""
SELECT DISTINCT {SESSION} FROM pg_stat_activity w, pg_stat_activity a
WHERE w.wait_event = 'relation' AND starts_with(w.application_name, 'importer')
  AND a.pid = ANY (pg_blocking_pids(w.pid)) AND w.pid IN (
    SELECT pid FROM pg_locks WHERE NOT granted AND relation = to_regclass($1))
LIMIT 3
"""


def holders(db: Database, table: str, since: float) -> list[str]:
    return [name for (name,) in db.query(HOLDERS, [table, since])]


def table_holders(db: Database, table: str) -> list[str] | None:
    return [name for (name,) in db.query(TABLE_HOLDERS, [table])] or None
