"""A remote file as a seekable stream, which fetches little that is not asked for, or twice."""

import io
import threading
from collections.abc import Callable

from importer.storage.pinned import Pinned

HEAD_BYTES = 1 << 16
AHEAD_BYTES = 4 << 20
KEPT_BYTES = 32 << 20
KEPT_RANGES = 2048


class Ranges:
    """The latest ranges fetched. Chunks share a Parquet footer, and often a row group."""

    def __init__(self, fetch: Callable[[Pinned, int, int], bytes]) -> None:
        self._fetch = fetch
        self._kept: dict[tuple[Pinned, int], bytes] = {}
        self._size = 0
        self._lock = threading.Lock()
        self._fetching = [threading.Lock() for _ in range(251)]

    def around(self, file: Pinned, at: int, length: int) -> tuple[int, bytes]:
        """The start and the bytes of a range that holds `at`. A new one has this length."""
        # Of two threads that want the same range, the second waits and then finds it kept.
        with self._fetching[hash((file, at)) % len(self._fetching)]:
            stop = min(at + length, file.size)
            with self._lock:
                for (other, start), data in self._kept.items():
                    if start <= at < start + len(data) and other == file:
                        self._kept[file, start] = self._kept.pop((file, start))
                        return start, data
            data = self._fetch(file, at, stop)
            with self._lock:
                self._kept[file, at] = data
                self._size += len(data)
                while len(self._kept) > 1 and (
                    self._size > KEPT_BYTES or len(self._kept) > KEPT_RANGES
                ):
                    self._size -= len(self._kept.pop(next(iter(self._kept))))
        return at, data


class Reader(io.BufferedIOBase):
    """Reads ahead only as far as it has already read in one stretch."""

    def __init__(self, file: Pinned, ranges: Ranges) -> None:
        self._file, self._ranges = file, ranges
        self._at = self._stretch = self._start = 0
        self._data = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._file.size)[whence]
        if at < 0:
            raise OSError("Cannot seek to before the start of the file")
        if at != self._at:
            self._at, self._stretch = at, 0
        return at

    def read(self, size: int | None = -1) -> bytes:
        end = self._file.size
        stop = end if size is None or size < 0 else min(self._at + size, end)
        pieces = []
        while self._at < stop:
            if not 0 <= self._at - self._start < len(self._data):
                ahead = min(self._stretch, AHEAD_BYTES) if self._at else HEAD_BYTES
                length = max(stop - self._at, ahead)
                self._start, self._data = self._ranges.around(self._file, self._at, length)
            pieces.append(self._data[self._at - self._start : stop - self._start])
            self._at += len(pieces[-1])
        self._stretch += sum(map(len, pieces))
        return b"".join(pieces)

    read1 = read
