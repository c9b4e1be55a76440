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
from importer.model import RowCounts
from importer.steps import recording
from importer.steps.apply import REJECTED
from importer.steps.deleting import Delete
from importer.steps.frames import AT, CHUNK, COLUMN, EXISTS, GROUP, MORE, RANK, REASON, pack, unpack
from importer.steps.loading import Job, Load, Outcome
from importer.steps.reverting import EDITED, GONE, Revert
from importer.steps.slicing import in_slices
from importer.steps.undo import left_by
from importer.steps.waiting import giving_way

FINAL = "\0final"
"""The row's rejection has nothing to do with the deletes, and stands."""


def _rejected(ledger: Ledger, run_id: str, chunk: Chunk) -> pl.DataFrame:
    """The rows of a chunk's work that stand rejected, with their COLUMN, REASON and FINAL."""
    work = unpack(chunk.work or b"")
    if FINAL not in work:
        work = work.with_columns(pl.lit(False).alias(FINAL))
    at = pl.col(AT).cast(pl.Int64) + chunk.number * CHUNK
    why = at, pl.col("_column").alias(COLUMN), pl.col("_reason").alias(REASON)
    found = [unpack(data).select(why) for data in records.rejects_of(ledger, run_id, chunk.number)]
    return work.join(pl.concat(found), on=AT).sort(AT)


def _refused(ledger: Ledger, run_id: str) -> Iterator[tuple[Chunk, pl.DataFrame]]:
    """The chunks with rejected rows that are valid in themselves."""
    for chunk in chunks.with_leftovers(ledger, run_id):
        if chunk.kind == "load" and chunk.counts.rejected:
            frame = _rejected(ledger, run_id, chunk)
            if frame[EXISTS].count():
                yield chunk, frame


def _load(ledger: Ledger, job: Job, chunk: Chunk, frame: pl.DataFrame) -> Load:
    again = replace(chunk, work=pack(frame.drop(COLUMN, REASON, FINAL)))
    load = Load(job, again, job.rows(ledger), lambda _: chunk.coordinates)
    load.applier.barred = frame.filter(FINAL).select(AT, COLUMN, REASON)
    return load


def _finalised(frame: pl.DataFrame, places: pl.Series) -> pl.DataFrame:
    return frame.with_columns(pl.col(FINAL) | pl.col(AT).is_in(places.implode()))


def _outdated(frames: list[pl.DataFrame]) -> pl.Series:
    """The AT of the refused rows whose key has a later row that was loaded."""
    repeated = [frame.select(AT, GROUP, RANK, MORE) for frame in frames if GROUP in frame]
    if not repeated:
        return pl.Series(dtype=pl.Int64)
    rank, after = pl.col(RANK), pl.int_range(pl.len()).reverse()
    only_refused_follow = ~pl.col(MORE).last() & (rank + after == rank.last())
    found = pl.concat(repeated).drop_nulls(GROUP).sort(AT)
    return found.filter(~only_refused_follow.over(GROUP))[AT]


def _would_pass(ledger: Ledger, job: Job, chunk: Chunk, frame: pl.DataFrame) -> pl.Series:
    load, passed = _load(ledger, job, chunk, frame), [frame[AT].clear()]

    def trial(start: int, stop: int) -> int:
        with ledger.db.savepoint(keep=False):
            size = load.write(ledger, start, stop, Counter()).size
        passed.append(load.result.filter(~REJECTED)[AT])
        return size

    in_slices(ledger, job.run, job.pace("retry"), chunk.number, range(load.size), trial)
    return pl.concat(passed)


def clash_with_own_key(ledger: Ledger, job: Job) -> int | None:
    """The line of a new row that was refused because its key exists. Only a trigger that rewrites
    keys can cause that, and the row that it clashed with is then one that the file lists.
    """
    if "insert" not in job.plan.table.triggers:
        return None
    for cause in records.causes(ledger, job.run.id):
        on_key = set((cause.column or "").split(",")) == set(job.plan.key)
        if on_key and re.search("(?i)duplicate|unique", cause.reason):
            return cause.line
    return None


def sift(ledger: Ledger, job: Job) -> None:
    """Before the first delete. A row that could go in by now only came too early in the file."""
    if chunks.totals(ledger, [job.run.id])[job.run.id][0].deleted:
        return
    for chunk, frame in _refused(ledger, job.run.id):
        while len(passed := _would_pass(ledger, job, chunk, frame)):
            frame = _finalised(frame, passed)
        with owners.writing(ledger, job.run, chunk.number):
            chunks.set_work(ledger, job.run.id, chunk.number, pack(frame.drop(COLUMN, REASON)))


