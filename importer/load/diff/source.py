"""The file's side of the comparison: a few dozen bytes for each row."""

import polars as pl
from msgspec.structs import replace

from importer.load.diff.hashing import KEY, ROW, key_hash, row_hash
from importer.load.diff.spill import SpillBuffer, each_bucket
from importer.load.frames import AT, DELETING, places
from importer.load.spec import Plan
from importer.load.transform.cast import Typed

TRAIL = "\0trail"
"""Equal for the rows of a key where applying only the last ends as applying them all would."""
VALID = "\0valid"
FULL = "\0full"
"""The row has no empty cell that a rule would fill."""
BY_KEY = pl.col(KEY).cast(pl.UInt64, wrap_numerical=True)


def _valid(rows: pl.DataFrame) -> pl.DataFrame:
    return rows if rows[VALID].all() else rows.filter(VALID)


class SourceHashes:
    def __init__(self, compare: bool) -> None:
        self.compare = compare
        schema = {KEY: pl.UInt128(), AT: pl.Int64(), VALID: pl.Boolean()}
        schema |= dict.fromkeys([DELETING, FULL], pl.Boolean())
        self.buffer = SpillBuffer(
            BY_KEY, pl.Schema(schema | ({ROW: pl.UInt64(), TRAIL: pl.UInt32()} if compare else {}))
        )
        self.rows = self.keyless = 0
        self.sizes: list[int] = []
        """How many rows each chunk has."""
        self.skipped: list[int] = []
        """How many of them `where` leaves out. They have no hashes."""
        self.short = False
        self._checked: tuple[SpillBuffer, bool] | None = None

    def has_repeats(self) -> bool:
        """Ask only once every row is in."""
        if not self._checked or self._checked[0] is not self.buffer:

            def repeats(number: int | None) -> bool:
                keys = _valid(self.buffer.get(number))[KEY]
                return keys.n_unique() < len(keys)

            self._checked = self.buffer, any(each_bucket(repeats, self.buffer))
        return self._checked[1]

    def add(self, number: int, typed: Typed, plan: Plan) -> None:
        """A rejected row stays, marked, as its key still counts as present."""
        values = typed.values
        ruled = [name for name in plan.compared if name in (*plan.keep, *plan.defaults)]
        full = pl.all_horizontal(pl.lit(True), *(pl.col(name).is_not_null() for name in ruled))
        values = values.with_columns(
            full.alias(FULL),
            # An empty cell leaves a stored value that equals the default.
            *(pl.col(n).fill_null(plan.defaults[n]) for n in ruled if n in plan.defaults),
        )
        hashes = [key_hash(plan)]
        if self.compare:
            seen = plan.compared if "update" in plan.table.triggers else plan.order_dependent
            shared = sorted(set(seen).intersection(plan.compared))
            trail = row_hash(replace(plan, compared=tuple(shared)))
            if not typed.short.is_empty():
                trail ^= (
                    pl.int_range(pl.len())
                    .is_in(typed.short["row"].cast(pl.Int64).implode())
                    .cast(pl.UInt64)
                )
            hashes += [row_hash(plan), trail.cast(pl.UInt32, wrap_numerical=True).alias(TRAIL)]
        marks = typed.valid.alias(VALID), typed.deleting.alias(DELETING), FULL
        hashed = values.select(*hashes, places(number, values.height), *marks)
        self.sizes.append(values.height)
        self.skipped.append(int(typed.skipped.sum()))
        if self.skipped[-1]:
            hashed, values = (
                one.filter(~typed.skipped) for one in (hashed, values[list(plan.key)])
            )
        self.buffer.add(hashed)
        self.keyless += max(values[name].null_count() for name in plan.key)
        self.short |= not typed.short.is_empty()
