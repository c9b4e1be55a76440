"""The plan step: scan the source, check the guards, and put the chunks in the ledger."""

from contextlib import closing
from functools import partial

import polars as pl
from msgspec.structs import replace

from importer import formats, signals, storage
from importer.columns import match
from importer.destinations import writer_of
from importer.errors import InputError, TransformError, UsageError, nearest
from importer.ledger import Ledger, chunks, kv, owners, records, specs, transitions
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.ledger.stored import StoredCoordinates, decode
from importer.load.context import RunContext
from importer.load.plan import ddl, guards, versions
from importer.load.plan.appending import skip_appended
from importer.load.plan.chunking import plan_chunks
from importer.load.plan.deletes import plan_delete_rows, plan_deletes
from importer.load.plan.preview import DryRun
from importer.load.plan.scan import Scanner, ScanResult
from importer.load.spec import Coordinates, Plan
from importer.model import Preview, RowCounts
from importer.runner.lease import Lease
from importer.runner.locks import retry_while_locked
from importer.settings.options import names
from importer.settings.values import Rate, dump, load

WORK_BYTES = 40
UNFORESEEN = "A dry run cannot foresee what the database itself would refuse, as by a constraint."


def plan_import(lease: Lease, ledger: Ledger, run: Run, spec: Spec) -> None:
    """Leaves the run running, held or, if it is dry, planned."""
    signals.emit("plan.starting")
    options = replace(spec.options, chunk_rows=_chunk_rows(ledger, spec))
    spool = storage.Spool(f"{spec.spool}/read/{lease.holder[-8:]}", ledger.db.timeout)
    layout = skip_appended(ledger, run, spec, formats.prepare(spec.files, options, spool))
    earlier = _earlier_chunks(ledger, run)
    with closing(Scanner(lease, ledger, options, layout, run)) as scanner:
        found = _scan(ledger, run, spec, scanner, earlier)
    storage.check(*spec.files)
    run.report.key, run.report.read = list(found.plan.key), found.read
    context, rows = RunContext(run, spec, plan_deletes(run, scanner)), scanner.rows
    if context.plan.period:
        versions.refuse_two_open_rows(context.plan, rows)
        if found.diff.writes and not context.plan.period.moment:
            context.plan = versions.with_moment(context.plan, rows)
    if not run.planned:
        key, period = ddl.new_key(context), context.plan.period
        ddl.check_ddl(ledger.db, rows.table, context.plan.table, key, period)
    dry_run = DryRun(lease, context, rows.table, plan_chunks(ledger, context, found, earlier))
    todo = plan_delete_rows(scanner, dry_run, earlier)
    done = sum((c.counts for c in earlier if c.state == "done" or c.begun), RowCounts())
    if preview := guards.review(dry_run, found, rows, done):
        _stop_short(ledger, context, preview)
        return
    lease.check()
    lease.progress = 0, 0
    if found.ids and found.diff.inserts:  # From here on, the application draws other ids.
        with owners.writing(ledger, run, long=True):
            writer_of(rows).reserve(pl.concat(found.ids))
    if not run.planned:
        alter = partial(ddl.alter, ledger, context, rows, list(run.report.notes))
        retry_while_locked(ledger, run, alter)
    finished = {chunk.number for chunk in earlier if chunk.state == "done"}
    _start(ledger, context, [chunk for chunk in todo if chunk.number not in finished])


def _chunk_rows(ledger: Ledger, spec: Spec) -> int:
    rows = spec.options.chunk_rows
    if (
        rate := spec.options.rate_limit
    ):  # A chunk is written at full speed: a second's rows at most.
        rows = min(rows, max(1, int(Rate(rate).amount)))
    if most := ledger.db.max_value_bytes:  # A chunk's list of rows to write must fit one statement.
        rows = min(rows, most // WORK_BYTES)
    return rows


def _earlier_chunks(ledger: Ledger, run: Run) -> list[Chunk]:
    if not run.planned:
        return []
    with owners.writing(ledger, run):
        chunks.close_extras(ledger, run.id)
    return chunks.of_run(ledger, run.id)


def _scan(
    ledger: Ledger, run: Run, spec: Spec, scanner: Scanner, earlier: list[Chunk]
) -> ScanResult:
    if run.planned:
        places = [
            decode(c.coordinates, StoredCoordinates, Coordinates)
            for c in earlier
            if c.kind == "load"
        ]
        return scanner.rescan(specs.plan(ledger, run.id, Plan), places)
    try:
        found = scanner.first()
    except (UsageError, InputError, TransformError) as error:
        if run.pipeline:
            error.args = (f"Pipeline {run.pipeline}: {error}",)
        raise
    _check_drift(ledger, run, spec, found.plan)
    run.report.notes = found.notes
    return found


def _start(ledger: Ledger, context: RunContext, todo: list[Chunk]) -> None:
    run, plan = context.run, context.plan
    with owners.writing(ledger, run, long=True):
        if not run.planned:  # Those of a dry run.
            records.clear_rejects(ledger, run.id)
        chunks.replace_undone(ledger, run.id, todo)
        owners.overtake(ledger, run)
        if run.pipeline and plan.layout and not plan.layout.is_rejects_file:
            kv.put(ledger, "columns", _feed(run), dump(plan.given))
        run.report.preview, run.report.rejects = None, []
        transitions.start_running(ledger, run, plan)


def _check_drift(ledger: Ledger, run: Run, spec: Spec, plan: Plan) -> None:
    """A supplier's rename must not freeze a column's values unnoticed."""
    if not run.pipeline or spec.options.evolve or not plan.layout or plan.layout.is_rejects_file:
        return
    options = spec.options
    optional = [name for name, rule in options.columns.items() if rule.default is not None]
    ignored = names(options.ignore)
    for name in load(kv.get(ledger, "columns", _feed(run)) or "[]", list[str]):
        if any(match(other, [name]) for other in (*optional, *ignored)):
            continue
        if name in plan.table.names and name not in (*plan.loaded, *plan.timestamps):
            taken = [*plan.loaded, *ignored, *(column.header for column in plan.columns)]
            spare = [header for header in plan.layout.header if not match(header, taken)]
            raise InputError(
                f"The file lacks the column {name}, which the last file of {run.pipeline} had."
                f"{nearest(name, spare)} Map it with --rename OLD={name}, or accept that it"
                " has gone with one run under --evolve."
            )


def _feed(run: Run) -> str:
    return f"{run.pipeline} {run.target}"


def _stop_short(ledger: Ledger, context: RunContext, preview: Preview) -> None:
    run, report = context.run, context.run.report
    breaches = [guards.in_words(breach) for breach in preview.breaches]
    if run.planned:
        raise InputError(" ".join(breaches))
    report.preview, report.rejects = preview, records.causes(ledger, run.id)
    if context.spec.options.dry_run:
        report.notes += [*(f"A guard would hold this run: {text}" for text in breaches), UNFORESEEN]
        transitions.end(ledger, run.id, "planned", report=report, plan=context.plan)
        return
    with owners.writing(ledger, run):
        owners.overtake(ledger, run)
        transitions.end(
            ledger, run.id, "held", report=report, plan=context.plan, error=" ".join(breaches)
        )
        owners.release(ledger, run)
