"""The one comparison of file and table: which rows need writing, and which keys the file lacks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from importer.destinations.rows import ADDRESS
from importer.model import RowCounts
from importer.steps.digests import KEY, ROW, STORED
from importer.steps.frames import AT, CHUNK, EARLIER, EXISTS, GROUP, MORE, RANK, pack
from importer.steps.hashes import LIVE, TRAIL, VALID, FileSide, TableSide
from importer.steps.piles import Pile, buckets
from importer.steps.shape import Plan

SAME = "\0same"
NUMBER = (pl.col(AT) // CHUNK).alias("number")
WORK = {AT: pl.Int64(), EXISTS: pl.Boolean(), ADDRESS: pl.String(), STORED: pl.UInt64()}
UNORDERED = {EARLIER: pl.List(pl.Int64)}
ORDERED = {GROUP: pl.Int64(), RANK: pl.UInt32(), MORE: pl.Boolean()}


@dataclass
class Difference:
    work: dict[int, bytes] | None = None
    """Each chunk's rows that need writing. None where every valid row is simply new."""
    skipped: dict[int, RowCounts] = field(default_factory=lambda: defaultdict(RowCounts))
    """Each chunk's rows that do not."""
    weights: dict[int, int] = field(default_factory=dict)
    """How many rows each chunk has to write."""
    updates: int = 0
    live: int = 0
    """The table's rows within the scope, where it was read for deletes."""
    absent: list[bytes] = field(default_factory=list)
    """The keys that the file lacks, a chunk's worth each."""
    deletes: int = 0


def _pairs(
    file: FileSide, table: TableSide | None
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame | None]]:
    for number in buckets(file.pile, *([table.pile] if table else [])):
        yield file.pile.get(number), table.pile.get(number) if table else None


def unmatched(file: FileSide, table: TableSide) -> pl.Series:
    """The AT of the rows whose keys, byte for byte, the table lacks."""
    parts = (
        rows.join(stored, on=KEY, how="anti")[AT]
        for rows, stored in _pairs(file, table)
        if stored is not None
    )
    return pl.concat(parts).sort()


def _matched(rows: pl.DataFrame, stored: pl.DataFrame | None) -> pl.DataFrame:
    if stored is None:
        false = pl.lit(False)
        return rows.with_columns(
            false.alias(EXISTS),
            false.alias(SAME),
            pl.lit(None, pl.UInt64).alias(STORED),
            pl.lit(None, pl.String).alias(ADDRESS),
        )
    stored = stored.select(KEY, ADDRESS, pl.col(ROW).alias(STORED))
    joined = rows.join(stored, on=KEY, how="left")
    if joined.height > rows.height:  # A row was read twice: it moved, or two chunks named it.
        joined = joined.unique(AT)
    return joined.with_columns(
        pl.col(STORED).is_not_null().alias(EXISTS),
        pl.col(STORED).eq_missing(pl.col(ROW)).alias(SAME),
    )


def _last_wins(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each key. It answers for the rows that it supersedes."""
    earlier = pl.col(AT).slice(0, pl.len() - 1).alias(EARLIER)
    winners = rows.sort(AT).group_by(KEY).agg(pl.all().last(), earlier)
    return winners.with_columns(unchanged=SAME, superseded=pl.col(EARLIER).list.len())


def _all_in_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Every row is applied, except for keys whose last row the table holds already."""
    steady = pl.col(TRAIL).n_unique() == 1 if TRAIL in rows.columns else pl.lit(True)
    return (
        rows.sort(AT)
        .with_columns(
            pl.when(pl.len() > 1).then(pl.col(AT).first()).over(KEY).alias(GROUP),
            pl.int_range(pl.len(), dtype=pl.UInt32).over(KEY).alias(RANK),
            (pl.col(AT) < pl.col(AT).last().over(KEY)).alias(MORE),
            (pl.col(SAME).last() & steady).over(KEY),
        )
        .with_columns(
            unchanged=pl.col(SAME) & (pl.col(RANK) == 0),
            superseded=pl.col(SAME) & (pl.col(RANK) > 0),
        )
    )


def _split(frames: Sequence[pl.DataFrame], size: int) -> Iterator[bytes]:
    return (pack(piece) for piece in pl.concat(frames).iter_slices(size))


def compare(
    file: FileSide, table: TableSide | None, plan: Plan, repeats: bool, deletes: int | None
) -> Difference:
    """`deletes` is the number of keys to a chunk of deletes, or None for no deletes."""
    if table and not table.pile.rows:
        table = None
    if table is None and not repeats:
        return Difference()
    result = Difference()
    extra = (ORDERED if plan.ordered else UNORDERED) if repeats else {}
    todo = Pile(NUMBER, pl.Schema(WORK | extra))
    absent: list[pl.DataFrame] = []
    for present, stored in _pairs(file, table):
        rows = _matched(present.filter(VALID), stored)
        if repeats:
            rows = _all_in_order(rows) if plan.ordered else _last_wins(rows)
        else:
            rows = rows.with_columns(unchanged=SAME, superseded=0)
        counted = rows.group_by(NUMBER).agg(pl.col("unchanged", "superseded").sum())
        for number, unchanged, superseded in counted.iter_rows():
            result.skipped[number].unchanged += unchanged
            result.skipped[number].superseded += superseded
        rows = rows.filter(~pl.col(SAME))
        result.updates += (
            rows.filter(EXISTS)[KEY].n_unique() if repeats else int(rows[EXISTS].sum())
        )
        todo.add(rows)
        if deletes and stored is not None:
            live = stored.filter(LIVE)
            result.live += live.height
            gone = live.join(present, on=KEY, how="anti").unique(KEY).select(plan.key).drop_nulls()
            result.deletes += gone.height
            absent.append(gone)
            if sum(map(len, absent)) >= deletes:
                result.absent += _split(absent, deletes)
                absent = []
    if absent and deletes:
        result.absent += _split(absent, deletes)
    result.work = {}
    for bucket in buckets(todo):
        parts = (
            todo.get(bucket)
            .with_columns(NUMBER)
            .partition_by("number", as_dict=True, include_key=False)
        )
        for (number,), part in parts.items():
            result.work[number], result.weights[number] = pack(part.sort(AT)), part.height
    todo.close()
    return result
