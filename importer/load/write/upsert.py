"""Setting one chunk's rows against the table's, and writing those that differ."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import polars as pl

from importer.destinations.rows import (
    ADDRESS,
    INDEX,
    INSIDE,
    NOWHERE,
    Refusal,
    Rows,
    StaleError,
    numbered,
)
from importer.destinations.suspects import suspects
from importer.errors import ImporterError, RefusedError
from importer.load.frames import (
    ACTION,
    AT,
    COLUMN,
    EXISTS,
    GROUP,
    LACKS,
    RANK,
    REASON,
    action,
    differing,
    differs,
    old,
)
from importer.load.spec import Plan
from importer.load.transform.cast import REQUIRED
from importer.load.write import cascades
from importer.load.write.fetching import fetch
from importer.schema import ColumnType

SEVERAL = "\0several"
"""The row's key stands more than once among the rows in hand."""
WRITTEN = pl.col(ACTION).is_in(["insert", "update"])
REJECTED = pl.col(ACTION) == "rejected"
BARRED = pl.DataFrame(schema={AT: pl.Int64, COLUMN: pl.String, REASON: pl.String})


class RekeyedError(ImporterError):
    """Some rows that were written are not there under their keys."""


def stamp(type: ColumnType) -> str:
    """The present moment, in UTC, as a column of this type holds it."""
    now = datetime.now(UTC)
    if type.kind == "integer":
        return str(int(now.timestamp()))
    if type.kind == "boolean":
        return "true"
    if type.kind == "date":
        return now.date().isoformat()
    fraction = f".{now.microsecond:06}"[: 7 if type.scale is None else type.scale + 1]
    zone = "+00:00" if type.kind == "timestamptz" else ""
    return f"{now:%Y-%m-%d %H:%M:%S}{fraction.rstrip('0').rstrip('.')}{zone}"


