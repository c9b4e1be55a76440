"""Frames that may outgrow memory, taken back one bucket at a time.

A bucket also fits the processor's cache, and its memory serves the next one.
"""

import io
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import IO, TypeVar

import polars as pl

from importer.prefetch import mapped

T = TypeVar("T")
BUCKETS = 16
LOOSE_BYTES = 6 << 20
MEMORY_BYTES = 72 << 20
BUCKET = "\0bucket"
MANY_ROWS = 4_000_000
"""Past this, memory counts for more than speed."""


class SpillBuffer:
    """Rows with the same value of `by` come back in the same bucket, in the order added."""

    def __init__(self, by: pl.Expr, schema: pl.Schema, expected: float = 0) -> None:
        """Part of a buffer in memory saves little, so with many rows `expected` none stays."""
        self.by, self.schema = by, schema
        self.rows = 0
        self._unsorted = pl.DataFrame(schema=schema)
        self._sorted: dict[int, list[Callable[[], pl.DataFrame]]] = defaultdict(list)
        self._held = float(MEMORY_BYTES if expected > MANY_ROWS else 0)
        self._lock = threading.Lock()

    def blank(self) -> "SpillBuffer":
        return SpillBuffer(self.by, self.schema)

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
            self._unsorted = self._unsorted.vstack(frame[self._unsorted.columns])
            if self._unsorted.estimated_size() > LOOSE_BYTES:
                self._sort()

    def link(self, number: int, rows: int, read: Callable[[], pl.DataFrame]) -> None:
        """Add rows of one bucket that lie elsewhere."""
        self.rows += rows
        self._sorted[number].append(read)

    def _sort(self) -> None:
        frame, self._unsorted = self._unsorted, self._unsorted.clear()
        self._held += frame.estimated_size()
        marked = frame.with_columns((self.by % BUCKETS).cast(pl.UInt8).alias(BUCKET))
        for (number,), part in marked.partition_by(BUCKET, as_dict=True, include_key=False).items():
            if self._held <= MEMORY_BYTES:
                self._sorted[number].append(part.clone)
            else:
                data = part.write_ipc(None).getbuffer()
                start = self._disk.seek(0, io.SEEK_END)
                self._sorted[number].append(partial(self._spilt, start, self._disk.write(data)))

    def _spilt(self, start: int, size: int) -> pl.DataFrame:
        with self._lock:
            self._disk.seek(start)
            data = self._disk.read(size)
        return pl.read_ipc(data)

    def get(self, number: int | None) -> pl.DataFrame:
        """One bucket; None means all of a `small` buffer."""
        if number is None:
            return self._unsorted
        with self._lock:
            if self._unsorted.height:
                self._sort()
        parts = [read() for read in self._sorted.get(number, ())]
        return pl.concat(parts, rechunk=True) if parts else self._unsorted

    def close(self) -> None:
        if "_disk" in vars(self):
            self._disk.close()
        self._sorted.clear()


def buckets(*buffers: SpillBuffer) -> list[int | None]:
    return [None] if all(buffer.small for buffer in buffers) else list(range(BUCKETS))


def each_bucket(work: Callable[[int | None], T], *buffers: SpillBuffer) -> Iterator[T]:
    numbers = buckets(*buffers)
    alone = len(numbers) == 1 or max(buffer.rows for buffer in buffers) > MANY_ROWS
    return map(work, numbers) if alone else mapped(work, numbers)
