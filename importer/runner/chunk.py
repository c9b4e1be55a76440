"""The chunk job: read, then write the rows and their record in one transaction."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import cast

from msgspec.structs import replace

from importer import signals
from importer.ledger import Ledger, Store, chunks, records
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run
from importer.runner import kinds
from importer.runner.kinds import ChunkedKind, ChunkWriter
from importer.runner.lease import HaltedError
from importer.runner.slicing import in_slices

Gate = Callable[[], AbstractContextManager[object]]
"""Lets an executor hold a chunk back, once it is read, until it may write."""


def open_run(ledger: Ledger, run: Run) -> ChunkedKind:
    kind = cast(ChunkedKind, kinds.of(ledger, run))
    kind.open(ledger)
    return kind


def run_chunk(store: Store, kind: ChunkedKind, number: int, gate: Gate = nullcontext) -> None:
    with store.session() as ledger:
        apply(ledger, kind, number, gate)


def apply(ledger: Ledger, kind: ChunkedKind, number: int, gate: Gate = nullcontext) -> None:
    """Apply a chunk, unless it is done or its run has stopped. Safe to call any number of times."""
    signals.emit("chunk.starting", number)
    chunk = chunks.get(ledger, kind.run.id, number)
    if chunk and chunk.state == "pending":
        writer = kind.read(ledger, chunk)
        with gate(), suppress(HaltedError):
            _write(ledger, kind, chunk, writer)


def _write(ledger: Ledger, kind: ChunkedKind, chunk: Chunk, writer: ChunkWriter) -> None:
    run, number, after = kind.run, chunk.number, chunk

    def write(start: int, stop: int) -> int:
        nonlocal after
        outcome = writer.write(ledger, start, stop)
        records.add_rejects(ledger, run.id, number, outcome.rejects)
        records.add_changes(ledger, run.id, number, outcome.changes, first=not start)
        counts, refused = chunk.counts + outcome.counts, chunk.refused + outcome.refused
        after = replace(chunk, position=stop, counts=counts, refused=refused)
        if stop == writer.size:
            work = chunk.work if kind.keeps_work(counts) else None
            after = replace(after, state="done", work=work)
        chunks.advance(ledger, run.id, number, chunk, after)
        if outcome.rejects:
            kind.check_rejects(ledger)
        return outcome.size

    def committed() -> None:
        nonlocal chunk
        chunk = after

    left = range(chunk.position, writer.size)
    in_slices(ledger, run, kind.pace(chunk), number, left, write, writer.fit, committed)
