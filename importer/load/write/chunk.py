"""One chunk of the source, from its coordinates to its outcome."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from importer import formats
from importer.destinations.rows import ADDRESS, INDEX, Rows
from importer.errors import DatabaseError
from importer.ledger import Ledger, chunks
from importer.ledger.chunks import Chunk
from importer.ledger.records import Changes, Rejects
from importer.load.context import RunContext
from importer.load.frames import (
    ACTION,
    AT,
    CHUNK,
    COLUMN,
    EARLIER,
    EXISTS,
    GROUP,
    LACKS,
    LINE,
    MORE,
    PART,
    RANK,
    REASON,
    all_new,
    differing,
    old,
    places,
    unpack,
)
from importer.load.spec import Coordinates
from importer.load.transform import rekeying
from importer.load.transform.cast import Typed, digest, typed
from importer.load.write import changelog
from importer.load.write.duplicates import net_of_repeats
from importer.load.write.upsert import REJECTED, Upserter
from importer.model import RowCounts
from importer.runner.kinds import Outcome
from importer.settings.values import load

Apply = Callable[[pl.DataFrame], pl.DataFrame]
MOST_EARLIER = 16_384


@dataclass
class ReadRows:
    """Some of a chunk's rows."""

    batch: formats.Batch
    rows: pl.Series
    """The place of each within the chunk, rising."""
    typed: Typed
    frame: pl.DataFrame

    @property
    def faults(self) -> pl.DataFrame:
        found = self.typed.faults
        return found.select("column", "reason", row=self.rows[found["row"]])