def any_differs(plan: Plan, names: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(pl.lit(False), *(differs(plan.table, name) for name in names))


def rejecting(frame: pl.DataFrame, bad: pl.Expr, column: pl.Expr, reason: pl.Expr) -> pl.DataFrame:
    """A row's first reason stands."""
    newly = pl.when(bad & ~REJECTED)
    return frame.with_columns(
        newly.then(action("rejected")).otherwise(ACTION).alias(ACTION),
        newly.then(column).otherwise(COLUMN).alias(COLUMN),
        newly.then(reason).otherwise(REASON).alias(REASON),
    )


def with_rejects(frame: pl.DataFrame, rejects: pl.DataFrame) -> pl.DataFrame:
    """Reject the rows whose AT are listed, each with its COLUMN and REASON."""
    found = rejects.select(AT, pl.col(COLUMN).alias("\0c"), pl.col(REASON).alias("\0r"))
    frame = frame.join(found, on=AT, how="left", maintain_order="left")
    frame = rejecting(frame, pl.col("\0r").is_not_null(), pl.col("\0c"), pl.col("\0r"))
    return frame.drop("\0c", "\0r")


def with_refusals(
    frame: pl.DataFrame, among: pl.DataFrame, refusals: Sequence[Refusal]
) -> pl.DataFrame:
    """Reject the rows that were refused when `among`, a part of the frame, was written."""
    if not refusals:
        return frame
    found = pl.DataFrame(refusals, schema=BARRED.schema, orient="row").unique(AT, keep="first")
    return with_rejects(frame, found.with_columns(among[AT].gather(found[AT])))


@dataclass
class Upserter:
    """Frames go in with the plan's `loaded` columns, and come out with an ACTION and old values."""

    plan: Plan
    rows: Rows
    pad_short_rows: bool = False
    pretended: pl.DataFrame | None = None
    """In a dry run: for each GROUP, the `old` values that earlier chunks would have left."""
    barred: pl.DataFrame = field(default_factory=BARRED.clear)
    """Rows that are rejected whatever the table holds."""

    @property
    def watched(self) -> list[str]:
        return [*self.plan.compared, *filter(None, [self.plan.touch])]

    def examine(self, frame: pl.DataFrame, trust: bool, lock: bool = False) -> pl.DataFrame:
        """Say what would become of each row, writing nothing."""
        plan, nothing = self.plan, pl.lit(None, pl.String)
        stored = fetch(self.rows, plan, frame, self.watched, trust, lock)
        several = pl.col(GROUP).is_not_null() & pl.col(GROUP).is_duplicated()
        frame = frame.with_columns(
            (several if GROUP in frame.columns else pl.lit(False)).alias(SEVERAL),
            nothing.alias(COLUMN),
            nothing.alias(REASON),
        )
        if stored is None:
            frame = frame.with_columns(pl.lit(None, pl.Boolean).alias(INSIDE))
        else:
            frame, order = frame.drop(ADDRESS), stored[INDEX]
            if stored.height == frame.height and order.is_sorted():
                frame = frame.hstack(stored.drop(INDEX))
            else:
                frame = (
                    numbered(frame)
                    .join(stored, on=INDEX, how="left", maintain_order="left")
                    .drop(INDEX)
                )
        blanks = {ADDRESS: NOWHERE} | {old(name): nothing for name in self.watched}
        present = set(frame.columns)
        frame = frame.with_columns(
            e.alias(name) for name, e in blanks.items() if name not in present
        )
        if self.pretended is not None and GROUP in frame.columns:
            frame = frame.update(self.pretended, on=GROUP, include_nulls=True)
        existing = (
            pl.when(any_differs(plan, plan.compared) | pl.col(SEVERAL))
            .then(action("update"))
            .otherwise(action("unchanged"))
        )
        verdict = pl.when(pl.col(INSIDE).is_null()).then(action("insert")).otherwise(existing)
        frame = frame.with_columns((action("insert") if stored is None else verdict).alias(ACTION))
        frame = self._checked(frame)
        if not plan.cascade:
            followed = {name for link in plan.table.followers for name in link.targets}
            for name in followed.intersection(plan.compared):
                reasons = pl.lit(cascades.blanked(self.rows, frame, [name], lock))
                frame = rejecting(frame, reasons.is_not_null(), pl.lit(name), reasons)
        return frame

    def _checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Reject the rows that are bad only in view of what the table holds."""
        plan, new = self.plan, pl.col(ACTION) == "insert"
        if plan.scope and plan.key:
            reason = pl.lit("belongs to a row outside the scope")
            frame = rejecting(frame, pl.col(INSIDE).eq_missing(False), pl.lit(plan.key[-1]), reason)
        if self.barred.height:
            frame = with_rejects(frame, self.barred)
        for name in (name for name in plan.key if plan.table.column(name).generated):
            first = (
                pl.col(RANK).first().over(GROUP) == 0 if GROUP in frame.columns else pl.lit(True)
            )
            taken = ~pl.col(EXISTS) & pl.col(INSIDE).is_not_null() & first
            reason = pl.lit("another writer took this id while the run was under way")
            frame = rejecting(frame, taken, pl.lit(name), reason)
        for name in () if plan.cascade else set(plan.table.maybe_fragile) & set(plan.compared):
            moves = ~new & pl.col(old(name)).is_not_null() & differs(plan.table, name)
            reason = pl.lit(f"changing it could blank rows of {plan.table.unseen}")
            frame = rejecting(frame, moves, pl.lit(name), reason)
        if LACKS in frame.columns and plan.key and not self.pad_short_rows:
            reason = pl.lit(
                "the row is too short, and would erase a value; --pad-short-rows lets it"
            )
            lacked = set(frame[LACKS].explode().drop_nulls().unique())
            for name in (name for name in plan.compared if name in lacked):
                lacks = pl.col(LACKS).list.contains(name).fill_null(False)
                held = pl.col(old(name)).is_not_null()
                if frame[SEVERAL].any():  # An earlier row of the key may have just set it.
                    given = pl.when(~lacks & ~REJECTED).then(pl.col(name).is_not_null())
                    held = pl.when(SEVERAL).then(given.forward_fill().over(GROUP)).fill_null(held)
                frame = rejecting(frame, lacks & held, pl.lit(name), reason)
        if not plan.table.triggers:
            for column in plan.table.columns:
                name, filled = (
                    column.name,
                    column.has_default or column.generated or column.computed,
                )
                if column.nullable or name in (*plan.key, *plan.compared, *plan.stamps):
                    continue
                if name in plan.loaded:
                    empty = new & ~pl.col(SEVERAL) & pl.col(name).is_null()
                    frame = rejecting(frame, empty, pl.lit(name), pl.lit(REQUIRED))
                elif not filled:
                    reason = pl.lit("a new row needs this column, and the file lacks it")
                    frame = rejecting(frame, new, pl.lit(name), reason)
        return frame

    def write(self, frame: pl.DataFrame, likely: Callable[[pl.DataFrame], None]) -> pl.DataFrame:
        """Apply the rows inside the caller's transaction, as if one by one from the top.

        `likely` is shown the frame that will come back if the database refuses nothing.
        """
        plan = self.plan
        frame = frame.with_columns(
            pl.lit(stamp(plan.table.column(name).type)).alias(name) for name in plan.stamps
        )
        if not (plan.key and plan.table.triggers):
            return self._write(frame, likely)
        # Neither the next run nor an undo could find a row that has lost its key.
        while True:
            with suppress(RekeyedError), self.rows.db.savepoint():
                result = self._write(frame, likely)
                written = result.filter(WRITTEN)
                if written.height:
                    written = numbered(written).join(self.rows.fetch(written, []), INDEX, "anti")
                if written.is_empty():
                    return result
                why = {COLUMN: plan.key[-1], REASON: "a trigger of the table changes the row's key"}
                lost = written.select(AT, *(pl.lit(text).alias(n) for n, text in why.items()))
                self.barred = self.barred.vstack(lost)
                raise RekeyedError

    def _write(
        self,
        frame: pl.DataFrame,
        likely: Callable[[pl.DataFrame], None],
        locking: bool = False,
    ) -> pl.DataFrame:
        # In an ordered run, earlier chunks may have inserted a key since the plan was made.
        for trust in [False] if GROUP in frame.columns or locking else [True, False]:
            examined = self.examine(frame, trust, lock=True)
            if not self._suits_bulk(examined):
                continue
            likely(examined)
            alone = examined[SEVERAL]
            with suppress(RefusedError, StaleError):
                try:
                    moved = self._write_all(examined, alone, not trust)
                except RefusedError:
                    if not (doubtful := self._suspects(examined)).any():
                        raise
                    moved = self._write_all(examined, alone := alone | doubtful, not trust)
                result = self._write_each(examined, alone)
                if moved.is_empty():
                    return result
                again = frame.join(moved, on=AT, how="semi", maintain_order="left")
                again = self._write(again, lambda _: None, locking=True)
                others = result.filter(~pl.col(AT).is_in(moved[AT].implode()))
                return pl.concat([others, again], how="diagonal").sort(AT)
        return self._write_each(examined, pl.lit(True))

    def _suspects(self, frame: pl.DataFrame) -> pl.Series:
        """The rows that look as if the database would refuse them."""
        plan, found = self.plan, pl.repeat(False, frame.height, eager=True)
        for way, names in (("insert", plan.loaded), ("update", (*plan.key, *plan.compared))):
            places = (frame[ACTION] == way).arg_true()
            if len(places):
                doubtful = suspects(self.rows, frame[places].select(names), new=way == "insert")
                found.scatter(places.gather(doubtful), True)
        return found

    def _suits_bulk(self, frame: pl.DataFrame) -> bool:
        """Whether one update and then one insert end as row after row would."""
        plan, table = self.plan, self.plan.table
        if not plan.interacts:
            return True
        updates, inserts = (
            frame.filter(pl.col(ACTION) == "update"),
            (frame[ACTION] == "insert").any(),
        )
        return not (
            frame[SEVERAL].any()
            or plan.tangled & set(differing(plan.table, updates, plan.compared))
            or (
                inserts
                and ("insert" in table.triggers or plan.tangled & set(table.self_references))
            )
            or (updates.height and "update" in table.triggers)
        )

    def _write_all(self, frame: pl.DataFrame, but: pl.Series, locked: bool) -> pl.DataFrame:
        """Gives back the rows that another writer changed after they were examined."""
        plan, rows = self.plan, self.rows
        updates, inserts = (
            frame.filter((frame[ACTION] == way) & ~but) for way in ("update", "insert")
        )
        changed = [*differing(plan.table, updates, plan.compared), *filter(None, [plan.touch])]
        inserts = inserts.select(*plan.loaded, *plan.stamps)
        updates = updates.select(AT, ADDRESS, *plan.key, *self.watched)
        with rows.db.savepoint():
            moved = rows.update_unmoved(updates, changed) if updates.height else updates
            if moved.height and locked:
                raise StaleError
            if inserts.height and rows.insert(inserts) != inserts.height:
                raise StaleError
        return moved

    def _write_each(self, frame: pl.DataFrame, which: pl.Expr | pl.Series) -> pl.DataFrame:
        """Each update of one row in a transaction is slower than the last. So of a key's rows that
        look alike to other keys, the first and the last are enough, if the database takes those.
        """
        plan, some = self.plan, frame.filter(WRITTEN & which)
        if some[SEVERAL].any() and not plan.table.triggers:
            shared = pl.struct(GROUP, *plan.tangled).rle_id()
            between = (shared == shared.shift(1)) & (shared == shared.shift(-1))
            ends = some.filter(~(pl.col(SEVERAL) & between.over(GROUP)).fill_null(False))
            if ends.height < some.height:
                thinned = some.join(ends, on=AT, how="anti")[GROUP].implode()
                with suppress(StaleError), self.rows.db.savepoint():
                    result = self._one_by_one(frame, ends)
                    new = result.filter(REJECTED).join(ends, on=AT, how="semi")
                    if new[GROUP].is_in(thinned).any():
                        raise StaleError
                    return result
        return self._one_by_one(frame, some)

    def _one_by_one(self, frame: pl.DataFrame, some: pl.DataFrame) -> pl.DataFrame:
        if some.is_empty():
            return frame
        ways = some.select(
            pl.when(SEVERAL).then(pl.lit("either")).otherwise(pl.col(ACTION).cast(pl.String))
        )
        insert = [*self.plan.loaded, *self.plan.stamps]
        return with_refusals(
            frame, some, self.rows.write_each(some, ways.to_series(), insert, self.watched)
        )
