"""The ledger's SQL in PostgreSQL."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from importer.destinations.dialect import Grantee, LedgerDialect
from importer.destinations.postgres.connection import quoted

GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"

# Default privileges depend on who creates the object, so they are looked up as the statement runs.
REVOKE = (
    "DECLARE g record; BEGIN FOR g IN SELECT DISTINCT oid::{type}::text AS object, {grantee} AS who"
    " FROM {catalog}, aclexplode({prefix}acl) WHERE oid = ANY (ARRAY[{names}]::{type}[])"
    " AND grantee <> {prefix}owner"
    " LOOP EXECUTE format('REVOKE ALL ON {kind} %s FROM %s CASCADE', g.object, g.who);"
    " END LOOP; END"
)

CATALOGS = {
    "TABLE": {"catalog": "pg_class", "prefix": "rel", "type": "regclass"},
    "SCHEMA": {"catalog": "pg_namespace", "prefix": "nsp", "type": "regnamespace"},
}

# The session's own role is left out, with the groups through which it may have its access.
GRANTEES = f"""
WITH tables AS (
  SELECT oid, relowner, relnamespace, relacl FROM pg_class WHERE oid = ANY ($1::text[]::regclass[])
), granted AS (
  SELECT t.oid, relowner, grantee, privilege_type FROM tables t, LATERAL (
    SELECT relacl AS acl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = t.oid
  ) acls, aclexplode(acl)
), defaults AS (
  SELECT grantee, privilege_type FROM tables, pg_default_acl, aclexplode(defaclacl)
  WHERE defaclrole = relowner AND defaclobjtype = 'r' AND defaclnamespace IN (0, relnamespace)
)
SELECT {GRANTEE}, array_agg(DISTINCT privilege_type), count(DISTINCT oid),
  ARRAY(SELECT privilege_type FROM defaults WHERE defaults.grantee = granted.grantee)
FROM granted WHERE CASE grantee WHEN 0 THEN true WHEN relowner THEN false
  ELSE pg_has_role(relowner, 'USAGE') OR NOT pg_has_role(grantee, 'USAGE') END
  AND grantee <> (SELECT oid FROM pg_roles WHERE rolname = current_user)
GROUP BY grantee ORDER BY 1
"""


class PostgresDialect(LedgerDialect):
    now = "CAST(extract(epoch FROM clock_timestamp()) AS float8)"
    search = "pg_catalog.position"
    name, text, blob = "text", "text", "bytea"

    def location(self, schema: str | None) -> list[str]:
        return [self.db.query("SELECT current_database()")[0][0], schema or ""]

    def placeholders(self, sql: str) -> str:
        numbers = count(1)
        return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)

    def exists(self, schema: str | None) -> bool:
        name = f"{self.prefix(schema)}_importer_format"
        return bool(self.db.query("SELECT to_regclass($1) IS NOT NULL", [name])[0][0])

    def has_schema(self, schema: str) -> bool:
        return bool(self.db.query("SELECT 1 FROM pg_namespace WHERE nspname = $1", [schema]))

    def create_schema(self, schema: str | None) -> list[str]:
        return [f"CREATE SCHEMA IF NOT EXISTS {self.db.quote(schema)}"] if schema else []

    def adapt_ddl(self, sql: str) -> str:
        # The blobs are compressed already, and the server would spend its time trying again.
        blobs = [f"ALTER {name} SET STORAGE EXTERNAL" for name in re.findall(r"(\w+) bytea", sql)]
        table = re.match(r"CREATE TABLE IF NOT EXISTS (.*) \(\n", sql)
        return f"{sql};\nALTER TABLE {table[1]} {', '.join(blobs)}" if table and blobs else sql

    @contextmanager
    def migrating(self, schema: str | None) -> Iterator[None]:
        with self.db.transaction(long=True):
            self.db.query("SELECT pg_advisory_xact_lock(hashtext('_importer_format'))::text")
            # Only a new lock on a relation makes this backend see what the one before it created.
            self.db.query("SELECT count(*) FROM pg_namespace")
            yield

    def revoke_all(self, kind: str, names: Sequence[str]) -> list[str]:
        listed = ", ".join(map(quoted, names))
        body = REVOKE.format(kind=kind, names=listed, grantee=GRANTEE, **CATALOGS[kind])
        return [f"DO $revoke$ {body} $revoke$"] if names else []

    def grantees(self, tables: Sequence[str]) -> list[Grantee]:
        return [
            Grantee(name, frozenset(held), count == len(tables), set(held) == set(by_default))
            for name, held, count, by_default in self.db.query(GRANTEES, [list(tables)])
        ]
