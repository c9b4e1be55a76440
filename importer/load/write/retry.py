"""A second try at what the database refused, once a sync has deleted rows.

A renamed product may keep its barcode, which the old row holds until it is deleted. Deleting first
would be simpler, but a run must delete nothing until all its rows have been through.
"""

import re
from collections import Counter
from collections.abc import Iterator

import polars as pl
from msgspec.structs import replace

from importer.ledger import Ledger, chunks, owners, records
from importer.ledger.chunks import Chunk
from importer.load.context import RunContext
from importer.load.frames import (
    ACTION,
    AT,
    CHUNK,
    COLUMN,
    EXISTS,
    FINAL,
    GROUP,
    MORE,
    RANK,
    REASON,
    REJECTED,
    UNCHANGED,
    pack,
    unpack,
)
from importer.load.write import rejects
from importer.load.write.chunk import LoadChunk
from importer.load.write.delete import DeleteChunk
from importer.load.write.read import work_list
from importer.model import RowCounts
from importer.runner.kinds import Outcome
from importer.runner.slicing import in_slices


def _rejected(ledger: Ledger, run_id: str, chunk: Chunk) -> pl.DataFrame:
    """The rows of a chunk's work that stand rejected, with their COLUMN and REASON."""
    at = pl.col(AT).cast(pl.Int64) + chunk.number * CHUNK
    why = at, pl.col("_column").alias(COLUMN), pl.col("_reason").alias(REASON)
    found = [unpack(data).select(why) for data in records.rejects_of(ledger, run_id, chunk.number)]
    return work_list(chunk).join(pl.concat(found), on=AT).sort(AT)


def _refused(ledger: Ledger, run_id: str) -> Iterator[tuple[Chunk, pl.DataFrame]]:
    """The chunks with rejected rows that are valid in themselves."""
    for chunk in chunks.retryable(ledger, run_id):
        if chunk.kind == "load" and chunk.counts.rejected:
            frame = _rejected(ledger, run_id, chunk)
            if frame[EXISTS].count():
                yield chunk, frame


def _load(ledger: Ledger, context: RunContext, chunk: Chunk, frame: pl.DataFrame) -> LoadChunk:
    again = replace(chunk, work=pack(frame.drop(COLUMN, REASON)))
    load = LoadChunk(context, again, context.rows(ledger), lambda _: chunk.coordinates)
    load.classifier.forced_rejects = frame.filter(FINAL).select(AT, COLUMN, REASON)
    return load


def _with_final(frame: pl.DataFrame, places: pl.Series) -> pl.DataFrame:
    return frame.with_columns(pl.col(FINAL) | pl.col(AT).is_in(places.implode()))


def _outdated(frames: list[pl.DataFrame]) -> pl.Series:
    """The AT of the refused rows whose key has a later row that was loaded."""
    rank, after = pl.col(RANK), pl.int_range(pl.len()).reverse()
    only_refused_follow = ~pl.col(MORE).last() & (rank + after == rank.last())
    found = (
        pl.concat(frame.select(AT, GROUP, RANK, MORE) for frame in frames)
        .drop_nulls(GROUP)
        .sort(AT)
    )
    return found.filter(~only_refused_follow.over(GROUP))[AT]


def _would_pass(
    ledger: Ledger, context: RunContext, chunk: Chunk, frame: pl.DataFrame
) -> pl.Series:
    load, passed = _load(ledger, context, chunk, frame), [frame[AT].clear()]

    def trial(start: int, stop: int) -> int:
        with ledger.db.savepoint(keep=False):
            size = load.write(ledger, start, stop, Counter()).size
        passed.append(load.result.filter(~REJECTED)[AT])
        return size

    in_slices(ledger, context.run, context.pace("retry"), chunk.number, range(load.size), trial)
    return pl.concat(passed)


def clash_with_own_key(ledger: Ledger, context: RunContext) -> int | None:
    """The line of a new row that was refused because its key exists. Only a trigger that rewrites
    keys can cause that, and the row that it clashed with is then one that the file lists.
    """
    if "insert" not in context.plan.table.triggers:
        return None
    for cause in records.causes(ledger, context.run.id):
        on_key = set((cause.column or "").split(",")) == set(context.plan.key)
        if on_key and re.search("(?i)duplicate|unique", cause.reason):
            return cause.line
    return None


def _has_deleted(ledger: Ledger, run_id: str) -> bool:
    """Whether any key that the file lacks has gone. A delete row takes effect in its own place."""
    return any(c.counts.deleted for c in chunks.of_run(ledger, run_id) if c.kind == "delete")


