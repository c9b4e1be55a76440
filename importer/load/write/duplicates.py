"""Rows that share a key."""

from collections import Counter
from collections.abc import Callable, Iterator

import polars as pl

from importer.destinations.rows import ADDRESS
from importer.load.context import RunContext
from importer.load.frames import (
    ACTION,
    AT,
    CHUNK,
    EARLIER,
    EXISTS,
    GROUP,
    MORE,
    RANK,
    REJECTED,
    UNCHANGED,
    action,
    any_differs,
    as_work,
    counted,
    has_repeats,
)
from importer.load.write.read import Reader
from importer.model import RowCounts

Apply = Callable[[pl.DataFrame], pl.DataFrame]
MOST_EARLIER = 16_384


def _net(
    frame: pl.DataFrame, context: RunContext, refused: Counter[int]
) -> tuple[pl.DataFrame, pl.Series]:
    """The one change that each key came to, and what each row counts as.

    A key counts once as inserted, updated or unchanged, in the first chunk that applies a row of
    it. `refused` says how many of each key's rows earlier chunks rejected.
    """
    if not has_repeats(frame):
        return frame, frame[ACTION]
    plan, mode, group = context.plan, context.mode, pl.col(GROUP)
    repeated = group.is_not_null() & ~REJECTED
    same = ~any_differs(plan.table, plan.compared) & pl.lit(not plan.touch)
    kept = [name for name in plan.loaded if name not in plan.compared]
    frame = frame.with_columns(
        pl.when(repeated)
        .then(pl.col(name).filter(~REJECTED).first().over(GROUP))
        .otherwise(name)
        .alias(name)
        for name in kept
    ).with_columns(
        pl.when(group.is_not_null() & mode.losers.over(GROUP))
        .then(action(mode.duplicate))
        .when(repeated & (pl.col(ACTION) == "update") & same)
        .then(action("unchanged"))
        .otherwise(ACTION)
        .alias(ACTION)
    )
    before = group.replace_strict(dict(refused), default=0, return_dtype=pl.UInt32)
    elsewhere = (pl.col(RANK).last() + 1 - pl.len()).over(GROUP)
    counts_as = (
        pl.when(repeated & (elsewhere > before))
        .then(action(mode.duplicate))
        .when((pl.col(ACTION) == "unchanged") & pl.col(MORE).last().over(GROUP) & repeated)
        .then(action("update"))
        .otherwise(ACTION)
    )
    actions = frame.select(counts_as).to_series()
    unchanged = frame[GROUP].filter(actions == "unchanged").drop_nulls()
    return frame.with_columns(group.is_in(unchanged.implode()).alias(UNCHANGED)), actions


def _earlier(reader: Reader, refused: pl.DataFrame, count: int) -> pl.DataFrame:
    """For each refused row, so many of the rows before it with the same key, as one GROUP."""
    earlier = pl.col(EARLIER).list.tail(count).alias(AT)
    wanted = refused.select(earlier, pl.col(AT).alias(GROUP), EXISTS, ADDRESS).explode(AT)
    rank = pl.int_range(pl.len(), dtype=pl.UInt32).over(GROUP).alias(RANK)
    by_chunk = as_work(wanted.sort(AT).with_columns(rank)).group_by(pl.col(AT) // CHUNK)
    return pl.concat(reader.read(work).frame for _, work in by_chunk).sort(AT)


def _fall_back(reader: Reader, result: pl.DataFrame, apply: Apply) -> Iterator[pl.DataFrame]:
    """Where a key's last row was refused, apply those before it: one, then ever more."""
    refused, count, left = result.filter(REJECTED), 1, pl.col(EARLIER).list.len().cast(pl.Int64)
    while (refused := refused.filter(left > 0)).height:
        yield (tried := apply(_earlier(reader, refused, count)))
        loaded = pl.col(AT).is_in(tried.filter(~REJECTED)[GROUP].implode())
        rest = pl.col(EARLIER).list.head((left - count).clip(0))
        refused, count = refused.filter(~loaded).with_columns(rest), min(4 * count, MOST_EARLIER)


def resolve(
    reader: Reader, applied: pl.DataFrame, apply: Apply, refused: Counter[int]
) -> tuple[pl.DataFrame, RowCounts]:
    """The rows that went through `apply`, with one winner for each key, and their counts."""
    context, counts = reader.context, RowCounts()
    result, actions = _net(applied, context, refused)
    for tried in _fall_back(reader, applied, apply):
        counts += counted((context.mode.duplicate, -tried.height))  # As the diff counted them.
        netted, more = _net(tried, context, Counter())
        result = pl.concat([result, netted.drop(GROUP)], how="diagonal")
        actions = pl.concat([actions, more])
    return result, counts + counted(*actions.value_counts().iter_rows())
