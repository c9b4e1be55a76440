"""Taking up again what has stopped: runs and failed jobs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from importer.api.base import Base
from importer.api.confirming import check_revision, lock_failed
from importer.api.submit import Ticket
from importer.api.vouching import vouch
from importer.errors import ImporterError, UsageError
from importer.ledger import Ledger, Store, holders, jobs, owners, pruning, runs, transitions
from importer.ledger.runs import Run
from importer.model import FailedJob, Summary
from importer.settings.values import Duration


def _restart(
    ledger: Ledger, run: Run, turn: int, queued: bool, force: bool, numbers: Sequence[int | None]
) -> Ticket:
    """Send a locked run back to the start, with these of its failed jobs (None: all)."""
    if run.status in ("held", "planned", "undone"):
        advice = f" `importer approve {run.id}` lets it go ahead." * (run.status == "held")
        raise UsageError(f"Run {run.id} is {run.status}, and cannot be resumed.{advice}")
    if run.status == "succeeded" or (run.active and holders.alive(run)):
        return Ticket(run.id, joined=True, local=not queued)
    if not force and (run.status == "overtaken" or runs.later(ledger, run)):
        raise ImporterError(
            f"A newer run has taken {run.table_name} since run {run.id} stopped."
            f" Going on would put old data over new; `importer resume {run.id} --force`"
            " does it anyway."
        )
    # That undo was asked for on the run's present figures, and would take back the new rows too.
    if undo := runs.active_undo(ledger, run):
        raise ImporterError(f"Run {run.id} is being undone. First: `importer cancel {undo.id}`.")
    if run.status == "cancelled" and not run.planned:  # Cancelling withdrew the approval.
        run.report.approved = {}
    for number in [*numbers, jobs.STEP]:
        jobs.revive(ledger, run.id, number)
    holder = None if queued else holders.new()
    run.turn = turn if force and run.turn else run.turn
    transitions.reopen(ledger, run, holder)
    return Ticket(run.id, holder)


def _retry(
    ledger: Ledger, run: Run, turn: int, queued: bool, failed: Sequence[FailedJob]
) -> Ticket:
    numbers = [job.number for job in failed]
    if run.active:
        raise UsageError(f"Run {run.id} is still under way. Retry its jobs once it has ended.")
    if any(job.kind != "hook" for job in failed):
        return _restart(ledger, run, turn, queued, False, numbers)
    for number in numbers:
        jobs.revive(ledger, run.id, number)
    return _call_hooks(ledger, run, queued)


def _call_hooks(ledger: Ledger, run: Run, queued: bool) -> Ticket:
    holder = None if queued else holders.new()
    transitions.finalize_again(ledger, run.id, holder)
    return Ticket(run.id, holder)


class _Failures(NamedTuple):
    store: Store
    ledger: Ledger
    run: Run
    turn: int
    jobs: list[FailedJob]


class Steering(Base):
    def queue_for(self, run: Run, queued: bool | None, detach: bool) -> bool:
        """A run goes on where it began, unless told otherwise."""
        return self.use_queue(
            False if queued is None and not (run.queued or detach) else queued, detach
        )

    def resume(
        self,
        run: str,
        *,
        force: bool = False,
        trust: bool = False,
        expect: str | None = None,
        queued: bool | None = None,
        detach: bool = False,
    ) -> Summary:
        """Finish a stopped, crashed or partial run. `force` lets it follow a newer one.

        `trust` vouches for a run whose signature cannot be verified.
        """
        store, found = self.find(run)
        on_queue = self.queue_for(found, queued, detach)
        with store.session() as ledger, ledger.transaction():
            turn = owners.next_turn(ledger, found.target)
            found = runs.get(ledger, found.id, lock=True)
            check_revision(ledger, found, expect)
            final = found.status in ("planned", "undone", "succeeded")
            wanted = found.status != "held" and (trust or found.finalizing or not final)
            signed = wanted and vouch(ledger, self.config, found, trust)
            if signed and found.active and not holders.held(found):
                found.lease_until = 0  # No worker has been carrying it on.
            if (
                signed
                and found.finalizing
                and (final or (found.status == "overtaken" and not force))
            ):
                ticket = _call_hooks(ledger, found, on_queue)
            else:
                ticket = _restart(ledger, found, turn, on_queue, force, [None])
        return self.wait_for(store, ticket, detach)

    def failed(
        self, ids: Sequence[str] = (), *, run: str | None = None, queue: str | None = None
    ) -> list[FailedJob]:
        """The jobs that are out of attempts, oldest first."""
        run_id = self.find(run)[1].id if run else None
        found: dict[str, FailedJob] = {}
        for store in self.stores.with_ledgers():
            with store.session() as ledger:
                found |= {job.id: job for job in jobs.failed(ledger, self.config.queues, run_id)}
        if unknown := [name for name in ids if name not in found]:
            raise UsageError(f"There is no failed job {unknown[0]!r}. See `importer failed list`.")
        return [
            job
            for job in found.values()
            if queue in (None, job.queue) and (not ids or job.id in ids)
        ]

    @contextmanager
    def _locked(self, failed: Sequence[FailedJob]) -> Iterator[list[_Failures]]:
        """The jobs' runs, in one transaction for each database, so a refusal changes none."""
        by_run = defaultdict(list)
        for job in failed:
            by_run[job.run].append(job)
        # Locks are taken in one order, so that two such calls cannot deadlock.
        places = sorted(map(self.find, by_run), key=lambda pair: (pair[0].url, pair[1].target))
        with ExitStack() as stack:
            ledgers: dict[Store, Ledger] = {}
            found = {}
            for store, run in places:
                if store not in ledgers:
                    ledgers[store] = stack.enter_context(store.session())
                    stack.enter_context(ledgers[store].transaction())
                ledger, seen = ledgers[store], by_run[run.id]
                turn = owners.next_turn(ledger, run.target)
                locked = lock_failed(ledger, self.config.queues, run.id, seen)
                found[run.id] = _Failures(store, ledger, locked, turn, seen)
            yield [found[run_id] for run_id in by_run]

    def retry(
        self, failed: Sequence[FailedJob], *, queued: bool | None = None, detach: bool = False
    ) -> list[Summary]:
        """Try these jobs again, and give the summary of each run that they belong to."""
        tickets = []
        with self._locked(failed) as found:
            for store, ledger, run, turn, seen in found:
                on_queue = self.queue_for(run, queued, detach)
                vouch(ledger, self.config, run)
                tickets.append((store, _retry(ledger, run, turn, on_queue, seen)))
        return [self.outcome(store, ticket, detach) for store, ticket in tickets]

    def outcome(self, store: Store, ticket: Ticket, detach: bool) -> Summary:
        """Like `wait_for`, but a run that fails gives its summary too."""
        try:
            return self.wait_for(store, ticket, detach)
        except ImporterError as error:
            if error.summary is None:
                raise
            return error.summary

    def forget(self, failed: Sequence[FailedJob]) -> None:
        """Take jobs off the list. Their rows stay unloaded, and `resume` can still load them."""
        with self._locked(failed) as found:
            for one in found:
                for job in one.jobs:
                    jobs.forget(one.ledger, one.run.id, job.number)

    def prune(
        self, older_than: Duration | None = None, *, unfinished: bool = False
    ) -> dict[str, int]:
        """Delete old runs and forget old failed jobs, by `keep` unless an age is given."""
        keep, pruned = self.config.keep, {"runs": 0, "failed_jobs": 0}
        for store in self.stores.with_ledgers():
            with store.session() as ledger:
                pruned["failed_jobs"] += pruning.forget_jobs(
                    ledger, (older_than or keep.failed_jobs).amount
                )
                pruned["runs"] += pruning.prune_runs(
                    ledger, (older_than or keep.runs).amount, unfinished
                )
        return pruned
