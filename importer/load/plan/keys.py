"""Choosing a new table's key, and letting the database say which keys are equal."""

from collections.abc import Callable, Sequence

import polars as pl

from importer.destinations.rows import INDEX, TableRows
from importer.errors import UsageError
from importer.load.diff.diff import unmatched
from importer.load.diff.hashing import KEY, key_hash
from importer.load.diff.source import SourceHashes
from importer.load.diff.spill import buckets
from importer.load.diff.target import TargetHashes
from importer.load.frames import AT, CHUNK
from importer.load.spec import Plan
from importer.load.transform.cast import Typed
from importer.load.transform.rules import USUAL_KEYS

MOST_SUGGESTED = 4


def usual(names: Sequence[str]) -> list[str]:
    return [name for name in USUAL_KEYS if name in names]


def choose(
    names: Sequence[str], others: Sequence[str], rows: int, hashed: Callable[[str], SourceHashes]
) -> str:
    """The usual column that the whole file proves unique. `others` might serve in its place."""
    gaps: dict[str, int] = {}
    for name in usual(names):
        file = hashed(name)
        if not file.has_repeats() and file.keyless * 2 <= rows:
            gaps[name] = file.keyless
            if not file.keyless:
                break
    if gaps:
        return min(gaps, key=gaps.__getitem__)
    tried = [name for name in others if name not in USUAL_KEYS][:MOST_SUGGESTED]
    serving = [n for n in tried if not ((file := hashed(n)).keyless or file.has_repeats())]
    problem = "No column is named id, sku, uuid or code"
    if repeating := usual(names):
        problem = f"The values of {' and of '.join(repeating)} repeat or are missing"
    choice = "No other column is unique by itself; name the key with --key COL[,COL]"
    if serving:
        choice = f"These could serve: {', '.join(serving)}. Name the key with --key"
    raise UsageError(
        f"{problem}, so the new table has no key. {choice}, or load every row with --mode append."
    )


def unify(
    file: SourceHashes,
    table: TargetHashes,
    plan: Plan,
    rows: TableRows,
    values: Callable[[int], Typed],
) -> bool:
    """Give keys that the database holds equal one hash. True if any two spellings met."""
    wanted = unmatched(file, table).to_frame()
    if wanted.is_empty():
        return False
    keys = pl.concat(
        values(number).values[some[AT] % CHUNK].select(*plan.key, some[AT])
        for (number,), some in wanted.group_by(pl.col(AT) // CHUNK, maintain_order=True)
    ).drop_nulls()
    if keys.is_empty():
        return False
    with rows.db.transaction(write=False, long=True):
        spelt = rows.stored_spellings(keys.select(plan.key))
    own = keys[spelt[INDEX].cast(pl.UInt32)].select(AT, key_hash(plan).alias("own"))
    moved = own.hstack(spelt.select(key_hash(plan))).filter(pl.col(KEY) != pl.col("own"))
    if moved.is_empty():
        return False
    before, file.buffer = file.buffer, file.buffer.blank()
    for number in buckets(before):
        file.buffer.add(before.get(number).update(moved.select(AT, KEY), on=AT))
    before.close()
    return True
