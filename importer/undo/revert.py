"""A chunk of an undo: one chunk's recorded changes, taken back where they still stand."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import polars as pl
from msgspec.structs import replace

from importer.columns import canonical
from importer.destinations import writer_of
from importer.destinations.rows import INDEX, INSIDE, numbered
from importer.ledger import Ledger, records, runs
from importer.ledger.chunks import Chunk
from importer.ledger.records import Rejects
from importer.load.context import RunContext
from importer.load.frames import (
    AT,
    LINE,
    ORIGIN,
    REASON,
    any_differs,
    conform,
    counted,
    differs,
    old,
    unpack,
)
from importer.load.versions import VersionWriter
from importer.load.write import cascades, changelog, rejects
from importer.load.write.delete import bisect, delete
from importer.model import RowCounts
from importer.runner.kinds import Outcome
from importer.undo import side_effects
from importer.undo.versions import VersionReverter

OPPOSITE = {"insert": "delete", "update": "update", "delete": "insert"}
EDITED = "the row was kept, because it has been changed since the run"
GONE = "the row has been deleted since the run"


@dataclass
class UndoContext(RunContext):
    database_values: side_effects.DatabaseValues | None = None
    """The first chunk works them out."""


@dataclass
class Step:
    """Rows with the values to write in `names`, and the table's present ones as their `old`."""

    action: str
    frame: pl.DataFrame
    names: list[str]


def _read(ledger: Ledger, run_id: str, number: int, piece: int) -> tuple[str, pl.DataFrame]:
    action, data = records.piece(ledger, run_id, number, piece)
    return action, conform(unpack(data), ORIGIN).reverse()


