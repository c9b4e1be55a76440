"""Attempts at jobs. A failed job is a state of its row among the chunks, not a second store."""

import secrets
from collections import defaultdict

from msgspec import Struct

from importer.errors import describe
from importer.ledger import leases
from importer.ledger.chunks import IS_CHUNK
from importer.ledger.store import Ledger, isoformat
from importer.model import Attempt, FailedJob
from importer.settings.config import Queues

DIED = "WorkerLostError"
STEP = -1
"""The row that a queued run's plan and finish jobs share. Hooks are numbered down from it."""


class JobState(Struct):
    state: str
    attempts: int
    holder: str | None
    weight: int
    wait: float
    """Seconds until the lease or the backoff is over."""


def state(ledger: Ledger, run_id: str, number: int, lock: bool = False) -> JobState | None:
    rows = ledger.query(
        "SELECT state, attempts, holder, weight, due_at - {now} FROM {chunks}"
        f" WHERE run_id = ? AND number = ? {'{lock}' if lock else ''}",
        *(run_id, number),
    )
    return JobState(*rows[0]) if rows else None


def hold(
    ledger: Ledger, run_id: str, number: int, holder: str | None, attempts: int, seconds: float
) -> None:
    """Keep others off the job for a while: under a holder's lease, or without one as a backoff."""
    ledger.execute(
        "UPDATE {chunks} SET holder = ?, attempts = ?, due_at = {now} + ?"
        " WHERE run_id = ? AND number = ? AND state = 'pending'",
        *(holder, attempts, seconds, run_id, number),
    )


def pending_chunks(ledger: Ledger, run_id: str) -> dict[int, bool]:
    """In order, deletes aside. One is due unless it is being worked on, or waits for a retry."""
    rows = ledger.query(
        "SELECT number, holder, due_at - {now} FROM {chunks} WHERE run_id = ?"
        f" AND {IS_CHUNK} AND state = 'pending' AND kind <> 'delete' ORDER BY number",
        run_id,
    )
    return {n: wait <= 0 or bool(holder and leases.is_dead(holder)) for n, holder, wait in rows}


def add_attempt(
    ledger: Ledger, run_id: str, number: int, holder: str, error: BaseException
) -> None:
    ledger.execute(
        "INSERT INTO {attempts} VALUES (?, ?, ?, ?, {now}, ?, ?)",
        *(secrets.token_hex(8), run_id, number, leases.host_and_pid(holder)),
        *(describe(error).replace("\0", ""), type(error).__name__),
    )


def exceptions(ledger: Ledger, run_id: str, number: int, attempts: int) -> int:
    """How many of the job's last attempts ended in an error, not in their worker's death."""
    kinds = ledger.query(
        "SELECT error_kind FROM {attempts} WHERE run_id = ? AND number = ?"
        f" ORDER BY ended_at DESC LIMIT {int(attempts)}",
        *(run_id, number),
    )
    return sum(kind != DIED for (kind,) in kinds)


def last_error(ledger: Ledger, run_id: str) -> str:
    """Of any of the run's chunks."""
    sql = (
        "SELECT error FROM {attempts} a JOIN {chunks} c ON c.run_id = a.run_id"
        f" AND c.number = a.number WHERE a.run_id = ? AND {IS_CHUNK} ORDER BY ended_at DESC LIMIT 1"
    )
    return str(ledger.value(sql, run_id))


def fail(ledger: Ledger, run_id: str, number: int) -> None:
    ledger.execute(
        "UPDATE {chunks} SET state = 'failed', holder = NULL, due_at = {now}"
        " WHERE run_id = ? AND number = ? AND state = 'pending'",
        *(run_id, number),
    )


def revive(ledger: Ledger, run_id: str, number: int | None = None) -> None:
    """Give a failed job its attempts back. With no number: all but the run's hooks."""
    which = "kind <> 'hook'" if number is None else f"number = {int(number)}"
    ledger.execute(
        "UPDATE {chunks} SET state = 'pending', attempts = 0, holder = NULL, due_at = 0"
        f" WHERE run_id = ? AND state <> 'done' AND {which}",
        run_id,
    )


def forget(ledger: Ledger, run_id: str, number: int) -> None:
    ledger.execute(
        "UPDATE {chunks} SET state = 'forgotten'"
        " WHERE run_id = ? AND number = ? AND state = 'failed'",
        *(run_id, number),
    )


def _name(run_id: str, kind: str, number: int) -> str:
    suffix = {"step": "plan", "hook": f"hook{STEP - number}"}.get(kind, number)
    return f"{run_id}-{suffix}"


def failed(ledger: Ledger, queues: Queues, run_id: str | None = None) -> list[FailedJob]:
    found: dict[tuple[str, int], FailedJob] = {}
    tries = defaultdict(list)
    for run, number, kind, table, work, worker, at, error, error_kind in ledger.query(
        "SELECT c.run_id, c.number, c.kind, r.table_name, r.kind, worker, a.ended_at, a.error,"
        " a.error_kind FROM {chunks} c JOIN {runs} r ON r.id = c.run_id"
        " JOIN {attempts} a ON a.run_id = c.run_id AND a.number = c.number"
        f" WHERE c.state = 'failed' {'AND c.run_id = ?' if run_id else ''} ORDER BY a.ended_at",
        *filter(None, [run_id]),
    ):
        tries[run, number].append(Attempt(worker, isoformat(at), error, error_kind))
        queue = queues.of("hook" if kind == "hook" else work)
        found[run, number] = FailedJob(
            _name(run, kind, number), run, kind, number, table, queue, error, tries[run, number]
        )
    return list(found.values())


def throttle(ledger: Ledger, target: str, seconds: float) -> float:
    """Take so many seconds of the table's rate limit, or say how long until that is possible."""
    with ledger.transaction():
        wait: float = ledger.value(
            "SELECT free_at - {now} FROM {turns} WHERE target = ? {lock}", target
        )
        if wait <= 0:
            ledger.execute(
                "UPDATE {turns} SET free_at = {now} + ? WHERE target = ?", seconds, target
            )
    return max(wait, 0)


def weight_before(ledger: Ledger, run_id: str, number: int) -> int:
    sql = (
        "SELECT sum(weight) FROM {chunks} WHERE run_id = ? AND number < ?"
        " AND state = 'pending' AND holder IS NULL"
    )
    return int(ledger.value(sql, run_id, number) or 0)
