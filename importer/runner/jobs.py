"""The kinds of job, and which of them a run needs next. The ledger alone decides that."""

from typing import Literal

from msgspec import Struct

from importer.ledger import Ledger, jobs, owners, specs, trust
from importer.ledger.runs import Run

JobKind = Literal["plan", "chunk", "finish", "hook"]


class Scheduling(Struct):
    """What a plan says about the delivery of its chunks."""

    ordered: bool = False
    atomic: bool = False
    oversized: bool = False


class Due(Struct):
    kind: JobKind
    chunks: list[int] = []
    scheduling: Scheduling | None = None


def next_jobs(ledger: Ledger, run: Run) -> Due | None:
    """None if the run is over, or waits for its turn or for chunks that others have."""
    if not run.active:
        return Due("hook") if run.finalizing else None
    if run.halt:
        return Due("finish")
    if run.status != "running":  # A local run waits for its turn inside the plan job.
        waits = run.queued and run.status == "queued" and owners.must_wait(ledger, run)
        return None if waits else Due("plan")
    pending = jobs.pending_chunks(ledger, run.id)
    # The worker that gets the finish job of an untrusted run stops it, and says why.
    if not pending or (run.queued and trust.problem(ledger, run)):
        return Due("finish")
    scheduling = specs.plan(ledger, run.id, Scheduling)
    if scheduling.atomic:  # Its chunks commit as one.
        return Due("finish")
    # One process can keep its threads in order. Workers get the next chunk when one is done.
    numbers = list(pending)[:1] if scheduling.ordered and run.queued else pending
    due = [number for number in numbers if pending[number]]
    return Due("chunk", due, scheduling) if due else None
