"""A table's hashes, kept from one run to the next, so that only rows written since are read.

The hashes lie in this machine's cache. The ledger has their salt and their checksums, so they mean
nothing without it, and go back in time with it. They stand for the table only as far as the
database proves; at any doubt the table is read whole.
"""

import hashlib
import platform
import secrets
import time

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from importer.destinations.versions import XminHorizon
from importer.ledger import Ledger, kv
from importer.ledger.runs import Run
from importer.ledger.stored import StoredCacheManifest, decode, encode
from importer.load.diff.spill import BUCKETS, SpillBuffer
from importer.load.spec import Plan
from importer.settings.values import dump
from importer.storage import cache
from importer.version import __version__

WORTH_KEEPING = 300_000
"""Cells. A smaller table is read in a moment."""
FORMAT = 2
"""Of the cache file and its manifest. Those of any other format count as a miss."""


class CacheManifest(Struct):
    salt: str
    since: float
    """When the salt was made. It lasts a month, so that no collision lasts longer."""
    meaning: str = ""
    seals: list[cache.Seal] = []
    horizon: int = 0
    """The hashes are those of the rows that were written before it."""


class HashCache:
    def __init__(self, ledger: Ledger, run: Run, keeps: bool) -> None:
        """Unless it `keeps`, it is only read."""
        self.run, self.keeps = run, keeps
        self.name = f"{run.target} {run.scope} {run.pipeline}"
        self.file = f"{ledger.db.name} {self.name}"
        stored = kv.get(ledger, "hashes", self.name) if ledger.db.has_xmin else None
        self.manifest = (
            decode(stored, StoredCacheManifest, CacheManifest) if stored else CacheManifest("", 0)
        )
        if time.time() - self.manifest.since > cache.KEEP_SECONDS:
            self.manifest = CacheManifest(secrets.token_hex(8), time.time())

    def suits(self, plan: Plan, rows: float) -> bool:
        """A count proves which rows are there only if no two share a key, as NULLs may. And a
        change to a type that only the database reads may alter values with no row touched.
        """
        columns = [plan.table.column(name) for name in (*plan.key, *plan.compared)]
        unsure = any(c.type.kind == "other" or (c.nullable and c.name in plan.key) for c in columns)
        large = rows * len(columns) >= WORTH_KEEPING
        return bool(plan.key) and large and not unsure and plan.salt == self.manifest.salt

    def _meaning(self, plan: Plan, era: XminHorizon) -> str:
        makers = FORMAT, __version__, pl.__version__, platform.machine(), BUCKETS
        open_while = [plan.period.end] if plan.period else []
        facts = era.identity, plan.key, plan.compared, plan.scope, makers, *open_while
        return hashlib.sha256(dump(facts).encode()).hexdigest()

    def open(self, plan: Plan, era: XminHorizon) -> cache.Reader:
        """The hashes, a piece for each bucket, if they are of this table and these columns."""
        if self.manifest.meaning != self._meaning(plan, era) or era.horizon < self.manifest.horizon:
            raise cache.CacheMissError
        return cache.Reader(self.file, self.manifest.seals)

    def keep(self, ledger: Ledger, plan: Plan, era: XminHorizon, buffer: SpillBuffer) -> None:
        """The hashes of all the rows that were read after `era` was taken."""
        pieces = (buffer.get(number).write_ipc(None).getbuffer() for number in range(BUCKETS))
        if self.keeps and (seals := cache.write(self.file, pieces)):
            meaning = self._meaning(plan, era)
            self.manifest = replace(
                self.manifest, meaning=meaning, seals=seals, horizon=era.horizon
            )
            kv.put(ledger, "hashes", self.name, encode(self.manifest, StoredCacheManifest))
