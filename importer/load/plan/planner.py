"""The plan step: take the table, survey the source, and put the chunks in the ledger."""

from contextlib import closing
from functools import partial

import polars as pl
from msgspec.structs import replace

from importer import formats, signals, storage
from importer.columns import match
from importer.destinations.rows import Rows
from importer.errors import InputError, UsageError, nearest
from importer.ledger import Ledger, chunks, marks, owners, records, specs, transitions
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.load.context import RunContext
from importer.load.diff.diff import split
from importer.load.frames import (
    AT,
    CHUNK,
    EARLIER,
    EXISTS,
    GROUP,
    MORE,
    RANK,
    all_new,
    pack,
    unpack,
)
from importer.load.plan import ddl, guards
from importer.load.plan.appending import skip_appended
from importer.load.plan.ddl import alter, new_key
from importer.load.plan.scan import Scanner, ScanResult
from importer.load.spec import Coordinates, Plan
from importer.load.write import cascades, tree
from importer.model import Preview, RowCounts
from importer.runner.lease import Lease
from importer.runner.locks import retry_while_locked
from importer.settings.values import Rate, dump, load

WORK_BYTES = 40
UNFORESEEN = "A dry run cannot foresee what the database itself would refuse, as by a constraint."


def plan_import(lease: Lease, ledger: Ledger, run: Run, spec: Spec) -> None:
    """Leaves the run running, held or, if it is dry, planned."""
    signals.emit("plan.starting")
    options = spec.options
    if options.rate_limit:  # A chunk is written at full speed, so it holds a second's rows at most.
        second = max(1, int(Rate(options.rate_limit).amount))
        options = replace(options, chunk_rows=min(options.chunk_rows, second))
    if most := ledger.db.blob_size:  # A chunk's list of rows to write must fit one statement.
        options = replace(options, chunk_rows=min(options.chunk_rows, most // WORK_BYTES))
    spool = storage.Spool(f"{spec.spool}/read/{lease.holder[-8:]}", ledger.db.timeout)
    layout = formats.prepare(spec.files, options, spool)
    layout = skip_appended(ledger, run, spec, layout)
    if run.planned:
        with owners.writing(ledger, run):
            chunks.close_extras(ledger, run.id)
    earlier = chunks.of_run(ledger, run.id) if run.planned else []
    with closing(Scanner(lease, ledger, options, layout, run)) as scanner:
        if run.planned:
            places = [load(c.coordinates, Coordinates) for c in earlier if c.kind == "load"]
            found = scanner.rescan(load(specs.plan(ledger, run.id) or "", Plan), places)
        else:
            found = scanner.first()
            _check_drift(ledger, run, spec, found.plan)
            run.report.notes = found.notes
    storage.check(*spec.files)
    plan, rows, report = found.plan, scanner.rows, run.report
    report.key, report.read = list(plan.key), found.read
    deletes = _may_delete(run, spec, found, rows)
    if deletes and not plan.soft_delete:
        _plan_deletes(scanner, options.cascade)
    found.plan = plan = replace(
        plan, deletes=deletes, atomic=options.atomic or (deletes and not plan.key)
    )
    context = RunContext(run, spec, plan)
    if not run.planned:
        ddl.check_ddl(ledger.db, rows.table, plan.table, new_key(context))
    todo = _chunks(ledger, context, found, earlier)
    done = sum(
        (chunk.counts for chunk in earlier if chunk.state == "done" or chunk.begun), RowCounts()
    )
    if preview := guards.review(lease, context, found, rows, todo, done):
        _stop_short(ledger, context, preview)
        return
    lease.check()
    lease.progress = 0, 0
    if found.ids and found.diff.inserts:  # From here on, the application draws other ids.
        with owners.writing(ledger, run, long=True):
            rows.reserve(pl.concat(found.ids))
    if not run.planned:
        retry_while_locked(ledger, run, partial(alter, ledger, context, rows, list(report.notes)))
    finished = {chunk.number for chunk in earlier if chunk.state == "done"}
    with owners.writing(ledger, run, long=True):
        if not run.planned:  # Those of a rehearsal.
            records.clear_rejects(ledger, run.id)
        chunks.replace_undone(ledger, run.id, [c for c in todo if c.number not in finished])
        owners.overtake(ledger, run)
        if run.pipeline and not layout.mended:
            marks.put(ledger, "columns", _feed(run), dump(plan.given))
        report.preview, report.rejects = None, []
        transitions.start_running(ledger, run, plan)


def _check_drift(ledger: Ledger, run: Run, spec: Spec, plan: Plan) -> None:
    """A supplier's rename must not freeze a column's values unnoticed."""
    if not run.pipeline or spec.options.evolve or not plan.layout or plan.layout.mended:
        return
    for name in load(marks.get(ledger, "columns", _feed(run)) or "[]", list[str]):
        if name in plan.table.names and name not in (*plan.loaded, *plan.stamps):
            spare = [header for header in plan.layout.header if not match(header, plan.loaded)]
            raise InputError(
                f"The file lacks the column {name}, which the last file of {run.pipeline} had."
                f"{nearest(name, spare)} Map it with --rename OLD={name}, or accept that it"
                " has gone with one run under --evolve."
            )


def _feed(run: Run) -> str:
    return f"{run.pipeline} {run.target}"


def _may_delete(run: Run, spec: Spec, found: ScanResult, rows: Rows) -> bool:
    options, plan, diff = spec.options, found.plan, found.diff
    if options.mode not in ("sync", "replace") or not rows.columns:
        return False
    why = None
    if plan.layout and plan.layout.mended:
        why = "a rejects file holds only some of the rows"
    elif found.read == sum(found.faults):
        why = "the file has no rows that can be loaded"
    elif found.unreadable is not None:
        why = f"the key of the record on line {found.unreadable} cannot be read"
        if not plan.key:
            raise InputError(
                f"Line {found.unreadable} is not a whole record, so the file cannot replace the"
                f" rows of {run.table_name}. Nothing was changed."
            )
    if why:
        diff.absent, diff.deletes = [], 0
        if (note := f"Nothing was deleted: {why}.") not in run.report.notes:
            run.report.notes.append(note)
        return False
    if plan.soft_delete and not plan.key:
        raise UsageError("--soft-delete needs a key.")
    return True


def _plan_deletes(scanner: Scanner, cascade: bool) -> None:
    """Refuse those that would cascade, and put children before their parents."""
    rows, plan, diff = scanner.rows, scanner.found.plan, scanner.found.diff
    for keys in (unpack(keys) for _, keys in diff.absent) if plan.key else [None]:
        if not cascade:
            with rows.db.transaction(write=False, long=True):
                cascades.refuse_other_tables(rows, keys)
    if rows.table.tree and diff.absent:
        absent = pl.concat(unpack(keys) for _, keys in diff.absent)
        cascades.refuse_own_table(rows, plan, absent, scanner.valid_rows())
        levels = tree.levels(rows, absent)
        diff.absent = list(split(levels, scanner.options.chunk_rows))


def _chunks(
    ledger: Ledger, context: RunContext, found: ScanResult, earlier: list[Chunk]
) -> list[Chunk]:
    """The source's chunks, in order; then repairs; then deletes."""
    diff = found.diff
    finished = {chunk.number: chunk for chunk in earlier if chunk.state == "done"}
    failed = {
        chunk.number: chunk.state for chunk in earlier if chunk.state not in ("done", "pending")
    }
    begun = {chunk.number for chunk in earlier if chunk.begun}
    loads, more = [], []
    for number, place in enumerate(found.chunks):
        chunk = Chunk(number=number, coordinates=dump(place), counts=diff.skipped[number])
        chunk.weight = sum(span.rows for span in place.spans)
        if diff.work is not None:
            chunk.weight = diff.weights.get(number, 0)
            chunk.work = diff.work.get(number)
            chunk.state = "pending" if chunk.work else "done"
        if number in failed and chunk.state == "pending":
            chunk.state = failed[number]
        if number in finished or number in begun:
            was = finished.get(number) or chunks.get(ledger, context.run.id, number) or chunk
            if context.plan.key and (work := _repair(ledger, context, chunk, was)):
                more.append(
                    replace(chunk, kind="repair", state="pending", work=work, counts=RowCounts())
                )
            chunk = was if number in finished else _resumed(chunk, was)
        loads.append(chunk)
    more += [
        Chunk(number=0, kind="delete", weight=count, work=keys, counts=RowCounts())
        for count, keys in diff.absent
    ]
    first = max([len(loads) - 1, *finished]) + 1
    return loads + [replace(chunk, number=first + offset) for offset, chunk in enumerate(more)]


def _work(chunk: Chunk) -> pl.DataFrame:
    if chunk.work:
        return unpack(chunk.work)
    rows = sum(span.rows for span in load(chunk.coordinates, Coordinates).spans)
    return all_new(chunk.number, 0 if chunk.state == "done" else rows)


def _resumed(fresh: Chunk, begun: Chunk) -> Chunk:
    """A chunk that has committed some slices, with the rest of its work as it stands now."""
    before, now = _work(begun), _work(fresh)
    rest = before[begun.position :]
    needed = now.join(rest, on=AT, how="semi", maintain_order="left")
    matching = rest.join(now, on=AT, how="anti")
    later = int((matching[RANK] > 0).sum()) if RANK in matching else 0
    counts = begun.counts + RowCounts(unchanged=matching.height - later, superseded=later)
    work = pack(pl.concat([before[: begun.position], needed], how="diagonal"))
    return replace(begun, work=work, weight=needed.height, counts=counts)


def _repair(ledger: Ledger, context: RunContext, fresh: Chunk, was: Chunk) -> bytes | None:
    """The rows that a chunk is through with and that differ from the table again, rejects aside."""
    work = _work(fresh).drop_nulls(EXISTS)
    if was.begun:
        work = work.join(_work(was)[was.position :], on=AT, how="anti", maintain_order="left")
    if MORE in work.columns:
        work = work.filter(~pl.col(MORE))
    for data in records.rejects_of(ledger, context.run.id, fresh.number):
        work = work.filter(~(pl.col(AT) % CHUNK).is_in(unpack(data)[AT].cast(pl.Int64).implode()))
    return pack(work.drop(EARLIER, GROUP, RANK, MORE, strict=False)) if work.height else None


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
