"""The one comparison of file and table: which rows need writing, and which keys the file lacks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from importer.destinations.rows import ADDRESS, NOWHERE
from importer.load.diff.hashing import KEY, ROW
from importer.load.diff.source import FULL, TRAIL, VALID, SourceHashes
from importer.load.diff.spill import SpillBuffer, each_bucket
from importer.load.diff.target import LIVE, TargetHashes
from importer.load.frames import (
    AT,
    CHUNK,
    DELETING,
    EARLIER,
    EVER_DELETED,
    EXISTS,
    GROUP,
    MORE,
    RANK,
    STORED,
    WORK,
    counted,
    pack,
)
from importer.load.modes import Mode
from importer.load.spec import Plan
from importer.model import RowCounts

SAME = "\0same"
NUMBER = (pl.col(AT) // CHUNK).alias("number")
DUPLICATE = "\0duplicate"
"""How many rows this one stands for that need no write, because they repeat its key."""


@dataclass
class Diff:
    work: dict[int, bytes] | None = None
    """Each chunk's rows to write or to reject. None where every valid row is simply new."""
    counts: dict[int, RowCounts] = field(default_factory=lambda: defaultdict(RowCounts))
    """Each chunk's other rows."""
    weights: dict[int, int] = field(default_factory=dict)
    """How many rows each chunk has to write."""
    updates: int = 0
    """How many keys differ from their stored rows. The row rules may leave some as they are."""
    delete_rows: int = 0
    """How many rows meet `delete_when`, and may find a row to remove."""
    inserts: bool = True
    """Whether any valid row's key is new."""
    live: int = 0
    """The table's rows within the scope, where it was read for deletes."""
    absent: list[tuple[int, bytes]] = field(default_factory=list)
    """The keys that the file lacks, a chunk's worth each, with their number."""
    deletes: int = 0

    @property
    def writes(self) -> bool:
        """Whether the run may write a row."""
        return self.work is None or any(self.weights.values()) or bool(self.deletes)


def unmatched(file: SourceHashes, table: TargetHashes) -> pl.Series:
    """The AT of the rows whose keys, byte for byte, the table lacks."""

    def lacking(number: int | None) -> pl.Series:
        return file.buffer.get(number).join(table.buffer.get(number), on=KEY, how="anti")[AT]

    return pl.concat(each_bucket(lacking, file.buffer, table.buffer)).sort()


def _matched(rows: pl.DataFrame, stored: pl.DataFrame | None, *conditions: pl.Expr) -> pl.DataFrame:
    """The valid rows that meet the conditions, each with what the table has for its key."""
    found = rows.lazy().filter(VALID)
    if stored is None:
        found = found.with_columns(pl.lit(None, pl.UInt64).alias(STORED), NOWHERE)
    else:
        table = stored.lazy().select(KEY, ADDRESS, pl.col(ROW).alias(STORED))
        found = found.join(table, on=KEY, how="left")
    same = pl.lit(False) if stored is None else pl.col(STORED).eq_missing(pl.col(ROW))
    same &= ~pl.col(DELETING)
    found = found.with_columns(pl.col(STORED).is_not_null().alias(EXISTS), same.alias(SAME))
    joined = found.filter(True, *conditions).collect()
    twice = joined[AT].n_unique() < joined.height  # The row moved, or two chunks named it.
    return joined.unique(AT) if twice else joined


