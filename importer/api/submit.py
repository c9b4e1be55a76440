"""Putting a run in the ledger, or finding that it is there already."""

import hashlib
import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict, replace

from importer.api import sources
from importer.errors import (
    ImporterError,
    InputError,
    SourceMissingError,
    TransientError,
    UsageError,
)
from importer.ledger import (
    Ledger,
    Store,
    chunks,
    holders,
    jobs,
    owners,
    runs,
    specs,
    transitions,
    trust,
)
from importer.ledger.runs import Report, Run
from importer.ledger.specs import Spec
from importer.settings.config import anchored
from importer.settings.options import Options
from importer.settings.values import dump
from importer.storage import Pinned, Spool, is_remote, writers

WRITER_POLL = 0.2
HOW_NOT_WHAT = (
    *("table", "chunk_rows", "workers", "fail_fast", "rejects", "queued", "detach", "rate_limit"),
    *("then", "catch", "finally_", "failed", "cleanup", "missing_source"),
)
"""Options that leave the result as it is, so two runs that differ only in them are the same."""


@dataclass
class Ticket:
    """A run to follow. With a `holder`, this process is the one to carry it out."""

    run_id: str
    holder: str | None = None
    joined: bool = False
    """It was under way already."""
    local: bool = False
    """If no worker is left for it, this process takes it over."""


Claim = Callable[[Ledger, str], None]
_claim: ContextVar[Claim] = ContextVar("claim", default=lambda ledger, run_id: None)


@contextmanager
def claiming(claim: Claim) -> Iterator[None]:
    """Inside, a run of any kind is recorded in one transaction with `claim`, which may raise."""
    token = _claim.set(claim)
    try:
        yield
    finally:
        _claim.reset(token)


def new_id() -> str:
    return secrets.token_hex(6)


def fingerprint(identity: list[str], options: Options) -> str | None:
    what = {name: value for name, value in asdict(options).items() if name not in HOW_NOT_WHAT}
    if options.mode == "append":  # A wider limit resumes the run that the old one stopped.
        what = {name: value for name, value in what.items() if not name.startswith("max_")}
    defaults = asdict(Options())
    same = [identity, {name: value for name, value in what.items() if value != defaults[name]}]
    return None if options.dry_run else hashlib.sha256(dump(same).encode()).hexdigest()


def _old_fingerprint(ledger: Ledger, files: list[Pinned], options: Options) -> str | None:
    """0.1.0 knew an object by its ETag. An append that it left must resume, and not start over."""
    old = fingerprint([f"{file.size} {file.version}" for file in files], options)
    return old if runs.recent(ledger, 1, fingerprint=old) else None


def _wait_for_writers(files: list[Pinned], seconds: float) -> bool:
    """Whether it had to wait. A caller that keeps its own file open is waiting for this run."""
    deadline, waited = time.monotonic() + seconds, False
    while writing := writers.find(file.uri for file in files):
        import psutil

        callers = {parent.pid for parent in psutil.Process().parents()} - {writers.HIDDEN}
        busy = [(uri, pid) for uri, pids in writing.items() for pid in pids - callers]
        if not busy:
            break
        uri, pid = busy[0]
        writer = "another process" if pid == writers.HIDDEN else f"process {pid}"
        problem = f"{uri} is still being written, by {writer}."
        if time.monotonic() > deadline:
            raise InputError(f"{problem} Run it again once the file is closed, or load a copy.")
        if not waited:
            logging.getLogger("importer").warning("Waiting. %s", problem)
        waited = True
        time.sleep(WRITER_POLL)
    return waited


def _pinned(
    source: sources.Source, options: Options, spool: Spool, pipeline: str | None, wait: float
) -> tuple[list[Pinned], ImporterError | None]:
    """The files, or why they were refused. Where hooks may be waiting, a run is recorded anyway."""
    watched = pipeline or options.catch or options.finally_
    try:
        files = sources.pin(source, spool)
        if _wait_for_writers(files, wait):
            files = sources.pin(source, spool)
        return files, None
    except SourceMissingError:
        if watched or options.missing_source == "skip":
            return [], None
        raise
    except (InputError, UsageError) as refusal:
        if watched:
            return [], refusal
        raise


