"""The one way in which a load, an undo or an export gets into the ledger."""

import logging
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from importer.errors import ImporterError, TransientError, UsageError
from importer.ledger import chunks, jobs, leases, owners, runs, specs, transitions, trust
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.ledger.store import Ledger, Store
from importer.settings.config import Config
from importer.settings.modes import APPENDING, DELETING
from importer.settings.options import Options
from importer.storage import Spool

if TYPE_CHECKING:
    from importer.api.client import Client

log = logging.getLogger("importer")
OnRecord = Callable[[Ledger, str], None]
"""Called with a run's id, in the transaction that records it. If it raises, there is no run."""


@dataclass
class RunHandle:
    """A run to follow. With a `holder`, this process is the one to execute it."""

    store: Store
    run_id: str
    holder: str | None = None
    detach: bool = False
    """Its caller does not wait for the end."""
    joined: bool = False
    """It was under way already."""
    local: bool = False
    """If no worker is left for it, this process takes it over."""


def new_id() -> str:
    return secrets.token_hex(6)


def spool_folder(config: Config, run_id: str) -> str:
    return f"{config.spool}/{run_id}"


def use_queue(client: "Client", how: Options, like: Run | None = None) -> bool:
    """By default a run is queued if there is a broker, unless it follows a run that was local.

    Ask this first, so that an unreachable broker is an error before anything is recorded.
    """
    if (queued := how.queued) is False and how.detach:
        raise UsageError("--detach leaves the run to a worker, so it cannot be --local.")
    if queued is None:
        queued = how.detach or bool(client.config.broker and (like is None or like.queued))
    if queued:
        client.sender.broker.paused()
    return queued


def submit(
    store: Store,
    run: Run,
    options: Options,
    on_record: OnRecord | None,
    error: ImporterError | None = None,
    **inputs: Any,
) -> RunHandle:
    """Add the run, unless the same one is under way or unfinished.

    `options.queued` is as `use_queue` chose, and `inputs` are the kind's own fields of the Spec.
    With an `error` the run fails at once: it is recorded only so that its hooks are called.
    """
    config, holder = store.config, None if options.queued else leases.new()
    run = replace(run, queued=int(not holder), holder=holder)
    if error or options.dry_run:
        run.fingerprint = None
    if error:
        run.halt, run.error, run.error_kind = "failed", str(error), type(error).__name__
    spool, timeouts = spool_folder(config, run.id), config.timeouts
    spec = Spec(options=options, spool=spool, timeouts=timeouts, retries=config.retries, **inputs)
    store.allow_creation()
    with store.session() as ledger:
        while True:
            try:
                return _record(store, ledger, run, spec, on_record)
            except TransientError as busy:
                # Where only one can write at a time, an atomic run may keep the database for long.
                if not ledger.db.single_writer:
                    raise
                log.warning("Still waiting. %s", busy)


def _record(
    store: Store, ledger: Ledger, run: Run, spec: Spec, on_record: OnRecord | None
) -> RunHandle:
    detach = spec.options.detach
    with ledger.transaction():
        # A dry run takes no turn, and an export takes turns only with those of its pipeline.
        if not spec.options.dry_run and (run.pipeline or not spec.export):
            run.turn = owners.next_turn(ledger, run.target)
        duplicate = _duplicate(ledger, run)
        if on_record:
            on_record(ledger, (duplicate or run).id)
        if duplicate is None:
            transitions.add(ledger, run, spec)
            return RunHandle(store, run.id, run.holder, detach)
        # Taking over from another machine is safe, and saves waiting to see whether it lives.
        nearby = duplicate.queued or leases.is_local(duplicate.holder or "")
        near = nearby and leases.alive(duplicate)
        carried_on = near or (duplicate.queued and run.queued)
        if untrusted := trust.problem(ledger, duplicate):  # Nothing would pick it up.
            carried_on = near and leases.held(duplicate)
        if duplicate.active and not duplicate.halt and carried_on:
            return RunHandle(store, duplicate.id, None, detach, joined=True, local=not run.queued)
        abandoned = specs.spool(ledger, duplicate.id)
        jobs.revive(ledger, duplicate.id)
        pipeline = run.pipeline if untrusted else duplicate.pipeline
        resumed = replace(run, id=duplicate.id, planned=duplicate.planned, pipeline=pipeline)
        trust.sign(ledger, resumed, spec)
        current = replace(runs.get(ledger, duplicate.id, lock=True), turn=run.turn)
        transitions.reopen(ledger, current, run.holder)
    if abandoned:
        Spool(abandoned, ledger.db.timeout).remove()
    return RunHandle(store, duplicate.id, run.holder, detach)


def _duplicate(ledger: Ledger, run: Run) -> Run | None:
    """The run of the same file and options that this one should join or resume."""
    duplicate = runs.latest_with(ledger, run.target, run.fingerprint)
    if duplicate is None or (
        duplicate.planned and not duplicate.queued and not ledger.catalog.describe(run.table_name)
    ):
        return None
    newer = runs.after(ledger, duplicate, or_active=True)
    # Until the table exists nothing tells scopes apart, and only an append minds running twice.
    if newer and (run.mode in APPENDING or ledger.catalog.describe(run.table_name)):
        newer = runs.overlapping(ledger, duplicate, newer)
    if run.mode in APPENDING:
        unfinished = duplicate.active or chunks.unfinished(ledger, duplicate)
        return duplicate if unfinished and not any(o.mode in DELETING for o in newer) else None
    # After A, B and A again, the table must end with A.
    return duplicate if duplicate.active and not duplicate.halt and not newer else None