def are_due(ledger: Ledger, run_id: str) -> bool:
    deleted = chunks.totals(ledger, [run_id])[run_id][0].deleted
    return bool(deleted and next(_refused(ledger, run_id), None))


def retry(ledger: Ledger, job: Job) -> None:
    """The rows in file order, then the deletes that they may have freed, and so on."""

    def changed() -> RowCounts:
        return chunks.totals(ledger, [job.run.id])[job.run.id][0]

    while are_due(ledger, job.run.id):
        before, left = changed(), list(_refused(ledger, job.run.id))
        outdated, refused = _outdated([frame for _, frame in left]), Counter[int]()
        for chunk, frame in left:
            _retry_rows(ledger, job, chunk, _finalised(frame, outdated), refused)
        for chunk in chunks.with_leftovers(ledger, job.run.id) if changed() != before else ():
            if chunk.kind == "delete":
                _retry_deletes(ledger, job, chunk)
        if changed().deleted == before.deleted:
            break
    with owners.writing(ledger, job.run):
        chunks.drop_leftovers(ledger, job.run.id)


def _retry_rows(
    ledger: Ledger, job: Job, chunk: Chunk, frame: pl.DataFrame, refused: Counter[int]
) -> None:
    load, groups = _load(ledger, job, chunk, frame), list[int]()

    def write(start: int, stop: int) -> int:
        outcome = load.write(ledger, start, stop, refused)
        groups[:] = outcome.refused
        if _record(ledger, job, chunk, outcome):
            loaded = load.result.filter(~REJECTED)[AT] % CHUNK
            _strike(ledger, job, chunk, ~pl.col(AT).is_in(loaded.cast(pl.UInt32).implode()))
        return outcome.size

    pace, rows = job.pace("retry"), range(load.size)
    in_slices(
        ledger, job.run, pace, chunk.number, rows, write, committed=lambda: refused.update(groups)
    )


def _retry_deletes(ledger: Ledger, job: Job, chunk: Chunk) -> None:
    work = Delete(job, chunk, job.rows(ledger))

    def write(start: int, stop: int) -> int:
        _record(ledger, job, chunk, work.write(ledger, start, stop))
        return 0

    in_slices(ledger, job.run, job.pace("delete"), chunk.number, range(work.size), write, work.fit)


def retry_undo(ledger: Ledger, job: Job) -> None:
    """A row's return may have waited for that of another, in a later slice."""
    rejected = None
    while rejected != (rejected := chunks.totals(ledger, [job.run.id])[job.run.id][0].rejected):
        for number, left in left_by(ledger, job.run).items():
            keys = left.filter(~pl.col(REASON).is_in([EDITED, GONE]))
            if keys.height and (chunk := chunks.get(ledger, job.run.id, number)):
                _retry_reverts(ledger, job, chunk, left)


def _retry_reverts(ledger: Ledger, job: Job, chunk: Chunk, keys: pl.DataFrame) -> None:
    work = Revert(ledger, job, replace(chunk, work=pack(keys)))

    def write() -> None:
        with owners.writing(ledger, job.run, chunk.number, yielding=True):
            outcomes = [work.write(ledger, rows.start, rows.stop) for rows in work.pieces]
            changes = [piece for outcome in outcomes for piece in outcome.changes]
            counts = sum((outcome.counts for outcome in outcomes), RowCounts())
            if _record(ledger, job, chunk, Outcome(counts, [], changes)):
                rejects = [piece for outcome in outcomes for piece in outcome.rejects]
                records.replace_rejects(ledger, job.run.id, chunk.number, rejects)

    giving_way(ledger, job.run, write)


def _strike(ledger: Ledger, job: Job, chunk: Chunk, staying: pl.Expr) -> None:
    """Take the rows that have been loaded off the chunk's rejects."""
    stored = map(unpack, records.rejects_of(ledger, job.run.id, chunk.number))
    left = pl.concat(stored).filter(staying)
    records.replace_rejects(
        ledger, job.run.id, chunk.number, recording.stored(chunk.number, left, job.plan)
    )


def _record(ledger: Ledger, job: Job, chunk: Chunk, outcome: Outcome) -> bool:
    """What a second try achieved becomes a chunk of its own, so that undo takes it back first."""
    run_id, gained = job.run.id, replace(outcome.counts, rejected=0, kept=0)
    if gained == RowCounts():
        return False
    column = "kept" if chunk.kind == "delete" else "rejected"
    chunks.reduce(ledger, run_id, chunk.number, column, gained.settled + gained.deleted)
    done = Chunk(
        number=chunks.next_number(ledger, run_id), kind="retry", state="done", counts=gained
    )
    chunks.add(ledger, run_id, [done])
    records.add_changes(ledger, run_id, done.number, outcome.changes)
    return True
