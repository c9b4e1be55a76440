"""Refuse the DDL that would stop a database's subscribers."""

from collections.abc import Sequence

from importer.columns import match
from importer.destinations import Connection, catalog_of
from importer.destinations.rows import TableRows
from importer.errors import DatabaseError
from importer.ledger import Ledger, owners
from importer.load.context import RunContext
from importer.load.spec import Period
from importer.schema import Table
from importer.settings.options import names


def _statements(db: Connection, before: Table, after: Table, key: Sequence[str]) -> list[str]:
    if not before.columns:
        create = f"CREATE TABLE {after.sql} ({catalog_of(db).definitions(after)}"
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


def check_ddl(
    db: Connection, before: Table, after: Table, key: Sequence[str], period: Period | None = None
) -> None:
    """`before` has no columns if the table is new."""
    statements = _statements(db, before, after, key)
    if period and not before.columns:
        statements = catalog_of(db).versioned_ddl(after, key, period.start, period.end)
    if statements and (publications := catalog_of(db).publications(after.sql)):
        verb = "Changing" if before.columns else "Creating"
        refresh = "" if before.columns else ", then ALTER SUBSCRIPTION … REFRESH PUBLICATION there"
        raise DatabaseError(
            f"{verb} {before.name} would stop the subscribers of the publication"
            f" {', '.join(publications)}. Apply this on each subscriber, then here{refresh},"
            f" and run again: {'; '.join(statements)};"
        )


def new_key(context: RunContext) -> tuple[str, ...]:
    """The primary key that the table gets if it is new."""
    plan = context.plan
    return plan.key or tuple(match(n, plan.loaded) or n for n in names(context.spec.options.key))


def alter(ledger: Ledger, context: RunContext, rows: TableRows, notes: list[str]) -> None:
    """Create the table, or add and widen its columns. Readers would queue behind a wait here."""
    db, run, plan, before = ledger.db, context.run, context.plan, rows.table
    run.report.notes = list(notes)
    changed = [column for column in plan.table.columns if column not in before.columns]
    if not changed:
        return
    if (
        not before.columns
        and not run.report.read
        and plan.layout
        and not all(f.type for f in plan.layout.fields)
    ):
        run.report.notes.append(f"{before.name} was not created: no row shows its columns' types.")
        return
    with owners.writing(ledger, run, long=True, low_priority=True):
        if not before.columns and plan.period:
            owners.defer_index(ledger, run.target, None)
            catalog_of(db).create_versioned(
                plan.table, plan.key, plan.period.start, plan.period.end
            )
        elif not before.columns:
            key = new_key(context)
            owners.defer_index(ledger, run.target, plan.key)
            catalog_of(db).create(plan.table, key)
            # The key is built last, unless an append may repeat it or chunks will look rows up.
            if key and (plan.ordered or not plan.key):
                catalog_of(db).add_key(run.table_name, key)
        if not before.columns:
            run.report.notes.append(f"Created the table {before.name}.")
        for column in changed if before.columns else ():
            if column.name not in before.names:
                if column.name not in (catalog_of(db).describe(run.table_name) or before).names:
                    catalog_of(db).add_column(before, column)  # In MySQL, an earlier try may have.
                run.report.notes.append(f"Added the column {column.name}, as {column.declared}.")
            elif column.declared != before.column(column.name).declared:
                catalog_of(db).widen(before, column)
                run.report.notes.append(f"Widened the column {column.name} to {column.declared}.")