class LoadChunk:
    """Reading happens on construction, outside any transaction. `locate` finds another chunk."""

    def __init__(
        self, context: RunContext, chunk: Chunk, rows: Rows, locate: Callable[[int], str]
    ) -> None:
        self.context, self.chunk, self.rows, self.locate = context, chunk, rows, locate
        self.upserter = Upserter(context.plan, rows, context.spec.options.pad_short_rows)
        work = unpack(chunk.work) if chunk.work else None
        # A repair has a number of its own, but its rows keep their place.
        self.number = (
            int(work[AT][0]) // CHUNK if work is not None and work.height else chunk.number
        )
        self.reading = self._read(self.number, chunk.coordinates, work)
        frame, faults = self.reading.frame, self.reading.faults
        foreseen = load(chunk.coordinates, Coordinates).faults if chunk.kind == "load" else 0
        if digest(faults["row"]) != foreseen:
            raise DatabaseError(
                "A table that the run looks values up in has changed since its plan."
            )
        self.size = frame.height
        self.whole = frame.hstack(
            (all_new(self.number, self.size) if work is None else work).drop(AT)
        )
        self.frame, self.faults, self.result = self.whole.clear(), faults, self.whole.clear()

    def fit(self, start: int, stop: int) -> int:
        return stop

    def select(self, start: int, stop: int) -> None:
        """Make these rows of the work the `frame`, and those that are bad the `faults`."""
        found = self.reading.typed.faults["row"]
        self.faults = self.reading.faults.filter(found.is_between(start, stop, "left"))
        self.frame = self.whole[start:stop]
        if self.faults.height:
            self.frame = self.frame.filter(self.reading.typed.valid[start:stop])

    def _read(self, number: int, where: str, wanted: pl.DataFrame | None) -> ReadRows:
        """The rows that are `wanted` by their AT, which rises, or else all."""
        coordinates = load(where, Coordinates)
        size = sum(span.rows for span in coordinates.spans)
        at = places(number, size) if wanted is None else wanted[AT]
        rows = (at % CHUNK).cast(pl.UInt32)
        batch = self.context.read(coordinates, rows if len(rows) < size else None)
        read = typed(batch, self.context.plan, self.rows, coordinates.clean)
        rekeying.as_stored(read, self.context.plan, self.rows)
        frame = read.values.hstack([at, batch.lines.alias(LINE), batch.parts.alias(PART)])
        if read.short.height:
            lacks = read.short.with_columns(at[read.short["row"]]).group_by(AT)
            named = lacks.agg(pl.col("column").alias(LACKS))
            frame = frame.join(named, on=AT, how="left", maintain_order="left")
        return ReadRows(batch, rows, read, frame)

    def _earlier(self, refused: pl.DataFrame, count: int) -> pl.DataFrame:
        """For each refused row, so many of the rows before it with the same key, as one GROUP."""
        earlier = pl.col(EARLIER).list.tail(count).alias(AT)
        wanted = refused.select(earlier, pl.col(AT).alias(GROUP), EXISTS, ADDRESS).explode(AT)
        wanted = wanted.sort(AT).with_columns(
            pl.int_range(pl.len(), dtype=pl.UInt32).over(GROUP).alias(RANK),
            pl.lit(False).alias(MORE),
        )
        frames = []
        for (number,), some in wanted.group_by(pl.col(AT) // CHUNK, maintain_order=True):
            frame = self._read(number, self.locate(number), some).frame
            frames.append(frame.hstack(some.drop(AT)))
        return pl.concat(frames, how="diagonal")

    def _fall_back(self, result: pl.DataFrame, apply: Apply) -> Iterator[pl.DataFrame]:
        """Where a key's last row was refused, apply those before it: one, then ever more."""
        refused, count = result.filter(REJECTED), 1
        while (refused := refused.filter(pl.col(EARLIER).list.len() > 0)).height:
            tried = apply(self._earlier(refused, count))
            yield tried
            rest = pl.col(EARLIER).list.head(
                (pl.col(EARLIER).list.len().cast(pl.Int64) - count).clip(0)
            )
            loaded = pl.col(AT).is_in(tried.filter(~REJECTED)[GROUP].implode())
            refused, count = (
                refused.filter(~loaded).with_columns(rest),
                min(4 * count, MOST_EARLIER),
            )

    def run(self, apply: Apply, refused: Counter[int]) -> Outcome:
        """Put the selected rows through `apply`."""
        plan, first = self.context.plan, apply(self.frame)
        self.result, counted = net_of_repeats(first, plan, refused)
        counts = RowCounts()
        for tried in self._fall_back(first, apply) if EARLIER in self.frame.columns else ():
            counts.superseded -= tried.height
            netted, more = net_of_repeats(tried, plan, Counter())
            self.result = pl.concat([self.result, netted.drop(GROUP)], how="diagonal")
            counted = pl.concat([counted, more])
        tally = Counter(dict(counted.value_counts().iter_rows()))
        counts += RowCounts(
            inserted=tally["insert"],
            updated=tally["update"],
            unchanged=tally["unchanged"],
            superseded=tally["superseded"],
            rejected=tally["rejected"] + self.faults.height,
        )
        bad = self.result.filter(REJECTED)
        if self.chunk.kind == "repair":  # Its rows are counted already.
            if bad.height:
                raise DatabaseError(
                    f"The row of line {bad[LINE][0]} was changed while the run stood still, and"
                    f" cannot be put right: {bad[REASON][0]}."
                )
            return Outcome(RowCounts())
        groups = bad[GROUP].drop_nulls().to_list() if GROUP in bad.columns else []
        return Outcome(counts, self._rejects(bad), [], groups, int(self.result.estimated_size()))

    def _rejects(self, bad: pl.DataFrame) -> list[Rejects]:
        if bad.is_empty() and self.faults.is_empty():
            return []
        at = pl.col("row").cast(pl.Int64) + self.number * CHUNK
        found = pl.concat(
            [
                self.faults.select(at.alias(AT), "column", "reason"),
                bad.select(AT, column=COLUMN, reason=REASON),
            ]
        ).sort(AT)
        pieces = []
        for (number,), some in found.group_by(pl.col(AT) // CHUNK, maintain_order=True):
            some, reading = (
                some.with_columns(row=(pl.col(AT) % CHUNK).cast(pl.UInt32)),
                self.reading,
            )
            if number != self.number or not some["row"].is_in(reading.rows.implode()).all():
                reading = self._read(number, self.locate(number), some)
            batch = reading.batch.take(reading.rows.search_sorted(some["row"]))
            pieces += changelog.rejects(number, batch, some, self.context.plan)
        return pieces

    def write(
        self, ledger: Ledger, start: int, stop: int, refused: Counter[int] | None = None
    ) -> Outcome:
        self.select(start, stop)
        if refused is None:
            repeats = GROUP in self.frame.columns
            refused = chunks.refused_repeats(ledger, self.context.run.id) if repeats else Counter()
        self.rows.reserve(self.frame, ~pl.col(EXISTS))
        recorded = bool(self.context.plan.key and self.context.spec.options.record)
        early: list[tuple[pl.DataFrame, Future[list[Changes]]]] = []
        collateral = self.context.plan.collateral if recorded and self.frame.height else []
        before = self.rows.fetch(self.frame, collateral, lock=True) if collateral else None
        with ThreadPoolExecutor(1) as pool:

            def likely(frame: pl.DataFrame) -> None:
                """Compress the record while the database writes the rows."""
                later = self.context.plan.table.triggers or self.context.plan.oversized
                if recorded and not (early or self._unknown() or later):
                    early.append((frame, pool.submit(self._changes, frame)))

            def write(frame: pl.DataFrame) -> pl.DataFrame:
                return self.upserter.write(frame, likely)

            outcome = self.run(write, refused)
        if early and early[0][0] is self.result:
            outcome.changes = early[0][1].result()
        elif recorded:
            if before is not None:
                stored = (pl.col(name).alias(old(name)) for name in collateral)
                before = before.select(self.frame[AT].gather(before[INDEX]), *stored)
                self.result = self.result.join(before, on=AT, how="left", maintain_order="left")
            outcome.changes = self._changes(self.result, collateral)
        return outcome

    def _unknown(self) -> list[str]:
        """What defaults and triggers put in a new row. Undo needs it to tell later edits."""
        plan = self.context.plan
        if plan.table.triggers:
            return [c.name for c in plan.table.columns if not c.computed and c.name not in plan.key]
        return [
            column.name
            for column in plan.table.columns
            if column.has_default
            and not (
                column.generated or column.computed or column.name in (*plan.loaded, *plan.stamps)
            )
        ]

    def _changes(self, result: pl.DataFrame, collateral: Sequence[str] = ()) -> list[Changes]:
        plan, watched, unknown = (
            self.context.plan,
            [*self.upserter.watched, *collateral],
            self._unknown(),
        )
        inserts, updates = (result.filter(pl.col(ACTION) == way) for way in ("insert", "update"))
        inserts = self._read_back(inserts, unknown)
        updates = self._read_back(updates, watched if "update" in plan.table.triggers else [])
        return [
            *changelog.changes(
                "update", updates, plan, watched, differing(plan.table, updates, watched)
            ),
            *changelog.changes("insert", inserts, plan, [*plan.loaded, *plan.stamps, *unknown], []),
        ]

    def _read_back(self, frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        if not names or frame.is_empty():
            return frame
        stored = self.rows.fetch(frame, names)
        return frame[stored[INDEX]].with_columns(stored[name] for name in names)
