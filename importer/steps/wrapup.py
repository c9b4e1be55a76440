"""What an ended run owes: its rejects file, its hooks and its cleanup.

It stays owed in the ledger until some process has done it all, so each part runs at least once.
"""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from importer import signals, storage
from importer.errors import ImporterError, SourceChangedError, SourceMissingError, describe
from importer.ledger import Ledger, Store, chunks, jobs, runs, summaries
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run, Spec
from importer.model import Hooked, RowCounts
from importer.settings.config import Queues
from importer.settings.hooks import Archive, Hook
from importer.settings.values import dump, load
from importer.steps import archives, claims, exporting
from importer.steps.lease import Lease

log = logging.getLogger("importer")
SEE_FAILED = "See `importer failed list`."
RESUMABLE = ("held", "partial", "failed", "cancelled")


class Duty(Struct):
    ending: float
    """A run that is resumed ends again, and owes its hooks again."""
    event: str
    hook: Hook | None = None
    job: int | None = None

    def __str__(self) -> str:
        return f"The {self.event} hook ({self.hook})" if self.hook else "The cleanup"


def _duties(ledger: Ledger, run: Run, spec: Spec, queues: Queues) -> Iterator[Duty]:
    options, ending = spec.options, run.ended_at or 0
    if options.dry_run:
        return
    for job in jobs.failed(ledger, queues, run.id) if options.failed else ():
        if job.kind != "hook":
            yield from (Duty(ending, "failed", hook, job.number) for hook in options.failed)
    loaded = run.status == "succeeded" and (run.planned or run.kind != "import")
    if loaded:
        yield from (Duty(ending, "then", hook) for hook in options.then)
    elif run.status not in ("succeeded", "cancelled"):
        yield from (Duty(ending, "catch", hook) for hook in options.catch)
    yield from (Duty(ending, "finally", hook) for hook in options.finally_)
    if loaded and options.cleanup != "keep":
        yield Duty(ending, "cleanup")


def duties(ledger: Ledger, run_id: str) -> list[tuple[Chunk, Duty]]:
    return [
        (row, load(row.coordinates, Duty)) for row in chunks.select(ledger, run_id, "kind = 'hook'")
    ]


def hooked(ledger: Ledger, run_id: str) -> list[Hooked]:
    return [
        Hooked(duty.event, str(duty.hook or ""), row.state) for row, duty in duties(ledger, run_id)
    ]


def _clean_up(store: Store, run: Run, spec: Spec) -> None:
    """Only the version that was read is archived or removed."""
    signals.emit("cleanup.starting")
    cleanup, notes, moved = spec.options.cleanup, [], {}
    for file in (file for file in spec.files if not file.uri.startswith(spec.spool)):
        with suppress(SourceChangedError, SourceMissingError):
            if isinstance(cleanup, Archive):
                name, folder = PurePosixPath(file.name), cleanup.archive.rstrip("/")
                place = f"{folder}/{name}"
                if storage.exists(place, file.timeout):
                    digest = hashlib.sha256(f"{run.id}{file.uri}".encode()).hexdigest()[:8]
                    place = f"{folder}/{name.stem}.{digest}{name.suffix}"
                storage.move(file, place)
                moved[file] = place
            else:
                storage.remove(file)
        if storage.exists(file.uri, file.timeout):
            notes.append(f"{file.uri} changed after it was read, and stays for the next run.")
    with store.session() as ledger:
        archives.record(ledger, run, moved)
        notes += archives.late_writes(ledger, run.pipeline) if run.pipeline else []
        for note in notes:
            log.warning("%s", note, extra={"run": run.id})
        if notes:
            with ledger.transaction():
                report = runs.get(ledger, run.id, lock=True).report
                runs.change(ledger, run.id, report=replace(report, notes=report.notes + notes))


def _is_signed(ledger: Ledger, run: Run, spec: Spec, duty: Duty) -> bool:
    """A hook's row is not signed, so it may only ask for what the run's settings do."""
    options = spec.options
    if duty.hook is None:
        return options.cleanup != "keep" and run.status in ("succeeded", "undone")
    return runs.encrypted(ledger, duty.hook) in options.hooks.get(duty.event, ())


