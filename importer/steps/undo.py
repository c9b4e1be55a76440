"""The plan step of an undo: a chunk for each chunk that changed rows, last first."""

from msgspec.structs import replace

from importer.errors import DatabaseError
from importer.formats.layout import Field, Layout
from importer.ledger import Ledger, chunks, owners, records, runs
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run, Spec
from importer.model import Preview, RowCounts
from importer.settings.values import load
from importer.steps.deleting import refuse_cascade
from importer.steps.frames import differing
from importer.steps.lease import Lease
from importer.steps.loading import Job
from importer.steps.plan import UNFORESEEN
from importer.steps.preview import samples
from importer.steps.reverting import NO_CASCADE, Revert
from importer.steps.shape import Plan


def _plan(ledger: Ledger, run: Run, undone: str) -> Plan:
    plan, table = load(runs.plan(ledger, undone) or "", Plan), ledger.db.describe(run.table_name)
    if not table or not set(plan.key) <= set(table.names):
        raise DatabaseError(f"{run.table_name}, or its key, is gone since run {undone}.")
    return replace(
        plan,
        layout=Layout(tuple(map(Field, plan.key)), ()),
        columns=(),
        table=table,
        ordered=True,
        atomic=False,
        deletes=False,
    )


def _rehearse(lease: Lease, ledger: Ledger, job: Job, todo: list[Chunk]) -> Preview:
    preview, plan = Preview(RowCounts(), {}, [], []), job.plan
    for chunk in todo:
        lease.check()
        revert = Revert(ledger, job, chunk)
        with ledger.transaction(write=False):
            for step in (step for step in revert.examine() if step.frame.height):
                revert.count(step.action, step.frame.height)
                if step.action == "delete":
                    refuse_cascade(revert.rows, step.frame, NO_CASCADE)
                if all(sample.action != step.action for sample in preview.samples):
                    preview.samples += samples(plan, step.action, step.frame, step.names)
                if step.action == "update":
                    for name, count in differing(plan.table, step.frame, step.names).items():
                        preview.columns[name] = preview.columns.get(name, 0) + count
        preview.rows += revert.counts
        if job.spec.options.dry_run:
            records.add_rejects(ledger, job.run.id, chunk.number, revert.rejects())
    return preview


def plan_undo(lease: Lease, ledger: Ledger, run: Run, spec: Spec) -> None:
    assert spec.undoes
    job, report = Job(run, spec, _plan(ledger, run, spec.undoes)), run.report
    sizes = records.changed_chunks(ledger, spec.undoes)
    done = {chunk.number for chunk in chunks.select(ledger, run.id) if chunk.state == "done"}
    todo = [
        Chunk(
            number=number,
            kind="undo",
            coordinates=str(source),
            weight=sizes[source],
            counts=RowCounts(),
        )
        for number, source in enumerate(sorted(sizes, reverse=True))
        if number not in done
    ]
    report.key, report.read = list(job.plan.key), sum(sizes.values())
    if runs.spec(ledger, spec.undoes).options.cascade and not run.planned:
        report.notes = ["What the run's deletes did to other tables is not undone."]
    if spec.options.dry_run:
        records.clear_rejects(ledger, run.id)
        report.preview, report.rejects = (
            _rehearse(lease, ledger, job, todo),
            records.causes(ledger, run.id),
        )
        report.notes.append(UNFORESEEN)
        runs.end(ledger, run.id, "planned", report=report, plan=job.plan)
        return
    if job.plan.table.cascades or job.plan.table.unseen:
        _rehearse(lease, ledger, job, todo)  # To refuse before the first write.
    with owners.writing(ledger, run, long=True):
        chunks.replace_undone(ledger, run.id, todo)
        owners.overtake(ledger, run)
        runs.change(ledger, run.id, status="running", planned=1, plan=job.plan, report=report)
