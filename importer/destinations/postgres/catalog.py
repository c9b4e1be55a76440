"""What PostgreSQL's catalogue says about a table."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from importer.destinations.catalog import Catalog, Index, not_a_table, view
from importer.destinations.connection import Connection
from importer.destinations.foreign_keys import Link, set_null_columns
from importer.destinations.postgres.connection import PostgresConnection
from importer.destinations.postgres.types import DECLARED, NAME_BYTES, type_of
from importer.errors import UsageError
from importer.schema import (
    ColumnType,
    Event,
    Kind,
    Reference,
    Table,
    TableColumn,
    constant,
    with_auto_updated,
)

LAST_WHERE = r"(?is)\bwhere\b(?:[^;()]|\([^;()]*\))*(?=;)"
EVENT_BITS: dict[Event, int] = {"insert": 4, "update": 16}
"""Bits of a trigger's type."""
HIDDEN_REFERENCES = "rows of {} that row security hides from this role"
INHERITED = "other tables inherit from it, and a run would change their rows too."

# The table that a name stands for: as typed, else whatever its case.
RESOLVE = """
SELECT coalesce(
  (SELECT format('%I.%I', nspname, relname) FROM pg_class c
   JOIN pg_namespace n ON n.oid = relnamespace
   WHERE lower(relname) = lower($2) AND relkind IN ('r', 'p', 'v', 'm', 'f')
     AND CASE $1 WHEN '' THEN pg_table_is_visible(c.oid) ELSE lower(nspname) = lower($1) END
   ORDER BY relname = $2 DESC, nspname = $1 DESC LIMIT 1),
  quote_ident(coalesce(nullif($1, ''), current_schema())) || '.' || quote_ident($2))
"""

