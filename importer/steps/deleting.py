"""A chunk of the keys that the source lacks."""

from collections.abc import Callable

import polars as pl

from importer.destinations.rows import ADDRESS, INDEX, INSIDE, SKIPPED, Rows, numbered
from importer.errors import RefusedError
from importer.ledger import Ledger
from importer.ledger.chunks import Chunk
from importer.model import RowCounts
from importer.steps import recording, tree
from importer.steps.apply import stamp
from importer.steps.frames import REASON, old, pack, unpack
from importer.steps.loading import Job, Outcome


def by_halves(
    rows: Rows, frame: pl.DataFrame, write: Callable[[pl.DataFrame], int]
) -> pl.DataFrame:
    """Write the frame, and give it back with a REASON on each row that the database refused."""
    reason = None
    try:
        with rows.db.savepoint():
            if frame.height and write(frame) != frame.height:
                raise RefusedError(SKIPPED)
    except RefusedError as error:
        if half := frame.height // 2:
            return pl.concat(by_halves(rows, part, write) for part in (frame[:half], frame[half:]))
        reason = str(error)
    return frame.with_columns(pl.lit(reason, pl.String).alias(REASON))


def _would_cascade(rows: Rows, level: pl.DataFrame) -> pl.DataFrame:
    """The rows, with a REASON on each whose delete would change another row."""
    reasons = pl.repeat(None, level.height, dtype=pl.String, eager=True)
    for link in rows.cascades():
        if link in rows.table.tree:  # A row that refers to itself takes nothing with it.
            own = numbered(level.select(rows.key))
            places = rows.children(level, link).join(own, on=own.columns, how="anti")[INDEX]
        else:
            places = rows.referred(level, link)
        reasons.scatter(places.unique(), f"deleting it would cascade into {link.table}")
    return level.with_columns(reasons.alias(REASON))


def delete(rows: Rows, frame: pl.DataFrame, cascade: bool = False) -> pl.DataFrame:
    """Delete rows by their keys, children first. They come back in that order, as from `by_halves`.

    The plan has looked for cascades, but the application may have added a child since.
    """
    if frame.height and rows.cascades() and not cascade:
        rows.lock_parents(frame, rows.cascades())
    tried = []
    for level in tree.levels(rows, frame):
        if level.height and not cascade:
            level = _would_cascade(rows, level)
            tried.append(level.filter(pl.col(REASON).is_not_null()))
            level = level.filter(pl.col(REASON).is_null())
        tried.append(by_halves(rows, level, rows.delete))
    result = pl.concat(tried)
    if cascade and result[REASON].count():  # One that was refused may have gone with another.
        there = pl.int_range(pl.len()).is_in(rows.fetch(result, [])[INDEX].to_list())
        result = result.with_columns(pl.when(there).then(REASON).alias(REASON))
    return result


class Delete:
    def __init__(self, job: Job, chunk: Chunk, rows: Rows) -> None:
        self.job, self.rows, self.keys = job, rows, unpack(chunk.work or b"")

    def write(self, ledger: Ledger) -> Outcome:
        plan, rows, options = self.job.plan, self.rows, self.job.spec.options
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
            frame = delete(rows, frame.drop(ADDRESS, strict=False), options.cascade)
        done, kept = (frame.filter(pl.col(REASON).is_null() == way) for way in (True, False))
        outcome = Outcome(RowCounts(deleted=done.height, kept=kept.height))
        if kept.height and plan.retries_refused:
            outcome.leftover = pack(kept.select(plan.key))
        if options.record:
            outcome.changes = recording.changes(
                "update" if marks else "delete", done, plan, marks, names
            )
        return outcome
