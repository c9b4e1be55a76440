"""What a worker's process does with each kind of message."""

import logging
import random
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache, partial
from typing import Any

from celery.exceptions import SoftTimeLimitExceeded

from importer.errors import (
    DisplacedError,
    ImporterError,
    TimedOutError,
    TransientError,
    UnreachableError,
    describe,
)
from importer.executors.celery import payload as payloads
from importer.executors.celery.payload import Payload
from importer.executors.celery.sending import Sender
from importer.ledger import Store, chunks, leases, runs, specs
from importer.ledger.runs import Run
from importer.ledger.stores import Stores
from importer.runner.attempts import Job, attempt
from importer.runner.chunk import open_run, run_chunk
from importer.runner.finalize import finalize
from importer.runner.jobs import Due, Scheduling, next_jobs
from importer.runner.kinds import ChunkedKind
from importer.runner.lease import Lease
from importer.runner.steps import run_step

log = logging.getLogger("importer")
PARK_SECONDS = 3.0
PARKED_SECONDS = 86400


class Snooze(Exception):
    """Put the message back for a while. It uses up no attempt."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Tasks:
    """One in each process of a worker."""

    def __init__(self, stores: Stores, sender: Sender) -> None:
        self.stores, self.sender, self.broker = stores, sender, sender.broker
        self.home = lru_cache(64)(self._home)
        self.opened = lru_cache(8)(self._open)

    def _home(self, run_id: str) -> Store:
        """The database, among those in this worker's own settings, whose ledger has the run."""
        trouble = False
        for store in self.stores.known():
            try:
                self._check_breaker(store)
                if store.exists():
                    with store.session() as ledger:
                        if runs.by_id(ledger, run_id):
                            return store
            except ImporterError:
                self._is_down(store)
                trouble = True
            except Snooze:
                trouble = True
        if trouble:
            raise Snooze(PARK_SECONDS)
        raise LookupError(run_id)

    def _open(self, store: Store, run_id: str, epoch: int) -> tuple[ChunkedKind, Scheduling]:
        with store.session() as ledger:
            run = runs.get(ledger, run_id)
            if run.epoch != epoch or run.status != "running":
                raise DisplacedError("The run is being planned anew.")
            return open_run(ledger, run), specs.plan(ledger, run_id, Scheduling)

    def _check_breaker(self, store: Store) -> None:
        if self.broker.get(f"down:{store.name}"):
            raise Snooze(PARK_SECONDS * random.uniform(1, 2))

    def _is_down(self, store: Store) -> bool:
        """If it is, open the circuit breaker: for a while, no worker so much as tries it."""
        try:
            with closing(store.connect()):
                return False
        except UnreachableError as error:
            log.warning("Jobs are parked. %s", error)
            self.broker.put(f"down:{store.name}", seconds=PARK_SECONDS)
            return True

    def handle(
        self, task: Any, message: dict[str, Any], work: Callable[[Store, Payload], str]
    ) -> str:
        """Never raises but to retry: an error would skip the chord's body, or end the worker."""
        started, store = time.monotonic(), None
        names = {"run": message.get("run"), "chunk": message.get("chunk"), "job": task.name}
        try:
            if (payload := payloads.read(message)) is None:
                log.warning("Put back a job of a newer version. Upgrade this worker.", extra=names)
                raise Snooze(PARK_SECONDS)
            try:
                store = self.home(payload.run)
                self._check_breaker(store)
                result = work(store, payload)
            except TransientError as error:
                log.warning("%s", error, extra=names)
                if store:
                    self._is_down(store)
                raise Snooze(PARK_SECONDS) from error
        except Snooze as later:
            # Past the visibility timeout, a message that waits would be delivered again.
            longest = self.sender.config.timeouts.retry_after.amount / 2
            raise task.retry(args=[message], countdown=min(later.seconds, longest)) from None
        except DisplacedError:
            result = "displaced"
        except Exception as error:
            result = "error"
            if store is None and isinstance(error, LookupError):
                result = "not in any database of this worker's settings"
                with suppress(ImporterError):
                    self.broker.put(f"stranger:{message.get('run')}", seconds=60)
            else:
                log.error("%s", describe(error), extra=names)
        log.info("%s", result, extra=names | {"seconds": round(time.monotonic() - started, 3)})
        return result

    def _attempt(self, store: Store, job: Job, once: Callable[[], float | None]) -> None:
        """A retry goes back to the queue. So does a job that the database was not there for."""
        # Whichever copy of the message comes next must find the claim, and get its attempt back.
        key = f"parked:{job.run.id}:{job.number}"
        job.parked = self.broker.get(key) or job.parked
        try:
            delay = once()
        except TransientError as error:
            if not self._is_down(store):
                log.warning("%s", error, extra={"run": job.run.id})
            if job.parked:
                self.broker.put(key, job.parked, seconds=PARKED_SECONDS)
            raise Snooze(PARK_SECONDS) from None
        finally:
            if job.error:
                names = {"run": job.run.id, "chunk": job.number, "attempt": job.attempt}
                log.warning("%s", describe(job.error), extra=names)
        if delay is not None:
            raise Snooze(delay)

    def chunk(self, store: Store, payload: Payload) -> str:
        number = payload.chunk or 0
        with store.session() as ledger:
            run = runs.get(ledger, payload.run)
            if run.status != "running" or run.halt or not run.queued:
                return "skipped"
            kind, scheduling = self.opened(store, run.id, run.epoch)
            if scheduling.ordered and chunks.pending(ledger, run.id)[:1] != [number]:
                return "skipped"

        def work() -> None:
            try:
                run_chunk(store, kind, number)
            except SoftTimeLimitExceeded:
                limit = self.sender.config.timeouts.job
                raise TimedOutError(f"The job ran for more than {limit}.") from None

        job = Job("chunk", run, kind.spec, leases.new(), number, payload.parked)
        self._attempt(store, job, partial(attempt, store, job, work))
        return "failed" if job.error else "done" if job.parked == job.holder else "skipped"

    def advance(self, store: Store, payload: Payload) -> str:
        """Plan the run, or finish it, or both; then send what follows."""
        with store.session() as ledger:
            before = runs.get(ledger, payload.run)
            if not (before.queued and before.active):
                return "skipped"
            if before.status != "running":  # If this process dies mid-dispatch, a reconciler sends.
                self.broker.drop(f"dispatched:{before.id}")
                if not next_jobs(ledger, before):
                    return "waiting for the table"
        if not (lease := Lease.take(store, before.id)):
            return "skipped"
        with lease:
            run, due = self._steps(lease, payload)
            if due and due.scheduling and (before.status != "running" or due.scheduling.ordered):
                with store.session() as ledger:
                    self.sender.chord(ledger, run, due.chunks)
        if not run.active:
            with store.session() as ledger:
                waiting = [one for one in runs.queued(ledger) if one.target == run.target]
                for one in [run, *waiting[:1]]:
                    self.sender.enqueue_next(ledger, one)
        return run.status

    def _steps(self, lease: Lease, payload: Payload) -> tuple[Run, Due | None]:
        """Run the plan and finish jobs while they are next, and get somewhere."""
        tried, store = set(), lease.store
        while True:
            with store.session() as ledger:
                run, spec = runs.get(ledger, lease.run_id), specs.spec(ledger, lease.run_id)
                due = next_jobs(ledger, run) if run.holder == lease.holder else None
            if not due or due.kind not in ("plan", "finish") or (due.kind, run.halt) in tried:
                return run, due
            tried.add((due.kind, run.halt))
            job = Job(due.kind, run, spec, lease.holder, parked=payload.parked)
            self._attempt(store, job, partial(run_step, lease, job))

    def wrap_up(self, store: Store, payload: Payload) -> str:
        if not (lease := Lease.take(store, payload.run)):
            return "skipped"
        with lease:
            delay = finalize(lease)
        if delay is not None:
            raise Snooze(delay)
        return "done"
