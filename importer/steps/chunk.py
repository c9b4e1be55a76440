"""The chunk step: check for a halt, read, then write the rows and the record in one transaction."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from importer.errors import (
    DeadlockError,
    DisplacedError,
    InputError,
)
from importer.ledger import Ledger, Store, chunks, owners, records, runs
from importer.ledger.chunks import Chunk
from importer.settings.values import Limit
from importer.steps import claims
from importer.steps.deleting import Delete
from importer.steps.loading import Job, Load
from importer.steps.reverting import Revert

DEADLOCK_TRIES = 5
Gate = Callable[[], AbstractContextManager[object]]
"""Lets an executor hold a chunk back, once it is read, until it may write."""


def _prepare(ledger: Ledger, job: Job, chunk: Chunk) -> Load | Delete | Revert:
    def locate(number: int) -> str:
        other = chunks.get(ledger, job.run.id, number)
        assert other
        return other.coordinates

    if chunk.kind == "undo":
        return Revert(ledger, job, chunk)
    if chunk.kind == "delete":
        return Delete(job, chunk, job.rows(ledger))
    return Load(job, chunk, job.rows(ledger), locate)


def too_many_rejects(ledger: Ledger, job: Job, final: bool = True) -> InputError | None:
    """Until it is `final`, each row that will be deleted may yet make room for a rejected one."""
    limit, run = job.spec.options.max_rejected, job.run
    if limit is None:
        return None
    rejected = chunks.totals(ledger, [run.id])[run.id][0].rejected
    allowed = Limit(limit).of(run.report.read)
    if job.plan.retries_refused and not final:
        allowed += chunks.keys_to_delete(ledger, run.id)
    if rejected <= allowed + run.report.approved.get("max_rejected", 0):
        return None
    return InputError(f"{rejected:,} rows are rejected so far, and max_rejected is {limit}.")


def apply(ledger: Ledger, job: Job, number: int, gate: Gate = nullcontext) -> None:
    """Apply a chunk, unless it is done or its run has stopped. Safe to call any number of times."""
    run = job.run
    chunk = chunks.get(ledger, run.id, number)
    if not chunk or chunk.state != "pending":
        return
    for tries_left in range(0 if ledger.db.in_transaction else DEADLOCK_TRIES, -1, -1):
        try:
            _write(ledger, job, number, _prepare(ledger, job, chunk), gate)
            return
        except DeadlockError:  # The other side is through by now, so this needs no backoff.
            if not tries_left:
                raise


def _write(ledger: Ledger, job: Job, number: int, work: Load | Delete | Revert, gate: Gate) -> None:
    run = job.run
    with gate(), owners.writing(ledger, run, number):
        if runs.get(ledger, run.id).halt:
            return
        outcome = work.write(ledger)
        records.add_rejects(ledger, run.id, number, outcome.rejects)
        records.add_changes(ledger, run.id, number, outcome.changes)
        chunks.complete(ledger, run.id, number, outcome.counts, outcome.refused, outcome.leftover)
        checked = outcome.rejects and not job.plan.atomic
        if checked and (breach := too_many_rejects(ledger, job, final=False)):
            runs.halt(ledger, run.id, "failed", breach)


def attempt(
    store: Store, job: Job, number: int, holder: str, count: int, gate: Gate = nullcontext
) -> float | None:
    """Attempt number `count` at a chunk. Gives the seconds until the next, or None when over."""
    try:
        try:
            with store.session() as ledger:
                apply(ledger, job, number, gate)
        except DisplacedError:
            raise
        except Exception as error:
            return claims.record_failure(store, job.run, job.spec, number, holder, error, count)
    except DisplacedError:
        pass
    return None
