"""A second try at what the database refused, once a sync has deleted rows.

A renamed product may keep its barcode, which the old row holds until it is deleted. Deleting first
would be simpler, but a run must delete nothing until all its rows have been through.
"""

from collections import Counter
from collections.abc import Iterator

import polars as pl
from msgspec.structs import replace

from importer.ledger import Ledger, chunks, owners, records
from importer.ledger.chunks import Chunk
from importer.model import RowCounts
from importer.steps.apply import REJECTED
from importer.steps.deleting import Delete
from importer.steps.frames import AT, COLUMN, GROUP, MORE, RANK, REASON, pack, unpack
from importer.steps.lease import Lease
from importer.steps.loading import Job, Load, Outcome

FINAL = "\0final"
"""The row's rejection has nothing to do with the deletes, and stands."""


def _frames(ledger: Ledger, run_id: str) -> Iterator[tuple[Chunk, pl.DataFrame]]:
    for chunk in chunks.with_leftovers(ledger, run_id):
        if chunk.kind == "load":
            frame = unpack(chunk.work or b"")
            yield chunk, frame if FINAL in frame else frame.with_columns(pl.lit(False).alias(FINAL))


def _load(ledger: Ledger, job: Job, chunk: Chunk, frame: pl.DataFrame) -> Load:
    again = replace(chunk, work=pack(frame.drop(COLUMN, REASON, FINAL)), counts=RowCounts())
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


def sift(lease: Lease, ledger: Ledger, job: Job) -> None:
    """Before the first delete. A row that could go in by now only came too early in the file."""
    if chunks.totals(ledger, [job.run.id])[job.run.id][0].deleted:
        return
    for chunk, frame in _frames(ledger, job.run.id):
        while True:
            lease.check()
            load = _load(ledger, job, chunk, frame)
            with owners.writing(ledger, job.run, chunk.number):
                with ledger.db.savepoint(keep=False):
                    load.write(ledger, Counter())
                passed = load.result.filter(~REJECTED)[AT]
                frame = _finalised(frame, passed)
                chunks.amend(ledger, job.run.id, chunk.number, chunk.counts, pack(frame))
            if passed.is_empty():
                break


def are_due(ledger: Ledger, run_id: str) -> bool:
    deleted = chunks.totals(ledger, [run_id])[run_id][0].deleted
    return bool(deleted and any(c.kind == "load" for c in chunks.with_leftovers(ledger, run_id)))


def retry(lease: Lease, ledger: Ledger, job: Job) -> None:
    """The rows in file order, then the deletes that they may have freed, and so on."""
    again = are_due(ledger, job.run.id)
    while again and _retry_rows(lease, ledger, job):
        again = False
        for chunk in (c for c in chunks.with_leftovers(ledger, job.run.id) if c.kind == "delete"):
            lease.check()
            with owners.writing(ledger, job.run, chunk.number):
                outcome = Delete(job, chunk, job.rows(ledger)).write(ledger)
                again |= _record(ledger, job, chunk, outcome)
    with owners.writing(ledger, job.run):
        chunks.drop_leftovers(ledger, job.run.id)


def _retry_rows(lease: Lease, ledger: Ledger, job: Job) -> bool:
    left, refused, achieved = list(_frames(ledger, job.run.id)), Counter[int](), False
    outdated = _outdated([frame for _, frame in left])
    for chunk, frame in left:
        lease.check()
        load = _load(ledger, job, chunk, _finalised(frame, outdated))
        with owners.writing(ledger, job.run, chunk.number):
            outcome = load.write(ledger, refused)
            if outcome.leftover:
                marked = unpack(outcome.leftover).join(frame.select(AT, FINAL), on=AT).sort(AT)
                outcome.leftover = pack(marked)
            achieved |= _record(ledger, job, chunk, outcome)
        refused.update(outcome.refused)
    return achieved


def _record(ledger: Ledger, job: Job, chunk: Chunk, outcome: Outcome) -> bool:
    """What a second try achieved becomes a chunk of its own, so that undo takes it back first."""
    run_id, gained = job.run.id, replace(outcome.counts, rejected=0, kept=0)
    if gained == RowCounts():
        return False
    chunks.amend(ledger, run_id, chunk.number, outcome.counts, outcome.leftover)
    records.replace_rejects(ledger, run_id, chunk.number, outcome.rejects)
    done = Chunk(
        number=chunks.next_number(ledger, run_id), kind="retry", state="done", counts=gained
    )
    chunks.add(ledger, run_id, [done])
    records.add_changes(ledger, run_id, done.number, outcome.changes)
    return True
