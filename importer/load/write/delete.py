"""A chunk of the keys that the source lacks."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import polars as pl

from importer.destinations import references
from importer.destinations.rows import ADDRESS, INDEX, INSIDE, TableRows, numbered
from importer.destinations.writer import SKIPPED, RowWriter
from importer.errors import DatabaseError, RefusedError
from importer.ledger import Ledger
from importer.ledger.chunks import Chunk
from importer.ledger.records import Changes
from importer.load.context import RunContext
from importer.load.frames import AT, LINE, PART, REASON, old, unpack
from importer.load.spec import Plan
from importer.load.transform import timestamps
from importer.load.versions import VersionWriter
from importer.load.write import cascades, changelog, tree
from importer.model import RowCounts
from importer.runner.kinds import Outcome
from importer.runner.slicing import MOST_BYTES
from importer.schema import Reference


def bisect(
    rows: TableRows, frame: pl.DataFrame, write: Callable[[pl.DataFrame], int]
) -> pl.DataFrame:
    """Write the frame, and give it back with a REASON on each row that the database refused."""
    reason = None
    try:
        with rows.db.savepoint():
            if frame.height and write(frame) != frame.height:
                raise RefusedError(SKIPPED)
    except RefusedError as error:
        if half := frame.height // 2:
            return pl.concat(bisect(rows, part, write) for part in (frame[:half], frame[half:]))
        reason = str(error)
    reasons = pl.repeat(reason, frame.height, dtype=pl.String, eager=True).alias(REASON)
    return frame.drop(REASON, strict=False).hstack([reasons])


def _referred(
    rows: TableRows, frame: pl.DataFrame, links: Sequence[Reference], reason: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows that some other row refers to, with a REASON, and the rest."""
    reasons = pl.repeat(None, frame.height, dtype=pl.String, eager=True).alias(REASON)
    for link in links if frame.height else ():
        if link in rows.table.self_foreign_keys:  # A row that refers to itself is in nobody's way.
            own = numbered(frame.select(rows.key))
            places = references.children(rows, frame, link).join(own, on=own.columns, how="anti")[
                INDEX
            ]
        else:
            places = references.referred(rows, frame, link)
        reasons.scatter(places.unique(), reason.format(link.table))
    return frame.with_columns(reasons).drop_nulls(REASON), frame.filter(reasons.is_null())


def _delete_level(writer: RowWriter, level: pl.DataFrame) -> list[pl.DataFrame]:
    """Where the database refuses, one query for each foreign key finds most of the culprits."""
    rows, tried = writer.rows, []
    restricting = [link for link in rows.table.referrers if link not in rows.cascades()]
    if restricting and level.height > 1:
        with suppress(RefusedError), rows.db.savepoint():
            if writer.delete(level) != level.height:
                raise RefusedError(SKIPPED)
            return [level.with_columns(pl.lit(None, pl.String).alias(REASON))]
        with suppress(DatabaseError), rows.db.savepoint():  # The role may not read those tables.
            held, level = _referred(rows, level, restricting, "a row of {} refers to it")
            tried.append(held)
    return [*tried, bisect(rows, level, writer.delete)]


def delete(writer: RowWriter, frame: pl.DataFrame, cascade: bool = False) -> pl.DataFrame:
    """Delete rows by their keys, children first. They come back in that order, as from `bisect`.

    The plan has looked for cascades, but the application may have added a child since.
    """
    rows = writer.rows
    links, tried = cascades.guarded(rows, cascade), []
    if frame.height and links:
        rows.lock_parents(frame, links)
    for level in tree.levels(rows, frame):
        held, free = _referred(rows, level, links, "deleting it would cascade into {}")
        tried += [held, *_delete_level(writer, free)]
    return pl.concat(tried)


def _recorded(plan: Plan) -> list[str]:
    """The columns that a delete takes away, or that a soft delete writes."""
    if plan.soft_delete:
        return [plan.soft_delete, *filter(None, [plan.touch])]
    return [column.name for column in plan.table.columns if not column.computed]


def remove(
    context: RunContext, rows: TableRows, keys: pl.DataFrame
) -> tuple[pl.DataFrame, list[Changes]]:
    """Delete or mark the live rows with these keys. Gives them as `bisect` does, and the record."""
    plan, options, writer = context.plan, context.spec.options, context.writer(rows)
    names, origin = _recorded(plan), [name for name in (AT, LINE, PART) if name in keys]
    frame = rows.fetch(keys, list(dict.fromkeys([*plan.key, *names])), lock=True).filter(INSIDE)
    frame = frame.with_columns(keys[name].gather(frame[INDEX]) for name in origin)
    frame = frame.drop(INDEX, INSIDE).with_columns(pl.col(name).alias(old(name)) for name in names)
    if plan.soft_delete:
        frame = frame.filter(plan.is_live).with_columns(timestamps.now(plan.table, names))
        frame = bisect(rows, frame, lambda some: writer.update(some, names))
    elif isinstance(writer, VersionWriter):
        frame = bisect(rows, frame, writer.delete)
    else:
        frame = delete(writer, frame.drop(ADDRESS, strict=False), options.cascade)
    if not options.record:
        return frame, []
    action, marks = ("update", names) if plan.soft_delete else ("delete", [])
    done = frame.filter(pl.col(REASON).is_null())
    return frame, changelog.changes(action, done, plan, marks, names, origin[1:])


class DeleteChunk:
    def __init__(self, context: RunContext, chunk: Chunk, rows: TableRows) -> None:
        self.context, self.rows, self.keys = context, rows, unpack(chunk.work or b"")
        self.size, self.names = self.keys.height, _recorded(context.plan)

    def fit(self, start: int, stop: int) -> int:
        """The rows are read for the record, and may be far larger than the file suggests."""
        with self.rows.db.transaction(write=False):
            sizes = self.rows.sizes(self.keys[start:stop], self.names)
        return start + max(1, int((sizes.cum_sum() <= MOST_BYTES).sum()))

    def write(self, ledger: Ledger, start: int, stop: int) -> Outcome:
        tried, changes = remove(self.context, self.rows, self.keys[start:stop])
        kept = tried[REASON].count()
        return Outcome(RowCounts(deleted=tried.height - kept, kept=kept), [], changes)
