"""Chunks: their coordinates, their state and their counts."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from importer import signals
from importer.errors import DisplacedError
from importer.ledger.runs import Run
from importer.ledger.store import Ledger
from importer.model import ChunkCounts, RowCounts

COUNTS = tuple(name for name in RowCounts.__struct_fields__ if name not in ("read", "unloaded"))
"""Each is a column of the table."""
State = Literal["pending", "done", "failed", "forgotten"]
"""A forgotten job has failed, and is no longer listed as such."""
Kind = Literal["load", "repair", "delete", "retry", "undo", "step", "hook"]
"""A repair puts right the rows of a done chunk that someone changed while the run stood still.
A retry records what a second try at a done chunk's refused rows achieved."""
IS_CHUNK = "kind NOT IN ('step', 'hook')"
"""The table also has a row for each of a run's other jobs."""


class Chunk(Struct, kw_only=True):
    number: int
    kind: Kind = "load"
    state: State = "pending"
    coordinates: str = ""
    weight: int = 0
    work: bytes | None = None
    """The rows that need writing, as Parquet. None means that all are new.

    A done chunk keeps it only while some of its rows may get a second try.
    """
    counts: RowCounts
    """The rows that the planner found nothing to do for, and those of the work that are through."""
    position: int = 0
    """How much of its work is through. A chunk that would take long commits it slice by slice."""
    refused: list[int] = []
    """The GROUP of each rejected row of a repeated key."""

    @property
    def begun(self) -> bool:
        return self.position > 0 and self.state != "done"


def _progress(position: int, refused: Sequence[int]) -> str | None:
    """What the column `refused` holds. It is NULL for a chunk that has not begun."""
    if position:
        return json.dumps({"position": position, "refused": refused})
    return json.dumps(refused) if refused else None


def _read_progress(text: str | None) -> dict[str, Any]:
    found = json.loads(text or "[]")
    return found if isinstance(found, dict) else {"refused": found}


def _counted(counts: RowCounts) -> list[int]:
    return [getattr(counts, name) for name in COUNTS]


def _counts(values: Sequence[int]) -> RowCounts:
    return RowCounts(**{name: int(value) for name, value in zip(COUNTS, values, strict=True)})


def replace_undone(ledger: Ledger, run_id: str, chunks: Sequence[Chunk]) -> None:
    signals.emit("plan.saving")
    sql = f"DELETE FROM {{chunks}} WHERE run_id = ? AND {IS_CHUNK} AND state <> 'done'"
    ledger.execute(sql, run_id)
    add(ledger, run_id, chunks)


