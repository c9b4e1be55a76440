"""The finish step: deletes, the key, and the run's last status. Safe early, late or twice."""

from contextlib import suppress
from functools import partial

from importer import signals
from importer.errors import DisplacedError, ImporterError, TransientError
from importer.ledger import Ledger, chunks, jobs, owners, records, runs
from importer.ledger.runs import Run
from importer.model import Status
from importer.settings.values import Limit
from importer.steps import cascades, chunk, leftovers, undo
from importer.steps.begin import give_up
from importer.steps.lease import HaltedError, Lease
from importer.steps.loading import Job
from importer.steps.waiting import giving_way


def finish(lease: Lease) -> None:
    """End the run if nothing is left to wait for. From then on, `wrap_up` is owed."""
    signals.emit("finish.starting")
    try:
        with suppress(HaltedError), lease.store.session() as ledger:
            run = runs.get(ledger, lease.run_id)
            if run.status == "running" and not run.halt:
                _last_writes(lease, ledger, Job.load(ledger, run))
    except (TransientError, DisplacedError):
        raise
    except Exception as error:
        give_up(lease, error)
    with lease.store.session() as ledger:
        if lease.cancelled:
            runs.halt(ledger, lease.run_id, "cancelled")
        run = runs.get(ledger, lease.run_id)
        if run.holder != lease.holder:
            return
        if run.halt or (run.status == "running" and not chunks.pending(ledger, run.id)):
            try:
                _end(ledger, run)
            except TransientError:
                ledger.db.evict(run.id)  # A frozen worker may be holding the table.
                _end(ledger, run)


def _last_writes(lease: Lease, ledger: Ledger, job: Job) -> None:
    run = job.run
    if job.plan.atomic:
        giving_way(ledger, run, partial(_all_at_once, lease, ledger, job))
    elif chunks.pending(ledger, run.id):
        return
    elif run.kind == "undo":
        leftovers.retry_undo(ledger, job)
    else:
        _delete(lease, ledger, job)


def _delete(lease: Lease, ledger: Ledger, job: Job) -> None:
    numbers = _deletes(ledger, job.run)
    if numbers and (line := leftovers.clash_with_own_key(ledger, job)):
        note = f"Nothing was deleted: a trigger turns the key on line {line} into one that exists."
        if note not in job.run.report.notes:
            job.run.report.notes.append(note)
            runs.change(ledger, job.run.id, report=job.run.report)
        return
    if numbers and job.plan.retries_refused:
        leftovers.sift(ledger, job)
    _apply(lease, ledger, job, numbers)
    if job.plan.retries_refused and not chunks.pending(ledger, job.run.id, deletes=True):
        signals.emit("finish.retrying")
        leftovers.retry(ledger, job)
        if breach := chunk.too_many_rejects(ledger, job):
            raise breach


def _deletes(ledger: Ledger, run: Run) -> list[int]:
    """None, unless every other chunk has succeeded and some row was good."""
    numbers = chunks.pending(ledger, run.id, deletes=True)
    if numbers:
        rows, parts = chunks.totals(ledger, [run.id])[run.id]
        if parts.failed or rows.rejected == run.report.read:
            return []
    return numbers


def _apply(lease: Lease, ledger: Ledger, job: Job, numbers: list[int]) -> None:
    for count, number in enumerate(numbers):
        lease.check()
        chunk.apply(ledger, job, number)
        lease.progress = count / len(numbers), 0


def _all_at_once(lease: Lease, ledger: Ledger, job: Job) -> None:
    """The plan is the staging: the chunks are read again, and commit as one."""
    run = job.run
    numbers = chunks.pending(ledger, run.id) + chunks.pending(ledger, run.id, deletes=True)
    if not numbers:
        return
    with owners.writing(ledger, run, long=True, yielding=True):
        cleared = 0
        if job.clears:
            table = job.rows(ledger)
            if not job.spec.options.cascade:
                if table.cascades():
                    table.lock_parents(None, table.cascades())
                cascades.refuse_other_tables(table, None)
            cleared = table.count()  # A delete's own count leaves out the rows that it cascades to.
            table.clear()
        _apply(lease, ledger, job, chunks.pending(ledger, run.id))
        _delete(lease, ledger, job)
        rows = chunks.totals(ledger, [run.id])[run.id][0]
        if breach := chunk.too_many_rejects(ledger, job):
            raise breach
        if runs.get(ledger, run.id).halt:
            raise HaltedError
        if job.clears:
            if not rows.inserted:
                raise ImporterError("The database refused every row, so nothing was replaced.")
            limit, lost = job.spec.options.max_deleted, cleared - rows.inserted
            if lost > max(Limit(limit).of(cleared), run.report.approved.get("max_deleted", 0)):
                raise ImporterError(
                    f"The database refused so many rows that the table would shrink by {lost:,} of"
                    f" {cleared:,}, and max_deleted is {limit}. Nothing was replaced."
                )
            chunks.add_deleted(ledger, run.id, numbers[0], cleared)


def _verdict(ledger: Ledger, run: Run) -> tuple[Status, str | None]:
    rows, parts = chunks.totals(ledger, [run.id])[run.id]
    if run.halt == "succeeded":  # Its source is missing, and its options say to skip that.
        run.report.notes.append(f"Skipped: {run.error}")
        return run.halt, None
    if run.halt and (
        run.halt != "cancelled"
        or not run.planned
        or parts.done < parts.total
        or leftovers.are_due(ledger, run.id)
    ):
        return run.halt, run.error
    if parts.failed:
        if chunks.pending(ledger, run.id, deletes=True):
            run.report.notes.append(NOT_DELETED)
        cause = jobs.last_error(ledger, run.id)
        return "partial", f"{parts.failed} of {parts.total} chunks failed. The last said: {cause}"
    if rows.rejected and rows.rejected == run.report.read and run.kind == "import":
        return "failed", "Every row was rejected."
    return "succeeded", None


NOT_DELETED = "Nothing was deleted: a chunk failed."


def _end(ledger: Ledger, run: Run) -> None:
    signals.emit("finish.ending")
    with ledger.transaction(long=True, tag=run.id):
        # This waits for the chunks that are writing, and shuts out all that come later.
        owning = owners.owner(ledger, run.target, lock=True) == run.id
        keyless = None
        if owning:
            try:
                with ledger.db.savepoint():
                    owners.pay_key(ledger, run)
            except TransientError:
                raise
            except ImporterError as error:
                keyless = f"The rows are loaded, but the table has no key yet: {error}"
        current = runs.get(ledger, run.id, lock=True)
        if current.holder != run.holder or not (current.active or current.status == "held"):
            return
        report = current.report
        report.notes = [note for note in report.notes if note != NOT_DELETED]
        report.rejects = records.causes(ledger, run.id)
        status, why = ("failed", keyless) if keyless else _verdict(ledger, current)
        if run.kind == "undo" and status == "succeeded":
            undo.conclude(ledger, current)
        runs.end(ledger, run.id, status, error=why, report=report)
        owners.release(ledger, run)
