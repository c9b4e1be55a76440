"""Which of the ledger's targets hold the same rows."""

import re

from importer.ledger.store import Ledger


def _unquoted(target: str) -> str:
    return re.sub('["`]', "", target)


def related(ledger: Ledger, target: str) -> list[str]:
    """The target, its other spellings, and its ancestors and partitions, but not its siblings.

    A name that was resolved before its table existed keeps the case that it was typed in.
    """
    catalog = ledger.catalog
    sql = "SELECT target FROM {turns} WHERE target <> ? AND target NOT LIKE ?"
    others = [other for (other,) in ledger.query(sql, target, "export %")]
    if not others or target.startswith("export "):
        return [target]
    name = _unquoted(target)
    found = {target} | {
        other
        for other in others
        if _unquoted(other).lower() == name.lower()
        and (
            catalog.resolve(_unquoted(other)) == catalog.resolve(name) or not catalog.describe(name)
        )
    }
    return sorted(found | set(catalog.lineage(target)).intersection(others))