def _last_wins(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each key. It answers for the rows that it supersedes."""
    earlier = pl.col(AT).slice(0, pl.len() - 1).alias(EARLIER)
    winners = rows.sort(AT).group_by(KEY).agg(pl.all().last(), earlier)
    return winners.with_columns(pl.col(EARLIER).list.len().alias(DUPLICATE), untouched=SAME)


def _all_in_order(rows: pl.DataFrame, plan: Plan, compared: bool) -> pl.DataFrame:
    """Every row is applied, except for keys whose last row the table holds already."""
    steady = pl.col(TRAIL).n_unique() == 1 if compared else pl.lit(True)
    if plan.depends_on_stored:  # The rows above may decide what becomes of the last.
        decisive = pl.col(FULL).last() & ~pl.col(DELETING).any() & pl.lit(not plan.newer)
        steady &= decisive | (pl.len() == 1)
    if plan.period:
        rows = rows.with_columns(pl.col(DELETING).any().over(KEY).alias(EVER_DELETED))
    return (
        rows.sort(AT)
        .with_columns(
            pl.when(pl.len() > 1).then(pl.col(AT).first()).over(KEY).alias(GROUP),
            pl.int_range(pl.len(), dtype=pl.UInt32).over(KEY).alias(RANK),
            (pl.col(AT) < pl.col(AT).last().over(KEY)).alias(MORE),
            (pl.col(SAME).last() & steady).over(KEY),
        )
        .with_columns(
            (pl.col(SAME) & (pl.col(RANK) > 0)).alias(DUPLICATE),
            untouched=pl.col(SAME) & (pl.col(RANK) == 0),
        )
    )


def split(frames: Sequence[pl.DataFrame], size: int) -> Iterator[tuple[int, bytes]]:
    return ((piece.height, pack(piece)) for piece in pl.concat(frames).iter_slices(size))


def compare(
    file: SourceHashes, table: TargetHashes | None, plan: Plan, mode: Mode, deletes: int | None
) -> Diff:
    """`deletes` is the number of keys to a chunk of deletes, or None for no deletes."""
    if table and not table.buffer.rows:
        table = None
    repeats = file.has_repeats()
    if table is None and not repeats:
        return Diff()
    result = Diff(inserts=False)
    extra = ([GROUP, RANK, MORE] if plan.ordered else [EARLIER]) if repeats else []
    extra += [EVER_DELETED] if repeats and plan.ordered and plan.period else []
    schema = pl.Schema({name: WORK[name] for name in (AT, EXISTS, ADDRESS, STORED, *extra)})
    todo = SpillBuffer(NUMBER, schema, file.rows)
    absent: list[pl.DataFrame] = []

    def pair(number: int | None) -> tuple[pl.DataFrame, pl.DataFrame | None, pl.DataFrame]:
        present, stored = file.buffer.get(number), table.buffer.get(number) if table else None
        if not repeats:
            return present, stored, _matched(present, stored, ~pl.col(SAME))
        rows = _matched(present, stored)
        return (
            present,
            stored,
            _all_in_order(rows, plan, file.compare) if plan.ordered else _last_wins(rows),
        )

    for present, stored, rows in each_bucket(pair, file.buffer, *([table.buffer] if table else [])):
        if repeats:
            sums = rows.group_by(NUMBER).agg(pl.col("untouched", DUPLICATE).sum())
            for number, same, others in sums.iter_rows():
                result.counts[number] += counted((mode.untouched, same), (mode.duplicate, others))
            rows = rows.filter(~pl.col(SAME))
            result.updates += rows.filter(EXISTS)[KEY].n_unique()
        else:
            result.updates += int(rows[EXISTS].sum())
        if plan.delete_when:
            result.delete_rows += int((rows[DELETING] & (rows[EXISTS] | repeats)).sum())
        result.inserts |= not rows[EXISTS].all()
        todo.add(rows)
        if not present[VALID].all():
            bad = present[AT].filter(~present[VALID])
            todo.add(todo.schema.to_frame().clear(len(bad)).with_columns(bad))
        if deletes and stored is not None:
            live = stored.filter(LIVE)
            result.live += live.height
            gone = live.join(present, on=KEY, how="anti").unique(KEY).select(plan.key).drop_nulls()
            result.deletes += gone.height
            absent.append(gone)
            if sum(map(len, absent)) >= deletes:
                result.absent += split(absent, deletes)
                absent = []
    if absent and deletes:
        result.absent += split(absent, deletes)
    result.work = {}
    listed = dict.fromkeys(range(len(file.sizes)), 0)
    for parts in each_bucket(partial(_by_chunk, todo), todo):
        for number, size, weight, work in parts:
            result.work[number], result.weights[number], listed[number] = work, weight, size
    for number, (size, skipped) in enumerate(zip(file.sizes, file.skipped, strict=True)):
        same = 0 if repeats else size - skipped - listed[number]
        result.counts[number] += counted((mode.untouched, same), ("skipped", skipped))
    todo.close()
    return result


def _by_chunk(todo: SpillBuffer, bucket: int | None) -> list[tuple[int, int, int, bytes]]:
    """Each chunk's number, its rows, how many of them need writing, and their packed list."""
    rows = todo.get(bucket).sort(AT).with_columns(NUMBER)
    parts = rows.partition_by("number", as_dict=True, include_key=False)
    return [(n, part.height, part[EXISTS].count(), pack(part)) for (n,), part in parts.items()]
