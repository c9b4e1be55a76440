"""Rows that share a key."""

from collections import Counter

import polars as pl

from importer.load.frames import (
    ACTION,
    AT,
    GROUP,
    MORE,
    RANK,
    action,
)
from importer.load.spec import Plan
from importer.load.write.upsert import REJECTED, any_differs


def net_of_repeats(
    frame: pl.DataFrame, plan: Plan, refused: Counter[int]
) -> tuple[pl.DataFrame, pl.Series]:
    """For an ordered chunk: the one change that each key came to, and what each row counts as.

    A key counts once as inserted, updated or unchanged, in the first chunk that applies a row of
    it. `refused` says how many of each key's rows earlier chunks rejected.
    """
    if GROUP not in frame.columns:
        return frame, frame[ACTION]
    group, applied = pl.col(GROUP), pl.col(AT).filter(~REJECTED)
    repeated = group.is_not_null() & ~REJECTED
    kept = [name for name in plan.loaded if name not in plan.compared]
    frame = frame.with_columns(
        pl.when(repeated)
        .then(pl.col(name).filter(~REJECTED).first().over(GROUP))
        .otherwise(name)
        .alias(name)
        for name in kept
    ).with_columns(
        pl.when(repeated & (pl.col(AT) < applied.last().over(GROUP)))
        .then(action("superseded"))
        .when(
            repeated
            & (pl.col(ACTION) == "update")
            & ~any_differs(plan, plan.compared)
            & pl.lit(not plan.touch)
        )
        .then(action("unchanged"))
        .otherwise(ACTION)
        .alias(ACTION)
    )
    before = group.replace_strict(dict(refused), default=0, return_dtype=pl.UInt32)
    elsewhere = (pl.col(RANK).last() + 1 - pl.len()).over(GROUP)
    counted = (
        pl.when(repeated & (elsewhere > before))
        .then(action("superseded"))
        .when((pl.col(ACTION) == "unchanged") & pl.col(MORE).last().over(GROUP) & repeated)
        .then(action("update"))
        .otherwise(ACTION)
    )
    return frame, frame.select(counted).to_series()
