"""Runs as people and programs see them."""

from collections.abc import Sequence

from importer.ledger import chunks, leases, owners, runs, specs, trust
from importer.ledger.runs import Run
from importer.ledger.store import Ledger, isoformat
from importer.model import Summary


def _why_stalled(ledger: Ledger, run: Run) -> list[str]:
    """Why a run is not moving."""
    if untrusted := trust.notes(ledger, run):
        return untrusted
    if run.active and not run.queued and not leases.held(run):
        return [f"Its process has died. Finish it with `importer resume {run.id}`."]
    if run.status == "queued" and (others := owners.runs_ahead(ledger, run)):
        return [f"Waiting for run {others[-1].id}, which has an earlier turn at the table."]
    return []


def summarise(ledger: Ledger, found: Sequence[Run]) -> list[Summary]:
    totals = chunks.totals(ledger, [run.id for run in found])
    summaries = []
    for run in found:
        rows, parts = totals[run.id]
        if run.status == "planned" and run.report.preview:
            rows += run.report.preview.rows
        spec = specs.readable_spec(ledger, run.id) if run.kind == "export" else None
        export = spec.export if spec else None
        if export:
            rows.inserted = run.report.read
        rows.read = run.report.read
        if run.kind == "undo":  # A removed row counts as deleted, which is no part of `read`.
            rows.read -= rows.deleted
        rows.unloaded = rows.read - rows.processed
        done = parts.done / parts.total if parts.total else int(not run.active)
        summaries.append(
            Summary(
                run=run.id,
                status=run.status,
                table=run.table_name,
                key=run.report.key,
                rows=rows,
                chunks=parts,
                notes=run.report.notes + _why_stalled(ledger, run),
                seconds=round((run.ended_at or run.now) - run.created_at, 3),
                kind=run.kind,
                mode=run.mode,
                source=run.source,
                database=ledger.db.name,
                pipeline=run.pipeline,
                created=isoformat(run.created_at),
                progress=round(max(run.progress, done) if run.active else done, 4),
                scanned=run.report.read or run.scanned,
                error=run.error,
                rejects=run.report.rejects,
                preview=run.report.preview,
                file=export.to if export else None,
            )
        )
    return summaries


def summary(ledger: Ledger, run_id: str) -> Summary:
    return summarise(ledger, [runs.get(ledger, run_id)])[0]
