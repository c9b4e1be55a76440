"""What the monitor and the dashboard ask. No answer takes longer as old runs pile up.

A time goes in as a parameter, because PostgreSQL uses no index to compare with its moving clock.
"""

from typing import get_args

from importer.ledger import runs
from importer.ledger.chunks import IS_CHUNK
from importer.ledger.records import CREATE
from importer.ledger.runs import Run
from importer.ledger.store import Ledger
from importer.model import ACTIVE, Status

OPEN = (*ACTIVE, "held")
ENDED = tuple(status for status in get_args(Status) if status not in OPEN)
DELIVERED = (
    "status <> 'planned'"
    " AND (planned = 1 OR status = 'held' OR (kind = 'export' AND status = 'succeeded'))"
)


def now(ledger: Ledger) -> float:
    return float(ledger.value("SELECT {now}"))


def open_runs(ledger: Ledger) -> list[Run]:
    """Those that are under way or held, oldest first."""
    return sorted(runs.select(ledger, f"WHERE status IN {OPEN}"), key=lambda run: run.created_at)


def ended(ledger: Ledger, since: float) -> dict[str, int]:
    """How many runs have ended in each status."""
    sql = f"SELECT status, count(*) FROM {{runs}} WHERE status IN {ENDED} AND ended_at > ?"
    return dict(ledger.query(f"{sql} GROUP BY status", since))


def failed_jobs(ledger: Ledger, since: float = 0) -> int:
    sql = "SELECT count(*) FROM {chunks} WHERE state = 'failed' AND due_at >= ?"
    return int(ledger.value(sql, since))


def failures(ledger: Ledger, since: float) -> int:
    """The jobs that failed and are still listed, and the runs that failed outside any job."""
    without_job = ledger.value(
        "SELECT count(*) FROM {runs} r WHERE status = 'failed' AND ended_at >= ? AND NOT EXISTS"
        " (SELECT 1 FROM {chunks} c WHERE c.run_id = r.id AND c.kind <> 'hook'"
        " AND c.state IN ('failed', 'forgotten'))",
        since,
    )
    return failed_jobs(ledger, since) + int(without_job)


def _newest(ledger: Ledger, pipeline: str, condition: str, *params: object) -> Run | None:
    where = f"WHERE pipeline = ? AND {condition} ORDER BY created_at DESC LIMIT 1"
    return runs.first(ledger, where, pipeline, *params)


def last_run(ledger: Ledger, pipeline: str) -> Run | None:
    """Dry runs do not count."""
    return _newest(ledger, pipeline, "status <> 'planned'")


def delivered_since(ledger: Ledger, pipeline: str, since: float) -> bool | None:
    """Whether a run since then has had another file than the run before, or written an export.

    None if there is no such run, nor any earlier run to show that one was due.
    """
    latest = _newest(ledger, pipeline, f"created_at > ? AND {DELIVERED}", since)
    if not latest:
        return False if _newest(ledger, pipeline, "created_at <= ?", since) else None
    earlier = _newest(ledger, pipeline, f"created_at <= ? AND {DELIVERED}", since)
    return not (earlier and earlier.fingerprint and earlier.fingerprint == latest.fingerprint)


def chunk_states(ledger: Ledger, run_id: str) -> list[str]:
    """In file order. A done chunk that lost rows is `rejects`, and a claimed one `working`."""
    rows = ledger.query(
        "SELECT CASE WHEN state IN ('failed', 'forgotten') THEN 'failed'"
        " WHEN state = 'done' AND rejected > 0 THEN 'rejects' WHEN state = 'done' THEN 'done'"
        " WHEN holder IS NOT NULL THEN 'working' WHEN attempts > 0 THEN 'retrying'"
        f" ELSE 'waiting' END FROM {{chunks}} WHERE run_id = ? AND {IS_CHUNK} ORDER BY number",
        run_id,
    )
    return [state for (state,) in rows]


def first_changes(ledger: Ledger, run_id: str) -> list[tuple[str, bytes]]:
    """For each action, the first piece of the run's record of changes."""
    sql = "SELECT action, min(number) FROM {changes} WHERE run_id = ? GROUP BY action"
    piece = "SELECT data FROM {changes} WHERE run_id = ? AND number = ? AND action = ? LIMIT 1"
    return [
        (action, ledger.value(piece, run_id, number, action))
        for action, number in sorted(ledger.query(sql, run_id), reverse=True)
        if action != CREATE
    ]
