"""Giving each row its ACTION, in view of what the table holds."""

import polars as pl

from importer.destinations.rows import ADDRESS, INDEX, INSIDE, TableRows, numbered
from importer.load.context import RunContext
from importer.load.frames import (
    ACTION,
    AT,
    COLUMN,
    ERRORS,
    EXISTS,
    FOLDED,
    GROUP,
    LACKS,
    RANK,
    REASON,
    REJECTED,
    SEVERAL,
    action,
    any_differs,
    conform,
    differs,
    has_repeats,
    old,
)
from importer.load.transform.cast import REQUIRED
from importer.load.write import cascades, fold
from importer.load.write.fetching import fetch


def rejecting(
    frame: pl.DataFrame, bad: pl.Expr, column: str | pl.Expr, reason: str | pl.Expr
) -> pl.DataFrame:
    """A row's first reason stands."""
    values = {ACTION: action("rejected"), COLUMN: column, REASON: reason}
    newly = pl.when(bad & ~REJECTED)
    return frame.with_columns(
        newly.then(pl.lit(value) if isinstance(value, str) else value).otherwise(name).alias(name)
        for name, value in values.items()
    )


def with_rejects(frame: pl.DataFrame, rejects: pl.DataFrame) -> pl.DataFrame:
    """Reject the rows whose AT are listed, each with its COLUMN and REASON."""
    found = rejects.select(AT, pl.col(COLUMN).alias("\0c"), pl.col(REASON).alias("\0r"))
    frame = frame.join(found, on=AT, how="left", maintain_order="left")
    frame = rejecting(frame, pl.col("\0r").is_not_null(), pl.col("\0c"), pl.col("\0r"))
    return frame.drop("\0c", "\0r")


class Classifier:
    def __init__(self, context: RunContext, rows: TableRows) -> None:
        self.context, self.plan, self.rows = context, context.plan, rows
        self.simulated: pl.DataFrame | None = None
        """In a dry run: for each GROUP, the `old` values that earlier chunks would have left."""
        self.forced_rejects = ERRORS.to_frame()
        """Rows that are rejected whatever the table holds."""

    def with_stored(self, frame: pl.DataFrame, trust: bool, lock: bool) -> pl.DataFrame:
        """The rows with INSIDE and their `old` values. For `trust`, see `fetch`."""
        plan = self.plan
        stored = fetch(self.rows, plan, frame, plan.updated, trust, lock)
        if stored is not None:
            frame = frame.drop(ADDRESS)
            if stored.height == frame.height and stored[INDEX].is_sorted():
                frame = frame.hstack(stored.drop(INDEX))
            else:
                frame = (
                    numbered(frame).join(stored, INDEX, "left", maintain_order="left").drop(INDEX)
                )
        texts = dict.fromkeys([COLUMN, REASON, *map(old, plan.updated)], pl.String())
        frame = conform(frame, {INSIDE: pl.Boolean(), **texts})
        if self.simulated is not None and has_repeats(frame):
            frame = frame.update(self.simulated, on=GROUP, include_nulls=True)
        return frame

    def classify(self, frame: pl.DataFrame, trust: bool, lock: bool = False) -> pl.DataFrame:
        """Say what would become of each row, writing nothing."""
        plan, repeats = self.plan, has_repeats(frame)
        several = pl.col(GROUP).is_not_null() & pl.col(GROUP).is_duplicated()
        frame = self.with_stored(frame, trust, lock)
        frame = frame.with_columns((several if repeats else pl.lit(False)).alias(SEVERAL))
        if FOLDED not in frame:
            frame = fold.with_cells_filled(plan, frame)
        verdict = action("insert")
        if frame[INSIDE].count():
            changed = any_differs(plan.table, plan.compared)
            if repeats:  # Once a key's row has changed it, the stored values tell nothing.
                changed |= pl.col(SEVERAL) & changed.cum_max().over(GROUP)
            existing = self.context.mode.on_existing(changed)
            if plan.newer and FOLDED not in frame:
                older = pl.lit(fold.is_older(plan, frame))
                existing = pl.when(older).then(action("skipped")).otherwise(existing)
            verdict = pl.when(pl.col(INSIDE).is_null()).then(verdict).otherwise(existing)
        return self._checked(frame.with_columns(verdict.alias(ACTION)), lock)

    def _checked(self, frame: pl.DataFrame, lock: bool) -> pl.DataFrame:
        """Reject the rows that are bad only in view of what the table holds."""
        plan, new = self.plan, pl.col(ACTION) == "insert"
        applied = pl.col(ACTION) != "skipped"
        if plan.scope and plan.key:
            reason = "belongs to a row outside the scope"
            frame = rejecting(frame, pl.col(INSIDE).eq_missing(False), plan.key[-1], reason)
        if self.forced_rejects.height:
            frame = with_rejects(frame, self.forced_rejects)
        for name in (name for name in plan.key if plan.table.column(name).generated):
            first = pl.col(RANK).first().over(GROUP) == 0
            taken = ~pl.col(EXISTS) & pl.col(INSIDE).is_not_null() & first
            reason = "another writer took this id while the run was under way"
            frame = rejecting(frame, taken, name, reason)
        for name in (
            () if plan.cascade else set(plan.table.maybe_set_null_on_update) & set(plan.compared)
        ):
            moves = applied & ~new & pl.col(old(name)).is_not_null() & differs(plan.table, name)
            reason = f"changing it could blank rows of {plan.table.hidden_references}"
            frame = rejecting(frame, moves, name, reason)
        if frame[LACKS].count() and plan.key and not self.context.spec.options.pad_short_rows:
            reason = "the row is too short, and would erase a value; --pad-short-rows lets it"
            lacked = set(frame[LACKS].explode().drop_nulls().unique())
            for name in (name for name in plan.compared if name in lacked):
                lacks = pl.col(LACKS).list.contains(name).fill_null(False)
                held = pl.col(old(name)).is_not_null()
                if frame[SEVERAL].any():  # An earlier row of the key may have just set it.
                    given = pl.when(~lacks & ~REJECTED).then(pl.col(name).is_not_null())
                    held = pl.when(SEVERAL).then(given.forward_fill().over(GROUP)).fill_null(held)
                frame = rejecting(
                    frame, applied & lacks & held & pl.col(name).is_null(), name, reason
                )
        if not plan.table.triggers:
            for column in plan.table.columns:
                name = column.name
                if column.nullable or name in (*plan.key, *plan.timestamps, *plan.defaults):
                    continue
                if name in plan.keep:
                    frame = rejecting(frame, new & pl.col(name).is_null(), name, REQUIRED)
                elif name in plan.compared:
                    continue
                elif name in plan.loaded:
                    updates = pl.col(SEVERAL) & self.context.mode.last_wins
                    empty = new & ~updates & pl.col(name).is_null()
                    frame = rejecting(frame, empty, name, REQUIRED)
                elif not (column.has_default or column.generated or column.computed):
                    reason = "a new row needs this column, and the file lacks it"
                    frame = rejecting(frame, new, name, reason)
        if not plan.cascade:
            followed = {name for link in plan.table.update_cascades for name in link.targets}
            for name in followed.intersection(plan.compared):
                reasons = pl.lit(cascades.blanked(self.rows, frame, [name], lock))
                frame = rejecting(frame, applied & reasons.is_not_null(), name, reasons)
        return frame
