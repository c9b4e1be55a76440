"""An undo, as the runner sees it."""

from functools import partial

import polars as pl
from msgspec.structs import replace

from importer.ledger import Ledger, chunks, owners, records, transitions
from importer.ledger.chunks import Chunk
from importer.load.frames import REASON, pack
from importer.load.write.retry import record_retry
from importer.model import RowCounts, Status
from importer.runner.kinds import ChunkedKind, ChunkWriter, Outcome
from importer.runner.lease import Lease
from importer.runner.locks import retry_while_locked
from importer.runner.slicing import Pace
from importer.undo import side_effects
from importer.undo.created import remove_created
from importer.undo.plan import left_by, plan_undo
from importer.undo.revert import EDITED, GONE, UndoChunk, UndoContext


class Undo(ChunkedKind):
    context: UndoContext

    def plan(self, lease: Lease, ledger: Ledger) -> None:
        plan_undo(lease, ledger, self.run, self.spec)

    def open(self, ledger: Ledger) -> None:
        self.context = UndoContext.load(ledger, self.run, self.spec)

    def read(self, ledger: Ledger, chunk: Chunk) -> ChunkWriter:
        return UndoChunk(ledger, self.context, chunk)

    def pace(self, chunk: Chunk) -> Pace:
        return self.context.pace(chunk.kind)

    def finish(self, lease: Lease, ledger: Ledger) -> None:
        """A row's return may have waited for that of another, in a later slice."""
        if chunks.pending(ledger, self.run.id):
            return
        self.open(ledger)
        rejected = None
        while rejected != (rejected := chunks.counts(ledger, self.run.id).rejected):
            for number, left in left_by(ledger, self.run).items():
                keys = left.filter(~pl.col(REASON).is_in([EDITED, GONE]))
                if keys.height and (chunk := chunks.get(ledger, self.run.id, number)):
                    _retry(ledger, self.context, chunk, left)
        if records.created(ledger, undone := self.spec.undoes or ""):
            remove = partial(remove_created, ledger, self.run, undone, self.context.plan.table)
            retry_while_locked(ledger, self.run, remove)

    def conclude(
        self, ledger: Ledger, status: Status, why: str | None
    ) -> tuple[Status, str | None]:
        """An undo that restored nothing leaves the run as it was."""
        if status == "succeeded":
            undone, notes = self.spec.undoes or "", self.run.report.notes
            rows = chunks.counts(ledger, self.run.id)
            if rows.changed or not rows.rejected:
                transitions.mark_undone(ledger, undone)
            if overruled := side_effects.columns(ledger, self.run.id):
                notes.append(f"The database set {', '.join(overruled)} in restored rows itself.")
            if rows.rejected:
                notes.append(f"`importer undo {undone}` tries the rows that are left again.")
        return status, why


def _retry(ledger: Ledger, context: UndoContext, chunk: Chunk, keys: pl.DataFrame) -> None:
    work = UndoChunk(ledger, context, replace(chunk, work=pack(keys)))

    def write() -> None:
        with owners.writing(ledger, context.run, chunk.number, low_priority=True):
            outcomes = [work.write(ledger, rows.start, rows.stop) for rows in work.pieces]
            changes = [piece for outcome in outcomes for piece in outcome.changes]
            counts = sum((outcome.counts for outcome in outcomes), RowCounts())
            if record_retry(ledger, context, chunk, Outcome(counts, [], changes)):
                rejects = [piece for outcome in outcomes for piece in outcome.rejects]
                records.replace_rejects(ledger, context.run.id, chunk.number, rejects)

    retry_while_locked(ledger, context.run, write)