def _do(store: Store, run: Run, spec: Spec, duty: Duty) -> None:
    with store.session() as ledger:
        if spec.options.dry_run or not _is_signed(ledger, run, spec, duty):
            raise runs.UntrustedError("It is not in the run's signed settings, so it was not run.")
    if duty.hook is None:
        _clean_up(store, run, spec)
        return
    from importer.steps import hooks

    with store.session() as ledger:
        hook, summary = duty.hook, summaries.summary(ledger, run.id)
        if hook.webhook:
            hook = replace(hook, webhook=ledger.signer.decrypt(hook.webhook))
        if duty.job is not None:
            found = (
                job
                for job in jobs.failed(ledger, store.config.queues, run.id)
                if job.number == duty.job
            )
            summary = replace(summary, job=next(found, None))
    if spec.export:
        summary = exporting.with_link(summary, spec.export, store.config.timeouts.io.amount)
        if duty.hook.sql:
            store = exporting.source(store, spec.export)
    hooks.call(hook, summary, store, spec.timeouts)


def _pay(lease: Lease, run: Run, spec: Spec, number: int, duty: Duty) -> float | None:
    store = lease.store
    with store.session() as ledger:
        claim = claims.claim(ledger, run, spec, number, lease.holder)
    if not claim.attempt:
        return claim.wait
    try:
        _do(store, run, spec, duty)
    except Exception as error:
        pause = claims.record_failure(store, run, spec, number, lease.holder, error, claim.attempt)
        log.warning(
            "%s failed%s: %s",
            duty,
            " and will be retried" * bool(pause),
            describe(error),
            extra={"run": run.id},
        )
        return pause
    with store.session() as ledger:
        chunks.complete(ledger, run.id, number)
    return None


def _write_rejects(ledger: Ledger, run: Run, spec: Spec) -> None:
    if not (spec.options.rejects and run.kind == "import"):
        return
    if not runs.unverified_plan(ledger, run.id):
        return
    from importer.steps import rejects

    try:
        with storage.creating(spec.options.rejects, ledger.db.timeout) as stream:
            rejects.write(ledger, run.id, stream)
    except (OSError, ImporterError) as error:
        run.report.notes.append(
            f"The rejects file was not written: {describe(error)}"
            f" `importer rejects {run.id} FILE` writes it."
        )
        runs.change(ledger, run.id, report=run.report)


def wrap_up(lease: Lease) -> float | None:
    """Pay what can be paid now. Gives the seconds until a hook's next attempt, if one is due."""
    with lease.store.session() as ledger:
        run = runs.get(ledger, lease.run_id)
        if run.active or not run.owed or run.holder != lease.holder:
            return None
        spec, owed = runs.spec(ledger, run.id), duties(ledger, run.id)
        if all(duty.ending != run.ended_at for _, duty in owed):
            _write_rejects(ledger, run, spec)
            new = [
                (
                    Chunk(
                        number=jobs.STEP - n,
                        kind="hook",
                        coordinates=dump(duty),
                        counts=RowCounts(),
                    ),
                    duty,
                )
                for n, duty in enumerate(
                    _duties(ledger, run, spec, lease.store.config.queues), len(owed) + 1
                )
            ]
            if new:
                with ledger.transaction():
                    chunks.add(ledger, run.id, [row for row, _ in new])
            owed += new
    for row, duty in owed:
        if row.state == "pending" and (pause := _pay(lease, run, spec, row.number, duty)):
            return pause
    # Standard input and Python's tables cannot be read again, so their copy waits for a resume.
    refused = run.error_kind == runs.UntrustedError.__name__
    resumable = run.status in RESUMABLE and (run.planned or run.status != "failed" or refused)
    storage.Spool(
        f"{spec.spool}/read" if resumable else spec.spool, lease.store.config.timeouts.io.amount
    ).remove()
    with lease.store.session() as ledger, ledger.transaction():
        current = runs.get(ledger, run.id, lock=True)
        if current.ended_at == run.ended_at:
            notes = [note for note in current.report.notes if not note.endswith(SEE_FAILED)]
            notes += [
                f"{d} failed. {SEE_FAILED}"
                for row, d in (duties(ledger, run.id) if owed else [])
                if row.state == "failed"
            ]
            runs.change(ledger, run.id, owed=0, report=replace(current.report, notes=notes))
    return None


def wrap_up_others(store: Store) -> None:
    """Pay what local runs that died or were overtaken still owe. Workers pay for queued ones."""
    with store.session() as ledger:
        owing = runs.select(ledger, "WHERE owed = 1 AND queued = 0")
    for run in owing:
        if lease := Lease.take(store, run.id):
            with lease:
                wrap_up(lease)
