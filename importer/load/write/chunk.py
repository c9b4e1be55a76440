"""One chunk of the source: read, type, classify, write, record."""

from collections import Counter
from collections.abc import Callable
from contextlib import closing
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
from importer.load.write import fold, rejects, row_rules
from importer.load.write.parents import Levels
from importer.load.write.pending import Foreseen, PendingClassifier
from importer.load.write.read import Reader, work_list
from importer.load.write.writers import DryWriter, SliceWriter, TableWriter
from importer.model import RowCounts
from importer.runner.kinds import Outcome


class LoadChunk:
    """Its rows are read and typed on construction, outside any transaction."""

    def __init__(
        self, context: RunContext, chunk: Chunk, rows: TableRows, locate: Callable[[int], str]
    ) -> None:
        self.context, self.chunk, self.rows = context, chunk, rows
        self.reader, self.classifier = (
            Reader(context, rows, locate),
            PendingClassifier(context, rows),
        )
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

    def dry_writer(self, foreseen: Foreseen) -> DryWriter:
        plan = self.context.plan
        # The planner has not seen the rows outside the scope, and one of them may have the key.
        trust = set(plan.scope) <= set(plan.key) and not has_repeats(self.source.frame)
        classify = partial(self.classifier.classify, trust=trust)
        return DryWriter(self.reader, classify, self.classifier, foreseen)

    def write(
        self, ledger: Ledger, start: int, stop: int, refused: Counter[int] | None = None
    ) -> Outcome:
        """Only a second try at refused rows gives its own `refused`."""
        frame, retrying = self.source.slice(start, stop)[0], refused is not None
        if refused is None and has_repeats(frame):
            refused = chunks.refused_repeats(ledger, self.context.run.id)
        self.context.writer(self.rows).reserve(frame, ~pl.col(EXISTS) & ~pl.col(DELETING))
        writer = TableWriter(ledger, self.reader, self.classifier)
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

    def _apply(
        self, frame: pl.DataFrame, writer: SliceWriter, refused: Counter[int], retrying: bool
    ) -> tuple[pl.DataFrame, RowCounts, list[int]]:
        """The rows with their ACTION, their counts, and what later rows must know as `refused`."""
        plan = self.context.plan
        if fold.is_needed(plan):
            result = row_rules.RuleApplier(self.classifier, writer).apply(frame)
            return result, *row_rules.count(plan, result, refused, retrying)
        result, counts = writer.write(frame, refused)
        return result, counts, result.filter(REJECTED)[GROUP].drop_nulls().to_list()

    def run(
        self,
        start: int,
        stop: int,
        writer: SliceWriter,
        refused: Counter[int],
        retrying: bool = False,
    ) -> Outcome:
        frame, errors = self.source.slice(start, stop)
        levels, counts = Levels(self.classifier, writer.foreseen), RowCounts()
        results, groups = [], list[int]()
        with closing(levels.of(frame)) as each:
            for level in each:
                earlier = refused + Counter(groups) if groups else refused
                result, more, unapplied = self._apply(level, writer, earlier, retrying)
                levels.note(result)
                results.append(result)
                counts, groups = counts + more, groups + unapplied
        self.result = results[0]
        if len(results) > 1:
            self.result = pl.concat(results, how="diagonal").sort(AT)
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
