"""The plan job and the finish job. Each is safe to run early, late or twice."""

from contextlib import suppress
from functools import partial

from importer import signals
from importer.errors import ImporterError, TransientError
from importer.ledger import Ledger, chunks, jobs, owners, records, runs, transitions
from importer.model import Status
from importer.runner import kinds
from importer.runner.attempts import Job, attempt
from importer.runner.kinds import RunKind
from importer.runner.lease import HaltedError, Lease

TURN_POLL = 0.2


def run_step(lease: Lease, job: Job) -> float | None:
    """One attempt at either job."""
    delay = attempt(lease.store, job, partial(plan if job.kind == "plan" else finish, lease))
    if delay is None and job.error:
        lease.error = job.error
    return delay


def plan(lease: Lease) -> None:
    """A local run waits here for its turn at the table. A queued one is sent again."""
    while True:
        with lease.store.session() as ledger:
            run = runs.get(ledger, lease.run_id)
            if run.status not in ("queued", "planning") or run.halt:
                return
            if not (kind := kinds.of(ledger, run)).check(ledger):
                return
            if not run.turn:  # It writes no table.
                transitions.start_planning(ledger, run)
            elif claimed := owners.claim(ledger, run, lease.holder):
                owners.build_deferred_index(ledger, run)
            if not run.turn or claimed:
                kind.plan(lease, ledger)
                return
        if run.queued:
            return
        lease.stop.wait(TURN_POLL)
        lease.check()


def finish(lease: Lease) -> None:
    """Make the last writes, and end the run if nothing is left to wait for."""
    signals.emit("finish.starting")
    with suppress(HaltedError), lease.store.session() as ledger:
        kind = kinds.of(ledger, run := runs.get(ledger, lease.run_id))
        if run.status == "running" and not run.halt:
            kind.finish(lease, ledger)
    with lease.store.session() as ledger:
        if lease.cancelled:
            transitions.halt(ledger, lease.run_id, "cancelled")
        kind.run = run = runs.get(ledger, lease.run_id)
        if run.holder != lease.holder:
            return
        if run.halt or (run.status == "running" and not chunks.pending(ledger, run.id)):
            try:
                _end(ledger, kind)
            except TransientError:
                # A frozen worker may be holding the table.
                ledger.db.terminate_transactions(run.id)
                _end(ledger, kind)


def _status(ledger: Ledger, kind: RunKind) -> tuple[Status, str | None]:
    run = kind.run
    parts = chunks.totals(ledger, [run.id])[run.id][1]
    too_late = run.halt == "cancelled" and run.planned and parts.done == parts.total
    if run.halt and not too_late:
        return kind.conclude(ledger, run.halt, run.error)
    if parts.failed:
        cause = jobs.last_error(ledger, run.id)
        why = f"{parts.failed} of {parts.total} chunks failed. The last said: {cause}"
        return kind.conclude(ledger, "partial", why)
    return kind.conclude(ledger, "succeeded", None)


def _end(ledger: Ledger, kind: RunKind) -> None:
    signals.emit("finish.ending")
    run = kind.run
    with ledger.transaction(long=True, tag=run.id):
        # This waits for the chunks that are writing, and shuts out all that come later.
        keyless = None
        if owners.owner(ledger, run.target, lock=True) == run.id:
            try:
                with ledger.db.savepoint():
                    owners.build_deferred_index(ledger, run)
            except TransientError:
                raise
            except ImporterError as error:
                keyless = f"The rows are loaded, but the table has no key yet: {error}"
        current = runs.get(ledger, run.id, lock=True)
        if current.holder != run.holder or not (current.active or current.status == "held"):
            return
        kind.run, current.report.rejects = current, records.causes(ledger, run.id)
        status, why = ("failed", keyless) if keyless else _status(ledger, kind)
        transitions.end(ledger, run.id, status, error=why, report=current.report)
        owners.release(ledger, run)
