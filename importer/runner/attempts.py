"""The one attempt loop, for every kind of job and executor: claim, run, record, retry."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

from importer.errors import (
    DisplacedError,
    SourceChangedError,
    SourceMissingError,
    TimedOutError,
    TransformError,
    TransientError,
    WorkerLostError,
)
from importer.ledger import Ledger, Store, chunks, jobs, leases, owners, runs, transitions
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.model import RowCounts
from importer.runner.jobs import JobKind
from importer.runner.lease import HaltedError
from importer.settings.values import Rate

LOST = "Its worker died, or ran past the job's time limit."
FATAL = SourceChangedError, SourceMissingError, TransformError
"""What fails the whole run, even when a chunk meets it."""


@dataclass
class Job:
    """One job, in the hands of one process."""

    kind: JobKind
    run: Run
    spec: Spec
    holder: str
    number: int = jobs.STEP
    parked: str | None = None
    """An earlier claim whose attempt is handed back, as the database was down."""
    attempt: int = 0
    """Counted from 1, as each begins."""
    error: Exception | None = None
    """What the last attempt ended in."""

    @property
    def is_step(self) -> bool:
        return self.kind in ("plan", "finish")

    @property
    def needs_claim(self) -> bool:
        """A local run's lease covers its jobs. But a hook's attempts outlast the process."""
        ending = self.kind == "finish" and self.run.halt
        return self.kind == "hook" or bool(self.run.queued and not ending)


def attempt(store: Store, job: Job, work: Callable[[], None]) -> float | None:
    """One attempt. Gives the seconds until the next, or None if this process has no more."""
    job.error = None
    if job.needs_claim:
        with store.session() as ledger:
            if (wait := _claim(ledger, job)) != 0:
                return wait
    else:
        job.attempt += 1
    try:
        if not job.needs_claim:
            with store.session() as ledger:
                if wait := _throttle(ledger, job):
                    job.attempt -= 1
                    return wait
        with suppress(HaltedError):
            work()
    except DisplacedError:
        raise
    except Exception as error:
        job.error = error
        return _record_failure(store, job, error)
    if job.needs_claim and job.kind != "chunk":  # A chunk's record commits with its rows.
        with store.session() as ledger:
            if job.is_step:
                jobs.hold(ledger, job.run.id, job.number, None, 0, 0)
            else:
                chunks.complete(ledger, job.run.id, job.number)
    return None


def retry_delay(job: Job, error: Exception, exceptions: int, now: float) -> float | None:
    """Seconds until a failed job's next attempt, or None if it gets no other."""
    retries = job.spec.retries
    delay = retries.backoff[min(job.attempt, len(retries.backoff)) - 1].amount
    if not isinstance(error, TransientError):
        return None
    if isinstance(error, TimedOutError) and retries.fail_on_timeout:
        return None
    if retries.max_exceptions and exceptions >= retries.max_exceptions:
        return None
    if retries.retry_until:
        since = job.run.started_at or job.run.created_at
        return delay if now + delay < since + retries.retry_until.amount else None
    unbegun = job.kind == "hook" and isinstance(error, WorkerLostError)  # Or so it may be.
    return delay if job.attempt < (max(retries.tries, 3) if unbegun else retries.tries) else None


def _throttle(ledger: Ledger, job: Job) -> float:
    """Seconds that a chunk must wait for the rate limit. Zero means that it has its share."""
    run, limit = job.run, job.spec.options.rate_limit
    if job.kind != "chunk" or not limit or not (state := jobs.state(ledger, run.id, job.number)):
        return 0
    rate = Rate(limit).amount
    wait = jobs.throttle(ledger, run.target, state.weight / rate)
    if wait and run.queued:  # It comes back when those before it should be through.
        wait += jobs.weight_before(ledger, run.id, job.number) / rate
    return wait


def _fenced(ledger: Ledger, job: Job) -> AbstractContextManager[None]:
    """A chunk's state may change only while its plan is the table's."""
    return owners.writing(ledger, job.run) if job.kind == "chunk" else ledger.transaction()


def _claim(ledger: Ledger, job: Job) -> float | None:
    """0 if the job is now this process's, else the seconds until it may be, or None for never.

    The attempt is counted now, so that one which kills its worker counts too.
    """
    run_id, number = job.run.id, job.number

    def free(lock: bool = False) -> jobs.JobState | None:
        """Other jobs than chunks are claimed under the run's lease, so their holder is gone."""
        state = jobs.state(ledger, run_id, number, lock)
        if not state or state.state != "pending":
            return None
        other = state.holder if job.kind == "chunk" and state.holder != job.parked else None
        return None if other and state.wait > 0 and not leases.is_dead(other) else state

    if job.is_step and not jobs.state(ledger, run_id, number):
        chunks.add(ledger, run_id, [Chunk(number=number, kind="step", counts=RowCounts())])
    if not (state := free()):
        return None
    if state.holder:
        ledger.db.terminate_transactions(f"{run_id}:{number}:")
    elif state.wait > 0:
        return state.wait
    if wait := _throttle(ledger, job):
        return wait
    with _fenced(ledger, job):
        if not (state := free(lock=True)):
            return None
        job.attempt = state.attempts
        if state.holder and state.holder == job.parked:
            job.attempt -= 1
        elif state.holder and _settle(ledger, job, state.holder, WorkerLostError(LOST)) is None:
            return None
        job.attempt += 1
        lease = job.spec.timeouts.retry_after.amount
        jobs.hold(ledger, run_id, number, job.holder, job.attempt, lease)
    job.parked = job.holder
    return 0


def _settle(ledger: Ledger, job: Job, holder: str, error: Exception) -> float | None:
    """Store a failed attempt, and with it the backoff or else the job's failure."""
    run_id, number = job.run.id, job.number
    jobs.add_attempt(ledger, run_id, number, holder, error)
    exceptions = jobs.exceptions(ledger, run_id, number, job.attempt)
    if (delay := retry_delay(job, error, exceptions, runs.get(ledger, run_id).now)) is not None:
        jobs.hold(ledger, run_id, number, None, job.attempt, delay)
        return delay
    jobs.fail(ledger, run_id, number)
    fatal = isinstance(error, FATAL) or job.spec.options.fail_fast
    if job.is_step or (job.kind == "chunk" and fatal):
        _fail_run(ledger, job, error)
    return None


def _fail_run(ledger: Ledger, job: Job, error: Exception) -> None:
    if not job.is_step or runs.get(ledger, job.run.id).holder == job.holder:
        transitions.halt(ledger, job.run.id, "failed", error)


def _record_failure(store: Store, job: Job, error: Exception) -> float | None:
    """Where the ledger is out of reach, a local run goes by its own count of attempts."""
    delay = None if job.run.queued else retry_delay(job, error, job.attempt, time.time())
    if job.is_step and not job.needs_claim:  # It has no row of its own.
        if delay is None:
            if job.run.halt:  # A run that cannot even be ended stays as it is, for a resume.
                raise error
            with store.session() as ledger:
                _fail_run(ledger, job, error)
        return delay
    try:
        with store.session() as ledger, _fenced(ledger, job):
            state = jobs.state(ledger, job.run.id, job.number, lock=True)
            if not state or state.state != "pending" or state.attempts > job.attempt:
                return None  # Another worker has taken it over.
            if job.needs_claim:  # A chunk that has got on has its attempts back.
                job.attempt = min(job.attempt, state.attempts)
            return _settle(ledger, job, job.holder, error)
    except TransientError:
        if delay is None:
            raise
        return delay
