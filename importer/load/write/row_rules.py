"""Applying a slice under the rules that look at the stored row, as if one by one from the top.

Rows are applied together on the guess that the database refuses none. Where a refusal could have
changed what became of another row, the attempt is taken back and each half is applied by itself.
"""

from collections import Counter
from contextlib import suppress

import polars as pl

from importer.destinations.rows import INSIDE
from importer.errors import ImporterError
from importer.load.diff.hashing import row_hash
from importer.load.frames import (
    ACTION,
    AT,
    DELETING,
    ERRORS,
    EXISTS,
    FOLDED,
    GROUP,
    LACKS,
    MORE,
    RANK,
    REASON,
    REJECTED,
    STORED,
    action,
    conform,
    counted,
    has_repeats,
)
from importer.load.spec import Plan
from importer.load.write import fold
from importer.load.write.classify import Classifier, with_rejects
from importer.load.write.fold import BEFORE, LIFE
from importer.load.write.upsert import suspects
from importer.load.write.writers import SliceWriter
from importer.model import RowCounts

APPLIED = pl.col(ACTION).is_in(["insert", "update", "unchanged"])
DELETED = pl.col(ACTION) == "delete"
KEPT = pl.col(ACTION) == "kept"
REPEATED = pl.col(GROUP).is_not_null()


class OutOfOrderError(ImporterError):
    """These rows, applied together, may not end as they would one by one."""


def deletes_again(plan: Plan) -> bool:
    """In a tree, a parent may stand above its children. So it gets another try after all rows."""
    return bool(plan.delete_when and plan.table.self_foreign_keys and not plan.soft_delete)


