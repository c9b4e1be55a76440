"""Delivering a run's jobs to threads of this process."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from importer.errors import DisplacedError, TransformError
from importer.ledger import Store, runs, specs, transitions
from importer.ledger.runs import Run
from importer.runner.attempts import Job, attempt
from importer.runner.chunk import open_run, run_chunk
from importer.runner.finalize import finalize, finalize_others
from importer.runner.jobs import Due, next_jobs
from importer.runner.lease import Lease
from importer.runner.steps import TURN_POLL, finish, run_step

MOST_WORKERS = 4
FAR = 0.005
"""Where a query takes so many seconds, a chunk mostly waits, so more of them run at once."""


class OrderedGate:
    """Lets chunks write in file order, while later ones are already being read."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self._over = {number: threading.Event() for number in numbers}
        self._before = dict(zip(numbers[1:], numbers, strict=False))

    @contextmanager
    def turn(self, number: int) -> Iterator[None]:
        if number in self._before:
            self._over[self._before[number]].wait()
        yield

    def leave(self, number: int) -> None:
        with self.turn(number):
            self._over[number].set()


def _repeat(once: Callable[[], float | None], sleep: Callable[[float], object]) -> None:
    while (delay := once()) is not None:
        sleep(delay)


def _deliver_chunks(lease: Lease, run: Run, due: Due) -> None:
    store, numbers, scheduling = lease.store, due.chunks, due.scheduling
    assert scheduling
    with store.session() as ledger:
        kind = open_run(ledger, run)
        far = len(numbers) > 2 and all(ledger.round_trip() > FAR for _ in range(2))
    gate = OrderedGate(numbers) if scheduling.ordered or store.adapter.single_writer else None

    def deliver(number: int) -> None:
        job = Job("chunk", run, kind.spec, lease.holder, number)
        turn = partial(gate.turn, number) if gate else nullcontext
        work = partial(run_chunk, store, kind, number, turn)
        try:
            while not lease.stop.is_set() and (delay := attempt(store, job, work)) is not None:
                lease.stop.wait(delay)
            if isinstance(job.error, TransformError):
                lease.error = job.error
        except BaseException:
            lease.stop.set()
            raise
        finally:
            if gate:
                gate.leave(number)

    # More threads than cores would gain 5%, and double the time for which a chunk locks its rows.
    usual = 2 if gate else MOST_WORKERS if far else min(MOST_WORKERS, max(2, os.cpu_count() or 1))
    threads = kind.spec.options.workers or (1 if scheduling.oversized else usual)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(deliver, numbers))


def _deliver(lease: Lease) -> None:
    with lease.store.session() as ledger:
        spec = specs.spec(ledger, lease.run_id)
    while True:
        with lease.store.session() as ledger:
            run = runs.get(ledger, lease.run_id)
            if run.holder != lease.holder or not run.active:
                return
            due = Due("finish") if lease.cancelled else next_jobs(ledger, run)
        if not due:
            time.sleep(TURN_POLL)
        elif due.kind == "chunk":
            _deliver_chunks(lease, run, due)
        else:
            job = Job(due.kind, run, spec, lease.holder)
            _repeat(partial(run_step, lease, job), time.sleep if run.halt else lease.stop.wait)


def drive(lease: Lease) -> None:
    """Take the run to its end. If that raises, the run stays in the ledger for a resume."""
    with lease, suppress(DisplacedError):
        try:
            _deliver(lease)
        except KeyboardInterrupt:  # polars raises it in whichever thread is running a query.
            with lease.store.session() as ledger:
                transitions.halt(ledger, lease.run_id, "cancelled")
            finish(lease)
        _repeat(partial(finalize, lease), time.sleep)
    finalize_others(lease.store)


def end_halted(store: Store, run_id: str) -> None:
    """End a run that has been told to, unless a live process is at work on it."""
    if not (lease := Lease.take(store, run_id)):
        return
    with lease:
        finish(lease)
        with store.session() as ledger:
            queued = runs.get(ledger, run_id).queued
        if not queued:  # A queued run's hooks are left to the workers.
            finalize(lease)
