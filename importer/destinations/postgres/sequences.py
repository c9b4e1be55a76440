"""Keeping a sequence ahead of the ids that a run writes, while the application draws from it."""

import polars as pl

from importer.destinations.connection import Connection
from importer.errors import DatabaseError
from importer.schema import Table, TableColumn

SAFE_GAP = 100_000
"""`setval` would move a sequence back if the application drew past the new value meanwhile. So a
gap up to this size is crossed by drawing ids, which is always safe."""
MOST_DRAWN = 50_000_000

FACTS = """
SELECT seqincrement, seqmin, seqmax, has_sequence_privilege(seqrelid, 'SELECT'),
  has_sequence_privilege(seqrelid, 'USAGE'), has_sequence_privilege(seqrelid, 'UPDATE')
FROM pg_sequence WHERE seqrelid = $1::regclass
"""


def reserve(db: Connection, table: Table, column: TableColumn, ids: pl.Series) -> None:
    sequence, name = column.sequence, db.quote(column.name)
    ((step, least, most, readable, usable, settable),) = db.query(FACTS, [sequence])
    # An id at the very end is a placeholder, and to go past it would use the sequence up.
    margin = (most - least) // 1000
    least, most = (least, most - margin) if step > 0 else (least + margin, most)
    within = ids.filter(ids.is_between(least, most)).sort(descending=step > 0)
    if within.is_empty():
        return
    stored = None
    if column.type.kind != "text":
        ((stored,),) = db.query(
            f"SELECT {'max' if step > 0 else 'min'}({name})::bigint FROM {table.sql}"
            f" WHERE {name} BETWEEN {least} AND {most}"
        )
    furthest = within[0] if stored is None else (max if step > 0 else min)(within[0], stored)

    # `last` is the id before the next one. `pg_sequence_last_value` is NULL until one is drawn.
    last = None
    if readable:
        ((value, drawn),) = db.query(f"SELECT last_value, is_called FROM {sequence}")
        last = value if drawn else value - step
    elif usable:
        ((last,),) = db.query("SELECT pg_sequence_last_value($1::regclass)", [sequence])
    if last is None and (usable or settable):
        ((last,),) = db.query("SELECT nextval($1::regclass)", [sequence])
    gap = None if last is None else (furthest - last) // step

    if gap is not None and gap <= 0:
        return
    if gap and settable and gap > SAFE_GAP:
        db.query("SELECT setval($1::regclass, $2::bigint)", [sequence, last + gap * step])
    elif gap and (usable or settable) and gap <= MOST_DRAWN:
        db.query(f"SELECT max(nextval($1::regclass)) FROM generate_series(1, {gap})", [sequence])
    else:
        raise DatabaseError(
            f"This role cannot move {sequence} past the file's ids, so the application's next"
            f" {column.name} could be one of them. Allow it: GRANT USAGE, UPDATE ON SEQUENCE"
            f" {sequence} TO the role."
        )
