"""When a job may start, and what follows a failed attempt. A claim makes extra copies harmless."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from importer.errors import (
    SourceChangedError,
    SourceMissingError,
    TimedOutError,
    TransientError,
    WorkerLostError,
)
from importer.ledger import Ledger, Store, holders, jobs, owners, runs
from importer.ledger.runs import Run, Spec
from importer.settings.values import Rate

LOST = "Its worker died, or ran past the job's time limit."


@dataclass(frozen=True)
class Claim:
    attempt: int = 0
    """Counted from 1. Zero means that the job is not this worker's to do now."""
    wait: float | None = None
    """If so, when to ask again. None means never."""


def throttle(ledger: Ledger, run: Run, spec: Spec, number: int) -> float:
    """Seconds that a chunk must wait for the rate limit. Zero means that it has its share."""
    job = jobs.standing(ledger, run.id, number)
    if not spec.options.rate_limit or not job:
        return 0
    rate = Rate(spec.options.rate_limit).amount
    wait = jobs.throttle(ledger, run.target, job.weight / rate)
    # Each comes back when those before it should be through, so they do not all ask at once.
    return wait + jobs.weight_before(ledger, run.id, number) / rate if wait and run.queued else wait


def _may_retry(
    ledger: Ledger, run: Run, spec: Spec, number: int, error: Exception, attempt: int
) -> bool:
    retries = spec.retries
    if not isinstance(error, TransientError):
        return False
    if isinstance(error, TimedOutError) and retries.fail_on_timeout:
        return False
    if (
        retries.max_exceptions
        and jobs.exceptions(ledger, run.id, number, attempt) >= retries.max_exceptions
    ):
        return False
    if retries.retry_until:
        now = runs.get(ledger, run.id).now
        return now + retries.pause(attempt) < (run.started_at or now) + retries.retry_until.amount
    if number < jobs.STEP and isinstance(error, WorkerLostError):
        return attempt < max(retries.tries, 3)  # The hook may not even have begun.
    return attempt < retries.tries


def _settle(
    ledger: Ledger, run: Run, spec: Spec, number: int, holder: str, error: Exception, attempt: int
) -> bool:
    """Note a failed attempt, and say whether there will be another."""
    jobs.add_attempt(ledger, run.id, number, holder, error)
    if _may_retry(ledger, run, spec, number, error, attempt):
        jobs.hold(ledger, run.id, number, None, attempt, spec.retries.pause(attempt))
        return True
    jobs.fail(ledger, run.id, number)
    hopeless = isinstance(error, SourceChangedError | SourceMissingError) or spec.options.fail_fast
    if number == jobs.STEP or (number >= 0 and hopeless):
        runs.halt(ledger, run.id, "failed", error)
    return False


def _fenced(ledger: Ledger, run: Run, number: int) -> AbstractContextManager[None]:
    """A chunk's state may change only while its plan is the table's."""
    return owners.writing(ledger, run) if number >= 0 else ledger.transaction()


def record_failure(
    store: Store, run: Run, spec: Spec, number: int, holder: str, error: Exception, attempt: int
) -> float | None:
    """Gives the seconds until the next attempt, or None if there will be none."""
    try:
        with store.session() as ledger, _fenced(ledger, run, number):
            job = jobs.standing(ledger, run.id, number, lock=True)
            if not job or job.state != "pending" or job.attempts > attempt:
                return None  # Another worker has taken it over.
            if run.queued and number >= 0:  # A chunk that has got on has its attempts back.
                attempt = min(attempt, job.attempts)
            again = _settle(ledger, run, spec, number, holder, error, attempt)
    except TransientError:
        if run.queued or not isinstance(error, TransientError) or attempt >= spec.retries.tries:
            raise
        again = True
    return spec.retries.pause(attempt) if again else None


def claim(
    ledger: Ledger, run: Run, spec: Spec, number: int, holder: str, parked: str | None = None
) -> Claim:
    """Start an attempt. It is counted now, so that one which kills its worker counts too.

    `parked` is an earlier claim whose attempt is handed back, as the database was down.
    Jobs other than chunks are claimed under the run's lease, so an earlier holder is surely gone.
    """

    def taken(job: jobs.Standing) -> bool:
        other = job.holder if job.holder != parked and number >= 0 else None
        return other is not None and job.wait > 0 and not holders.gone(other)

    job = jobs.standing(ledger, run.id, number)
    if not job or job.state != "pending" or taken(job):
        return Claim()
    if job.holder:
        ledger.db.evict(f"{run.id}:{number}:")
    elif job.wait > 0:
        return Claim(wait=job.wait)
    if number >= 0 and (wait := throttle(ledger, run, spec, number)):
        return Claim(wait=wait)
    with _fenced(ledger, run, number):
        job = jobs.standing(ledger, run.id, number, lock=True)
        if not job or job.state != "pending" or taken(job):
            return Claim()
        if job.holder and job.holder == parked:
            job.attempts -= 1
        elif job.holder and not _settle(
            ledger, run, spec, number, job.holder, WorkerLostError(LOST), job.attempts
        ):
            return Claim()
        jobs.hold(
            ledger, run.id, number, holder, job.attempts + 1, spec.timeouts.retry_after.amount
        )
    return Claim(job.attempts + 1)