# Everything about one table, in one round trip. `family` is the table and its partitions, and
# `kin` adds the tables that it is a partition of. `typed` looks through domains, also in an array:
# a cast to a domain cuts and rounds by limits that its name does not show.
DESCRIBE = """
WITH RECURSIVE family(oid) AS (
  SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits, family WHERE inhparent = oid
), kin(oid) AS (
  SELECT oid FROM family UNION SELECT relid::oid FROM pg_partition_ancestors(to_regclass($1))
), typed(attnum, type, typmod, required, depth) AS (
  SELECT attnum, atttypid, atttypmod, attnotnull, 0 FROM pg_attribute
  WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
  UNION ALL
  SELECT attnum, CASE d.oid WHEN type THEN base.oid ELSE base.typarray END, d.typtypmod,
    required OR d.oid = type AND d.typnotnull, depth + 1
  FROM typed, pg_type y, pg_type d, pg_type base
  WHERE y.oid = type AND d.oid IN (y.oid, y.typelem) AND base.oid = d.typbasetype
    AND (d.oid = type OR y.typtype <> 'd' AND base.typarray <> 0)
)
SELECT json_build_object(
  'kind', relkind, 'parent', relhassubclass, 'guarded', row_security_active(c.oid),
  'readable', has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid),
  'estimate', (SELECT sum(pg_relation_size(oid) / 8192
      * CASE WHEN relpages > 0 AND reltuples > 0 THEN reltuples / relpages ELSE 60 END)::bigint
    FROM pg_class JOIN family USING (oid)),
  'columns', (SELECT json_agg(json_build_object(
      'name', attname, 'type', typname, 'typmod', typmod, 'required', required,
      'declared', format_type(type, typmod),
      'default', atthasdef OR (SELECT typdefault IS NOT NULL FROM pg_type WHERE oid = atttypid),
      'default_sql', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
        WHERE adrelid = attrelid AND adnum = attnum),
      'computed', attgenerated <> '',
      'generated', attidentity <> '' OR EXISTS (SELECT FROM pg_attrdef
        WHERE adrelid = attrelid AND adnum = attnum AND (pg_get_expr(adbin, adrelid) ~ '^nextval'
          OR pg_get_expr(adbin, adrelid) ~ 'uuid[[:alnum:]_]*[(]' )),
      'sequence', coalesce(pg_get_serial_sequence($1, attname), (SELECT min(q.oid)::regclass::text
        FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid
        JOIN pg_class q ON q.oid = refobjid AND refclassid = q.tableoid AND q.relkind = 'S'
        WHERE adrelid = attrelid AND adnum = attnum), (SELECT min(q.oid)::regclass::text
        FROM kin JOIN pg_attribute above ON above.attrelid = kin.oid
        JOIN pg_depend ON refobjid = kin.oid AND refobjsubid = above.attnum AND deptype = 'i'
        JOIN pg_class q ON q.oid = objid AND classid = q.tableoid AND q.relkind = 'S'
        WHERE above.attname = pg_attribute.attname), (SELECT min(q.oid)::regclass::text
        FROM pg_depend JOIN pg_class q ON q.oid = refobjid AND refclassid = q.tableoid
        WHERE q.relkind = 'S' AND classid = 'pg_type'::regclass AND objid = atttypid)),
      'nondeterministic', EXISTS (SELECT FROM pg_collation
        WHERE oid = attcollation AND NOT collisdeterministic),
      'labels', (SELECT json_agg(enumlabel) FROM pg_enum WHERE enumtypid = type)) ORDER BY attnum)
    FROM (SELECT DISTINCT ON (attnum) * FROM typed ORDER BY attnum, depth DESC) bare
    JOIN pg_attribute USING (attnum) JOIN pg_type y ON y.oid = type WHERE attrelid = c.oid),
  'indexes', (SELECT json_agg(json_build_object(
      'plain', indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL
        AND indexprs IS NULL AND NOT EXISTS (SELECT FROM pg_collation
          WHERE oid = ANY (indcollation) AND NOT collisdeterministic AND oid NOT IN (
            SELECT attcollation FROM pg_attribute WHERE attrelid = indrelid)),
      'columns', (SELECT json_agg(attname ORDER BY array_position(indkey::int2[], attnum))
        FROM pg_attribute WHERE attrelid = indrelid
        AND (attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
          OR (indexprs IS NOT NULL OR indpred IS NOT NULL) AND attnum IN (
            SELECT refobjsubid FROM pg_depend WHERE objid = indexrelid AND refobjid = indrelid))))
      ORDER BY indisprimary DESC, indexrelid)
    FROM pg_index JOIN family ON oid = indrelid WHERE (indisunique OR indisexclusion)
      AND (indrelid = c.oid OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = indexrelid))),
  'triggers', (SELECT bit_or(tgtype) FROM pg_trigger JOIN kin ON kin.oid = tgrelid
    WHERE NOT tgisinternal AND tgenabled <> 'D' AND tgtype & 1 = 1),
  'functions', (SELECT json_agg(json_build_object('before', tgtype & 2 = 2, 'events', tgtype,
      'source', prosrc, 'readable', lanname = 'plpgsql', 'arguments', encode(tgargs, 'escape')))
    FROM pg_trigger JOIN kin ON kin.oid = tgrelid JOIN pg_proc p ON p.oid = tgfoid
    JOIN pg_language l ON l.oid = prolang
    WHERE NOT tgisinternal AND tgenabled <> 'D'),
  'rules', relhasrules,
  'heirs', relkind = 'r' AND (SELECT count(*) > 1 FROM family),
  'checks', (SELECT json_agg(pg_get_expr(conbin, conrelid)) FROM pg_constraint
    WHERE contype = 'c' AND conrelid = c.oid),
  'references', (SELECT json_agg(json_build_object(
      'table', conrelid::regclass::text, 'parent', confrelid::regclass::text,
      'out', conrelid IN (TABLE kin), 'in', confrelid IN (TABLE kin),
      'own', conrelid = c.oid AND confrelid = c.oid, 'hidden', row_security_active(conrelid),
      'cascades', confdeltype IN ('c', 'n', 'd'), 'deletes', confdeltype = 'c',
      'follows', confupdtype IN ('c', 'n', 'd'),
      'columns', (SELECT json_agg(attname ORDER BY array_position(conkey, attnum))
        FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)),
      'targets', (SELECT json_agg(attname ORDER BY array_position(confkey, attnum))
        FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey))))
    FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
      AND (conrelid IN (TABLE kin) OR confrelid IN (TABLE kin))))
FROM pg_class c WHERE c.oid = to_regclass($1)
"""

INDEXES = """
SELECT ARRAY(SELECT attname::text FROM unnest(indkey::int2[]) WITH ORDINALITY part(number, place)
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
    WHERE place <= indnkeyatts ORDER BY place),
  indisunique, pg_get_expr(indpred, indrelid),
  coalesce((SELECT 'ALTER TABLE ' || indrelid::regclass || ' DROP CONSTRAINT '
      || quote_ident(conname) FROM pg_constraint
    WHERE conindid = indexrelid AND conrelid = indrelid AND contype <> 'f'),
    'DROP INDEX ' || indexrelid::regclass)
FROM pg_index WHERE indrelid = to_regclass($1) AND indisvalid ORDER BY indexrelid
"""

