"""Acting on runs that exist: resume, approve, cancel, retry, forget and prune."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from importer.api.confirming import check_revision, lock_failed
from importer.api.follow import POLL, outcome, send, wait_for
from importer.api.signing import sign_or_refuse
from importer.api.submit import RunHandle, use_queue
from importer.errors import ImporterError, UsageError
from importer.executors.local import end_halted
from importer.ledger import Ledger, Store, jobs, leases, owners, pruning, runs, transitions
from importer.ledger.runs import Run
from importer.model import FailedJob, Summary
from importer.settings.options import Options
from importer.settings.values import Duration

if TYPE_CHECKING:
    from importer.api.client import Client


def _handle(client: "Client", store: Store, run: Run, how: Options) -> RunHandle:
    """A run goes on where it began, unless told otherwise."""
    holder = None if use_queue(client, how, like=run) else leases.new()
    return RunHandle(store, run.id, holder, how.detach)


def _restart(
    ledger: Ledger, run: Run, turn: int, handle: RunHandle, only: Sequence[int | None], force: bool
) -> None:
    """Send a locked run back to the start, with `only` these of its failed jobs (None: all)."""
    if run.status in ("held", "planned", "undone"):
        advice = f" `importer approve {run.id}` lets it go ahead." * (run.status == "held")
        raise UsageError(f"Run {run.id} is {run.status}, and cannot be resumed.{advice}")
    if run.status == "succeeded" or (run.active and leases.alive(run)):
        handle.joined, handle.local, handle.holder = True, bool(handle.holder), None
        return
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
    for number in [*only, jobs.STEP]:
        jobs.revive(ledger, run.id, number)
    run.turn = turn if force and run.turn else run.turn
    transitions.reopen(ledger, run, handle.holder)


def resume(
    client: "Client",
    run: str,
    *,
    force: bool = False,
    trust: bool = False,
    expect: str | None = None,
    queued: bool | None = None,
    detach: bool = False,
) -> Summary:
    """Finish a stopped, crashed or partial run. `force` lets it follow a newer one.

    `trust` accepts a run whose signature cannot be verified.
    """
    store, found = client.find(run)
    handle = _handle(client, store, found, Options(queued=queued, detach=detach))
    with store.session() as ledger, ledger.transaction():
        turn = owners.next_turn(ledger, found.target)
        found = runs.get(ledger, found.id, lock=True)
        check_revision(ledger, found.id, expect)
        final = found.status in ("planned", "undone", "succeeded")
        wanted = found.status != "held" and (trust or found.finalizing or not final)
        signed = wanted and sign_or_refuse(ledger, client.config, found, trust)
        if signed and found.active and not leases.held(found):
            found.lease_until = 0  # No worker has been working on it.
        only_hooks = final or (found.status == "overtaken" and not force)
        if signed and found.finalizing and only_hooks:
            transitions.finalize_again(ledger, found.id, handle.holder)
        else:
            _restart(ledger, found, turn, handle, [None], force)
    return wait_for(client, handle)


def approve(
    client: "Client",
    run: str,
    *,
    expect: str | None = None,
    trust: bool = False,
    queued: bool | None = None,
    detach: bool = False,
) -> Summary:
    """Let a held run go ahead. It compares again, and is held again by any new breach.

    `expect` is the `revision` of the summary that was reviewed: any other is refused.
    `trust` accepts a run whose signature cannot be verified.
    """
    store, found = client.find(run)
    handle = _handle(client, store, found, Options(queued=queued, detach=detach))
    with store.session() as ledger, ledger.transaction():
        owners.next_turn(ledger, found.target)
        found = runs.get(ledger, found.id, lock=True)
        if found.status == "overtaken":
            raise ImporterError(f"Run {found.id} can no longer go ahead. {found.error}")
        if found.status != "held" or not found.report.preview:
            raise UsageError(f"Run {found.id} is not held: it is {found.status}.")
        check_revision(ledger, found.id, expect)
        sign_or_refuse(ledger, client.config, found, trust)
        found.report.approved = {one.guard: one.rows for one in found.report.preview.breaches}
        jobs.revive(ledger, found.id)
        transitions.reopen(ledger, found, handle.holder)
    return wait_for(client, handle)


def cancel(client: "Client", run: str, *, expect: str | None = None) -> Summary:
    """Stop a run, and wait until it has. The chunks that are done stay."""
    store, found = client.find(run)
    if not (found.active or found.status in ("held", "cancelled")):
        raise UsageError(f"Run {found.id} has ended already: it is {found.status}.")
    with store.session() as ledger, ledger.transaction():
        check_revision(ledger, found.id, expect)
        transitions.halt(ledger, found.id, "cancelled")
    while True:
        with store.session() as ledger:
            found = runs.get(ledger, found.id)
        if not found.halt:
            break
        end_halted(store, found.id)
        time.sleep(POLL / 4)
    if found.finalizing and client.config.broker:
        send(client, store, found.id)
    return client.status(found.id)


@contextmanager
def _locked(
    client: "Client", failed: Sequence[FailedJob]
) -> Iterator[list[tuple[Store, Ledger, Run, int]]]:
    """The jobs' runs, in one transaction for each database, so a refusal changes none."""
    places = {run: client.find(run) for run in dict.fromkeys(job.run for job in failed)}
    with ExitStack() as stack:
        ledgers: dict[Store, Ledger] = {}
        found = {}
        # Locks are taken in one order, so that two such calls cannot deadlock.
        for store, run in sorted(places.values(), key=lambda pair: (pair[0].url, pair[1].target)):
            if store not in ledgers:
                ledgers[store] = stack.enter_context(store.session())
                stack.enter_context(ledgers[store].transaction())
            ledger = ledgers[store]
            turn = owners.next_turn(ledger, run.target)
            locked = lock_failed(ledger, client.config.queues, run.id, failed)
            found[run.id] = store, ledger, locked, turn
        yield [found[run_id] for run_id in places]


