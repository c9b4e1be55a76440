"""Refuse the DDL that would stop a database's subscribers."""

from collections.abc import Sequence

from importer.destinations import Database
from importer.errors import DatabaseError
from importer.schema import Table


def _statements(db: Database, before: Table, after: Table, key: Sequence[str]) -> list[str]:
    if not before.columns:
        create = f"CREATE TABLE {after.sql} ({db.definitions(after)}"
        if key:
            return [f"{create}, PRIMARY KEY ({db.listed(key)}))"]
        return [f"{create})", f"ALTER TABLE {after.sql} REPLICA IDENTITY FULL"]
    declared = {column.name: column.declared for column in before.columns}
    return [
        f"ALTER TABLE {after.sql} ALTER {db.quote(column.name)} TYPE {column.declared}"
        if column.name in declared
        else f"ALTER TABLE {after.sql} ADD {db.quote(column.name)} {column.declared}"
        for column in after.columns
        if column.declared != declared.get(column.name)
    ]


def check_ddl(db: Database, before: Table, after: Table, key: Sequence[str]) -> None:
    """`before` has no columns if the table is new."""
    statements = _statements(db, before, after, key)
    if statements and (publications := db.publications(after.sql)):
        verb = "Changing" if before.columns else "Creating"
        refresh = "" if before.columns else ", then ALTER SUBSCRIPTION … REFRESH PUBLICATION there"
        raise DatabaseError(
            f"{verb} {before.name} would stop the subscribers of the publication"
            f" {', '.join(publications)}. Apply this on each subscriber, then here{refresh},"
            f" and run again: {'; '.join(statements)};"
        )