def add(ledger: Ledger, run_id: str, chunks: Sequence[Chunk]) -> None:
    names = (
        "run_id, number, kind, state, coordinates, weight, work, refused,"
        f" {', '.join(COUNTS)}, attempts, due_at"
    )
    largest = max((len(c.work or b"") + len(c.coordinates) for c in chunks), default=0)
    remaining, count = (
        iter(chunks),
        min(50, (ledger.db.max_value_bytes or 8 << 20) // (largest + 200)),
    )
    while some := list(islice(remaining, count or 1)):
        rows = [
            [
                run_id,
                c.number,
                c.kind,
                c.state,
                c.coordinates,
                c.weight,
                c.work,
                _progress(c.position, c.refused),
                *_counted(c.counts),
            ]
            for c in some
        ]
        marks = ", ".join([f"({'?, ' * len(rows[0])}0, 0)"] * len(rows))
        values = (value for row in rows for value in row)
        ledger.execute(f"INSERT INTO {{chunks}} ({names}) VALUES {marks}", *values)


def _select(ledger: Ledger, run_id: str, where: str, work: bool = False) -> list[Chunk]:
    rows = ledger.query(
        f"SELECT number, kind, state, coordinates, {'work' if work else 'NULL'}, refused,"
        f" {', '.join(COUNTS)} FROM {{chunks}} WHERE run_id = ? AND {where} ORDER BY abs(number)",
        run_id,
    )
    return [
        Chunk(
            number=n,
            kind=kind,
            state=state,
            coordinates=place,
            work=data,
            counts=_counts(rest),
            **_read_progress(progress),
        )
        for n, kind, state, place, data, progress, *rest in rows
    ]


def of_run(ledger: Ledger, run_id: str, kind: Kind | None = None) -> list[Chunk]:
    """Its jobs of one kind, or else all its chunks, without their work."""
    return _select(ledger, run_id, f"kind = '{kind}'" if kind else IS_CHUNK)


def get(ledger: Ledger, run_id: str, number: int) -> Chunk | None:
    return next(iter(_select(ledger, run_id, f"number = {int(number)}", work=True)), None)


def pending(ledger: Ledger, run_id: str, deletes: bool = False) -> list[int]:
    """Deletes stand apart: they wait until every other chunk has succeeded."""
    kind = f"{IS_CHUNK} AND kind {'=' if deletes else '<>'} 'delete'"
    sql = f"SELECT number FROM {{chunks}} WHERE run_id = ? AND state = 'pending' AND {kind}"
    return sorted(number for (number,) in ledger.query(sql, run_id))


def complete(ledger: Ledger, run_id: str, number: int) -> None:
    """Record a job as done. It succeeds only once."""
    sql = "UPDATE {chunks} SET state = 'done', holder = NULL WHERE run_id = ? AND number = ?"
    if not ledger.execute(f"{sql} AND state = 'pending'", run_id, number):
        raise DisplacedError(f"Job {number} of run {run_id} was done by another worker.")


def advance(ledger: Ledger, run_id: str, number: int, before: Chunk, after: Chunk) -> None:
    """Record a slice, in the transaction that wrote its rows. It succeeds only once.

    A chunk that gets on has its attempts back.
    """
    signals.emit("chunk.committing", number)
    done = after.state == "done"
    sets = [f"{name} = ?" for name in ("state", "refused", *COUNTS)]
    sets += ["holder = NULL"] if done else ["attempts = CASE attempts WHEN 0 THEN 0 ELSE 1 END"]
    sets += ["work = NULL"] if after.work is None else []
    if not ledger.execute(
        f"UPDATE {{chunks}} SET {', '.join(sets)} WHERE run_id = ? AND number = ?"
        " AND state = 'pending' AND coalesce(refused, '') = ?",
        *(after.state, _progress(0 if done else after.position, after.refused)),
        *(*_counted(after.counts), run_id, number),
        _progress(before.position, before.refused) or "",
    ):
        raise DisplacedError(f"Chunk {number} of run {run_id} was done by another worker.")


def close_extras(ledger: Ledger, run_id: str) -> None:
    """Before a run is planned anew, which finds all that its repairs and deletes have left."""
    ledger.execute(
        "UPDATE {chunks} SET state = 'done', work = NULL, holder = NULL, kept = 0 WHERE run_id = ?"
        " AND kind IN ('repair', 'delete') AND (state = 'done' OR refused IS NOT NULL)",
        run_id,
    )


def retryable(ledger: Ledger, run_id: str) -> list[Chunk]:
    return _select(ledger, run_id, "state = 'done' AND work IS NOT NULL", work=True)


def set_work(ledger: Ledger, run_id: str, number: int, work: bytes) -> None:
    sql = "UPDATE {chunks} SET work = ? WHERE run_id = ? AND number = ?"
    ledger.execute(sql, work, run_id, number)


def reduce(ledger: Ledger, run_id: str, number: int, count: str, rows: int) -> None:
    """So many of the rows that a chunk rejected or kept have gone through at a second try."""
    sql = f"UPDATE {{chunks}} SET {count} = {count} - ? WHERE run_id = ? AND number = ?"
    ledger.execute(sql, rows, run_id, number)


def drop_retryable(ledger: Ledger, run_id: str) -> None:
    sql = "UPDATE {chunks} SET work = NULL WHERE run_id = ? AND state = 'done' AND work IS NOT NULL"
    ledger.execute(sql, run_id)


def next_number(ledger: Ledger, run_id: str) -> int:
    return int(ledger.value("SELECT max(number) + 1 FROM {chunks} WHERE run_id = ?", run_id))


def keys_to_delete(ledger: Ledger, run_id: str) -> int:
    sql = "SELECT sum(weight) FROM {chunks} WHERE run_id = ? AND kind = 'delete'"
    return int(ledger.value(sql, run_id) or 0)


def add_deleted(ledger: Ledger, run_id: str, number: int, deleted: int) -> None:
    sql = "UPDATE {chunks} SET deleted = deleted + ? WHERE run_id = ? AND number = ?"
    ledger.execute(sql, deleted, run_id, number)


def refused_repeats(ledger: Ledger, run_id: str) -> Counter[int]:
    """For each repeated key, how many of its rows have been rejected so far."""
    sql = "SELECT refused FROM {chunks} WHERE run_id = ? AND refused IS NOT NULL"
    found = (_read_progress(text)["refused"] for (text,) in ledger.query(sql, run_id))
    return Counter(group for groups in found for group in groups)


def totals(ledger: Ledger, run_ids: Sequence[str]) -> dict[str, tuple[RowCounts, ChunkCounts]]:
    found = {run_id: (RowCounts(), ChunkCounts()) for run_id in run_ids}
    sums = ", ".join(
        f"sum(CASE WHEN state = 'done' OR refused IS NOT NULL THEN {name} ELSE 0 END)"
        for name in COUNTS
    )
    marks = ", ".join("?" * len(run_ids)) or "NULL"
    for run_id, state, number, *counts in ledger.query(
        f"SELECT run_id, state, count(*), {sums} FROM {{chunks}} WHERE run_id IN ({marks})"
        f" AND {IS_CHUNK} GROUP BY run_id, state",
        *run_ids,
    ):
        rows, chunks = found[run_id]
        chunks.total += number
        if state in ("failed", "forgotten"):
            chunks.failed += number
        elif state == "done":
            chunks.done = number
        found[run_id] = rows + _counts(counts), chunks
    return found


def counts(ledger: Ledger, run_id: str) -> RowCounts:
    return totals(ledger, [run_id])[run_id][0]


def unfinished(ledger: Ledger, run: Run) -> bool:
    """Whether starting an append afresh could put some of its rows in twice."""
    if not run.planned or run.status == "succeeded":
        return False
    rows, parts = totals(ledger, [run.id])[run.id]
    return parts.done < parts.total or rows.inserted > 0
