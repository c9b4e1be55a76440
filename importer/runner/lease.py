"""Holding a run while a long step works on it."""

import threading
import time
from contextlib import suppress
from typing import Self

from importer import signals
from importer.errors import DisplacedError, ImporterError
from importer.ledger import Store, leases, runs, trust
from importer.runner.locks import announce

BEAT = 0.25
REPORT = 2.0
"""Seconds between reports of progress. In SQLite, each one holds up the planner's reads."""


class HaltedError(ImporterError):
    """The run has been told to end."""


class Lease:
    """Proves life by a heartbeat, reports progress, and notices when the run should stop."""

    def __init__(self, store: Store, run_id: str, holder: str) -> None:
        self.store, self.run_id, self.holder = store, run_id, holder
        self.seconds = store.config.timeouts.io.amount
        self.progress = (0.0, 0)
        """The share of the present step that is done, and the rows that it has read."""
        self.stop = threading.Event()
        """Set once the run is halted, or has passed to someone else."""
        self.error: Exception | None = None
        """What made this process give the run up."""
        self.cancelled = self._lost = False
        self._over = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    @classmethod
    def take(cls, store: Store, run_id: str) -> Self | None:
        """A lease on the run, unless a live process has one or its signature is not valid."""
        lease = cls(store, run_id, leases.new())
        with store.session() as ledger:
            run = runs.get(ledger, run_id)
            free = not leases.held(run) and trust.admit(ledger, run)
            free = free and leases.take(ledger, run, lease.holder, lease.seconds)
        return lease if free else None

    def cancel(self) -> None:
        """Stop at once, even while this process's own transaction keeps the ledger from hearing."""
        self.cancelled = True
        self.stop.set()
        signals.emit("run.cancelled")

    def check(self) -> None:
        """Raise if the step should go no further."""
        if self._lost:
            raise DisplacedError(f"Another process has taken run {self.run_id} over.")
        if self.stop.is_set():
            raise HaltedError

    def _beat(self) -> None:
        renewed, reported = time.monotonic(), self.progress
        locked: list[str] | None = None
        while not self._over.wait(BEAT):
            with suppress(ImporterError), self.store.session() as ledger:
                run = runs.get(ledger, self.run_id)
                self._lost = run.holder != self.holder
                if self._lost or run.halt:
                    self.stop.set()
                if run.status == "planning" or locked is not None:
                    before, locked = locked, ledger.db.table_lock_holders(run.target)
                    if locked != before:
                        announce(ledger, run, locked)
                due = self.seconds / 4
                due = due if self.progress == reported else min(due, REPORT)
                if time.monotonic() - renewed > due:
                    renewed, reported = time.monotonic(), self.progress
                    leases.renew(ledger, self.run_id, self.holder, self.seconds, reported)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._over.set()
        self._heart.join()
        # Where the database is out of reach, the lease runs out by itself.
        with suppress(ImporterError), self.store.session() as ledger:
            leases.release(ledger, self.run_id, self.holder)
