"""Planning an undo: a chunk for each chunk that changed rows, last first."""

import polars as pl
from msgspec.structs import replace

from importer.destinations import references
from importer.destinations.rows import INSIDE
from importer.errors import DatabaseError, InputError
from importer.formats.layout import Field, Layout
from importer.ledger import Ledger, chunks, owners, records, specs, transitions
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.load.frames import REASON, counted, differing, differs, old, pack, unpack
from importer.load.plan.planner import UNFORESEEN
from importer.load.plan.preview import samples
from importer.load.spec import Plan
from importer.load.write import cascades
from importer.load.write.creating import created_notes
from importer.model import Preview, RowCounts
from importer.runner.lease import Lease
from importer.schema import ColumnType
from importer.undo.revert import Step, UndoChunk, UndoContext

WIDER = {("integer", "decimal"), ("date", "timestamp"), ("date", "timestamptz")}
NO_CASCADE = "Undo could not bring those back, so it leaves the table as it is. --cascade lets it."


def _narrowed(before: ColumnType, now: ColumnType) -> bool:
    """Whether the database might now round or cut a value without a word."""
    if before.kind != now.kind:
        return now.kind != "text" and (before.kind, now.kind) not in WIDER
    coarser = now.scale is not None and (before.scale is None or now.scale < before.scale)
    return coarser or (now.kind == "float" and now.bits < before.bits)


def _plan(ledger: Ledger, run: Run, undone: str) -> Plan:
    plan, table = (
        specs.unverified_plan(ledger, undone, Plan),
        ledger.catalog.describe(run.table_name),
    )
    if not table or not set(plan.key) <= set(table.names):
        raise DatabaseError(f"{run.table_name}, or its key, is gone since run {undone}.")
    if plan.period and not {plan.period.start, plan.period.end} <= set(table.names):
        raise DatabaseError(f"{table.name} has lost a column of its versions since run {undone}.")
    gone = [name for name in plan.table.names if name not in table.names]
    new = [name for name in table.names if name not in plan.table.names]
    if gone and new:
        raise DatabaseError(
            f"{table.name} has lost the column {gone[0]} and gained {new[0]} since run {undone}."
            f" That may be a rename, so undo needs a column named {gone[0]} again."
        )
    for before in (column for column in plan.table.columns if column.name not in gone):
        if _narrowed(before.type, (now := table.column(before.name)).type):
            raise DatabaseError(
                f"{table.name}.{now.name} has changed from {before.declared} to {now.declared}"
                f" since run {undone}, so its old values might not come back as they were."
            )
    run.report.notes = [f"The column {name} is gone, and is not restored." for name in gone]
    if specs.unverified_spec(ledger, undone).options.cascade:
        run.report.notes.append("What the run did to other tables is not undone.")
    return replace(
        plan,
        layout=Layout(tuple(map(Field, plan.key)), ()),
        columns=(),
        derived=(),
        table=table,
        ordered=True,
        atomic=False,
        deletes=False,
    )


def _refuse_blanking(revert: UndoChunk, frame: pl.DataFrame, name: str) -> None:
    table, moving = revert.plan.table, frame.filter(differs(revert.plan.table, name))
    moving = moving.drop_nulls(old(name))
    links = (
        [link for link in table.update_cascades if name in link.targets] if moving.height else []
    )
    others = [link.table for link in links if len(references.referred(revert.rows, moving, link))]
    if moving.height and name in table.maybe_set_null_on_update:
        others.append(table.hidden_references or "")
    if others:
        raise InputError(f"Restoring {name} could blank rows through {others[0]}. {NO_CASCADE}")


def _note(preview: Preview, revert: UndoChunk, step: Step) -> None:
    plan = revert.plan
    revert.counts += counted((step.action, step.frame.height))
    allowed = revert.context.spec.options.cascade
    if step.action == "delete" and not allowed:
        cascades.refuse_other_tables(revert.rows, step.frame, NO_CASCADE)
    elif step.action == "update" and revert.versions and not allowed:
        going = step.frame.filter(revert.versions.reopens(step.action, step.frame))
        if going.height:
            cascades.refuse_other_tables(revert.rows, going, NO_CASCADE)
    if all(sample.action != step.action for sample in preview.samples):
        preview.samples += samples(plan, step.action, step.frame, step.names)
    if step.action == "update":
        for name, count in differing(plan.table, step.frame, step.names).items():
            preview.columns[name] = preview.columns.get(name, 0) + count
            if (
                name in (*plan.table.set_null_on_update, *plan.table.maybe_set_null_on_update)
                and not allowed
            ):
                _refuse_blanking(revert, step.frame, name)


