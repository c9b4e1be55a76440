"""Giving way to the application's locks, and saying who holds them."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from importer.errors import ImporterError, LockedError
from importer.ledger import Ledger, transitions
from importer.ledger.runs import Run

log = logging.getLogger("importer")
NOTICEABLE = 0.2
LONGEST_PAUSE = 0.5


def announce(ledger: Ledger, run: Run, holders: list[str] | None) -> str | None:
    """Log what the run waits for, and show it in its summary. None means that the wait is over."""
    text = None
    if holders is not None:
        held = f", held by {' or '.join(holders)}" if holders else ""
        text = f"Waiting for a lock on {run.table_name}{held}."
        log.warning("%s", text, extra={"run": run.id})
    if not ledger.db.single_writer:  # There the ledger is behind the same lock.
        with suppress(ImporterError):
            transitions.show_wait(ledger, run.id, text)
    return text


class Wait:
    """One wait for a lock. It holds none meanwhile, so the application wins every conflict."""

    def __init__(self, ledger: Ledger, run: Run, since: float) -> None:
        self.ledger, self.run, self.since = ledger, run, since
        self.met = time.monotonic()
        self.said: str | None = None

    def pause(self, error: LockedError) -> None:
        """Between two tries. Raises once the lock has been held for `timeouts.io`."""
        db, waited = self.ledger.db, time.monotonic() - self.met
        if time.monotonic() - self.since > db.timeout:
            raise LockedError(f"{error} {self.said or ''}".strip()) from error
        if waited > NOTICEABLE and not self.said:
            self.said = announce(self.ledger, self.run, db.lock_holders(self.run.target, waited))
        time.sleep(min(LONGEST_PAUSE, 0.01 + waited / 4))

    def end(self) -> None:
        if self.said:
            announce(self.ledger, self.run, None)


def retry_while_locked(ledger: Ledger, run: Run, transaction: Callable[[], None]) -> None:
    """Run a low-priority transaction that cannot be split, repeatedly until it meets no lock."""
    wait = None
    while True:
        try:
            transaction()
            break
        except LockedError as error:
            wait = wait or Wait(ledger, run, time.monotonic())
            wait.pause(error)
    if wait:
        wait.end()
