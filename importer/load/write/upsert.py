"""Writing a chunk's inserts and updates: in bulk where that is sure, or else one by one."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from importer.destinations.rows import ADDRESS, INDEX, INSIDE, TableRows, numbered
from importer.destinations.violations import likely_violations
from importer.destinations.writer import RowError, StaleError
from importer.errors import ImporterError, RefusedError
from importer.load.frames import (
    ACTION,
    AT,
    COLUMN,
    ERRORS,
    EVER_DELETED,
    GROUP,
    REASON,
    REJECTED,
    SEVERAL,
    WRITTEN,
    action,
    any_differs,
    differing,
    has_repeats,
)
from importer.load.spec import Plan
from importer.load.transform import timestamps
from importer.load.versions import VersionWriter
from importer.load.write import fold
from importer.load.write.changelog import Recorder
from importer.load.write.classify import Classifier, with_rejects


class RekeyedError(ImporterError):
    """Some rows that were written are not there under their keys."""


def with_refusals(
    frame: pl.DataFrame, among: pl.DataFrame, refusals: Sequence[RowError]
) -> pl.DataFrame:
    """Reject the rows that were refused when `among`, a part of the frame, was written."""
    if not refusals:
        return frame
    found = pl.DataFrame(refusals, schema=ERRORS, orient="row").unique(AT, keep="first")
    return with_rejects(frame, found.with_columns(among[AT].gather(found[AT])))


def suspects(rows: TableRows, plan: Plan, frame: pl.DataFrame) -> pl.Series:
    """The rows that look as if the database would refuse them."""
    found = pl.repeat(False, frame.height, eager=True)
    ways = {"insert": fold.inserted_columns(plan), "update": [*plan.key, *plan.compared]}
    for way, names in ways.items():
        places = (frame[ACTION] == way).arg_true()
        if len(places):
            doubtful = likely_violations(rows, frame[places].select(names), new=way == "insert")
            found.scatter(places.gather(doubtful), True)
    return found


class Upserter:
    def __init__(self, classifier: Classifier, recorder: Recorder) -> None:
        self.recorder = recorder
        self.classifier, self.plan, self.rows = classifier, classifier.plan, classifier.rows
        self.writer = classifier.context.writer(self.rows)
        self.inserted = [*fold.inserted_columns(self.plan), *self.plan.timestamps]

    def write(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Classify the rows and apply them, as if one by one from the top.

        They are classified again if another writer has changed the table in between.
        """
        plan = self.plan
        frame = frame.with_columns(timestamps.now(plan.table, plan.timestamps))
        if not isinstance(self.writer, VersionWriter):
            return self._write_findable(frame)
        period = self.writer.period
        result = self._write_findable(frame.with_columns(pl.lit(period.moment).alias(period.start)))
        repeats = result.drop_nulls(GROUP).filter(
            pl.col(ACTION) == "update", ~pl.col(EVER_DELETED).fill_null(False)
        )
        if repeats.height:
            self.writer.drop_needless(repeats.unique(GROUP, keep="last"))
        return result

    def _write_findable(self, frame: pl.DataFrame) -> pl.DataFrame:
        plan = self.plan
        if not (plan.key and plan.table.triggers):
            return self._write(frame)
        # Neither the next run nor an undo could find a row that has lost its key.
        while True:
            with suppress(RekeyedError), self.rows.db.savepoint():
                result = self._write(frame)
                written = result.filter(WRITTEN)
                if written.height:
                    written = numbered(written).join(self.rows.fetch(written, []), INDEX, "anti")
                if written.is_empty():
                    return result
                why = {COLUMN: plan.key[-1], REASON: "a trigger of the table changes the row's key"}
                lost = written.select(AT, *(pl.lit(text).alias(n) for n, text in why.items()))
                self.classifier.forced_rejects.vstack(lost, in_place=True)
                raise RekeyedError

    def _write(self, frame: pl.DataFrame, locking: bool = False) -> pl.DataFrame:
        # In an ordered run, earlier chunks may have inserted a key since the plan was made.
        for trust in [False] if has_repeats(frame) or locking else [True, False]:
            classified = self.classifier.classify(frame, trust, lock=True)
            if not self._suits_bulk(classified):
                continue
            self.recorder.anticipate(classified)
            alone = classified[SEVERAL]
            with suppress(RefusedError, StaleError):
                try:
                    moved = self._write_all(classified, alone, not trust)
                except RefusedError:
                    if not (doubtful := suspects(self.rows, self.plan, classified)).any():
                        raise
                    moved = self._write_all(classified, alone := alone | doubtful, not trust)
                result = self._write_each(classified, alone)
                if moved.is_empty():
                    return result
                again = frame.join(moved, on=AT, how="semi", maintain_order="left")
                again = self._write(again, locking=True)
                others = result.filter(~pl.col(AT).is_in(moved[AT].implode()))
                return pl.concat([others, again], how="diagonal").sort(AT)
        return self._write_each(classified, pl.lit(True))

    def _spare_matching(self, frame: pl.DataFrame, tried: pl.DataFrame) -> pl.DataFrame:
        """A row that matches the table, as its key's earlier changes were refused, had no need to
        be written. So its own refusal does not count.
        """
        differs = any_differs(self.plan.table, self.plan.compared)
        unaltered = ~(differs & ~REJECTED).cum_max().over(GROUP) & pl.col(INSIDE).is_not_null()
        refused = REJECTED & pl.col(AT).is_in(tried[AT].implode())
        spared = pl.when(pl.col(SEVERAL) & refused & ~differs & unaltered)
        return frame.with_columns(spared.then(action("unchanged")).otherwise(ACTION).alias(ACTION))

    def _suits_bulk(self, frame: pl.DataFrame) -> bool:
        """Whether one update and then one insert end as row after row would."""
        plan, table = self.plan, self.plan.table
        if not plan.interacts:
            return True
        updates = frame.filter(pl.col(ACTION) == "update")
        inserts = (frame[ACTION] == "insert").any()
        return not (
            frame[SEVERAL].any()
            or plan.order_dependent & set(differing(plan.table, updates, plan.compared))
            or (
                inserts
                and (
                    "insert" in table.triggers or plan.order_dependent & set(table.self_references)
                )
            )
            or (updates.height and "update" in table.triggers)
        )

    def _write_all(self, frame: pl.DataFrame, but: pl.Series, locked: bool) -> pl.DataFrame:
        """Gives back the rows that another writer changed after they were classified."""
        plan, rows = self.plan, self.rows
        updates, inserts = (
            frame.filter((frame[ACTION] == way) & ~but) for way in ("update", "insert")
        )
        changed = [*differing(plan.table, updates, plan.compared), *filter(None, [plan.touch])]
        inserts = inserts.select(self.inserted)
        updates = updates.select(AT, ADDRESS, *plan.key, *self.plan.updated)
        with rows.db.savepoint():
            moved = self.writer.update_unmoved(updates, changed) if updates.height else updates
            if moved.height and locked:
                raise StaleError
            if inserts.height and self.writer.insert(inserts) != inserts.height:
                raise StaleError
        return moved

    def _write_each(self, frame: pl.DataFrame, which: pl.Expr | pl.Series) -> pl.DataFrame:
        """Each update of one row in a transaction is slower than the last. So of a key's rows that
        look alike to other keys, the first and the last are enough, if the database takes those.
        """
        plan, some = self.plan, frame.filter(WRITTEN & which)
        if some[SEVERAL].any() and not plan.table.triggers:
            shared = pl.struct(GROUP, *plan.order_dependent).rle_id()
            between = (shared == shared.shift(1)) & (shared == shared.shift(-1))
            spare = (pl.col(SEVERAL) & between.over(GROUP)).fill_null(False)
            if fold.is_needed(plan):  # The rows below would have built on a refused one.
                spare &= ~pl.lit(suspects(self.rows, plan, some))
            ends = some.filter(~spare)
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
        either = pl.when(pl.col(SEVERAL) & self.classifier.context.mode.last_wins)
        ways = some.select(either.then(pl.lit("either")).otherwise(pl.col(ACTION).cast(pl.String)))
        refusals = self.writer.write_each(some, ways.to_series(), self.inserted, self.plan.updated)
        result = with_refusals(frame, some, refusals)
        return self._spare_matching(result, some) if refusals and some[SEVERAL].any() else result