def submit(
    store: Store,
    source: sources.Source,
    options: Options,
    pipeline: str | None = None,
    only: Pinned | None = None,
) -> Ticket:
    """`options.queued` has been settled by now. `only` is one file of the source."""
    config, run_id = store.config, new_id()
    table = options.table or sources.table_name(source, pipeline)
    if table.endswith("."):
        raise UsageError(f"The table's name {table!r} ends in a dot.")
    if table.rpartition(".")[2].lower().startswith("_importer"):
        raise UsageError("Tables named _importer… are the ledger's own. Choose another --table.")
    folder = f"{config.spool}/{run_id}"
    spool, ticket = Spool(folder, config.timeouts.io.amount), None
    try:
        wait = config.timeouts.io.amount
        files, refusal = ([only], None) if only else _pinned(source, options, spool, pipeline, wait)
        if options.rejects:
            options = replace(options, rejects=(rejects := anchored(options.rejects, Path())))
            if sources.among(rejects, files):
                raise UsageError("--rejects names the source itself, which it would overwrite.")
            store.spare(rejects)
        # An append must know its file again even when that has been copied or fetched anew.
        spooled = any(file.uri.startswith(folder) for file in files)
        by_content = options.mode == "append" or spooled
        spec = Spec(
            options=options,
            files=tuple(files),
            spool=folder,
            timeouts=config.timeouts,
            retries=config.retries,
        )
        same = fingerprint(sources.identity(files, by_content), options)
        store.allow_creation()
        with store.session() as ledger:
            if same and by_content and files and not spooled and is_remote(files[0].uri):
                same = _old_fingerprint(ledger, files, options) or same
            run = Run(
                id=run_id,
                target=ledger.db.resolve(table),
                table_name=table,
                scope=dump({name: str(value) for name, value in options.scope.items()}),
                mode=options.mode,
                source=only.uri if only else sources.shown(source),
                pipeline=pipeline,
                fingerprint=same,
                queued=int(bool(options.queued)),
                report=Report(),
            )
            if refusal:
                run.halt, run.error, run.error_kind = "failed", str(refusal), type(refusal).__name__
                run.fingerprint = None
            ticket = _enter_patiently(ledger, run, spec)
    finally:
        if not ticket or ticket.joined:
            spool.remove()
    return ticket


def _enter_patiently(ledger: Ledger, run: Run, spec: Spec) -> Ticket:
    """Where only one can write at a time, an atomic run may keep the database for long."""
    while True:
        try:
            return enter(ledger, run, spec)
        except TransientError as error:
            if not ledger.db.single_writer:
                raise
            logging.getLogger("importer").warning("Still waiting. %s", error)


def enter(ledger: Ledger, run: Run, spec: Spec) -> Ticket:
    """Add the run, unless the same one is under way or unfinished."""
    run.holder = None if run.queued else holders.new()
    with ledger.transaction():
        if not spec.options.dry_run:
            run.turn = owners.next_turn(ledger, run.target)
        duplicate = _duplicate(ledger, run)
        _claim.get()(ledger, (duplicate or run).id)
        if duplicate is None:
            transitions.add(ledger, run, spec)
            return Ticket(run.id, run.holder)
        # Taking over from another machine is safe, and saves waiting to see whether it lives.
        near = holders.alive(duplicate) and (
            duplicate.queued or holders.nearby(duplicate.holder or "")
        )
        carried_on = near or (duplicate.queued and run.queued)
        if untrusted := trust.problem(ledger, duplicate):  # Nothing would take it up.
            carried_on = near and holders.held(duplicate)
        if duplicate.active and not duplicate.halt and carried_on:
            return Ticket(duplicate.id, joined=True, local=not run.queued)
        abandoned = specs.spool(ledger, duplicate.id)
        jobs.revive(ledger, duplicate.id)
        pipeline = run.pipeline if untrusted else duplicate.pipeline
        trust.sign(
            ledger,
            replace(run, id=duplicate.id, planned=duplicate.planned, pipeline=pipeline),
            spec,
        )
        current = replace(runs.get(ledger, duplicate.id, lock=True), turn=run.turn)
        transitions.reopen(ledger, current, run.holder)
    if abandoned:
        Spool(abandoned, ledger.db.timeout).remove()
    return Ticket(duplicate.id, run.holder)


def _duplicate(ledger: Ledger, run: Run) -> Run | None:
    """The run of the same file and options that this one should join or resume."""
    duplicate = runs.latest_with(ledger, run.target, run.fingerprint)
    if duplicate is None or (
        duplicate.planned and not duplicate.queued and not ledger.db.describe(run.table_name)
    ):
        return None
    newer = runs.after(ledger, duplicate, or_active=True)
    # Until the table exists nothing tells scopes apart, and only an append minds running twice.
    if newer and (run.mode == "append" or ledger.db.describe(run.table_name)):
        newer = runs.overlapping(ledger, duplicate, newer)
    if run.mode == "append":
        unfinished = duplicate.active or chunks.unfinished(ledger, duplicate)
        return (
            duplicate
            if unfinished and not any(o.mode in ("sync", "replace") for o in newer)
            else None
        )
    # After A, B and A again, the table must end with A.
    return duplicate if duplicate.active and not duplicate.halt and not newer else None