def _dry_run(lease: Lease, ledger: Ledger, context: UndoContext, todo: list[Chunk]) -> Preview:
    preview = Preview(RowCounts(), {}, [], [])
    undone, simulated = context.spec.undoes or "", list[pl.DataFrame]()
    # A row may change twice.
    repeats = context.plan.delete_when or chunks.counts(ledger, undone).superseded
    for chunk in todo:
        revert = UndoChunk(ledger, context, chunk)
        revert.simulated = simulated
        for rows in (rows for rows in revert.pieces if rows.stop > chunk.position):
            lease.check()
            with ledger.transaction(write=False, long=True):
                step = revert.examine(ledger, max(rows.start, chunk.position), rows.stop)
                if step.frame.height:
                    _note(preview, revert, step)
            if step.frame.height and repeats:
                restored = (pl.col(name).alias(old(name)) for name in step.names)
                there = pl.lit(step.action != "delete" or None, pl.Boolean).alias(INSIDE)
                simulated.append(step.frame.select(*context.plan.key, there, *restored))
            preview.rows += revert.counts
            if context.spec.options.dry_run:
                records.add_rejects(ledger, context.run.id, chunk.number, revert.rejects())
    return preview


def left_by(ledger: Ledger, undo: Run) -> dict[int, pl.DataFrame]:
    """For each chunk of an undo, the keys of the rows that it left, with their REASON."""
    cells = [pl.col(str(position)).alias(name) for position, name in enumerate(undo.report.key)]
    numbers = (chunk.number for chunk in chunks.of_run(ledger, undo.id) if chunk.counts.rejected)
    return {
        number: pl.concat(map(unpack, records.rejects_of(ledger, undo.id, number))).select(
            *cells, pl.col("_reason").alias(REASON)
        )
        for number in numbers
    }


def plan_undo(lease: Lease, ledger: Ledger, run: Run, spec: Spec) -> None:
    assert spec.undoes
    context, report = UndoContext(run, spec, _plan(ledger, run, spec.undoes)), run.report
    sizes = records.changed_chunks(ledger, spec.undoes)
    todo = [
        Chunk(
            number=number,
            kind="undo",
            coordinates=str(source),
            weight=sizes[source],
            counts=RowCounts(),
        )
        for number, source in enumerate(sorted(sizes, reverse=True))
    ]
    if earlier := records.last_undo(ledger, spec.undoes):
        left = left_by(ledger, earlier)
        todo = [
            replace(chunk, work=pack(left[chunk.number]), weight=left[chunk.number].height)
            for chunk in todo
            if chunk.number in left
        ]
    report.key, report.read = list(context.plan.key), sum(chunk.weight for chunk in todo)
    before = {chunk.number: chunk for chunk in chunks.of_run(ledger, run.id)}
    todo = [
        replace(was, weight=chunk.weight, work=chunk.work) if was.begun else chunk
        for chunk in todo
        if (was := before.get(chunk.number, chunk)).state != "done"
    ]
    if spec.options.dry_run:
        records.clear_rejects(ledger, run.id)
        report.preview, report.rejects = (
            _dry_run(lease, ledger, context, todo),
            records.causes(ledger, run.id),
        )
        then = "Undo would remove those that are unchanged, and that nothing else refers to."
        report.notes += [f"{note} {then}" for note in created_notes(ledger, spec.undoes)]
        report.notes.append(UNFORESEEN)
        transitions.end(ledger, run.id, "planned", report=report, plan=context.plan)
        return
    table = context.plan.table
    if context.rows(ledger).cascades() or table.hidden_references or table.set_null_on_update:
        _dry_run(lease, ledger, context, todo)  # To refuse before the first write.
    with owners.writing(ledger, run, long=True):
        chunks.replace_undone(ledger, run.id, todo)
        owners.overtake(ledger, run)
        transitions.start_running(ledger, run, context.plan)
