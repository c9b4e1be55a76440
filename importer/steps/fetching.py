"""Finding the table's present rows for a chunk's, by the cheapest way that is sure."""

from collections.abc import Sequence

import polars as pl

from importer.destinations.rows import ADDRESS, INDEX, INSIDE, Rows, numbered
from importer.steps.digests import STORED, row_hash
from importer.steps.frames import EXISTS, differing, differs, old
from importer.steps.shape import Plan

SAMPLE = 200
WORTH_SAMPLING = 10_000


def _at_addresses(
    rows: Rows, plan: Plan, wanted: pl.DataFrame, names: Sequence[str]
) -> pl.DataFrame:
    """The wanted rows that still lie where the planner saw them, with their old values."""
    stored = rows.fetch_at(wanted[ADDRESS], [*plan.key, *names])
    stored = stored.rename({name: old(name) for name in (*plan.key, *names)})
    if stored[ADDRESS].equals(wanted[ADDRESS]):
        both = wanted.hstack(stored.drop(ADDRESS))
    else:
        both = wanted.join(stored, on=ADDRESS)
    return both.filter(~differs(plan.table, name) for name in plan.key)


def _changed_columns_only(
    rows: Rows, plan: Plan, wanted: pl.DataFrame, names: Sequence[str]
) -> pl.DataFrame:
    """A sample shows which columns change. A row's hash then proves that its others did not."""
    sample = _at_addresses(rows, plan, wanted.gather_every(wanted.height // SAMPLE), names)
    changing = differing(plan.table, sample, plan.compared)
    steady = [name for name in plan.compared if name not in changing]
    found = _at_addresses(rows, plan, wanted, [name for name in names if name not in steady])
    found = found.with_columns(pl.col(name).alias(old(name)) for name in steady)
    return found.filter(row_hash(plan, old) == pl.col(STORED)) if steady else found


def fetch(
    rows: Rows, plan: Plan, frame: pl.DataFrame, names: Sequence[str], trust: bool, lock: bool
) -> pl.DataFrame | None:
    """INDEX, INSIDE and the `old` values of each row whose key is in the table.

    With `trust`, keys that the planner found to be new are not looked for.
    """
    present = [name for name in names if name in rows.columns]
    wanted = numbered(frame).filter(EXISTS) if trust else numbered(frame)
    ways = [_at_addresses] if trust and plan.table.addressed else []
    if (
        ways
        and wanted.height >= WORTH_SAMPLING
        and STORED in frame.columns
        and present == list(names)
    ):
        ways.insert(0, _changed_columns_only)
    found = []
    for way in ways:
        if wanted.height:
            hits = way(rows, plan, wanted, present)
            found.append(
                hits.select(INDEX, ADDRESS, *map(old, present), pl.lit(True).alias(INSIDE))
            )
            all_hit = hits.height == wanted.height
            wanted = (
                wanted.clear()
                if all_hit
                else wanted.filter(~pl.col(INDEX).is_in(hits[INDEX].implode()))
            )
    if wanted.height and plan.key and rows.columns:
        # An update by address misses a row that has changed meanwhile. Otherwise it takes a lock.
        stored = rows.fetch(wanted, present, lock and not ways)
        stored = stored.rename({name: old(name) for name in present})
        found.append(stored.with_columns(wanted[INDEX].gather(stored[INDEX])))
    return pl.concat(found, how="diagonal") if found else None
