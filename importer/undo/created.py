"""Removing the rows that a run's look-ups created, where nothing else has come to need them."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from importer.destinations import references, rows_of, writer_of
from importer.destinations.rows import INDEX, numbered
from importer.ledger import Ledger, owners, records, specs, transitions
from importer.ledger.runs import Run
from importer.load.frames import REASON, any_differs, old, unpack
from importer.load.spec import Plan
from importer.load.write.creating import LOOKUP, TABLE, lock, rows_of_table
from importer.load.write.delete import delete
from importer.schema import Reference, Table

REMOVED = "Removed {}, which the run had created."
LEFT = "Left {}, which the run had created: "
REFERRED, EDITED = f"{LEFT}still referred to.", f"{LEFT}changed since."
UNSEEN = f"{LEFT}this role cannot see all that may refer to it."


def _remove(
    ledger: Ledger, plan: Plan, target: Table, record: pl.DataFrame
) -> Iterator[tuple[str, int]]:
    """Gives each note, with the number of rows that it holds for."""
    one = next(one for one in plan.derived if one.lookup and one.name == record[LOOKUP][0])
    assert one.lookup
    table, record = ledger.catalog.describe(record[TABLE][0]), record.drop(LOOKUP, TABLE)
    if not table:
        return
    if table.hidden_references or not set(record.columns) <= set(table.names):
        yield (UNSEEN if table.hidden_references else EDITED), record.height
        return
    lock(ledger, {table.sql})
    take = (one.lookup.take,)
    key = take if take in table.unique else tuple(dict.fromkeys([*one.pairs, *take]))
    rows, names = rows_of(ledger.db, table, key, {}), record.columns
    with rows.any_join_method():
        now = rows.fetch(record, names, lock=True).rename({name: old(name) for name in names})
    there = numbered(record).join(now, on=INDEX)
    same = there.filter(~any_differs(table, names), pl.col(INDEX).is_unique()).select(key)
    yield EDITED, there[INDEX].n_unique() - same.height
    free = same
    for other in plan.derived:  # No foreign key may say that these columns refer to the table.
        shares = other.other and one.other and other.other.sql == one.other.sql
        if shares and other.lookup and other.name in target.names and free.height:
            link = Reference(target.sql, (other.name,), (other.lookup.take,))
            held = references.referred(rows, free, link)
            free = free.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(held.implode()))
    removed = delete(writer_of(rows), free)[REASON].null_count() if free.height else 0
    yield REMOVED, removed
    yield REFERRED, same.height - removed


def remove_created(ledger: Ledger, undo: Run, undone: str, target: Table) -> None:
    """One transaction, with its notes. A second call finds only the rows that were left."""
    plan, counts = specs.unverified_plan(ledger, undone, Plan), Counter[tuple[str, str]]()
    with owners.writing(ledger, undo, long=True, low_priority=True):
        for record in map(unpack, reversed(records.created(ledger, undone))):
            for note, count in _remove(ledger, plan, target, record):
                counts[note, record[TABLE][0]] += count
        notes = (note.format(rows_of_table(n, table)) for (note, table), n in (+counts).items())
        transitions.add_notes(ledger, undo.id, *notes)
