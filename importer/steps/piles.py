"""Frames that may outgrow memory, taken back one bucket at a time."""

import io
import tempfile
import threading
from collections import defaultdict
from functools import cached_property
from typing import IO

import polars as pl

BUCKETS = 16
LOOSE_BYTES = 8 << 20
MEMORY_BYTES = 24 << 20


class Pile:
    """Rows with the same value of `by` come back in the same bucket, in the order added."""

    def __init__(self, by: pl.Expr, schema: pl.Schema) -> None:
        self.by, self.schema = by, schema
        self.bucket = (by % BUCKETS).cast(pl.UInt8).alias("\0bucket")
        self.rows = 0
        self._loose = pl.DataFrame(schema=schema)
        self._sorted: dict[int, list[pl.DataFrame | tuple[int, int]]] = defaultdict(list)
        self._held = 0.0
        self._lock = threading.Lock()

    def blank(self) -> "Pile":
        return Pile(self.by, self.schema)

    @cached_property
    def _disk(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    @property
    def small(self) -> bool:
        """Small enough to take back whole."""
        return not self._sorted

    def add(self, frame: pl.DataFrame) -> None:
        with self._lock:
            self.rows += frame.height
            self._loose = self._loose.vstack(frame.select(self._loose.columns))
            if self._loose.estimated_size() > LOOSE_BYTES:
                self._sort()

    def _sort(self) -> None:
        frame, self._loose = self._loose, self._loose.clear()
        self._held += frame.estimated_size()
        marked = frame.with_columns(self.bucket)
        for (number,), part in marked.partition_by(
            "\0bucket", as_dict=True, include_key=False
        ).items():
            if self._held <= MEMORY_BYTES:
                self._sorted[number].append(part)
            else:
                data = part.write_ipc(None).getbuffer()
                self._sorted[number].append((self._disk.seek(0, io.SEEK_END), len(data)))
                self._disk.write(data)

    def get(self, number: int | None) -> pl.DataFrame:
        """One bucket; None means all of a `small` pile."""
        if number is None:
            return self._loose
        with self._lock:
            if self._loose.height:
                self._sort()
            parts = [self._loose]
            for part in self._sorted[number]:
                if isinstance(part, tuple):
                    self._disk.seek(part[0])
                    part = pl.read_ipc(self._disk.read(part[1]))
                parts.append(part)
        return pl.concat(parts, rechunk=True)

    def close(self) -> None:
        if "_disk" in vars(self):
            self._disk.close()
        self._sorted.clear()


def buckets(*piles: Pile) -> list[int | None]:
    return [None] if all(pile.small for pile in piles) else list(range(BUCKETS))
