"""The record of each change, which undo and history read."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import polars as pl

from importer.columns import comparable
from importer.destinations.integers import to_bytes
from importer.destinations.rows import INDEX, TableRows
from importer.ledger.records import Changes
from importer.load.context import RunContext
from importer.load.frames import (
    ACTION,
    AT,
    LINE,
    PART,
    SEVERAL,
    any_differs,
    differing,
    has_repeats,
    old,
    pieces,
)
from importer.load.spec import Plan
from importer.load.write.fold import inserted_columns
from importer.model import Change
from importer.schema import MISTYPED_PREFIX, NUMBER_PREFIX


def key_hashes(keys: pl.DataFrame, plan: Plan) -> bytes:
    """Four bytes a row. Hashes may change with polars, so each record also names its `hasher`."""
    parts = [comparable(name, plan.table.column(name).type) for name in plan.key]
    hashes = keys.select(pl.concat_str(parts, separator="\x1f").hash(1)).to_series()
    return to_bytes(hashes.cast(pl.UInt32, wrap_numerical=True))


def hasher() -> str:
    probe = (
        pl.Series(["", "SKU-1", "a longer key, " * 20]).hash(1).cast(pl.UInt32, wrap_numerical=True)
    )
    return to_bytes(probe).hex()


def change(plan: Plan, action: Any, row: dict[str, Any], names: Sequence[str]) -> Change:
    """A row of a frame with old and new values, as one change."""
    before = {name: row[old(name)] for name in names if old(name) in row and action != "insert"}
    after = {name: row[name] for name in names if name in row and action != "delete"}
    key = {name: row[name] for name in plan.key}
    key, before, after = (
        {
            name: value and value.removeprefix(NUMBER_PREFIX).removeprefix(MISTYPED_PREFIX)
            for name, value in side.items()
        }
        for side in (key, before, after)
    )
    return Change(action, key, before, after, row.get(LINE))


def changes(
    action: str,
    frame: pl.DataFrame,
    plan: Plan,
    new: Sequence[str],
    before: Iterable[str],
    extra: Sequence[str] = (),
) -> list[Changes]:
    """The record of one kind of change: keys, `new` values, those from `before`, and `extra`."""
    if frame.is_empty():
        return []
    kept = frame.select(*dict.fromkeys([*plan.key, *new]), *map(old, before), *extra)
    return [
        Changes(action, hasher(), key_hashes(piece, plan), data)
        for piece, data in pieces(kept, plan.blob_size)
    ]


class Recorder:
    """Made before a slice is written, as it reads the columns that only a trigger may change."""

    def __init__(self, context: RunContext, rows: TableRows, frame: pl.DataFrame) -> None:
        self.plan, self.rows = context.plan, rows
        self.enabled = bool(self.plan.key and context.spec.options.record and frame.height)
        self.before: pl.DataFrame | None = None
        self._early: tuple[pl.DataFrame, Future[list[Changes]]] | None = None
        if self.enabled and (names := self.plan.set_by_triggers):
            stored = rows.fetch(frame, names, lock=True)
            values = (pl.col(name).alias(old(name)) for name in names)
            self.before = stored.select(frame[AT].gather(stored[INDEX]), *values)

    def anticipate(self, classified: pl.DataFrame) -> None:
        """Compress the record while the database writes the rows, in case it refuses none."""
        reads_back = self.plan.table.triggers or self._filled_by_database()
        if self.enabled and not (self._early or reads_back or self.plan.oversized):
            pool = ThreadPoolExecutor(1)
            self._early = classified, pool.submit(self._changes, classified)
            pool.shutdown(wait=False)

    def changes(self, result: pl.DataFrame) -> list[Changes]:
        if self._early and self._early[0] is result:
            return self._early[1].result()
        return self._changes(result) if self.enabled else []

    def _changes(self, result: pl.DataFrame) -> list[Changes]:
        if self.before is not None:
            result = result.join(self.before, on=AT, how="left", maintain_order="left")
        plan, filled = self.plan, self._filled_by_database()
        updated, inserted = (
            [*plan.updated, *plan.set_by_triggers],
            [*inserted_columns(plan), *plan.timestamps, *filled],
        )
        inserts, updates = (result.filter(pl.col(ACTION) == way) for way in ("insert", "update"))
        inserts = self._read_back(inserts, filled)
        if plan.period:  # An update inserts, and a repeated key may be left with its old version.
            unsure = plan.table.triggers or has_repeats(updates) or updates[SEVERAL].any()
            updates = self._read_back(updates, updated if unsure else [])
        elif "update" in plan.table.triggers:
            # A repeated key that ends as it began has still fired the trigger on the way.
            is_update = pl.col(ACTION) == "update"
            written = result.filter(is_update | (pl.col(SEVERAL) & (pl.col(ACTION) == "unchanged")))
            if (updates := self._read_back(written, updated)).height:
                updates = updates.filter(is_update | any_differs(plan.table, updated))
        changed = differing(plan.table, updates, updated)
        return [
            *changes("update", updates, plan, updated, changed, (LINE, PART)),
            *changes("insert", inserts, plan, inserted, [], (LINE, PART)),
        ]

    def _filled_by_database(self) -> list[str]:
        """What defaults and triggers put in a new row. Undo needs it to tell later edits."""
        plan, columns = self.plan, [c for c in self.plan.table.columns if not c.computed]
        if plan.table.triggers:
            return [c.name for c in columns if c.name not in plan.key]
        written = *inserted_columns(plan), *plan.timestamps
        return [c.name for c in columns if c.has_default and not (c.generated or c.name in written)]

    def _read_back(self, frame: pl.DataFrame, names: list[str]) -> pl.DataFrame:
        if not names or frame.is_empty():
            return frame
        stored = self.rows.fetch(frame, names)
        return frame[stored[INDEX]].with_columns(stored[name] for name in names)
