"""Keys that a trigger rewrites, as by lower-casing them: a row goes by the key it would get."""

import polars as pl

from importer.destinations import writer_of
from importer.destinations.rows import INDEX, TableRows, numbered
from importer.errors import InputError
from importer.load.spec import Plan
from importer.load.transform import timestamps
from importer.load.transform.cast import Typed
from importer.load.transform.placeholders import hidden


def _ask(rows: TableRows, plan: Plan, some: pl.DataFrame) -> pl.DataFrame:
    """The INDEX and the stored key of those rows for which the database tells."""
    some = some.with_columns(timestamps.now(plan.table, plan.timestamps))
    names = [name for name in some.columns if name in rows.columns]
    # Where some other value gets a row refused, it may pass without that one.
    needed = [name for name in names if name in plan.key or not rows.columns[name].nullable]
    found = [some.select(INDEX, *plan.key).clear()]
    for given in [names] if needed == names else [names, needed]:
        if some.height:
            told = writer_of(rows).stored_keys(some.select(given)).drop_nulls()
            found.append(told.with_columns(some[INDEX].gather(told[INDEX])))
            some = some.join(found[-1], on=INDEX, how="anti")
    return pl.concat(found)


def as_stored(read: Typed, plan: Plan, rows: TableRows) -> pl.Series:
    """Change the keys in place. Gives the positions of the rows whose keys remain unknown."""
    if not set(plan.key) & set(rows.table.set_by_insert_trigger):
        return pl.Series(dtype=pl.UInt32)
    new = numbered(hidden(plan, read.values)).filter(~read.skipped).drop_nulls(plan.key)
    if new.height:
        with rows.db.transaction(write=False):
            there = new[INDEX].gather(rows.fetch(new, [])[INDEX])
        new = new.filter(~pl.col(INDEX).is_in(there.implode()))
    stored = _ask(rows, plan, new)
    changed = stored.join(new, on=[INDEX, *plan.key], how="anti")
    again = _ask(rows, plan, new.update(changed, on=INDEX, how="inner"))
    if again.join(changed, on=[INDEX, *plan.key], how="anti").height:
        raise InputError(
            f"A trigger of {plan.table.name} changes {', '.join(plan.key)} each time that it is"
            " written, so the file's keys cannot find their rows. Choose another --key."
        )
    read.values = numbered(read.values).update(changed, on=INDEX).drop(INDEX)
    return new.join(stored, on=INDEX, how="anti")[INDEX]
