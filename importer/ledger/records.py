"""What a run keeps of rows: those it rejected, and the changes that it made. Both are Parquet."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from importer.ledger import runs
from importer.ledger.runs import Run
from importer.ledger.store import Ledger
from importer.model import RejectGroup
from importer.settings.values import dump, load

MOST_CAUSES = 100
CREATE = "create"
"""The action of the rows that a look-up added to another table. They have no `hashes`."""
_OWN = f"{{changes}} WHERE run_id = ? AND action <> '{CREATE}'"


class Rejects(Struct):
    number: int
    """The chunk whose rows they are."""
    causes: list[RejectGroup]
    data: bytes


class Changes(Struct):
    action: str
    hasher: str
    """Tells whether this installation's hash function made the `hashes`."""
    hashes: bytes
    """Four bytes for each row's key, so that the database can find the pieces that hold a key."""
    data: bytes


def _free_piece(ledger: Ledger, where: str, *params: object) -> int:
    return int(ledger.value(f"SELECT coalesce(max(piece) + 1, 0) FROM {where}", *params))


def add_rejects(ledger: Ledger, run_id: str, finder: int, found: Sequence[Rejects]) -> None:
    where = "{rejects} WHERE run_id = ? AND finder = ?"
    for piece, one in enumerate(found, _free_piece(ledger, where, run_id, finder) if found else 0):
        ledger.execute(
            "INSERT INTO {rejects} VALUES (?, ?, ?, ?, ?, ?)",
            *(run_id, one.number, finder, piece, dump(one.causes), one.data),
        )


def clear_rejects(ledger: Ledger, run_id: str) -> None:
    ledger.execute("DELETE FROM {rejects} WHERE run_id = ?", run_id)


def replace_rejects(ledger: Ledger, run_id: str, finder: int, found: Sequence[Rejects]) -> None:
    ledger.execute("DELETE FROM {rejects} WHERE run_id = ? AND finder = ?", run_id, finder)
    add_rejects(ledger, run_id, finder, found)


def rejects_of(ledger: Ledger, run_id: str, number: int) -> list[bytes]:
    sql = "SELECT data FROM {rejects} WHERE run_id = ? AND number = ?"
    return [data for (data,) in ledger.query(sql, run_id, number)]


def rejects(ledger: Ledger, run_id: str) -> Iterator[list[bytes]]:
    """Chunk by chunk, so that only one chunk's rows are in memory."""
    sql = "SELECT DISTINCT number FROM {rejects} WHERE run_id = ? ORDER BY number"
    return (rejects_of(ledger, run_id, number) for (number,) in ledger.query(sql, run_id))


def causes(ledger: Ledger, run_id: str) -> list[RejectGroup]:
    """The run's rejects by column and reason, most frequent first."""
    merged: dict[tuple[str | None, str], RejectGroup] = {}
    sql = "SELECT causes FROM {rejects} WHERE run_id = ? ORDER BY number, finder"
    for (text,) in ledger.query(sql, run_id):
        for group in load(text, list[RejectGroup]):
            if (first := merged.setdefault((group.column, group.reason), group)) is not group:
                first.count += group.count
    return sorted(merged.values(), key=lambda group: (-group.count, group.line))[:MOST_CAUSES]


def add_changes(
    ledger: Ledger, run_id: str, number: int, pieces: Sequence[Changes], first: bool = True
) -> None:
    where = "{changes} WHERE run_id = ? AND number = ?"
    for piece, one in enumerate(pieces, 0 if first else _free_piece(ledger, where, run_id, number)):
        ledger.execute(
            "INSERT INTO {changes} VALUES (?, ?, ?, ?, ?, ?, ?)",
            *(run_id, number, piece, one.action, one.hasher, one.hashes, one.data),
        )


def last_undo(ledger: Ledger, run_id: str) -> Run | None:
    """The latest undo of a run that came to its end. Its rejects are the rows still to restore."""
    found = runs.recent(ledger, 1, fingerprint=f"undo {run_id}", status="succeeded")
    return next(iter(found), None)


def changed_chunks(ledger: Ledger, run_id: str) -> dict[int, int]:
    """How many rows each chunk changed."""
    sql = f"SELECT number, sum(length(hashes)) FROM {_OWN} GROUP BY number"
    return {number: int(size) // 4 for number, size in ledger.query(sql, run_id)}


def pieces(ledger: Ledger, run_id: str, number: int) -> dict[int, int]:
    """How many rows each piece of a chunk's record has, in the order in which they were written."""
    sql = f"SELECT piece, length(hashes) FROM {_OWN} AND number = ?"
    return {piece: size // 4 for piece, size in sorted(ledger.query(sql, run_id, number))}


def piece(ledger: Ledger, run_id: str, number: int, piece: int) -> tuple[str, bytes]:
    """Its action, and its rows."""
    sql = "SELECT action, data FROM {changes} WHERE run_id = ? AND number = ? AND piece = ?"
    ((action, data),) = ledger.query(sql, run_id, number, piece)
    return action, data


def created(ledger: Ledger, run_id: str) -> list[bytes]:
    """The rows that a run's look-ups added to other tables, oldest first."""
    sql = "SELECT data FROM {changes} WHERE run_id = ? AND action = ? ORDER BY number, piece"
    return [data for (data,) in ledger.query(sql, run_id, CREATE)]


def changes_with(
    ledger: Ledger, run_id: str, hasher: str, hashed: bytes
) -> Iterator[tuple[str, bytes]]:
    """Those of a run's changes that may hold a key."""
    for place in ledger.query(
        f"SELECT number, piece FROM {_OWN}"
        " AND (hasher <> ? OR {search}(hashes, ?) > 0) ORDER BY number, piece",
        *(run_id, hasher, hashed),
    ):
        yield piece(ledger, run_id, *place)