def mark_final(ledger: Ledger, context: RunContext) -> None:
    """Before the first delete. A row that could go in by now only came too early in the file."""
    if _has_deleted(ledger, context.run.id):
        return
    for chunk, frame in _refused(ledger, context.run.id):
        while len(passed := _would_pass(ledger, context, chunk, frame)):
            frame = _with_final(frame, passed)
        with owners.writing(ledger, context.run, chunk.number):
            chunks.set_work(ledger, context.run.id, chunk.number, pack(frame.drop(COLUMN, REASON)))


def is_due(ledger: Ledger, run_id: str) -> bool:
    return bool(_has_deleted(ledger, run_id) and next(_refused(ledger, run_id), None))


def run(ledger: Ledger, context: RunContext) -> None:
    """The rows in file order, then the deletes that they may have freed, and so on."""

    def changed() -> RowCounts:
        return chunks.counts(ledger, context.run.id)

    while is_due(ledger, context.run.id):
        before, left = changed(), list(_refused(ledger, context.run.id))
        outdated, refused = _outdated([frame for _, frame in left]), Counter[int]()
        for chunk, frame in left:
            _retry_rows(ledger, context, chunk, _with_final(frame, outdated), refused)
        for chunk in chunks.retryable(ledger, context.run.id) if changed() != before else ():
            if chunk.kind == "delete":
                _retry_deletes(ledger, context, chunk)
        if changed().deleted == before.deleted:
            break
    with owners.writing(ledger, context.run):
        chunks.drop_retryable(ledger, context.run.id)


def _retry_rows(
    ledger: Ledger, context: RunContext, chunk: Chunk, frame: pl.DataFrame, refused: Counter[int]
) -> None:
    load, groups = _load(ledger, context, chunk, frame), list[int]()

    def write(start: int, stop: int) -> int:
        outcome = load.write(ledger, start, stop, refused)
        groups[:] = outcome.refused
        if record_retry(ledger, context, chunk, outcome):
            _recount(ledger, context.run.id, chunk.number, load.result)
            loaded = load.result.filter(~REJECTED)[AT] % CHUNK
            _keep_rejects(
                ledger, context, chunk, ~pl.col(AT).is_in(loaded.cast(pl.UInt32).implode())
            )
        return outcome.size

    pace, rows, committed = context.pace("retry"), range(load.size), lambda: refused.update(groups)
    in_slices(ledger, context.run, pace, chunk.number, rows, write, committed=committed)


def _recount(ledger: Ledger, run_id: str, number: int, result: pl.DataFrame) -> None:
    """A key that was counted as unchanged becomes updated, once, when a retry changes its row."""
    groups = result.filter(pl.col(ACTION) == "update")[GROUP].drop_nulls()
    if groups.is_empty() or not (chunk := chunks.get(ledger, run_id, number)):
        return
    work, changed = work_list(chunk), pl.col(GROUP).is_in(groups.implode())
    if keys := work.filter(UNCHANGED, changed)[GROUP].n_unique():
        chunks.reduce(ledger, run_id, number, "unchanged", keys)
        chunks.reduce(ledger, run_id, number, "updated", -keys)
        chunks.set_work(
            ledger, run_id, number, pack(work.with_columns(pl.col(UNCHANGED) & ~changed))
        )


def _retry_deletes(ledger: Ledger, context: RunContext, chunk: Chunk) -> None:
    work = DeleteChunk(context, chunk, context.rows(ledger))

    def write(start: int, stop: int) -> int:
        record_retry(ledger, context, chunk, work.write(ledger, start, stop))
        return 0

    in_slices(
        ledger, context.run, context.pace("delete"), chunk.number, range(work.size), write, work.fit
    )


def _keep_rejects(ledger: Ledger, context: RunContext, chunk: Chunk, staying: pl.Expr) -> None:
    """Take the rows that have been loaded off the chunk's rejects."""
    stored = map(unpack, records.rejects_of(ledger, context.run.id, chunk.number))
    left = pl.concat(stored).filter(staying)
    records.replace_rejects(
        ledger, context.run.id, chunk.number, rejects.stored(chunk.number, left, context.plan)
    )


def record_retry(ledger: Ledger, context: RunContext, chunk: Chunk, outcome: Outcome) -> bool:
    """What a second try achieved becomes a chunk of its own, so that undo takes it back first."""
    run_id, gained = context.run.id, replace(outcome.counts, rejected=0, kept=0)
    if gained == RowCounts():
        return False
    column = "kept" if chunk.kind == "delete" else "rejected"
    chunks.reduce(ledger, run_id, chunk.number, column, gained.processed + gained.deleted)
    done = Chunk(
        number=chunks.next_number(ledger, run_id), kind="retry", state="done", counts=gained
    )
    chunks.add(ledger, run_id, [done])
    records.add_changes(ledger, run_id, done.number, outcome.changes)
    return True
