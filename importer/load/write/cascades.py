"""Finding the writes that a foreign key would carry into rows which nobody asked to change."""

from collections.abc import Iterable, Sequence

import polars as pl

from importer.columns import comparable
from importer.destinations import references
from importer.destinations.rows import INDEX, TableRows
from importer.errors import InputError
from importer.load.frames import REASON, old
from importer.load.spec import Plan
from importer.schema import Reference

REMEDY = "Use --soft-delete COL to mark the rows instead, or --cascade to let it."
KEEP_PARENTS = "List their parents in the file, or use --soft-delete COL to mark those instead."


def guarded(rows: TableRows, cascade: bool) -> list[Reference]:
    """The foreign keys whose action a delete must not set off. Rows that stay in the table itself
    are listed in the file or lie outside its scope, so not even `cascade` lets them be deleted.
    """
    return [
        k
        for k in rows.cascades()
        if not cascade or (k.on_delete_cascade and k in rows.table.self_foreign_keys)
    ]


def _refuse(rows: TableRows, other: str, remedy: str) -> InputError:
    return InputError(f"Deleting from {rows.table.name} could cascade into {other}. {remedy}")


def refuse_other_tables(rows: TableRows, keys: pl.DataFrame | None, remedy: str = REMEDY) -> None:
    """`keys` of None stands for all rows within the scope."""
    if rows.table.hidden_references:
        raise _refuse(rows, rows.table.hidden_references, remedy)
    for link in rows.cascades():
        if keys is None:
            reached = references.any_referred(rows, link)
        else:
            reached = (
                link not in rows.table.self_foreign_keys
                and not references.referred(rows, keys, link).is_empty()
            )
        if reached:
            raise _refuse(rows, link.table, remedy)


def blanked(rows: TableRows, frame: pl.DataFrame, names: Sequence[str], lock: bool) -> pl.Series:
    """A REASON for each row whose update in these columns would pass a NULL on to its children.

    ON UPDATE CASCADE cuts their link then, and no undo could tie it again.
    """
    reasons = pl.repeat(None, frame.height, dtype=pl.String, eager=True).alias(REASON)
    for link in rows.table.update_cascades:
        for name in set(link.targets).intersection(names):
            places = (frame[name].is_null() & frame[old(name)].is_not_null()).arg_true()
            if len(places):
                if lock:
                    rows.lock_parents(frame[places], [link])
                referred = places.gather(references.referred(rows, frame[places], link))
                reasons.scatter(referred.unique(), f"emptying it would blank rows of {link.table}")
    return reasons


def refuse_own_table(
    rows: TableRows, plan: Plan, keys: pl.DataFrame, source: Iterable[pl.DataFrame]
) -> None:
    """A branch may go as a whole, and a parent whose children the file moves elsewhere.

    `source` gives the file's valid rows, in order.
    """
    links = [link for link in guarded(rows, plan.cascade) if link in rows.table.self_foreign_keys]
    if not links:
        return

    def alike(names: Iterable[str]) -> list[pl.Expr]:
        columns = map(plan.table.column, names)
        texts = ((comparable(c.name, c.type), c.inexact_collation) for c in columns)
        return [text.str.to_lowercase() if loose else text for text, loose in texts]

    def among(frame: pl.DataFrame, names: Iterable[str], others: pl.Series) -> pl.Series:
        return joined(frame, names).is_in(others.implode()).fill_null(False)

    def joined(frame: pl.DataFrame, names: Iterable[str]) -> pl.Series:
        return frame.select(pl.concat_str(alike(names), separator="\0")).to_series()

    # For each foreign key: the keys of the rows that stay, and refer to one that goes.
    orphans: dict[Reference, pl.Series] = {}
    for link in links:
        children = (
            references.children(rows, keys, link).drop(INDEX).join(keys, on=plan.key, how="anti")
        )
        orphans[link] = joined(children, plan.key)
    settable = {*plan.key, *plan.compared, *plan.scope}
    with rows.db.transaction(write=False, long=True):
        going = {
            link: joined(rows.fetch(keys, link.targets), link.targets)
            for link in links
            if set(link.columns) <= settable
        }
    for values in source if going else ():
        last = values.filter(joined(values, plan.key).is_last_distinct())
        listed = joined(last, plan.key)
        for link, targets in going.items():
            unlisted = orphans[link].filter(~orphans[link].is_in(listed.implode()))
            orphans[link] = pl.concat([unlisted, listed.filter(among(last, link.columns, targets))])
    if any(map(len, orphans.values())):
        raise _refuse(rows, "rows of its own that stay", KEEP_PARENTS)
