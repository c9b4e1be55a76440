"""A key-value store for what outlives runs. An entry's key is a kind and a name."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import chain

from msgspec import Struct

from importer.ledger.signing import split
from importer.ledger.store import Ledger
from importer.ledger.stored import StoredSeen, decode, encode
from importer.storage import Pinned

NAME_LENGTH = 180
BATCH = 200
SIGNED = ("archived", "hashes")
"""These name files, or vouch for their content. One that is not validly signed counts as absent."""
UNLOADED = ("failed", "cancelled", "overtaken")
"""After a run that ended so, a trigger takes the same bytes again."""


class Seen(Struct):
    """A file for which a trigger has started a run. Never pruned, or it could load again."""

    file: Pinned
    content: str
    run: str


def _shortened(name: str) -> str:
    return name if len(name) <= NAME_LENGTH else hashlib.sha256(name.encode()).hexdigest()


def get(ledger: Ledger, kind: str, name: str, lock: bool = False) -> str | None:
    """With `lock`, a missing entry is made empty, and stays locked until the transaction ends."""
    if lock:
        ledger.insert_missing(
            "INSERT INTO {marks} VALUES (?, ?, '', {now})", "kind", kind, _shortened(name)
        )
    sql = f"SELECT value FROM {{marks}} WHERE kind = ? AND name = ? {'{lock}' if lock else ''}"
    stored: str | None = ledger.value(sql, kind, _shortened(name)) or None
    if stored and kind in SIGNED:
        return split(stored)[1] if ledger.signer.verify(stored, [kind, name]) == "valid" else None
    return stored


def put(ledger: Ledger, kind: str, name: str, value: str) -> None:
    value = ledger.signer.sign(value, [kind, name]) if kind in SIGNED else value
    with ledger.transaction():
        get(ledger, kind, name, lock=True)
        sql = "UPDATE {marks} SET value = ?, set_at = {now} WHERE kind = ? AND name = ?"
        ledger.execute(sql, value, kind, _shortened(name))


def _named(count: int) -> str:
    return f"FROM {{marks}} WHERE kind = ? AND name IN ({', '.join('?' * count)})"


def get_many(ledger: Ledger, kind: str, names: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for at in range(0, len(names), BATCH):
        some = {_shortened(name): name for name in names[at : at + BATCH]}
        rows = ledger.query(f"SELECT name, value {_named(len(some))}", kind, *some)
        found |= {some[name]: value for name, value in rows}
    return found


def put_many(ledger: Ledger, kind: str, values: Mapping[str, str]) -> None:
    """For entries that only one process at a time writes."""
    rows = [(kind, _shortened(name), value) for name, value in values.items()]
    with ledger.transaction():
        for at in range(0, len(rows), BATCH):
            some = rows[at : at + BATCH]
            ledger.execute(f"DELETE {_named(len(some))}", kind, *(row[1] for row in some))
            tuples = ", ".join(["(?, ?, ?, {now})"] * len(some))
            ledger.execute(f"INSERT INTO {{marks}} VALUES {tuples}", *chain(*some))


def ages(ledger: Ledger, kind: str) -> dict[str, float]:
    """The seconds since each entry of a kind was set."""
    return dict(ledger.query("SELECT name, {now} - set_at FROM {marks} WHERE kind = ?", kind))


def _seen_key(pipeline: str, uri: str | None) -> tuple[str, str]:
    return ("seen", f"{pipeline} {uri}") if uri else ("snapshot", pipeline)


def seen(ledger: Ledger, pipeline: str, uri: str | None, lock: bool = False) -> Seen | None:
    """The pipeline's last file of this name or, with no name, its last snapshot."""
    stored = get(ledger, *_seen_key(pipeline, uri), lock)
    return decode(stored, StoredSeen, Seen) if stored else None


def put_seen(ledger: Ledger, pipeline: str, uri: str | None, last: Seen) -> None:
    put(ledger, *_seen_key(pipeline, uri), encode(last, StoredSeen))
