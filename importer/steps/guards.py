"""The limits that hold a run before its first write."""

from collections.abc import Sequence

from importer.destinations.rows import Rows
from importer.ledger.chunks import Chunk
from importer.model import Breach, Preview, RowCounts
from importer.settings.values import Limit
from importer.steps.approval import RowSamples
from importer.steps.lease import Lease
from importer.steps.loading import Job
from importer.steps.preview import Rehearsal, jump_limits
from importer.steps.survey import Findings

EXAMPLES = {"max_deleted": "delete", "max_changed": "update"}


def _counted(job: Job, found: Findings, rows: Rows, done: RowCounts) -> list[Breach]:
    """The breaches that the comparison shows by itself. `done` is what the run did before."""
    options, difference = job.spec.options, found.difference
    stored, deletes = difference.live, difference.deletes
    if (
        rows.columns
        and not stored
        and (job.clears or (options.max_changed is not None and difference.updates))
    ):
        stored = rows.count()
    if job.clears:  # With no key, the rows that go for good are those by which the table shrinks.
        deletes = max(0, stored - found.read + sum(found.faults))
    stored += done.deleted
    figures = (
        ("max_deleted", options.max_deleted, deletes and deletes + done.deleted, stored),
        (
            "max_changed",
            options.max_changed,
            difference.updates and difference.updates + done.updated,
            stored,
        ),
        ("max_rejected", options.max_rejected, sum(found.faults), found.read),
    )
    return [
        Breach(guard, str(limit), count, whole, [])
        for guard, limit, count, whole in figures
        if limit is not None and count > Limit(limit).of(whole)
    ]


def _approved(job: Job, breach: Breach, affected: RowSamples) -> bool:
    report = job.run.report
    if breach.rows > report.approved.get(breach.guard, 0):
        return False
    # Where rows affect each other, those already written change what the rest would do.
    if (job.run.planned and job.plan.ordered) or breach.guard not in report.breach_rows:
        return True
    return affected.within(breach.guard, report.breach_rows[breach.guard])


def review(
    lease: Lease, job: Job, found: Findings, rows: Rows, chunks: Sequence[Chunk], done: RowCounts
) -> Preview | None:
    """A preview, if the run is dry or passes a limit with rows that nobody has approved."""
    report, dry = job.run.report, job.spec.options.dry_run
    breaches = _counted(job, found, rows, done)
    if not (dry or breaches or (jump_limits(job) and found.difference.updates)):
        return None
    rehearsal = Rehearsal(lease, job, rows.table, chunks)
    rehearsal.run(keep_rejects=not job.run.planned)
    breaches += [breach for breach in rehearsal.jumps.values() if breach.rows]
    if not dry and all(_approved(job, breach, rehearsal.affected) for breach in breaches):
        return None
    report.approved = {}
    report.breach_rows = {b.guard: rehearsal.affected.get(b.guard, []) for b in breaches}
    for breach in breaches:
        breach.examples = breach.examples or rehearsal.examples(EXAMPLES.get(breach.guard, ""))
    preview = rehearsal.preview
    preview.breaches, preview.rows.read = breaches, found.read
    if job.clears and rows.columns:
        preview.rows.deleted = rows.count()
    return preview


def in_words(breach: Breach) -> str:
    guard, _, column = breach.guard.partition(" ")
    what = {
        "max_deleted": "rows would be deleted",
        "max_changed": "rows would be updated",
        "max_rejected": "rows would be rejected",
        "max_jump": f"updates would move {column} too far",
    }[guard]
    share = f" ({breach.rows / breach.of:.0%})" if breach.of else ""
    return f"{breach.rows:,} of {breach.of:,} {what}{share}, and {guard} is {breach.limit}."
