"""Which other roles have privileges on some tables, and the SQL that takes those away."""

from collections.abc import Sequence

from importer.destinations.database import Database, Grantee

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


def revoke_all(kind: str, literals: Sequence[str]) -> str:
    """A statement that leaves the tables or schemas, named by SQL literals, to their owner."""
    body = REVOKE.format(kind=kind, names=", ".join(literals), grantee=GRANTEE, **CATALOGS[kind])
    return f"DO $revoke$ {body} $revoke$"


def grantees(db: Database, tables: Sequence[str]) -> list[Grantee]:
    return [
        Grantee(name, frozenset(held), count == len(tables), set(held) == set(by_default))
        for name, held, count, by_default in db.query(GRANTEES, [list(tables)])
    ]