# The ON UPDATE actions that a change in a table, or in a partition above or below it, sets off.
UPDATE_LINKS = """
SELECT conrelid::regclass::text, b.attname::text, a.attname::text, confupdtype <> 'c'
FROM pg_constraint, unnest(conkey, confkey) pair(child, parent), pg_attribute a, pg_attribute b
WHERE contype = 'f' AND confupdtype IN ('c', 'n', 'd')
  AND (a.attrelid, a.attnum, b.attrelid, b.attnum) = (conrelid, child, confrelid, parent)
  AND confrelid IN (SELECT to_regclass($1) UNION SELECT relid FROM pg_partition_tree($1::regclass))
"""

# `pg_partition_tree` would lock each partition.
LINEAGE = """
SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid IN (SELECT relid FROM pg_partition_ancestors(to_regclass($1)))
  OR c.oid IN (WITH RECURSIVE below(oid) AS (
    SELECT to_regclass($1)::oid UNION SELECT inhrelid FROM pg_inherits, below WHERE inhparent = oid
  ) TABLE below)
"""

# Logical replication carries no DDL: a subscriber stops at a table or column that it lacks.
PUBLICATIONS = """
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


def _column(column: dict[str, Any]) -> TableColumn:
    type = type_of(column["type"], column["typmod"])
    if column["labels"] is not None:
        type = ColumnType("text", choices=tuple(column["labels"]))
    return TableColumn(
        column["name"],
        type,
        column["declared"],
        nullable=not column["required"],
        has_default=column["default"],
        constant=constant(column["default_sql"]),
        generated=column["generated"],
        computed=column["computed"],
        parsed=type.kind == "other" or column["type"] in ("jsonb", "bpchar", "float4"),
        inexact_collation=column["nondeterministic"]
        or column["type"] == "citext"
        or type.kind == "other",
        sequence=column["sequence"] if type.kind in ("integer", "decimal", "text") else None,
    )


def _assigns(trigger: dict[str, Any], column: str) -> bool:
    """Whether a trigger's text suggests that it changes the column. It errs towards yes."""
    name, source = rf'"?{re.escape(column)}"?(?!\w)', trigger["source"]
    updates = rf"\bupdate\b[^;]*\bset\b[^;]*(?<![\w.]){name}\s*="
    if not trigger["before"]:
        return bool(re.search(rf"(?is){updates}", re.sub(LAST_WHERE, "", source)))
    if not trigger["readable"]:  # Such as moddatetime, which is told its column.
        return not trigger["arguments"] or column in trigger["arguments"]
    target = rf"new(\s*\.\s*{name}|(?![\w.]))"
    return bool(
        re.search(
            rf"(?is)(\b(begin|then|else|loop)\b|;|\n|\*/)\s*{target}\s*:?="
            rf"|\binto\s[\w\s.,\"]*?{target}|\breturn\s+(?!(new|null|old)\s*(;|end\b))"
            r"|\balias\s+for\s+new\b",
            source,
        )
    )


def _reference(link: dict[str, Any], sql: str) -> Reference:
    table = sql if link["own"] else link["table"]
    return Reference(table, tuple(link["columns"]), tuple(link["targets"]), link["deletes"])


def _update_links(db: Connection, table: str) -> list[tuple[str, Link]]:
    return [(row[0], Link(*row[1:])) for row in db.query(UPDATE_LINKS, [table])]


