"""A table's hashes, kept from one run to the next, so that only rows written since are read.

The hashes lie in this machine's cache. The ledger has their salt and their checksums, so they mean
nothing without it, and go back in time with it. They stand for the table only as far as the
database proves; at any doubt the table is read whole.
"""

import hashlib
import platform
import secrets
import time
from collections.abc import Callable, Sequence

import polars as pl
from msgspec import Struct

from importer.destinations.rows import ADDRESS, NOWHERE
from importer.destinations.versions import XminHorizon
from importer.ledger import Ledger, chunks, marks
from importer.ledger.runs import Run
from importer.load.diff.hashing import KEY, ROW
from importer.load.diff.spill import BUCKETS, SpillBuffer
from importer.load.spec import Plan
from importer.settings.values import dump, load
from importer.storage import cache
from importer.version import __version__

WORTH_KEEPING = 300_000
"""Cells. A smaller table is read in a moment."""


class CacheManifest(Struct):
    salt: str
    since: float
    """When the salt was made. It lasts a month, so that no collision lasts longer."""
    meaning: str = ""
    seals: list[cache.Seal] = []
    horizon: int = 0
    """The hashes are those of the rows that were written before it, or else:"""
    filler: tuple[str, int] = ("", 0)
    """They are those of the rows that this run, in this epoch, was about to insert."""


def recalled(reader: cache.Reader, bucket: int) -> pl.DataFrame:
    frame = pl.read_ipc(reader.piece(bucket))
    return frame if ADDRESS in frame.columns else frame.with_columns(NOWHERE)


class HashCache:
    def __init__(self, ledger: Ledger, run: Run, keeps: bool) -> None:
        """Unless it `keeps`, it is only recalled."""
        self.run, self.keeps = run, keeps
        self.name = f"{run.target} {run.scope} {run.pipeline}"
        self.file = f"{ledger.db.name} {self.name}"
        stored = marks.get(ledger, "hashes", self.name) if ledger.db.stamps_rows else None
        self.note = load(stored, CacheManifest) if stored else CacheManifest("", 0)
        if time.time() - self.note.since > cache.KEEP_SECONDS:
            self.note = CacheManifest(secrets.token_hex(8), time.time())
        self._foreseen: list[cache.Seal] | None = None

    def suits(self, plan: Plan, rows: float) -> bool:
        """A count proves which rows are there only if no two share a key, as NULLs may. And a
        change to a type that only the database reads may alter values with no row touched.
        """
        columns = [plan.table.column(name) for name in (*plan.key, *plan.compared)]
        unsure = any(c.type.kind == "other" or (c.nullable and c.name in plan.key) for c in columns)
        large = rows * len(columns) >= WORTH_KEEPING
        return bool(plan.key) and large and not unsure and plan.salt == self.note.salt

    def _meaning(self, plan: Plan, era: XminHorizon) -> str:
        makers = __version__, pl.__version__, platform.machine(), BUCKETS
        facts = era.identity, plan.key, plan.compared, plan.scope, makers
        return hashlib.sha256(dump(facts).encode()).hexdigest()

    def known(self, ledger: Ledger, plan: Plan, era: XminHorizon) -> int | Sequence[str]:
        """Which rows the hashes answer for, as `Versions.touched` takes it."""
        if self.note.meaning != self._meaning(plan, era) or era.horizon < self.note.horizon:
            raise cache.CacheMissError
        return self.note.horizon or chunks.writers(ledger, *self.note.filler)

    def open(self) -> cache.Reader:
        return cache.Reader(self.file, self.note.seals)

    def _write(self, bucket: Callable[[int], pl.DataFrame]) -> list[cache.Seal] | None:
        def pack(number: int) -> memoryview:
            frame = bucket(number)
            placed = ADDRESS in frame.columns
            return frame[[KEY, ROW, ADDRESS] if placed else [KEY, ROW]].write_ipc(None).getbuffer()

        return cache.write(self.file, map(pack, range(BUCKETS))) if self.keeps else None

    def keep(self, ledger: Ledger, plan: Plan, era: XminHorizon, buffer: SpillBuffer) -> None:
        """The hashes of all the rows that were read after `era` was taken."""
        if seals := self._write(buffer.get):
            salt, since = self.note.salt, self.note.since
            self._put(
                ledger, CacheManifest(salt, since, self._meaning(plan, era), seals, era.horizon)
            )

    def foresee(self, bucket: Callable[[int], pl.DataFrame]) -> None:
        """The hashes of the rows that the run is about to put into an empty table."""
        self._foreseen = self._write(bucket)

    def confirm(self, ledger: Ledger, plan: Plan) -> None:
        """Note what was foreseen, now that the table is there."""
        versions = self._foreseen and ledger.db.rows(plan.table, plan.key, plan.scope).versions()
        if self._foreseen and versions and (era := versions.era()):
            note = CacheManifest(
                self.note.salt, self.note.since, self._meaning(plan, era), self._foreseen
            )
            note.filler = self.run.id, self.run.epoch
            self._put(ledger, note)

    def _put(self, ledger: Ledger, note: CacheManifest) -> None:
        marks.put(ledger, "hashes", self.name, dump(note))
        self.note = note
