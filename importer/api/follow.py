"""Waiting for a run's end, whether this process or a worker executes it."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from importer import errors
from importer.api.submit import RunHandle
from importer.errors import ImporterError, TransientError, describe
from importer.executors.local import drive, end_halted
from importer.export import endpoints
from importer.ledger import Store, leases, runs, specs, summaries, transitions, trust
from importer.ledger.runs import Run
from importer.model import Summary
from importer.runner.lease import Lease

if TYPE_CHECKING:
    from importer.api.client import Client

OnProgress = Callable[[Summary], None]
log = logging.getLogger("importer")
POLL = 0.2
HOOK_WAIT = 10


class LocalRun:
    """A run on a thread of its own, so that the main one stays free for Ctrl-C and for progress."""

    def __init__(self, store: Store, run_id: str, holder: str) -> None:
        self.lease = Lease(store, run_id, holder)
        self.over = threading.Event()
        self.crash: BaseException | None = None
        threading.Thread(target=self._execute, daemon=True).start()

    def _execute(self) -> None:
        try:
            drive(self.lease)
        except BaseException as error:
            self.crash = error
        self.over.set()

    def cause(self) -> Exception | None:
        """What made the run fail, if anything. Raises if even that could not be recorded."""
        if self.crash:
            raise ImporterError(
                f"{describe(self.crash)} Nothing is lost: the same command, or"
                f" `importer resume {self.lease.run_id}`, finishes the run."
            ) from self.crash
        return self.lease.error


def _adopt(store: Store, run: Run) -> str | None:
    """Take over a run that this process had joined, and that nothing else is executing."""
    holder = leases.new()
    with store.session() as ledger:
        if not trust.admit(ledger, run):
            return None
        with ledger.transaction():
            current = runs.get(ledger, run.id, lock=True)
            if not current.active or leases.alive(current):
                return None
            transitions.reopen(ledger, current, holder, keep_halt=True)
    return holder


def send(client: "Client", store: Store, run_id: str) -> None:
    """Hand a run to the workers, once its ledger rows have committed."""
    with store.session() as ledger:
        run = runs.get(ledger, run_id)
    if not run.queued:
        return
    try:
        sender = client.sender
        queue = sender.queue(run)
        if run.active and not sender.broker.workers(queue):
            message = f"No worker serves the queue {queue}, so run {run.id} stays queued."
            log.warning("%s Start one with `importer worker`.", message)
        elif queue in sender.broker.paused():
            log.warning("The queue %s is paused. See `importer queue resume`.", queue)
        sender.step(run)
    except TransientError as error:
        log.warning("%s Run %s is recorded, and a worker will pick it up.", error, run.id)


def wait_for(client: "Client", handle: RunHandle) -> Summary:
    """Set the run going, and give its summary once it has ended or has been detached."""
    store, on_progress = handle.store, client.on_progress
    if not (handle.holder or handle.joined):
        send(client, store, handle.run_id)
    warned = not client.config.broker or bool(handle.holder)

    def watch(summary: Summary) -> None:
        nonlocal warned
        waiting = not warned and summary.status == "queued"
        if waiting and client.sender.broker.get(f"stranger:{summary.run}"):
            warned = True
            message = "A worker does not have %s in its settings, and left the run to others."
            log.warning(message, store.name)
        if on_progress:
            on_progress(summary)

    if handle.detach:
        with store.session() as ledger:
            summary = summaries.summary(ledger, handle.run_id)
    else:
        summary = _follow(handle, on_progress if warned else watch)
    if summary.kind == "export":
        with store.session() as ledger, suppress(specs.UntrustedError):
            if export := specs.spec(ledger, summary.run).export:
                return endpoints.with_link(summary, export, client.config.timeouts.io.amount)
    return summary


def outcome(client: "Client", handle: RunHandle) -> Summary:
    """Like `wait_for`, but a run that fails gives its summary too."""
    try:
        return wait_for(client, handle)
    except ImporterError as error:
        if error.summary is None:
            raise
        return error.summary


def observe(client: "Client", run: str = "last") -> Summary:
    """Watch a run until it ends or its process dies. Ctrl-C does not cancel it."""
    store, found = client.find(run)
    while True:
        with store.session() as ledger:
            found = runs.get(ledger, found.id)
            summary = summaries.summarise(ledger, [found])[0]
        if client.on_progress:
            client.on_progress(summary)
        if not found.active or not (found.queued or leases.held(found)):
            return summary
        time.sleep(POLL)


def _follow(handle: RunHandle, on_progress: OnProgress | None) -> Summary:
    """Wait for the run's end. Ctrl-C cancels it, and a second Ctrl-C stops waiting."""
    store = handle.store
    work = LocalRun(store, handle.run_id, handle.holder) if handle.holder else None
    cause, waiting, interrupted, looked = None, None, False, False
    while True:
        try:
            if interrupted:
                if work:
                    work.lease.cancel()
                with suppress(TransientError), store.session() as ledger:
                    transitions.halt(ledger, handle.run_id, "cancelled")
                if not work:
                    end_halted(store, handle.run_id)
            if work and work.over.wait(POLL):
                cause, work = work.cause(), None
            if work and not on_progress:
                continue
            if not work and looked:
                time.sleep(POLL / 2)
            looked = not work
            with suppress(TransientError), store.session() as ledger:
                run = runs.get(ledger, handle.run_id)
                summary = summaries.summarise(ledger, [run])[0]
                if work and (summary.status == "planning" or work.lease.progress[0]):
                    summary.progress, summary.scanned = work.lease.progress
                if run.queued and run.active and not run.halt and run.error not in (None, waiting):
                    log.warning("%s", waiting := run.error)  # A worker is waiting for a lock.
                if on_progress:
                    on_progress(summary)
                if work:
                    continue
                # A worker picks a queued run's hooks up in a moment. A retry is not waited for.
                hooks_coming = run.queued and run.now - (run.ended_at or 0) < HOOK_WAIT
                if not run.active and not (run.finalizing and (leases.held(run) or hooks_coming)):
                    break
                orphan = (handle.local or not run.queued) and not leases.alive(run)
                if orphan and (holder := _adopt(store, run)):
                    work = LocalRun(store, run.id, holder)
        except KeyboardInterrupt:
            if interrupted:
                raise
            interrupted = True
    if interrupted and summary.status == "cancelled":
        raise Interrupted(summary)
    if summary.status == "failed":
        kind = vars(errors).get(run.error_kind or "")
        known = isinstance(kind, type) and issubclass(kind, ImporterError)
        error: ImporterError = (kind if kind and known else ImporterError)(summary.error)
        error.summary = summary
        users = cause.__cause__ if isinstance(cause, errors.TransformError) else None
        raise error from users or cause
    return summary


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, passed on to the caller once the run has been cancelled cleanly."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self.summary = summary
