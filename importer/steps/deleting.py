"""A chunk of the keys that the source lacks."""

from collections.abc import Callable

import polars as pl

from importer.destinations.rows import ADDRESS, INDEX, INSIDE, Rows
from importer.errors import InputError, RefusedError
from importer.ledger import Ledger
from importer.ledger.chunks import Chunk
from importer.model import RowCounts
from importer.steps import recording
from importer.steps.apply import stamp
from importer.steps.frames import REASON, old, unpack
from importer.steps.loading import Job, Outcome


def refuse_cascade(rows: Rows, keys: pl.DataFrame | None, remedy: str) -> None:
    if other := rows.cascades_into(keys):
        raise InputError(f"Deleting from {rows.table.name} could cascade into {other}. {remedy}")


CASCADE = "Use --soft-delete COL to mark the rows instead, or --cascade to let it."


def by_halves(
    rows: Rows, frame: pl.DataFrame, write: Callable[[pl.DataFrame], int]
) -> pl.DataFrame:
    """Write the frame, and give it back with a REASON on each row that the database refused."""
    reason = None
    try:
        with rows.db.savepoint():
            if frame.height and write(frame) != frame.height:
                raise RefusedError("a trigger or a rule of the table skipped the row")
    except RefusedError as error:
        if half := frame.height // 2:
            return pl.concat(by_halves(rows, part, write) for part in (frame[:half], frame[half:]))
        reason = str(error)
    return frame.with_columns(pl.lit(reason, pl.String).alias(REASON))


class Delete:
    def __init__(self, job: Job, chunk: Chunk, rows: Rows) -> None:
        self.job, self.rows, self.keys = job, rows, unpack(chunk.work or b"")

    def write(self, ledger: Ledger) -> Outcome:
        plan, rows = self.job.plan, self.rows
        marks = [name for name in (plan.soft_delete, plan.touch) if name and plan.soft_delete]
        names = marks or [column.name for column in plan.table.columns if not column.computed]
        frame = rows.fetch(self.keys, list(dict.fromkeys([*plan.key, *names])), lock=True)
        frame = frame.filter(INSIDE).drop(INDEX, INSIDE)
        frame = frame.with_columns(pl.col(name).alias(old(name)) for name in names)
        if plan.soft_delete:
            frame = frame.filter(plan.is_live).with_columns(
                pl.lit(stamp(plan.table.column(name).type)).alias(name) for name in marks
            )
            frame = by_halves(rows, frame, lambda some: rows.update(some, marks))
        else:
            if not self.job.spec.options.cascade:
                refuse_cascade(rows, frame if frame.height else self.keys, CASCADE)
            frame = by_halves(rows, frame.drop(ADDRESS, strict=False), rows.delete)
        done = frame.filter(pl.col(REASON).is_null())
        outcome = Outcome(RowCounts(deleted=done.height, kept=frame.height - done.height))
        if self.job.spec.options.record:
            outcome.changes = recording.changes(
                "update" if marks else "delete", done, plan, marks, names
            )
        return outcome
