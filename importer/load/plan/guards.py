"""The limits that hold a run before its first write."""

from collections.abc import Sequence

from importer.destinations.rows import TableRows
from importer.ledger.chunks import Chunk
from importer.load.context import RunContext
from importer.load.plan.approval import RowSamples
from importer.load.plan.preview import DryRun, jump_limits
from importer.load.plan.scan import ScanResult
from importer.model import Breach, Preview, RowCounts
from importer.runner.lease import Lease
from importer.settings.values import Limit

EXAMPLES = {"max_deleted": "delete", "max_changed": "update"}


def _counted(
    context: RunContext, found: ScanResult, rows: TableRows, done: RowCounts
) -> list[Breach]:
    """The breaches that the comparison shows by itself. `done` is what the run did before."""
    options, diff = context.spec.options, found.diff
    stored, deletes = diff.live, diff.deletes
    if (
        rows.columns
        and not stored
        and (context.clears or (options.max_changed is not None and diff.updates))
    ):
        stored = rows.count()
    if (
        context.clears
    ):  # With no key, the rows that go for good are those by which the table shrinks.
        deletes = max(0, stored - found.read + sum(found.invalid))
    stored += done.deleted
    figures = (
        ("max_deleted", options.max_deleted, deletes and deletes + done.deleted, stored),
        (
            "max_changed",
            options.max_changed,
            diff.updates and diff.updates + done.updated,
            stored,
        ),
        ("max_rejected", options.max_rejected, sum(found.invalid), found.read),
    )
    return [
        Breach(guard, str(limit), count, whole, [])
        for guard, limit, count, whole in figures
        if limit is not None and count > Limit(limit).of(whole)
    ]


def _approved(context: RunContext, breach: Breach, affected: RowSamples) -> bool:
    report = context.run.report
    if breach.rows > report.approved.get(breach.guard, 0):
        return False
    # Where rows affect each other, those already written change what the rest would do.
    if (context.run.planned and context.plan.ordered) or breach.guard not in report.breach_rows:
        return True
    return affected.within(breach.guard, report.breach_rows[breach.guard])


def review(
    lease: Lease,
    context: RunContext,
    found: ScanResult,
    rows: TableRows,
    chunks: Sequence[Chunk],
    done: RowCounts,
) -> Preview | None:
    """A preview, if the run is dry or passes a limit with rows that nobody has approved."""
    report, dry = context.run.report, context.spec.options.dry_run
    breaches = _counted(context, found, rows, done)
    if not (dry or breaches or (jump_limits(context) and found.diff.updates)):
        return None
    dry_run = DryRun(lease, context, rows.table, chunks)
    dry_run.run(keep_rejects=not context.run.planned)
    breaches += [breach for breach in dry_run.jumps.values() if breach.rows]
    if not dry and all(_approved(context, breach, dry_run.affected) for breach in breaches):
        return None
    report.approved = {}
    report.breach_rows = {b.guard: dry_run.affected.get(b.guard, []) for b in breaches}
    for breach in breaches:
        breach.examples = breach.examples or dry_run.examples(EXAMPLES.get(breach.guard, ""))
    preview = dry_run.preview
    preview.breaches, preview.rows.read = breaches, found.read
    if context.clears and rows.columns:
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
