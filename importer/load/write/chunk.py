"""One chunk of the source: read, type, classify, write, record."""

from collections import Counter
from collections.abc import Callable

import polars as pl

from importer.destinations import writer_of
from importer.destinations.rows import TableRows
from importer.errors import DatabaseError
from importer.ledger import Ledger, chunks
from importer.ledger.chunks import Chunk
from importer.ledger.stored import StoredCoordinates, decode
from importer.load.context import RunContext
from importer.load.frames import (
    AT,
    CHUNK,
    EXISTS,
    GROUP,
    LINE,
    REASON,
    REJECTED,
    UNCHANGED,
    has_repeats,
    pack,
)
from importer.load.spec import Coordinates
from importer.load.transform.cast import digest
from importer.load.write import changelog, duplicates, rejects
from importer.load.write.classify import Classifier
from importer.load.write.read import Reader, work_list
from importer.load.write.upsert import Upserter
from importer.model import RowCounts
from importer.runner.kinds import Outcome


class LoadChunk:
    """Its rows are read and typed on construction, outside any transaction."""

    def __init__(
        self, context: RunContext, chunk: Chunk, rows: TableRows, locate: Callable[[int], str]
    ) -> None:
        self.context, self.chunk, self.rows = context, chunk, rows
        self.reader, self.classifier = Reader(context, rows, locate), Classifier(context, rows)
        self.source = self.reader.read(work_list(chunk), chunk.coordinates)
        self.size = self.source.frame.height
        self.result = self.source.frame.clear()
        """The rows of the last slice, each with its ACTION."""
        planned = (
            decode(chunk.coordinates, StoredCoordinates, Coordinates).errors_digest
            if chunk.kind == "load"
            else 0
        )
        if digest(self.source.errors[AT] % CHUNK) != planned:
            raise DatabaseError(
                "A table that the run looks values up in has changed since its plan."
            )

    def fit(self, start: int, stop: int) -> int:
        return stop

    def write(
        self, ledger: Ledger, start: int, stop: int, refused: Counter[int] | None = None
    ) -> Outcome:
        frame, errors = self.source.slice(start, stop)
        if refused is None and has_repeats(frame):
            refused = chunks.refused_repeats(ledger, self.context.run.id)
        writer_of(self.rows).reserve(frame, ~pl.col(EXISTS))
        recorder = changelog.Recorder(self.context, self.rows, frame)
        upserter = Upserter(self.classifier, recorder)
        outcome = self.run(frame, errors, upserter.write, refused or Counter())
        outcome.changes = recorder.changes(self.result)
        if outcome.refused and self.context.plan.retries_refused:
            self._mark_unchanged(ledger)
        return outcome

    def _mark_unchanged(self, ledger: Ledger) -> None:
        run_id, number = self.context.run.id, self.chunk.number
        groups = self.result.filter(REJECTED, UNCHANGED)[GROUP]
        if len(groups) and (stored := chunks.get(ledger, run_id, number)):
            marked = pl.col(UNCHANGED) | pl.col(GROUP).is_in(groups.implode())
            chunks.set_work(ledger, run_id, number, pack(work_list(stored).with_columns(marked)))

    def run(
        self,
        frame: pl.DataFrame,
        errors: pl.DataFrame,
        apply: duplicates.Apply,
        refused: Counter[int],
    ) -> Outcome:
        """`apply` classifies a slice's valid rows and, unless the run is dry, writes them."""
        self.result, counts = duplicates.resolve(self.reader, apply(frame), apply, refused)
        counts.rejected += errors.height
        bad = self.result.filter(REJECTED)
        if self.chunk.kind == "repair":  # Its rows are counted already.
            if bad.height:
                raise DatabaseError(
                    f"The row of line {bad[LINE][0]} was changed while the run stood still, and"
                    f" cannot be put right: {bad[REASON][0]}."
                )
            return Outcome(RowCounts())
        rejected = rejects.collect(self.reader, self.source, errors.vstack(bad[errors.columns]))
        groups = bad[GROUP].drop_nulls().to_list()
        return Outcome(counts, rejected, [], groups, int(self.result.estimated_size()))
