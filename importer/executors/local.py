"""Running all of a run's steps in this process, on threads."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import TypeVar

from importer.errors import DisplacedError, TimedOutError, TransientError
from importer.ledger import chunks, runs
from importer.settings.config import Retries
from importer.steps import chunk, claims
from importer.steps.begin import begin, give_up
from importer.steps.finish import finish
from importer.steps.lease import Lease
from importer.steps.loading import Job
from importer.steps.wrapup import wrap_up, wrap_up_others

T = TypeVar("T")
TURN_POLL = 0.2
MOST_WORKERS = 4
FAR = 0.005
"""Where a query takes so many seconds, a chunk mostly waits, so more of them run at once."""


class Turnstile:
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


def _patiently(lease: Lease, retries: Retries, step: Callable[[], T]) -> T:
    for attempt in range(1, min(retries.tries, retries.max_exceptions or retries.tries)):
        try:
            return step()
        except TransientError as error:
            if isinstance(error, TimedOutError) and retries.fail_on_timeout:
                raise
        lease.stop.wait(retries.pause(attempt))
    return step()


def _load(lease: Lease, job: Job, numbers: Sequence[int], far: bool) -> None:
    store = lease.store
    in_order = job.plan.ordered or store.adapter.single_writer
    turnstile = Turnstile(numbers)

    def deliver(number: int) -> None:
        gate = partial(turnstile.turn, number) if in_order else nullcontext
        try:
            attempt = 1
            while not lease.stop.is_set():
                if job.spec.options.rate_limit:
                    with store.session() as ledger:
                        if wait := claims.throttle(ledger, job.run, job.spec, number):
                            lease.stop.wait(wait)
                            continue
                pause = chunk.attempt(store, job, number, lease.holder, attempt, gate)
                if pause is None:
                    return
                attempt += 1
                lease.stop.wait(pause)
        except BaseException:
            lease.stop.set()
            raise
        finally:
            if in_order:
                turnstile.leave(number)

    # More threads than cores would gain 5%, and double the time for which a chunk locks its rows.
    usual = (
        2 if in_order else MOST_WORKERS if far else min(MOST_WORKERS, max(2, os.cpu_count() or 1))
    )
    with ThreadPoolExecutor(
        job.spec.options.workers or (1 if job.plan.oversized else usual)
    ) as pool:
        list(pool.map(deliver, numbers))


def _steps(lease: Lease) -> None:
    with lease.store.session() as ledger:
        retries = runs.spec(ledger, lease.run_id).retries
    try:
        while not _patiently(lease, retries, partial(begin, lease)):
            time.sleep(TURN_POLL)
    except TransientError as error:
        give_up(lease, error)
    with lease.store.session() as ledger:
        run = runs.get(ledger, lease.run_id)
        job = Job.load(ledger, run) if run.status == "running" and not run.halt else None
        numbers = chunks.pending(ledger, run.id)
        far = len(numbers) > 2 and all(ledger.round_trip() > FAR for _ in range(2))
    if job and not job.plan.atomic and run.holder == lease.holder:
        _load(lease, job, numbers, far)
    _patiently(lease, retries, partial(finish, lease))


def drive(lease: Lease) -> None:
    """Take the run to its end. If that raises, the run stays in the ledger for a resume."""
    with lease, suppress(DisplacedError):
        try:
            _steps(lease)
        except KeyboardInterrupt:  # polars raises it in whichever thread is running a query.
            with lease.store.session() as ledger:
                runs.halt(ledger, lease.run_id, "cancelled")
            finish(lease)
        while pause := wrap_up(lease):
            time.sleep(pause)
    wrap_up_others(lease.store)
