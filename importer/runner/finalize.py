"""What follows a run's end: its rejects file, its hooks and its cleanup.

The run stays `finalizing` until some process has done it all, so each part runs at least once.
"""

import logging
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from importer import storage
from importer.errors import describe
from importer.ledger import Ledger, Store, chunks, jobs, runs, specs, summaries, transitions
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run
from importer.ledger.specs import Spec, UntrustedError
from importer.ledger.stored import HookJob
from importer.model import HookStatus, RowCounts
from importer.runner import kinds
from importer.runner.attempts import Job, attempt
from importer.runner.cleanup import clean_up
from importer.runner.kinds import RunKind
from importer.runner.lease import Lease
from importer.settings.config import Queues
from importer.settings.values import dump, load

log = logging.getLogger("importer")
SEE_FAILED = "See `importer failed list`."
RESUMABLE = ("held", "partial", "failed", "cancelled")


def _wanted(ledger: Ledger, run: Run, spec: Spec, queues: Queues) -> Iterator[HookJob]:
    options, ending = spec.options, run.ended_at or 0
    if options.dry_run:
        return
    for job in jobs.failed(ledger, queues, run.id) if options.failed else ():
        if job.kind != "hook":
            yield from (HookJob(ending, "failed", hook, job.number) for hook in options.failed)
    if loaded := run.status == "succeeded" and run.planned:  # A skipped run has no plan.
        yield from (HookJob(ending, "then", hook) for hook in options.then)
    elif run.status not in ("succeeded", "cancelled"):
        yield from (HookJob(ending, "catch", hook) for hook in options.catch)
    yield from (HookJob(ending, "finally", hook) for hook in options.finally_)
    if loaded and options.cleanup != "keep":
        yield HookJob(ending, "cleanup")


def _stored(ledger: Ledger, run_id: str) -> list[tuple[Chunk, HookJob]]:
    return [(row, load(row.coordinates, HookJob)) for row in chunks.of_run(ledger, run_id, "hook")]


def hook_statuses(ledger: Ledger, run_id: str) -> list[HookStatus]:
    found = _stored(ledger, run_id)
    return [HookStatus(one.event, str(one.hook or ""), row.state) for row, one in found]


def _is_signed(ledger: Ledger, run: Run, spec: Spec, wanted: HookJob) -> bool:
    """A hook's row is not signed, so it may only ask for what the run's settings do."""
    options = spec.options
    if wanted.hook is None:
        return options.cleanup != "keep" and run.status in ("succeeded", "undone")
    return specs.encrypted(ledger, wanted.hook) in options.hooks.get(wanted.event, ())


def _run_hook(store: Store, kind: RunKind, wanted: HookJob) -> None:
    run, spec, hook = kind.run, kind.spec, wanted.hook
    with store.session() as ledger:
        if spec.options.dry_run or not _is_signed(ledger, run, spec, wanted):
            raise UntrustedError("It is not in the run's signed settings, so it was not run.")
    if hook is None:
        clean_up(store, run, spec)
        return
    from importer.runner import hooks

    with store.session() as ledger:
        summary = summaries.summary(ledger, run.id)
        if hook.webhook:
            hook = replace(hook, webhook=ledger.signer.decrypt(hook.webhook))
        if wanted.job is not None:
            failed = jobs.failed(ledger, store.config.queues, run.id)
            summary.job = next((job for job in failed if job.number == wanted.job), None)
    hooks.call(hook, *kind.for_hook(summary, store, bool(hook.sql)), spec.timeouts)


def _hook_jobs(ledger: Ledger, kind: RunKind, queues: Queues) -> list[tuple[Chunk, HookJob]]:
    """All of the run's, once those for this ending have been added."""
    run, found = kind.run, _stored(ledger, kind.run.id)
    if any(one.ending == run.ended_at for _, one in found):
        return found
    kind.finalize(ledger)
    new = [
        (Chunk(number=jobs.STEP - n, kind="hook", coordinates=dump(one), counts=RowCounts()), one)
        for n, one in enumerate(_wanted(ledger, run, kind.spec, queues), len(found) + 1)
    ]
    if new:
        with ledger.transaction():
            chunks.add(ledger, run.id, [row for row, _ in new])
    return found + new


def finalize(lease: Lease) -> float | None:
    """Do what can be done now. Gives the seconds until a hook's next attempt, if one is due."""
    store = lease.store
    with store.session() as ledger:
        run = runs.get(ledger, lease.run_id)
        if run.active or not run.finalizing or run.holder != lease.holder:
            return None
        kind = kinds.of(ledger, run)
        hook_jobs = _hook_jobs(ledger, kind, store.config.queues)
    for row, one in (pair for pair in hook_jobs if pair[0].state == "pending"):
        job = Job("hook", run, kind.spec, lease.holder, row.number)
        delay = attempt(store, job, partial(_run_hook, store, kind, one))
        if job.error:
            again = " and will be retried" * (delay is not None)
            log.warning("%s failed%s: %s", one, again, describe(job.error), extra={"run": run.id})
        if delay is not None:
            return delay
    # Standard input and Python's tables cannot be read again, so their copy waits for a resume.
    refused = run.error_kind == UntrustedError.__name__
    resumable = run.status in RESUMABLE and (run.planned or run.status != "failed" or refused)
    spool = kind.spec.spool + "/read" * bool(resumable)
    storage.Spool(spool, store.config.timeouts.io.amount).remove()
    with store.session() as ledger, ledger.transaction():
        current = runs.get(ledger, run.id, lock=True)
        if current.ended_at == run.ended_at:
            notes = [note for note in current.report.notes if not note.endswith(SEE_FAILED)]
            ended = _stored(ledger, run.id) if hook_jobs else []
            notes += [f"{one} failed. {SEE_FAILED}" for row, one in ended if row.state == "failed"]
            transitions.mark_finalized(ledger, run.id, replace(current.report, notes=notes))
    return None


def finalize_others(store: Store) -> None:
    """For local runs that died or were overtaken. Workers finalize the queued ones."""
    with store.session() as ledger:
        others = runs.finalizing(ledger, queued=False)
    for run in others:
        if lease := Lease.take(store, run.id):
            with lease:
                finalize(lease)
