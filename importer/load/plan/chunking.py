"""Turning the diff into chunks, around those that a resumed run has done or begun."""

import polars as pl
from msgspec.structs import replace

from importer.ledger import Ledger, chunks, records
from importer.ledger.chunks import Chunk
from importer.ledger.stored import StoredCoordinates, encode
from importer.load.context import RunContext
from importer.load.frames import (
    AT,
    CHUNK,
    EARLIER,
    EXISTS,
    GROUP,
    MORE,
    RANK,
    STORED,
    counted,
    pack,
    unpack,
)
from importer.load.plan.scan import ScanResult
from importer.load.write import fold
from importer.load.write.read import work_list
from importer.model import RowCounts


def plan_chunks(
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
        chunk = Chunk(
            number=number, coordinates=encode(place, StoredCoordinates), counts=diff.counts[number]
        )
        chunk.weight = place.rows
        if diff.work is not None:
            chunk.weight = diff.weights.get(number, 0)
            chunk.work = diff.work.get(number)
            chunk.state = "pending" if chunk.work else "done"
        if earlier and chunk.work and context.plan.ordered and fold.is_needed(context.plan):
            chunk.work = _as_first_planned(chunk, chunks.get(ledger, context.run.id, number))
        if number in failed and chunk.state == "pending":
            chunk.state = failed[number]
        if number in finished or number in begun:
            was = finished.get(number) or chunks.get(ledger, context.run.id, number) or chunk
            if context.plan.key and (work := _repair(ledger, context, chunk, was)):
                more.append(
                    replace(chunk, kind="repair", state="pending", work=work, counts=RowCounts())
                )
            chunk = was if number in finished else _resumed(context, chunk, was)
        loads.append(chunk)
    more += [
        Chunk(number=0, kind="delete", weight=count, work=keys, counts=RowCounts())
        for count, keys in diff.absent
    ]
    first = max([len(loads) - 1, *finished]) + 1
    return loads + [replace(chunk, number=first + offset) for offset, chunk in enumerate(more)]


def _as_first_planned(fresh: Chunk, was: Chunk | None) -> bytes | None:
    """A repeated key is counted against the row that the table had before the run."""
    if not (was and was.work):
        return fresh.work
    first = work_list(was).drop_nulls(GROUP).select(AT, EXISTS, STORED)
    return pack(work_list(fresh).update(first, on=AT, include_nulls=True))


def _resumed(context: RunContext, fresh: Chunk, begun: Chunk) -> Chunk:
    """A chunk that has committed some slices, with the rest of its work as it stands now."""
    before, now = work_list(begun), work_list(fresh)
    rest = before[begun.position :]
    needed = now.join(rest, on=AT, how="semi", maintain_order="left")
    matching = rest.join(now, on=AT, how="anti")
    if context.plan.where:  # Only the chunk can tell the rows that match from those it skips.
        unsure = matching.with_columns(pl.lit(True).alias(EXISTS))
        needed, matching = pl.concat([needed, unsure]).sort(AT), matching.clear()
    mode, later = context.mode, int((matching[RANK] > 0).sum())
    counts = begun.counts + counted(
        (mode.untouched, matching.height - later), (mode.duplicate, later)
    )
    work = pack(pl.concat([before[: begun.position], needed]))
    return replace(begun, work=work, weight=needed.height, counts=counts)


def _repair(ledger: Ledger, context: RunContext, fresh: Chunk, was: Chunk) -> bytes | None:
    """The rows that a chunk is through with and that differ from the table again, rejects aside."""
    work = work_list(fresh).drop_nulls(EXISTS).filter(context.mode.winner)
    if was.begun:
        work = work.join(work_list(was)[was.position :], on=AT, how="anti", maintain_order="left")
    for data in records.rejects_of(ledger, context.run.id, fresh.number):
        work = work.filter(~(pl.col(AT) % CHUNK).is_in(unpack(data)[AT].cast(pl.Int64).implode()))
    return pack(work.drop(EARLIER, GROUP, RANK, MORE)) if work.height else None
