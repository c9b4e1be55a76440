"""One chunk of the source: read, type, classify, write, record."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import polars as pl

from importer.destinations.rows import TableRows
from importer.errors import DatabaseError
from importer.ledger import Ledger, chunks
from importer.ledger.chunks import Chunk
from importer.ledger.stored import StoredCoordinates, decode
from importer.load.context import RunContext
from importer.load.frames import (
    AT,
    CHUNK,
    DELETING,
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
from importer.load.write import duplicates, fold, rejects, row_rules
from importer.load.write.changelog import Recorder
from importer.load.write.classify import Classifier
from importer.load.write.read import Reader, work_list
from importer.load.write.upsert import Upserter
from importer.load.write.writers import DryWriter, SliceWriter, TableWriter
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

    def _apply(self, recorder: Recorder | None = None) -> duplicates.Apply:
        """What gives rows their ACTION and, given a recorder, writes them."""
        plan, classify = self.context.plan, self.classifier.classify
        # The planner has not seen the rows outside the scope, and one of them may have the key.
        trust = set(plan.scope) <= set(plan.key) and not has_repeats(self.source.frame)
        if recorder is None:
            return partial(classify, trust=trust)
        return Upserter(self.classifier, recorder).write

    def dry_writer(self) -> DryWriter:
        return DryWriter(self.reader, self._apply(), self.classifier)

    def write(
        self, ledger: Ledger, start: int, stop: int, refused: Counter[int] | None = None
    ) -> Outcome:
        """Only a second try at refused rows gives its own `refused`."""
        frame, retrying = self.source.slice(start, stop)[0], refused is not None
        if refused is None and has_repeats(frame):
            refused = chunks.refused_repeats(ledger, self.context.run.id)
        self.context.writer(self.rows).reserve(frame, ~pl.col(EXISTS) & ~pl.col(DELETING))
        writer = TableWriter(self.reader, self._apply)
        outcome = self.run(start, stop, writer, refused or Counter(), retrying)
        outcome.changes = writer.changes
        if (
            outcome.refused
            and self.context.plan.retries_refused
            and not fold.is_needed(self.context.plan)
        ):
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
        start: int,
        stop: int,
        writer: SliceWriter,
        refused: Counter[int],
        retrying: bool = False,
    ) -> Outcome:
        plan, (frame, errors) = self.context.plan, self.source.slice(start, stop)
        if fold.is_needed(plan):
            self.result = row_rules.RuleApplier(self.classifier, writer).apply(frame)
            counts, groups = row_rules.count(plan, self.result, refused, retrying)
        else:
            self.result, counts = writer.write(frame, refused)
            groups = self.result.filter(REJECTED)[GROUP].drop_nulls().to_list()
        counts.skipped += stop - start - frame.height - errors.height
        counts.rejected += errors.height
        bad = self.result.filter(REJECTED)
        if self.chunk.kind == "repair":  # Its rows are counted already.
            if bad.height:
                raise DatabaseError(
                    f"The row of line {bad[LINE][0]} was changed while the run stood still, and"
                    f" cannot be put right: {bad[REASON][0]}."
                )
            return Outcome(RowCounts(deleted=counts.deleted))
        rejected = rejects.collect(self.reader, self.source, errors.vstack(bad[errors.columns]))
        return Outcome(counts, rejected, [], groups, int(self.result.estimated_size()))
