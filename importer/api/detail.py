"""One run in full: what its summary leaves out, and what can be done with it now."""

from io import BytesIO

from msgspec import Struct

from importer.api.client import Client
from importer.api.undo import why_not_undone
from importer.ledger import Ledger, jobs, leases, records, specs, stats, summaries
from importer.ledger.runs import Run
from importer.model import Change, FailedJob, HookStatus, Summary
from importer.runner.finalize import hook_statuses
from importer.settings.export import STDOUT


class Detail(Struct):
    summary: Summary
    chunks: list[str]
    """The state of each."""
    changes: list[Change]
    """A few that it made or, if it is held or a dry run, that it would make."""
    hooks: list[HookStatus]
    failed: list[FailedJob]
    actions: list[str]
    """The methods of a Client that apply to it."""


def _actions(ledger: Ledger, run: Run, summary: Summary) -> list[str]:
    died = run.active and not run.queued and not leases.held(run)
    stopped = died or run.status in ("partial", "failed", "cancelled")
    applies = {
        "approve": run.status == "held",
        "resume": stopped and summary.file != STDOUT,
        "cancel": run.active or run.status == "held",
        "undo": not why_not_undone(ledger, run),
    }
    return [action for action, possible in applies.items() if possible]


def _changes(ledger: Ledger, run: Run) -> list[Change]:
    if (preview := run.report.preview) and not run.planned:
        return [one for breach in preview.breaches for one in breach.examples] or preview.samples
    pieces = stats.first_changes(ledger, run.id)
    if not pieces:
        return []
    import polars as pl

    from importer.load.frames import old
    from importer.load.plan.preview import SAMPLES, samples
    from importer.load.spec import Plan

    plan, found = specs.unverified_plan(ledger, run.id, Plan), []
    for action, data in pieces:
        frame = pl.read_parquet(BytesIO(data), n_rows=SAMPLES)
        kept = [
            column.name
            for column in plan.table.columns
            if (column.name if action == "insert" else old(column.name)) in frame.columns
        ]
        found += samples(plan, action, frame, [name for name in kept if name not in plan.key])
    return found


def detail(client: Client, run: str) -> Detail:
    store, found = client.find(run)
    with store.session() as ledger:
        (summary,) = summaries.summarise(ledger, [found])
        if found.active:
            summary.rejects = records.causes(ledger, found.id)
        return Detail(
            summary,
            stats.chunk_states(ledger, found.id),
            _changes(ledger, found),
            hook_statuses(ledger, found.id),
            jobs.failed(ledger, client.config.queues, found.id),
            _actions(ledger, found, summary),
        )
