"""The table's side of the comparison: looked up, read whole, or cached and brought up to date."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, nullcontext
from functools import partial

import polars as pl

from importer.destinations.rows import ADDRESS, INSIDE, NOWHERE, TableRange, TableRows
from importer.destinations.versions import RowVersions, XminHorizon
from importer.ledger import Ledger, Store
from importer.load.diff.cache import HashCache
from importer.load.diff.hashing import KEY, ROW, key_hash, row_hash
from importer.load.diff.source import BY_KEY
from importer.load.diff.spill import BUCKETS, SpillBuffer
from importer.load.spec import Plan
from importer.load.transform.cast import Typed
from importer.prefetch import mapped
from importer.schema import Table
from importer.storage.cache import CacheMissError

LIVE = "\0live"
READERS = 2
FETCH_CELLS = 400_000
MOST_TOUCHED = 0.3
"""Past this share of the rows, one pass over the table is quicker than finding each."""
OUTDATED = 0.05
"""Past this share of rows written since, the cache is worth writing anew."""


class TargetHashes:
    """The table's rows within the scope: `whole`, or only those that the file names."""

    def __init__(
        self,
        store: Store,
        plan: Plan,
        table: Table,
        hash_cache: HashCache,
        *,
        whole: bool,
        keys: bool,
    ) -> None:
        self.store, self.plan, self.table, self.whole = store, plan, table, whole
        self.hash_cache = (
            hash_cache if not keys and hash_cache.suits(plan, table.estimate) else None
        )
        self.names = [name for name in (*plan.key, *plan.compared) if name in table.names]
        schema: dict[str, pl.DataType] = {KEY: pl.UInt128(), ROW: pl.UInt64(), ADDRESS: pl.Int64()}
        if keys:
            schema |= {LIVE: pl.Boolean(), **dict.fromkeys(plan.key, pl.String())}
        self.buffer = SpillBuffer(BY_KEY, pl.Schema(schema), table.estimate * whole)
        self._reading: Future[None] | None = None
        self._stop, self._held = threading.Event(), ExitStack()

    def _hashed(self, frame: pl.DataFrame) -> pl.DataFrame:
        plan = self.plan
        absent = [pl.lit(None, pl.String).alias(n) for n in plan.compared if n not in frame.columns]
        frame = frame.with_columns(*absent, *([] if self.table.has_row_address else [NOWHERE]))
        return frame.with_columns(key_hash(plan), row_hash(plan), plan.is_live.alias(LIVE))

    def meet(self, rows: TableRows, typed: Typed) -> None:
        """Take notice of some of the file's rows. A whole table is read while the others come."""
        if self.whole:
            self._start()
        elif (
            keys := typed.values.select(self.plan.key).filter(~typed.skipped).drop_nulls()
        ).height:
            with rows.db.transaction(write=False):
                for some in keys.iter_slices(max(1, FETCH_CELLS // len(self.names))):
                    for frame in rows.fetch_batches(some, self.names):
                        self.buffer.add(self._hashed(frame.filter(INSIDE)))

    def _start(self) -> Future[None]:
        if not self._reading:
            pool = ThreadPoolExecutor(1)
            self._reading = pool.submit(self._read)
            pool.shutdown(wait=False)
        return self._reading

    def _rows(self, ledger: Ledger) -> TableRows:
        return self.plan.rows(ledger.db, self.table)

    def _read(self) -> None:
        with self.store.session() as ledger:
            versions = self._rows(ledger).versions() if self.hash_cache else None
            era = versions.horizon() if versions else None
            try:
                if not (versions and era):
                    raise CacheMissError
                parts: list[TableRange] = []
                outdated = self._from_cache(ledger, versions, era)
            except CacheMissError:
                parts, outdated = self._rows(ledger).ranges(), True
        list(mapped(self._scan, [parts[n::READERS] for n in range(READERS) if parts[n:]], READERS))
        if self.hash_cache and era and outdated and not self._stop.is_set():
            with self.store.session() as ledger:
                self.hash_cache.keep(ledger, self.plan, era, self.buffer)

    def _scan(self, parts: Sequence[TableRange]) -> None:
        with self.store.session() as ledger:
            rows = self._rows(ledger)
            # One transaction saves round trips, but in SQLite it would hold up every writer.
            one = ledger.transaction(write=False, long=True)
            with nullcontext() if ledger.db.single_writer else one:
                for part in parts:
                    for frame in () if self._stop.is_set() else rows.scan(self.names, part):
                        self.buffer.add(self._hashed(frame))

    def _from_cache(self, ledger: Ledger, versions: RowVersions, era: XminHorizon) -> bool:
        """Fill the buffer from the cache and the rows written since. True if those are many."""
        assert self.hash_cache
        reader = self._held.enter_context(closing(self.hash_cache.open(self.plan, era)))
        fresh = self._held.enter_context(closing(self.buffer.blank()))
        with versions.repeatable_read():
            total = self._touched(
                self._rows(ledger), versions, self.hash_cache.manifest.horizon, fresh
            )
        now = versions.horizon()  # A migration may have held that read up.

        def bucket(number: int) -> pl.DataFrame:
            old, new = pl.read_ipc(reader.piece(number)), fresh.get(number)
            return (
                old.filter(~old[KEY].is_in(new[KEY].implode())).vstack(new) if new.height else old
            )

        # Each row that was not written since is cached. So any surplus has been deleted.
        sizes = [bucket(number).height for number in range(BUCKETS)]
        if sum(sizes) != total or not now or now.identity != era.identity:
            raise CacheMissError
        for number, size in enumerate(sizes):
            self.buffer.link(number, size, partial(bucket, number))
        return fresh.rows > OUTDATED * total

    def _touched(
        self, rows: TableRows, versions: RowVersions, horizon: int, fresh: SpillBuffer
    ) -> int:
        """Read the rows written since the horizon, and count all."""
        total, step = 0, max(1, FETCH_CELLS // len(self.names))
        for count, addresses in versions.written_since(horizon):
            total += count
            if (
                fresh.rows + len(addresses) > MOST_TOUCHED * self.table.estimate
                or self._stop.is_set()
            ):
                raise CacheMissError
            for at in range(0, len(addresses), step):
                for frame in rows.fetch_at(addresses.slice(at, step), self.names):
                    fresh.add(self._hashed(frame))
        return total

    def wait(self) -> None:
        if self.whole:
            self._start().result()

    def close(self) -> None:
        self._stop.set()
        if self._reading:
            self._reading.exception()
        self._held.close()
        self.buffer.close()
