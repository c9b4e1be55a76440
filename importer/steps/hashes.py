"""What the planner keeps of each row, in the file and in the table: a few dozen bytes."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext

import polars as pl
from msgspec.structs import replace

from importer.destinations.rows import ADDRESS, INSIDE, Rows
from importer.ledger import Store
from importer.schema import Table
from importer.steps.digests import KEY, ROW, key_hash, row_hash
from importer.steps.frames import AT, places
from importer.steps.piles import Pile, buckets
from importer.steps.shape import Plan
from importer.steps.values import Typed

TRAIL = "\0trail"
"""Equal for the rows of a key where applying only the last ends as applying them all would."""
VALID, LIVE = "\0valid", "\0live"
BY_KEY = pl.col(KEY).cast(pl.UInt64, wrap_numerical=True)
READERS = 2


class FileSide:
    def __init__(self, compare: bool) -> None:
        self.compare = compare
        schema = {KEY: pl.UInt128(), AT: pl.Int64(), VALID: pl.Boolean()}
        self.pile = Pile(
            BY_KEY, pl.Schema(schema | ({ROW: pl.UInt64(), TRAIL: pl.UInt32()} if compare else {}))
        )
        self.rows = self.keyless = 0
        self.short = False
        self._checked: tuple[Pile, bool] | None = None

    def has_repeats(self) -> bool:
        """Ask only once every row is in."""
        if not self._checked or self._checked[0] is not self.pile:
            keys = (self.pile.get(number).filter(VALID)[KEY] for number in buckets(self.pile))
            self._checked = self.pile, any(part.n_unique() < len(part) for part in keys)
        return self._checked[1]

    def add(self, number: int, typed: Typed, plan: Plan) -> None:
        """A rejected row stays, marked, as its key still counts as present."""
        values = typed.values
        hashes = [key_hash(plan)]
        if self.compare:
            trail = row_hash(replace(plan, compared=tuple(sorted(plan.tangled))))
            if not typed.short.is_empty():
                trail ^= (
                    pl.int_range(pl.len())
                    .is_in(typed.short["row"].cast(pl.Int64).implode())
                    .cast(pl.UInt64)
                )
            hashes += [row_hash(plan), trail.cast(pl.UInt32, wrap_numerical=True).alias(TRAIL)]
        self.pile.add(
            values.select(*hashes, places(number, values.height), typed.valid.alias(VALID))
        )
        self.keyless += max(values[name].null_count() for name in plan.key)
        self.short |= not typed.short.is_empty()


class TableSide:
    """The table's rows within the scope: all of them, or only those that the file names."""

    def __init__(self, store: Store, plan: Plan, table: Table, keys: bool) -> None:
        self.store, self.plan, self.table = store, plan, table
        self.names = [name for name in (*plan.key, *plan.compared) if name in table.names]
        schema = {KEY: pl.UInt128(), ROW: pl.UInt64(), ADDRESS: pl.String()}
        if keys:
            schema |= {LIVE: pl.Boolean(), **dict.fromkeys(plan.key, pl.String())}
        self.pile = Pile(BY_KEY, pl.Schema(schema))
        self.whole = False
        self._reading: list[Future[None]] = []
        self._stop = threading.Event()

    def _add(self, frame: pl.DataFrame) -> None:
        plan = self.plan
        absent = {*plan.compared, ADDRESS} - set(frame.columns)
        frame = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
        self.pile.add(frame.with_columns(key_hash(plan), row_hash(plan), plan.is_live.alias(LIVE)))

    def look_up(self, rows: Rows, typed: Typed) -> None:
        keys = typed.values.select(self.plan.key).drop_nulls()
        if not self.whole and keys.height:
            with rows.db.transaction(write=False):
                self._add(rows.fetch(keys, self.names).filter(INSIDE))

    def start_scan(self) -> None:
        """Read the table while the caller reads the file."""
        self.whole = True
        pool = ThreadPoolExecutor(1)
        self._reading = [pool.submit(self._scan_all)]
        pool.shutdown(wait=False)

    def _scan_all(self) -> None:
        with self.store.session() as ledger:
            parts = ledger.db.rows(self.table, self.plan.key, self.plan.scope).ranges()
        with ThreadPoolExecutor(READERS) as pool:
            list(pool.map(self._scan, [parts[n::READERS] for n in range(READERS) if parts[n:]]))

    def _scan(self, parts: Sequence[str]) -> None:
        with self.store.session() as ledger:
            rows = ledger.db.rows(self.table, self.plan.key, self.plan.scope)
            # One transaction saves round trips, but in SQLite it would hold up every writer.
            one = ledger.transaction(write=False, long=True)
            with nullcontext() if ledger.db.single_writer else one:
                for part in parts:
                    if not self._stop.is_set():
                        self._add(rows.scan(self.names, part))

    def wait(self) -> None:
        for future in self._reading:
            future.result()

    def close(self) -> None:
        self._stop.set()
        for future in self._reading:
            future.exception()
        self.pile.close()