def _by_reason(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows without a REASON, and those with one. A filter would copy long values."""
    if not frame[REASON].count():
        return frame, frame.clear()
    return frame.filter(pl.col(REASON).is_null()), frame.drop_nulls(REASON)


class UndoChunk:
    def __init__(self, ledger: Ledger, context: UndoContext, chunk: Chunk) -> None:
        assert context.spec.undoes
        self.context, self.number, self.plan = context, chunk.number, context.plan
        self.rows = replace(self.plan, scope={}).rows(ledger.db, self.plan.table)
        self.rows.verbatim = not self.plan.period  # A run's moment must keep its one spelling.
        self.versions = None
        if self.plan.period:
            writer = VersionWriter(self.rows, self.plan)
            self.versions = VersionReverter(writer, context.spec.options.cascade)
        self.written = *self.plan.updated, self.plan.soft_delete
        self.source = context.spec.undoes, int(chunk.coordinates)
        self.left = unpack(chunk.work) if chunk.work else None
        """The keys to take back, where an earlier try has dealt with the others."""
        self.pieces: dict[range, int] = {}
        """Where each piece of the record lies in the work, which runs backwards."""
        self.size = 0
        for piece, rows in reversed(records.pieces(ledger, *self.source).items()):
            self.pieces[range(self.size, self.size + rows)] = piece
            self.size += rows
        self._piece = lru_cache(1)(partial(_read, ledger, *self.source))
        if context.database_values is None and side_effects.possible(context.plan.table):
            undone = runs.get(ledger, context.spec.undoes)
            context.database_values = side_effects.DatabaseValues(
                undone, context.plan.table, context.plan.key
            )
        self.simulated: Sequence[pl.DataFrame] = ()
        """In a dry run: the `old` values that the chunks before would have restored, by key."""
        self.counts = RowCounts()
        self.kept: list[pl.DataFrame] = []

    def fit(self, start: int, stop: int) -> int:
        """A slice stays within one piece, which bounds its bytes."""
        return min(stop, next(rows.stop for rows in self.pieces if start in rows))

    def _keep(self, frame: pl.DataFrame, reason: pl.Expr) -> None:
        keys = [pl.col(name).alias(str(position)) for position, name in enumerate(self.plan.key)]
        kept = frame.with_columns(_line=pl.col(LINE).fill_null(0), _reason=reason)
        self.kept.append(kept.select("_line", "_reason", *keys))
        self.counts.rejected += frame.height

    def _edited(self, frame: pl.DataFrame, names: Sequence[str]) -> pl.Series:
        edited = pl.repeat(False, frame.height, eager=True)
        for name in names:
            other = frame.select(differs(self.plan.table, name)).to_series()
            if self.context.database_values and other.any():
                other &= ~self.context.database_values.contain(frame, name)
            edited |= other
        return edited

    def _step(self, action: str, record: pl.DataFrame, lock: bool) -> Step:
        plan, table = self.plan, self.plan.table
        columns = [column.name for column in table.columns if not column.computed]
        if action == "insert":  # The columns that the run did not fill had their defaults.
            record = record.with_columns(
                pl.lit(
                    canonical(pl.Series([c.constant], dtype=pl.String), c.type)[0], pl.String
                ).alias(c.name)
                for c in table.columns
                if c.name not in record.columns and not (c.generated or c.computed)
                if not c.has_default or (c.constant is not None and not c.parsed)
            )
        wrote = [name for name in columns if name in record.columns and name not in plan.key]
        before = record.select(pl.col(old(n)).alias(n) for n in columns if old(n) in record.columns)
        whole = action != "update" or self.context.database_values or self.versions
        names = table.names if whole else wrote
        now = self.rows.fetch(record, names, lock).rename({name: old(name) for name in names})
        given = record.select(*plan.key, *wrote, LINE)
        frame = numbered(given).join(now, on=INDEX, how="left", maintain_order="left")
        for restored in self.simulated:
            frame = frame.update(restored, on=plan.key, include_nulls=True)
        there = frame[INSIDE].is_not_null()
        stands = ~there
        if action != "delete":
            side = [name for name in wrote if action == "update" and name not in self.written]
            stands = there & ~self._edited(frame, [name for name in wrote if name not in side])
            # What a trigger changed goes back too, unless someone has changed it since.
            before = before.with_columns(
                frame[old(name)].zip_with(self._edited(frame, [name]), before[name]).alias(name)
                for name in side
                if name in before
            )
        frame, back = frame.with_columns(before.get_columns()), ~there
        if action != "insert":
            back = there & ~frame.select(any_differs(table, before.columns)).to_series()
        reason = pl.when(pl.col(INSIDE).is_null()).then(pl.lit(GONE)).otherwise(pl.lit(EDITED))
        if self.versions:
            untouched, reason = ~self.versions.superseded(frame), pl.lit(EDITED)
            stands &= untouched & ~self.versions.edited(
                OPPOSITE[action], frame, bool(self.simulated)
            )
            back &= untouched
        self.counts.unchanged += int(back.sum())
        self._keep(frame.filter(~back & ~stands), reason)
        return Step(OPPOSITE[action], frame.filter(stands & ~back), before.columns)

    def examine(self, ledger: Ledger, start: int, stop: int, lock: bool = False) -> Step:
        """Begin a slice."""
        self.counts, self.kept = RowCounts(), []
        if self.context.database_values:
            self.context.database_values.refresh(ledger)
        rows = next(rows for rows in self.pieces if start in rows)
        action, record = self._piece(self.pieces[rows])
        record = record[start - rows.start : stop - rows.start]
        if self.left is not None:
            record = record.join(self.left, on=self.plan.key, how="semi", maintain_order="left")
        return self._step(action, record, lock) if record.height else Step(action, record, [])

    def rejects(self) -> list[Rejects]:
        if not self.counts.rejected:
            return []
        nothing = pl.lit(None, pl.String)
        kept = pl.concat(self.kept).with_columns(_column=nothing, _surplus=nothing)
        cells = [str(position) for position in range(len(self.plan.key))]
        kept = kept.select(
            pl.col("_line").alias(AT), "_line", "_column", "_reason", *cells, "_surplus"
        ).sort(AT)
        keys = kept.select(pl.concat_str(cells, separator=",")).to_series()
        return rejects.packed(self.number, kept, self.plan, keys)

    def _insert(self, frame: pl.DataFrame, names: list[str]) -> int:
        rows = self.rows
        if not rows.table.triggers:
            return writer_of(rows).insert(frame.select(names))
        ways = pl.repeat("insert", frame.height, eager=True)
        return frame.height - len(writer_of(rows).write_each(frame, ways, names, []))

    def _try(self, step: Step) -> pl.DataFrame:
        frame = step.frame.drop(REASON, strict=False)
        if not self.versions or not (reopens := self.versions.reopens(step.action, frame)).any():
            return self._restore(step, frame)
        tried = self.versions.reopen(step.action, frame.filter(reopens))
        return tried if reopens.all() else tried.vstack(self._restore(step, frame.filter(~reopens)))

    def _restore(self, step: Step, frame: pl.DataFrame) -> pl.DataFrame:
        rows, writer = self.rows, self.context.writer(self.rows)
        if step.action == "delete":
            return delete(writer_of(rows), frame, self.context.spec.options.cascade)
        if step.action == "update":
            frame = frame.hstack([cascades.blanked(rows, frame, step.names, lock=True)])
            free, held = _by_reason(frame)
            tried = bisect(rows, free, lambda some: writer.update(some, step.names))
            return tried.vstack(held)
        writer_of(rows).reserve(frame)
        return bisect(rows, frame, lambda some: self._insert(some, step.names))

    def _record(self, step: Step, frame: pl.DataFrame) -> Sequence[records.Changes]:
        held = [column.name for column in self.plan.table.columns if not column.computed]
        extra = [] if step.action == "delete" else side_effects.noted(self.rows, frame, step.names)
        before = {"insert": [], "update": step.names, "delete": held}[step.action]
        frame, names = frame.with_columns(extra), [column.name for column in extra]
        return changelog.changes(step.action, frame, self.plan, step.names, before, names)

    def write(self, ledger: Ledger, start: int, stop: int) -> Outcome:
        step = self.examine(ledger, start, stop, lock=True)
        size, changes = int(step.frame.estimated_size()), list[records.Changes]()
        while step.frame.height:  # One row's return may have to wait for another's.
            done, step.frame = _by_reason(self._try(step))
            changes += self._record(step, done)
            self.counts += counted((step.action, done.height))
            if done.is_empty():
                self._keep(step.frame, pl.col(REASON))
                break
        return Outcome(self.counts, self.rejects(), changes, size=size)