class RuleApplier:
    def __init__(self, classifier: Classifier, writer: SliceWriter) -> None:
        self.classifier, self.plan, self.writer = classifier, classifier.plan, writer

    def apply(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Each row with the ACTION that it had by itself. A refused delete's is `kept`."""
        if not (has_repeats(frame) or frame[DELETING].any()):
            return self.writer.write(frame, Counter())[0]
        with suppress(OutOfOrderError), self.writer.savepoint():
            result = self._folded(frame) if has_repeats(frame) else self._distinct(frame)
            if frame.height > 1 and self._in_doubt(result):
                raise OutOfOrderError
            return result
        half = frame.height // 2
        return pl.concat([self.apply(frame[:half]), self.apply(frame[half:])], how="diagonal")

    def _distinct(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Where no key repeats, the classifier applies the rules to all but the delete rows."""
        written, _ = self.writer.write(frame.filter(~pl.col(DELETING)), Counter())
        going = frame.filter(DELETING).with_columns(action("skipped").alias(ACTION))
        stored = self.classifier.with_stored(going.filter(EXISTS), False, self.writer.locks)
        tried = self._delete(stored.filter(fold.deletes(self.plan, stored)))
        return pl.concat([written, going.update(tried, on=AT)], how="diagonal").sort(AT)

    def _folded(self, frame: pl.DataFrame) -> pl.DataFrame:
        rows = fold.fold(self.plan, self.classifier.with_stored(frame, False, self.writer.locks))
        acting = rows.filter(APPLIED | DELETED)
        # Of a key that is deleted again and again, the first life and the last are enough.
        between = pl.col(LIFE).is_between(0, pl.col(LIFE).max().over(GROUP), closed="none")
        if acting[LIFE].sum() and (self.plan.interacts or self._may_fail(acting.filter(between))):
            raise OutOfOrderError
        unwritten, singles = acting.filter(between)[GROUP].implode(), []
        for life in (acting.filter(pl.col(LIFE) == 0), acting.filter(pl.col(LIFE) > 0, ~between)):
            if (writing := life.filter(APPLIED).select(frame.columns)).height:
                marked = writing.with_columns(pl.lit(True).alias(FOLDED))
                written, _ = self.writer.write(marked, Counter())
                singles.append(written.filter(~REPEATED))
                rows = with_rejects(rows, written.filter(REJECTED).select(ERRORS.names()))
            rows = rows.update(self._delete(life.filter(DELETED)), on=AT)
        if rows.filter(REJECTED | KEPT)[GROUP].is_in(unwritten).any():
            raise OutOfOrderError
        others = rows.filter(REPEATED | ~(APPLIED | REJECTED))
        return pl.concat([others, *singles], how="diagonal").sort(AT)

    def _may_fail(self, rows: pl.DataFrame) -> bool:
        if rows.is_empty():
            return False
        plan, written = self.plan, rows.filter(APPLIED)
        required = (name for name in plan.loaded if not plan.table.column(name).nullable)
        if written[LACKS].count() or any(written[name].has_nulls() for name in required):
            return True
        return self.writer.locks and suspects(self.classifier.rows, plan, written).any()

    def _delete(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The AT and the ACTION of each."""
        done = rows.select(AT, action("skipped").alias(ACTION))
        if rows.is_empty():
            return done
        verdict = pl.when(pl.col(REASON).is_null()).then(action("delete")).otherwise(action("kept"))
        return done.update(self.writer.delete(rows).select(AT, verdict.alias(ACTION)), on=AT)

    def _in_doubt(self, result: pl.DataFrame) -> bool:
        """Whether a refusal has misled a later row of its key, or came of deleting last."""
        rejected = REJECTED & pl.col(INSIDE).fill_null(True)
        doubt = (rejected | KEPT) & REPEATED & ~pl.col(GROUP).is_last_distinct()
        if self.plan.interacts:
            doubt |= rejected & DELETED.cum_max()
        if self.plan.table.self_foreign_keys:
            doubt |= KEPT & APPLIED.cum_max(reverse=True)
        return bool(result.select(doubt.any()).item())


def count(
    plan: Plan, result: pl.DataFrame, earlier: Counter[int], retrying: bool
) -> tuple[RowCounts, list[int]]:
    """The counts of rows from `RuleApplier`, and what the later slices must know as `earlier`.

    That is a GROUP for each row that was not applied, and its complement for each delete. A
    repeated key's updates count as superseded. At its last row, one of them becomes the key's
    `updated` or `unchanged`, unless the run has inserted its row or left it deleted.
    """
    verdict = (
        pl.when(REPEATED & (pl.col(ACTION) == "update"))
        .then(action("superseded"))
        .when(KEPT & ~pl.col(MORE) & deletes_again(plan))
        .then(action("skipped"))
        .otherwise(ACTION)
    )
    counts = counted(*result.select(verdict).to_series().value_counts().rows())
    counts.skipped += counts.deleted + counts.kept
    if not has_repeats(result):
        return counts, []
    group, rows = pl.col(GROUP), conform(result.filter(REPEATED), {BEFORE: pl.UInt64()})
    after = pl.when(APPLIED).then(row_hash(plan)).when(~DELETED).then(BEFORE)

    def known(key: pl.Expr) -> pl.Expr:
        return key.replace_strict(dict(earlier), default=0, return_dtype=pl.Int64)

    unapplied = known(group) + (~APPLIED).sum().over(GROUP)
    applied = unapplied <= pl.col(RANK)
    if retrying:  # If the first try applied any of the key's rows, it has counted the key.
        applied = APPLIED.any().over(GROUP) & (known(group) + pl.len().over(GROUP) > pl.col(RANK))
    ended = rows.with_columns(
        after.alias(BEFORE),
        applied.alias("\0applied"),
        ((known(-1 - group) > 0) | DELETED.any().over(GROUP)).alias("\0deleted"),
    ).filter(~pl.col(MORE), EXISTS, "\0applied", pl.col(BEFORE).is_not_null())
    if not plan.soft_delete:
        ended = ended.filter(~pl.col("\0deleted"))
    changed = int(((ended[BEFORE] != ended[STORED]) | ended["\0deleted"]).sum())
    counts += RowCounts(updated=changed, unchanged=ended.height - changed, superseded=-ended.height)
    open_keys = rows.filter(pl.col(MORE).last().over(GROUP))
    deleted = -1 - open_keys.filter(DELETED)[GROUP].unique()
    return counts, [*open_keys.filter(~APPLIED)[GROUP], *deleted]
