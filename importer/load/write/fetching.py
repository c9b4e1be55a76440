"""Finding the table's present rows for a chunk's, by the cheapest way that is sure."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl

from importer.destinations.rows import ADDRESS, INDEX, INSIDE, TableRows, numbered
from importer.load.diff.hashing import row_hash
from importer.load.frames import EXISTS, STORED, differing, differs, old
from importer.load.spec import Plan

SAMPLE = 200
WORTH_SAMPLING = 10_000


Way = Callable[[pl.DataFrame, Sequence[str]], pl.DataFrame]
"""Gives those of the wanted rows that it finds, with INSIDE and their old values in the columns."""


def _at_addresses(
    rows: TableRows, plan: Plan, wanted: pl.DataFrame, names: Sequence[str]
) -> pl.DataFrame:
    """It finds the rows that still lie where the planner saw them."""
    wanted = wanted.drop_nulls(ADDRESS)
    stored = pl.concat(rows.fetch_at(wanted[ADDRESS], [*plan.key, *names]))
    stored = stored.rename({name: old(name) for name in (*plan.key, *names)})
    if stored[ADDRESS].equals(wanted[ADDRESS]):
        both = wanted.hstack(stored.drop(ADDRESS))
    else:
        both = wanted.join(stored, on=ADDRESS)
    both = both.filter(~differs(plan.table, name) for name in plan.key)
    return both.with_columns(pl.lit(True).alias(INSIDE))


def _by_key(
    rows: TableRows, lock: bool, wanted: pl.DataFrame, names: Sequence[str]
) -> pl.DataFrame:
    stored = rows.fetch(wanted, names, lock).rename({name: old(name) for name in names})
    return wanted[stored[INDEX]].with_columns(stored.drop(INDEX).get_columns())


def _changed_columns_only(
    way: Way, plan: Plan, wanted: pl.DataFrame, names: Sequence[str]
) -> pl.DataFrame:
    """A sample shows which columns change. A row's hash then proves that its others did not."""
    sample = way(wanted.gather_every(wanted.height // SAMPLE), names)
    changing = differing(plan.table, sample, plan.compared)
    steady = [name for name in plan.compared if name not in changing]
    found = way(wanted, [name for name in names if name not in steady])
    found = found.with_columns(pl.col(name).alias(old(name)) for name in steady)
    return found.filter(row_hash(plan, old) == pl.col(STORED)) if steady else found


def fetch(
    rows: TableRows, plan: Plan, frame: pl.DataFrame, names: Sequence[str], trust: bool, lock: bool
) -> pl.DataFrame | None:
    """INDEX, ADDRESS, INSIDE and the `old` values of each row whose key is in the table.

    With `trust`, keys that the planner found to be new are not looked for.
    """
    if not (plan.key and rows.columns):
        return None
    present = [name for name in names if name in rows.columns]
    wanted = numbered(frame).filter(EXISTS) if trust else numbered(frame)
    addressed = trust and plan.table.has_row_address
    # An update by address misses a row that has changed meanwhile. Otherwise it takes a lock.
    ways: list[Way] = [partial(_by_key, rows, lock and not addressed)]
    if addressed and wanted[ADDRESS].count():
        ways.insert(0, partial(_at_addresses, rows, plan))
    if trust and wanted[STORED].count() >= WORTH_SAMPLING and present == list(names):
        ways.insert(0, partial(_changed_columns_only, ways[0], plan))
    found = []
    while ways and wanted.height:
        hits = ways.pop(0)(wanted, present)
        found.append(hits.select(INDEX, ADDRESS, INSIDE, *map(old, present)))
        if hits.height == wanted.height:
            break
        wanted = wanted.filter(~pl.col(INDEX).is_in(hits[INDEX].implode()))
    return pl.concat(found) if found else None