class PostgresCatalog(Catalog):
    db: PostgresConnection

    def resolve(self, name: str) -> str:
        schema, _, table = name.rpartition(".")
        if len(table.encode()) > NAME_BYTES:
            raise UsageError(
                f"PostgreSQL's table names hold at most {NAME_BYTES} bytes: {table!r}."
            )
        found: str | None = self.db.query(RESOLVE, [schema, table])[0][0]
        if found is None:
            raise UsageError(
                f"No schema is on the search path of {self.db.name}. Use --table SCHEMA.NAME."
            )
        return found

    def lineage(self, table: str) -> list[str]:
        return [name for (name,) in self.db.query(LINEAGE, [table])]

    def publications(self, table: str) -> list[str]:
        sql = PUBLICATIONS.format(IN_SCHEMA if self.db.version >= 150000 else "")
        return [name for (name,) in self.db.query(sql, [[table, *self.lineage(table)]])]

    def describe(self, name: str, views: bool = False) -> Table | None:
        db = self.db
        sql = self.resolve(name)
        found = db.query(DESCRIBE, [sql])
        if not found:
            return None
        facts = found[0][0]
        if facts["kind"] not in ("r", "p"):
            if views:
                return view(name, sql, map(_column, facts["columns"] or []))
            raise not_a_table(name, "a foreign table" if facts["kind"] == "f" else "a view")
        indexes, references = facts["indexes"] or [], facts["references"] or []
        # COPY ignores rules and refuses row security, so such tables are written as if by triggers.
        events = -1 if facts["guarded"] or facts["rules"] else facts["triggers"] or 0
        columns = tuple(map(_column, facts["columns"] or []))
        incoming = [link for link in references if link["in"]]
        inner = [link for link in incoming if link["out"]]
        follows = tuple(_reference(link, sql) for link in incoming if link["follows"])
        hidden = [link["table"] for link in incoming if link["cascades"] and link["hidden"]]
        # Citus keeps a distributed table's rows on other servers, and gives its size as 0.
        sizeless = not facts["estimate"] and facts["readable"]
        elsewhere = db.query(f"SELECT count(*) FROM {sql}")[0][0] if sizeless else 0

        def assigned(event: Event) -> tuple[str, ...]:
            fired = [one for one in facts["functions"] or () if one["events"] & EVENT_BITS[event]]
            return tuple(c.name for c in columns if any(_assigns(one, c.name) for one in fired))

        return Table(
            name,
            sql,
            with_auto_updated(columns, assigned("update")),
            unique=tuple(tuple(index["columns"]) for index in indexes if index["plain"]),
            exclusive=tuple(
                c for index in indexes if not index["plain"] for c in index["columns"] or []
            ),
            self_references=tuple(c for link in inner for c in link["columns"] + link["targets"]),
            triggers=tuple(event for event, bit in EVENT_BITS.items() if events & bit),
            self_foreign_keys=tuple(_reference(link, sql) for link in incoming if link["own"]),
            set_by_insert_trigger=assigned("insert"),
            set_by_update_trigger=assigned("update"),
            referrers=tuple(_reference(link, sql) for link in incoming),
            cascades=tuple(_reference(link, sql) for link in incoming if link["cascades"]),
            hidden_references=HIDDEN_REFERENCES.format(hidden[0]) if hidden else None,
            set_null_on_update=set_null_columns(sql, partial(_update_links, db)) if follows else (),
            update_cascades=follows,
            parents=tuple(
                Reference(link["parent"], tuple(link["columns"]), tuple(link["targets"]))
                for link in references
                if link["out"]
            ),
            checks=tuple(facts["checks"] or ()),
            unsupported_reason=INHERITED if facts["heirs"] else None,
            has_row_address=not facts["parent"] and facts["kind"] == "r" and not elsewhere,
            estimate=facts["estimate"] or elsewhere,
        )

    def indexes(self, table: Table) -> list[Index]:
        return [Index(tuple(names), *rest) for names, *rest in self.db.query(INDEXES, [table.sql])]

    def declare(self, name: str, type: ColumnType, key: bool = False) -> TableColumn:
        kind: Kind = "decimal" if type.kind == "integer" and type.unsigned else type.kind
        scale = 6 if kind in ("time", "timestamp", "timestamptz") else None
        return TableColumn(
            name, ColumnType(kind, scale=scale), DECLARED.get(kind, kind), nullable=not key
        )

    def create(self, table: Table, key: Sequence[str]) -> None:
        # With room for a second version of each row on its page, updates leave the indexes alone:
        # a night that changes every row is three times as fast to write.
        room = " WITH (fillfactor = 50)" if key else ""
        self.db.execute(f"CREATE TABLE {table.sql} ({self.definitions(table)}){room}")
        # Once published, a table with no key would refuse updates and deletes.
        self.db.execute(f"ALTER TABLE {table.sql} REPLICA IDENTITY FULL")

    def add_key(self, name: str, key: Sequence[str]) -> None:
        self.db.execute("SET LOCAL maintenance_work_mem = '256MB'")
        self.db.execute(
            f"ALTER TABLE {self.resolve(name)} ADD PRIMARY KEY ({self.db.listed(key)}),"
            " REPLICA IDENTITY DEFAULT"
        )

    def widen(self, table: Table, column: TableColumn) -> None:
        name = self.db.quote(column.name)
        self.db.execute(f"ALTER TABLE {table.sql} ALTER {name} TYPE {column.declared}")
