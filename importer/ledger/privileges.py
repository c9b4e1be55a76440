"""What a role needs, and finding out what it has without changing anything."""

import re
from collections.abc import Sequence
from contextlib import suppress

from importer.destinations import Connection
from importer.errors import DatabaseError, RefusedError
from importer.ledger import migrations
from importer.ledger.store import Ledger

# A database checks privileges before it looks for rows, and none of these finds any.
PROBES = {
    "SELECT": "SELECT {column} FROM {table} WHERE 1 = 0",
    "INSERT": "INSERT INTO {table} ({column}) SELECT NULL FROM (SELECT 1 AS one) s WHERE 1 = 0",
    "UPDATE": "UPDATE {table} SET {column} = NULL WHERE 1 = 0",
    "DELETE": "DELETE FROM {table} WHERE 1 = 0",
}
ON_ROWS = tuple(PROBES)
TWICE = "_importer_twice"


class _RollBackError(Exception):
    pass


def _probe(db: Connection, sql: str, write: bool = True) -> str | None:
    try:
        with suppress(_RollBackError), db.transaction(write=write):
            db.execute(sql)
            raise _RollBackError  # A statement-level trigger may have fired.
    except RefusedError:  # As for a column with no default, which comes after the privileges.
        return None
    except DatabaseError as error:
        return str(error)
    return None


def lacking(db: Connection, table: str, columns: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The wanted privileges that the role has on none of these columns."""
    return [
        privilege
        for privilege in wanted
        if all(
            _probe(db, sql, write=privilege != "SELECT")
            for sql in {PROBES[privilege].format(table=table, column=db.quote(c)) for c in columns}
        )
    ]


def may_create(db: Connection, table: str) -> bool:
    """Some databases cannot roll DDL back, so this asks for a table that none would make.

    Only a role that may create it gets as far as the complaint about its repeated column.
    """
    return TWICE in (_probe(db, f"CREATE TABLE {table} ({TWICE} INT, {TWICE} INT)") or "")


def lacking_in_ledger(ledger: Ledger) -> dict[str, list[str]]:
    """For each of the ledger's tables that the role cannot fully use, what it lacks."""
    ddl = " ".join(sql for migration in migrations.MIGRATIONS for sql in migration)
    first_column = dict(re.findall(r"CREATE TABLE [A-Z ]*\{(\w+)\} \(\s*(\w+)", ddl))
    found = {}
    for name in migrations.TABLES:
        table, wanted = ledger.words[name], ["SELECT"] if name == "format" else ON_ROWS
        found[table] = lacking(ledger.db, table, [first_column[name]], wanted)
    return {table: lacks for table, lacks in found.items() if lacks}


def grant(privileges: Sequence[str], table: str, role: str) -> str:
    return f"GRANT {', '.join(privileges)} ON {table} TO {role};"


def grants(ledger: Ledger, role: str) -> list[str]:
    """All that a role needs to use a ledger that someone else has made."""
    db, schema = ledger.db, ledger.schema
    lines = [grant(ON_ROWS, ledger.words[name], role) for name in migrations.TABLES]
    creating = ledger.dialect.create_schema(schema)
    if schema and any(sql.startswith("CREATE SCHEMA") for sql in creating):
        lines.insert(0, grant(["USAGE"], f"SCHEMA {db.quote(schema)}", role))
    return lines
