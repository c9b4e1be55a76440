"""What a worker's process does with each kind of message."""

import logging
import random
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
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
from importer.executors.queue import payload as payloads
from importer.executors.queue.payload import Payload
from importer.executors.queue.sending import Sender
from importer.ledger import Store, chunks, holders, jobs, owners, runs
from importer.ledger.chunks import Chunk
from importer.ledger.runs import IS_ACTIVE, Run, Spec
from importer.ledger.stores import Stores
from importer.model import RowCounts
from importer.steps import chunk, claims
from importer.steps.begin import begin
from importer.steps.claims import Claim
from importer.steps.finish import finish
from importer.steps.lease import Lease
from importer.steps.loading import Job
from importer.steps.wrapup import wrap_up

log = logging.getLogger("importer")
PARK_SECONDS = 3.0


class LaterError(Exception):
    """Put the message back for a while. It uses up no attempt."""

    def __init__(self, seconds: float, parked: str | None = None) -> None:
        self.seconds, self.parked = seconds, parked


class Tasks:
    """One in each process of a worker."""

    def __init__(self, stores: Stores, sender: Sender) -> None:
        self.stores, self.sender, self.broker = stores, sender, sender.broker
        self.home = lru_cache(64)(self._home)
        self.job = lru_cache(8)(self._job)

    def _home(self, run_id: str) -> Store:
        """The database, among those in this worker's own settings, whose ledger has the run."""
        trouble = False
        for store in self.stores.known():
            try:
                self._check_breaker(store)
                if store.exists():
                    with store.session() as ledger:
                        if runs.select(ledger, "WHERE id = ?", run_id):
                            return store
            except ImporterError:
                self._is_down(store)
                trouble = True
            except LaterError:
                trouble = True
        if trouble:
            raise LaterError(PARK_SECONDS)
        raise LookupError(run_id)

    def _job(self, store: Store, run_id: str, epoch: int) -> Job:
        with store.session() as ledger:
            job = Job.load(ledger, runs.get(ledger, run_id))
        if job.run.epoch != epoch or job.run.status != "running":
            raise DisplacedError("The run is being planned anew.")
        return job

    def _check_breaker(self, store: Store) -> None:
        if self.broker.get(f"down:{store.name}"):
            raise LaterError(PARK_SECONDS * random.uniform(1, 2))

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
                raise LaterError(PARK_SECONDS)
            try:
                store = self.home(payload.run)
                self._check_breaker(store)
                result = work(store, payload)
            except TransientError as error:
                log.warning("%s", error, extra=names)
                if store:
                    self._is_down(store)
                raise LaterError(PARK_SECONDS) from error
        except LaterError as later:
            if later.parked:
                message = message | {"parked": later.parked}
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

    def chunk(self, store: Store, payload: Payload) -> str:
        number, holder = payload.chunk or 0, holders.new()
        with store.session() as ledger:
            run = runs.get(ledger, payload.run)
            if run.status != "running" or run.halt or not run.queued:
                return "skipped"
            job = self.job(store, run.id, run.epoch)
            if job.plan.ordered and chunks.pending(ledger, run.id)[:1] != [number]:
                return "skipped"
            claim = claims.claim(ledger, job.run, job.spec, number, holder, payload.parked)
        if claim.wait:
            raise LaterError(claim.wait)
        if not claim.attempt:
            return "skipped"
        try:
            with store.session() as ledger:
                chunk.apply(ledger, job, number)
        except DisplacedError:
            raise
        except Exception as error:
            return self._failed(store, job.run, job.spec, number, holder, error, claim.attempt)
        return "done"

    def _failed(
        self,
        store: Store,
        run: Run,
        spec: Spec,
        number: int,
        holder: str,
        error: Exception,
        attempt: int,
    ) -> str:
        if isinstance(error, SoftTimeLimitExceeded):
            error = TimedOutError(f"The job ran for more than {self.sender.config.timeouts.job}.")
        log.warning(
            "%s", describe(error), extra={"run": run.id, "chunk": number, "attempt": attempt}
        )
        try:
            if isinstance(error, UnreachableError) and self._is_down(store):
                raise LaterError(PARK_SECONDS, holder)
            pause = claims.record_failure(store, run, spec, number, holder, error, attempt)
        except TransientError:
            raise LaterError(PARK_SECONDS, holder) from None
        if pause is not None:
            raise LaterError(pause)
        return "failed"

    def advance(self, store: Store, payload: Payload) -> str:
        """Plan the run, or finish it, or both; then send what follows."""
        with store.session() as ledger:
            run = runs.get(ledger, payload.run)
            if not (run.queued and run.active):
                return "skipped"
            if run.status == "queued" and not run.halt and owners.must_wait(ledger, run):
                self.broker.drop(f"dispatched:{run.id}")
                return "waiting for the table"
        if not (lease := Lease.take(store, run.id)):
            return "skipped"
        with lease:
            if run.status != "running":  # If this process dies mid-dispatch, a reconciler sends.
                self.broker.drop(f"dispatched:{run.id}")
            self._steps(lease, payload)
            with store.session() as ledger:
                before, run = run, runs.get(ledger, run.id)
                if run.status == "running" and (
                    before.status != "running" or self.job(store, run.id, run.epoch).plan.ordered
                ):
                    self.sender.whatever_is_due(ledger, run)
        if not run.active:
            with store.session() as ledger:
                waiting = f"WHERE target = ? AND queued = 1 AND {IS_ACTIVE} ORDER BY turn LIMIT 1"
                for one in [run, *runs.select(ledger, waiting, run.target)]:
                    self.sender.whatever_is_due(ledger, one)
        return run.status

    def _steps(self, lease: Lease, payload: Payload) -> None:
        store = lease.store
        with store.session() as ledger:
            run, spec = runs.get(ledger, lease.run_id), runs.spec(ledger, lease.run_id)
            if not jobs.standing(ledger, run.id, jobs.STEP):
                chunks.add(
                    ledger, run.id, [Chunk(number=jobs.STEP, kind="step", counts=RowCounts())]
                )
            claim = (
                Claim()
                if run.halt
                else claims.claim(ledger, run, spec, jobs.STEP, lease.holder, payload.parked)
            )
        if claim.wait:
            raise LaterError(claim.wait)
        try:
            if claim.attempt:
                begin(lease)
            finish(lease)
        except TransientError as error:
            self._failed(store, run, spec, jobs.STEP, lease.holder, error, claim.attempt)
            finish(lease)
        with store.session() as ledger:
            if lease.error:
                jobs.add_attempt(ledger, run.id, jobs.STEP, lease.holder, lease.error)
                jobs.fail(ledger, run.id, jobs.STEP)
            jobs.hold(ledger, run.id, jobs.STEP, None, 0, 0)

    def wrap_up(self, store: Store, payload: Payload) -> str:
        if not (lease := Lease.take(store, payload.run)):
            return "skipped"
        with lease:
            pause = wrap_up(lease)
        if pause:
            raise LaterError(pause)
        return "done"
