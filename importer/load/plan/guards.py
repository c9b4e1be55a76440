"""The limits that hold a run before its first write."""

from importer.destinations.rows import TableRows
from importer.load.context import RunContext
from importer.load.plan.approval import RowSamples
from importer.load.plan.preview import DryRun
from importer.load.plan.scan import ScanResult
from importer.load.write import fold
from importer.model import Breach, Preview, RowCounts
from importer.settings.values import Limit

EXAMPLES = {"max_deleted": "delete", "max_changed": "update"}


def _counted(dry_run: DryRun, found: ScanResult, rows: TableRows, done: RowCounts) -> list[Breach]:
    """The breaches of the limits on counts. `done` is what the run did before."""
    context, diff = dry_run.context, found.diff
    options, removed = context.spec.options, dry_run.removed_keys().height
    stored, deletes, updates = diff.live, diff.deletes + removed, diff.updates
    if dry_run.done and fold.is_needed(context.plan):
        updates = dry_run.preview.rows.updated
    limited = removed or (options.max_changed is not None and updates)
    if rows.columns and not stored and (context.clears or limited):
        stored = rows.count()
    if context.clears:  # With no key, those go for good by which the table shrinks.
        deletes = max(0, stored - found.read + sum(found.invalid) + found.skipped)
    stored += done.deleted
    figures = (
        ("max_deleted", options.max_deleted, deletes and deletes + done.deleted, stored),
        ("max_changed", options.max_changed, updates and updates + done.updated, stored),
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


def review(dry_run: DryRun, found: ScanResult, rows: TableRows, done: RowCounts) -> Preview | None:
    """A preview, if the run is dry or passes a limit with rows that nobody has approved."""
    context = dry_run.context
    report, dry = context.run.report, context.spec.options.dry_run
    breaches = _counted(dry_run, found, rows, done)
    if not (dry or breaches or (dry_run.limits and found.diff.updates)):
        return None
    dry_run.run()
    if fold.is_needed(context.plan):  # The comparison's count of updates was only a bound.
        breaches = _counted(dry_run, found, rows, done)
    breaches += [breach for breach in dry_run.jumps.values() if breach.rows]
    if not dry and all(_approved(context, breach, dry_run.affected) for breach in breaches):
        return None
    report.approved = {}
    report.breach_rows = {b.guard: dry_run.affected.get(b.guard, []) for b in breaches}
    for breach in breaches:
        breach.examples = breach.examples or dry_run.examples(EXAMPLES.get(breach.guard, ""))
    if dry_run.foreseen.created and not context.run.planned:
        report.notes += dry_run.notes()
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
