"""The chunk step: check for a halt, read, then write the rows and the record in one transaction."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from msgspec.structs import replace

from importer import signals
from importer.errors import DisplacedError, InputError
from importer.ledger import Ledger, Store, chunks, records, runs
from importer.ledger.chunks import Chunk
from importer.settings.values import Limit
from importer.steps import claims
from importer.steps.deleting import Delete
from importer.steps.lease import HaltedError
from importer.steps.loading import Job, Load
from importer.steps.reverting import Revert
from importer.steps.slicing import in_slices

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
    signals.emit("chunk.starting", number)
    chunk = chunks.get(ledger, job.run.id, number)
    if chunk and chunk.state == "pending":
        work = _prepare(ledger, job, chunk)
        with gate(), suppress(HaltedError):
            _write(ledger, job, chunk, work)


def _write(ledger: Ledger, job: Job, chunk: Chunk, work: Load | Delete | Revert) -> None:
    run, number, after = job.run, chunk.number, chunk

    def write(start: int, stop: int) -> int:
        nonlocal after
        outcome = work.write(ledger, start, stop)
        records.add_rejects(ledger, run.id, number, outcome.rejects)
        records.add_changes(ledger, run.id, number, outcome.changes, first=not start)
        counts, refused = chunk.counts + outcome.counts, chunk.refused + outcome.refused
        after = replace(chunk, position=stop, counts=counts, refused=refused)
        if stop == work.size:
            again = job.plan.retries_refused and (counts.rejected or counts.kept)
            after = replace(after, state="done", work=chunk.work if again else None)
        chunks.advance(ledger, run.id, number, chunk, after)
        checked = outcome.rejects and not job.plan.atomic
        if checked and (breach := too_many_rejects(ledger, job, final=False)):
            runs.halt(ledger, run.id, "failed", breach)
        return outcome.size

    def committed() -> None:
        nonlocal chunk
        chunk = after

    left = range(chunk.position, work.size)
    in_slices(ledger, run, job.pace(chunk.kind), number, left, write, work.fit, committed)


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
