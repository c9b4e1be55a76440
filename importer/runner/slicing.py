"""Writing a chunk in slices, each a transaction that is over in about half a second.

Another writer never waits longer than one slice, and work that times out is split.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from importer.errors import ImporterError, LockedError, TimedOutError
from importer.ledger import Ledger, owners, runs
from importer.ledger.runs import Run
from importer.runner.lease import HaltedError
from importer.runner.locks import Wait

TARGET = 0.5
"""Seconds. A slice that takes OVERRUN times as long is rolled back and split."""
OVERRUN = 2.4
FIRST_ROWS = 200
GROWTH = 25
MOST_BYTES = 32 << 20
GAP, GAP_EVERY = 0.105, 0.9
"""Seconds. A program that waits for a SQLite file tries ten times a second."""


class _GapError(ImporterError):
    """It is time to leave the database to its other writers."""


class Pace:
    """How many rows make a slice, as learnt from those before. A process has one for a run."""

    def __init__(self) -> None:
        self.rows = FIRST_ROWS
        self.limit: float | None = None
        self._last = 0, 0.0
        self._overhead = 0.0
        self._next_gap: float | None = None

    def take(self, left: int) -> int:
        """Even slices, of which each may be a little over."""
        return math.ceil(left / max(1, math.ceil(left / self.rows / 1.2)))

    def learn(self, rows: int, seconds: float, size: int) -> None:
        """A slice costs an overhead, as on a slow link, which no splitting can lessen."""
        (few, quick), (many, slow) = sorted([self._last, (rows, seconds)])
        if few and many >= 2 * few:
            self._overhead = min(quick, slow, max(0, (quick * many - slow * few) / (many - few)))
        self._last, target = (rows, seconds), max(TARGET, 2 * self._overhead)
        fitting = rows * min(target / seconds, MOST_BYTES / max(1, size))
        if fitting < rows or fitting > self.rows:  # A short last slice says little.
            self.rows = max(1, int(min(fitting, max(self.rows, rows * GROWTH))))
        self.limit = OVERRUN * max(target, seconds)

    def gap_is_due(self) -> bool:
        """By the clock, so that the workers of a queued run all pause together."""
        now = time.time()
        due = self._next_gap is not None and now >= self._next_gap
        self._next_gap = None if due else self._next_gap or (now // GAP_EVERY + 1) * GAP_EVERY
        return due


def in_slices(
    ledger: Ledger,
    run: Run,
    pace: Pace,
    number: int,
    rows: range,
    write: Callable[[int, int], int],
    fit: Callable[[int, int], int] = lambda start, stop: stop,
    committed: Callable[[], None] = lambda: None,
) -> None:
    """`write` takes a start and a stop, inside a transaction, and gives the bytes that it handled.

    `fit` may give an earlier stop. Inside an atomic run, slices only bound the memory.
    """
    db, nested = ledger.db, ledger.db.in_transaction
    start, most, blocked, wait = rows.start, len(rows), 0, None
    while True:
        asked = time.monotonic()
        stop = fit(start, start + min(most, pace.take(rows.stop - start)))
        limit = pace.limit if stop - start > 1 else None
        try:
            with owners.writing(ledger, run, number, low_priority=True, limit=limit):
                if db.single_writer and not nested and pace.gap_is_due():
                    raise _GapError
                began = time.monotonic()
                if runs.get(ledger, run.id).halt:
                    raise HaltedError
                size = write(start, stop)
        except _GapError:
            time.sleep(GAP)
            continue
        except LockedError as error:
            if nested:
                raise
            wait, blocked, most = wait or Wait(ledger, run, asked), stop, (stop - start + 3) // 4
            wait.pause(error)
            continue
        except TimedOutError:
            if nested or stop - start <= 1:
                raise
            with suppress(ImporterError):  # A timeout may have cost the connection.
                ledger.round_trip()
                pace.rows = most = max(1, (stop - start) // 8)
                continue
            raise
        committed()
        if stop > start:
            pace.learn(stop - start, time.monotonic() - began, size)
        if wait and stop >= blocked:
            wait.end()
            wait = None
        if not wait:
            most = len(rows)
        if (start := stop) >= rows.stop:
            return
