"""The ledger's DDL, for a database's owner to apply."""

from contextlib import closing
from urllib.parse import unquote

from importer.destinations import Connection
from importer.ledger import Ledger, Store, privileges
from importer.setup.writing import comment


def role(db: Connection) -> str:
    """The role in the database's URL, quoted for SQL."""
    return db.quote(unquote(db.name.partition("://")[2].rpartition("@")[0]) or "importer")


def _guarded(ledger: Ledger, publications: list[str], body: list[str]) -> list[str]:
    """The script as one transaction, which fails on the publisher until its guard is deleted."""
    names = ", ".join("'" + name.replace("'", "''") + "'" for name in publications)
    steps = [
        f"The publication {', '.join(publications)} would stop subscribers that lack these tables.",
        f"1. On each subscriber, apply this, and then: DELETE FROM {ledger.words['format']};",
        "2. Delete the line that starts with DO $guard$, and apply this here.",
    ]
    guard = (
        f"DO $guard$ BEGIN IF EXISTS (SELECT FROM pg_publication WHERE pubname IN ({names})) THEN"
        " RAISE 'A publication covers the ledger. Follow the steps at the top of this script.';"
        " END IF; END $guard$;"
    )
    return [*(comment(step, "--") for step in steps), "BEGIN;", guard, *body, "COMMIT;"]


def script(store: Store) -> str:
    """What the database still lacks: the whole ledger, an upgrade, or nothing."""
    with closing(store.connect()) as db:
        ledger = Ledger(db, store.config)
        statements = ledger.statements(ledger.version())
        title = "Apply this as the database's owner." if statements else "It is up to date."
        lines = [comment(f"The ledger of importer in {db.name}. {title}", "--")]
        body = [f"{statement};" for statement in statements]
        publications = ledger.publications() if statements else []
        lines += _guarded(ledger, publications, body) if publications else body
        if not db.files(store.url):  # A file has no roles.
            remarks = [
                "For a role with row privileges only:",
                *privileges.grants(ledger, role(db)),
                "And for each table that it loads, with USAGE on any sequence that fills a column:",
                privileges.grant(privileges.ON_ROWS, "your_table", role(db)),
            ]
            lines += ["", *(comment(remark, "--") for remark in remarks)]
    return "\n".join(lines)
