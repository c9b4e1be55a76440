"""Who else can get at the ledger, which holds copies of the tables' rows."""

from importer.destinations import dialect_of
from importer.destinations.dialect import Grantee
from importer.ledger import Ledger, migrations, privileges
from importer.setup.doctor.findings import Finding, Findings


def _is_deliberate(grantee: Grantee) -> bool:
    """It has just what the GRANT lines of `init --sql` give, and no default explains that."""
    as_printed = grantee.on_all and grantee.privileges == set(privileges.ON_ROWS)
    return as_printed and not grantee.by_default and grantee.name != "PUBLIC"


def check(ledger: Ledger) -> Findings:
    db, tables = ledger.db, [ledger.words[name] for name in migrations.TABLES]
    grantees = dialect_of(db).grantees(tables)
    if others := ", ".join(one.name for one in grantees if not _is_deliberate(one)):
        message = f"The ledger in {db.name} holds copies of rows, and is open to {others}."
        revoke = f"REVOKE ALL ON {', '.join(tables)} FROM {others} CASCADE;"
        yield Finding("ledger", "problem", message, f"As its owner: {revoke}")
    if users := ", ".join(one.name for one in grantees if _is_deliberate(one)):
        yield Finding("ledger", "ok", f"Use of the ledger was also granted to {users}.")
    if publications := ", ".join(ledger.publications()):
        message = f"The publication {publications} sends the ledger, with its copies of rows."
        fix = "Check that every subscriber has its tables, or stop publishing them."
        yield Finding("ledger", "warning", message, fix)
