"""Seeing a run through to its end, whoever carries it out."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

from importer import errors
from importer.api.submit import Ticket, reopen
from importer.errors import ImporterError, TransientError, describe
from importer.ledger import Store, holders, runs, summaries
from importer.ledger.runs import Run
from importer.model import Summary

Watcher = Callable[[Summary], None]
POLL = 0.2


def _in_background(store: Store, run_id: str, holder: str) -> "Future[Exception | None]":
    """The main thread stays free for Ctrl-C and for progress."""
    from importer.executors.local import drive
    from importer.steps.lease import Lease

    future: Future[Exception | None] = Future()

    def work() -> None:
        lease = Lease(store, run_id, holder)
        try:
            drive(lease)
            future.set_result(lease.error)
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def _adopt(store: Store, run: Run) -> str | None:
    """Take over a local run that this process had joined, and whose own process has died."""
    holder = holders.new()
    with store.session() as ledger, ledger.transaction():
        current = runs.get(ledger, run.id, lock=True)
        if not current.active or holders.held(current):
            return None
        reopen(ledger, current, holder)
        if current.halt:
            runs.change(ledger, run.id, halt=current.halt, error=current.error)
    return holder


def follow(store: Store, ticket: Ticket, watcher: Watcher | None) -> Summary:
    """Wait for the run's end. Ctrl-C cancels it, and a second Ctrl-C stops waiting."""
    work = _in_background(store, ticket.run_id, ticket.holder) if ticket.holder else None
    cause, interrupted = None, False
    while True:
        try:
            if interrupted:
                with store.session() as ledger:
                    runs.halt(ledger, ticket.run_id, "cancelled")
            if work and wait([work], POLL).done:
                cause, work = _outcome(work, ticket), None
            with suppress(*[TransientError] if work else []), store.session() as ledger:
                run = runs.get(ledger, ticket.run_id)
                summary = summaries.summarise(ledger, [run])[0]
                if watcher:
                    watcher(summary)
                if work:
                    continue
                if not run.active and not (run.owed and holders.held(run)):
                    return _concluded(summary, run, cause, interrupted)
                if not run.queued and not holders.held(run) and (holder := _adopt(store, run)):
                    work = _in_background(store, run.id, holder)
                else:
                    threading.Event().wait(POLL)
        except KeyboardInterrupt:
            if interrupted:
                raise
            interrupted = True


def _outcome(work: "Future[Exception | None]", ticket: Ticket) -> Exception | None:
    try:
        return work.result()
    except Exception as error:
        raise ImporterError(
            f"{describe(error)} Nothing is lost: the same command, or"
            f" `importer resume {ticket.run_id}`, finishes the run."
        ) from error


def _concluded(summary: Summary, run: Run, cause: Exception | None, interrupted: bool) -> Summary:
    if interrupted and summary.status == "cancelled":
        raise Interrupted(summary)
    if summary.status == "failed":
        error: ImporterError = getattr(errors, run.error_kind or "", ImporterError)(summary.error)
        error.summary = summary
        raise error from cause
    return summary


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, passed on to the caller once the run has been cancelled cleanly."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self.summary = summary
