"""The ledger's DDL, for a database's owner to apply."""

from contextlib import closing
from urllib.parse import unquote

from importer.destinations import Database
from importer.ledger import Ledger, Store, privileges
from importer.setup.writing import comment


def role(db: Database) -> str:
    """The role in the database's URL, quoted for SQL."""
    return db.quote(unquote(db.name.partition("://")[2].rpartition("@")[0]) or "importer")


def script(store: Store) -> str:
    """What the database still lacks: the whole ledger, an upgrade, or nothing."""
    with closing(store.connect()) as db:
        ledger = Ledger(db, store.config)
        version = ledger.version()
        statements = [] if version else db.ledger_home(ledger.schema)
        statements = [*statements, *ledger.statements(version)]
        title = "Apply this as the database's owner." if statements else "It is up to date."
        lines = [comment(f"The ledger of importer in {db.name}. {title}", "--")]
        lines += [f"{statement};" for statement in statements]
        if not db.files(store.url):  # A file has no roles.
            remarks = [
                "For a role with row privileges only:",
                *privileges.grants(ledger, role(db)),
                "And for each table that it loads, with USAGE on any sequence that fills a column:",
                privileges.grant(privileges.ON_ROWS, "your_table", role(db)),
            ]
            lines += ["", *(comment(remark, "--") for remark in remarks)]
    return "\n".join(lines)
