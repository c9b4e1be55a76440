"""Seeing a run through to its end, whoever carries it out."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from importer import errors
from importer.api.submit import Ticket
from importer.errors import ImporterError, TransientError, describe
from importer.ledger import Store, holders, runs, summaries, transitions, trust
from importer.ledger.runs import Run
from importer.model import Summary
from importer.runner.lease import Lease

Watcher = Callable[[Summary], None]
log = logging.getLogger("importer")
POLL = 0.2
HOOK_WAIT = 10


class Work:
    """A run on a thread of its own, so that the main one stays free for Ctrl-C and for progress."""

    def __init__(self, store: Store, run_id: str, holder: str) -> None:
        from importer.executors.local import drive

        self.lease = Lease(store, run_id, holder)
        self.over = threading.Event()
        self.crash: BaseException | None = None
        threading.Thread(target=self._carry_out, args=[drive], daemon=True).start()

    def _carry_out(self, drive: Callable[[Lease], None]) -> None:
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


def end_halted(store: Store, run_id: str) -> None:
    """End a run that has been told to, unless a live process is at work on it."""
    from importer.executors import local

    if lease := Lease.take(store, run_id):
        local.end_halted(lease)


def _adopt(store: Store, run: Run) -> str | None:
    """Take over a run that this process had joined, and that nothing else carries on."""
    holder = holders.new()
    with store.session() as ledger:
        if not trust.admit(ledger, run):
            return None
        with ledger.transaction():
            current = runs.get(ledger, run.id, lock=True)
            if not current.active or holders.alive(current):
                return None
            transitions.reopen(ledger, current, holder, keep_halt=True)
    return holder


def follow(store: Store, ticket: Ticket, watcher: Watcher | None) -> Summary:
    """Wait for the run's end. Ctrl-C cancels it, and a second Ctrl-C stops waiting."""
    work = Work(store, ticket.run_id, ticket.holder) if ticket.holder else None
    cause, waiting, interrupted, looked = None, None, False, False
    while True:
        try:
            if interrupted:
                if work:
                    work.lease.cancel()
                with suppress(TransientError), store.session() as ledger:
                    transitions.halt(ledger, ticket.run_id, "cancelled")
                if not work:
                    end_halted(store, ticket.run_id)
            if work and work.over.wait(POLL):
                cause, work = work.cause(), None
            if work and not watcher:
                continue
            if not work and looked:
                time.sleep(POLL / 2)
            looked = not work
            with suppress(TransientError), store.session() as ledger:
                run = runs.get(ledger, ticket.run_id)
                summary = summaries.summarise(ledger, [run])[0]
                if work and (summary.status == "planning" or work.lease.progress[0]):
                    summary.progress, summary.scanned = work.lease.progress
                if run.queued and run.active and not run.halt and run.error not in (None, waiting):
                    log.warning("%s", waiting := run.error)  # A worker is waiting for a lock.
                if watcher:
                    watcher(summary)
                if work:
                    continue
                if not run.active and not (
                    run.finalizing and (holders.held(run) or _hooks_coming(run))
                ):
                    break
                orphan = (ticket.local or not run.queued) and not holders.alive(run)
                if orphan and (holder := _adopt(store, run)):
                    work = Work(store, run.id, holder)
        except KeyboardInterrupt:
            if interrupted:
                raise
            interrupted = True
    return _concluded(summary, run, cause, interrupted)


def _hooks_coming(run: Run) -> bool:
    """A worker takes a queued run's hooks up in a moment. A retry is not worth waiting for."""
    return bool(run.queued) and run.now - (run.ended_at or 0) < HOOK_WAIT


def _concluded(summary: Summary, run: Run, cause: Exception | None, interrupted: bool) -> Summary:
    if interrupted and summary.status == "cancelled":
        raise Interrupted(summary)
    if summary.status == "failed":
        kind = vars(errors).get(run.error_kind or "")
        known = isinstance(kind, type) and issubclass(kind, ImporterError)
        error: ImporterError = (kind if kind and known else ImporterError)(summary.error)
        error.summary = summary
        raise error from cause
    return summary


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, passed on to the caller once the run has been cancelled cleanly."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self.summary = summary
