"""What a format is, and what its `reader` and `writer` modules provide. See `registry`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Protocol

import polars as pl

from importer.formats.batch import Batch
from importer.formats.writing import RowSource
from importer.settings.export import Export
from importer.settings.reading import ReadOptions
from importer.storage import Pinned, Spool

if TYPE_CHECKING:
    from importer.formats.layout import Layout, Span


class InputFile(NamedTuple):
    file: Pinned
    """Unpacked, and in UTF-8 if it is text."""
    original: Pinned
    spool: Spool
    copy: str
    """How the names of its copies in the spool start."""
    among_others: bool


class Reader(Protocol):
    def describe(self, source: InputFile, reading: ReadOptions) -> "Layout":
        """The columns of one file, and the part that holds its rows."""


class SpanReader(Protocol):
    """The rest of a reader, unless it copies its file to CSV."""

    def scan(
        self, layout: "Layout", parts: Sequence[int], chunk_rows: int
    ) -> Iterator[tuple["Span", Any, int]]:
        """Each span of these parts, with its content for `join`, and its size in bytes."""

    def read_span(self, layout: "Layout", span: "Span") -> Any: ...
    def join(
        self, layout: "Layout", contents: Sequence[Any], rows: pl.Series | None = None
    ) -> Batch:
        """All their rows, or only these."""


class Writer(Protocol):
    def write(self, rows: RowSource, stream: BinaryIO, export: Export) -> list[str] | None:
        """Gives notes for the summary. The stream need not seek."""


@dataclass(frozen=True)
class Format:
    folder: str
    """Its modules are imported when they are first used."""
    options: tuple[str, ...] = ()
    """The reading options that apply to it. With `encoding`, it is text."""
    signature: bytes | None = None
    """A pattern for a file's first bytes."""
    endings: str | None = None
    """A pattern for the endings that say that a text file has this format."""
    copied: bool = False
    """Its reader copies it to CSV, with each row behind its line number and its error."""
    json: bool = False
    """Its records are JSON: no comments or totals stand among them, and dates are strings."""

    def starts(self, head: bytes) -> bool:
        return self.signature is not None and bool(re.match(self.signature, head))

    def names(self, name: str) -> bool:
        return bool(self.endings and re.search(rf"(?i)\.({self.endings})(\.tar)?(\.\w+)?$", name))

    def reader(self) -> Reader:
        return import_module(f"importer.formats.{self.folder}.reader")

    def span_reader(self) -> SpanReader:
        return import_module(f"importer.formats.{'csv' if self.copied else self.folder}.reader")

    def writer(self) -> Writer:
        return import_module(f"importer.formats.{self.folder}.writer")