def retry(
    client: "Client",
    failed: Sequence[FailedJob],
    *,
    queued: bool | None = None,
    detach: bool = False,
) -> list[Summary]:
    """Try these jobs again, and give the summary of each run that they belong to."""
    handles, how = [], Options(queued=queued, detach=detach)
    with _locked(client, failed) as found:
        for store, ledger, run, turn in found:
            handles.append(handle := _handle(client, store, run, how))
            sign_or_refuse(ledger, client.config, run)
            if run.active:
                raise UsageError(
                    f"Run {run.id} is still under way. Retry its jobs once it has ended."
                )
            own = [job for job in failed if job.run == run.id]
            if any(job.kind != "hook" for job in own):
                _restart(ledger, run, turn, handle, [job.number for job in own], force=False)
            else:
                for job in own:
                    jobs.revive(ledger, run.id, job.number)
                transitions.finalize_again(ledger, run.id, handle.holder)
    return [outcome(client, handle) for handle in handles]


def forget(client: "Client", failed: Sequence[FailedJob]) -> None:
    """Take jobs off the list. Their rows stay unloaded, and `resume` can still load them."""
    with _locked(client, failed) as found:
        ledgers = {run.id: ledger for _, ledger, run, _ in found}
        for job in failed:
            jobs.forget(ledgers[job.run], job.run, job.number)


def prune(
    client: "Client", older_than: Duration | None = None, *, unfinished: bool = False
) -> dict[str, int]:
    """Delete old runs and forget old failed jobs, by `keep` unless an age is given."""
    keep, pruned = client.config.keep, {"runs": 0, "failed_jobs": 0}
    job_age, run_age = (older_than or keep.failed_jobs).amount, (older_than or keep.runs).amount
    for store in client.stores.with_ledgers():
        with store.session() as ledger:
            pruned["failed_jobs"] += pruning.forget_jobs(ledger, job_age)
            pruned["runs"] += pruning.prune_runs(ledger, run_age, unfinished)
    return pruned
