"""Deleting old runs, and forgetting old failed jobs."""

from msgspec.structs import replace

from importer.ledger import appended, chunks, kv, leases, owners, runs, specs
from importer.ledger.runs import Run
from importer.ledger.store import Ledger
from importer.settings.modes import APPENDING
from importer.storage import Spool

PARTS = ("chunks", "attempts", "rejects", "changes")


def _unfinished(ledger: Ledger, run: Run) -> bool:
    """Whether someone may still want it. An append's record is what stops rows going in twice."""
    if run.active or run.finalizing or run.status in ("held", "partial"):
        return True
    return run.mode in APPENDING and chunks.unfinished(ledger, run)


def _forget_content(ledger: Ledger, run: Run) -> None:
    """With the run gone, only its trigger's `Seen` can tell that the table lacks these bytes."""
    if run.pipeline and run.status in kv.UNLOADED and kv.seen(ledger, run.pipeline, run.source):
        last = kv.seen(ledger, run.pipeline, run.source, lock=True)
        if last and last.run == run.id:
            kv.put_seen(ledger, run.pipeline, run.source, replace(last, content=""))


def _lock_if_idle(ledger: Ledger, target: str) -> bool:
    def idle(owner: str | None) -> bool:
        return not ((run := runs.by_id(ledger, owner or "")) and leases.alive(run))

    # The first look spares waiting for the lock behind a long transaction.
    return idle(owners.owner(ledger, target)) and idle(owners.owner(ledger, target, lock=True))


def prune_runs(ledger: Ledger, seconds: float, unfinished: bool) -> int:
    pruned = 0
    for old in runs.select(ledger, "WHERE coalesce(ended_at, created_at) < {now} - ?", seconds):
        with ledger.transaction(long=True):
            if not unfinished and _unfinished(ledger, old):
                continue
            if old.mode in APPENDING and not _lock_if_idle(ledger, old.target):
                continue  # The run that has the table uses the positions that this one would leave.
            if old.active:
                if leases.alive(old):
                    continue
                owners.release(ledger, old)
            current = runs.by_id(ledger, old.id, lock=True)
            if not current or current.status != old.status or leases.held(current):
                continue
            spool, spec = specs.spool(ledger, old.id), specs.readable_spec(ledger, old.id)
            if spec and old.mode in APPENDING and old.planned:
                appended.keep(ledger, old, spec)
            _forget_content(ledger, old)
            for part in PARTS:
                ledger.execute(f"DELETE FROM {{{part}}} WHERE run_id = ?", old.id)
            pruned += ledger.execute("DELETE FROM {runs} WHERE id = ?", old.id)
        if spool:
            Spool(spool, ledger.db.timeout).remove()
    return pruned


def forget_jobs(ledger: Ledger, seconds: float) -> int:
    sql = "UPDATE {chunks} SET state = 'forgotten' WHERE state = 'failed' AND due_at < {now} - ?"
    return ledger.execute(sql, seconds)
