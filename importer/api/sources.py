"""From what the user gave to pinned files, and a name for their table."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from importer import storage
from importer.errors import SourceMissingError, UsageError
from importer.settings.config import Config
from importer.settings.pipelines import Pipeline
from importer.storage import Pinned, Spool, patterns

ENDINGS = (
    r"(?i)(\.(csv|tsv|tab|txt|dat|psv|parquet|pq|jsonl?|ndjson|xls[xm]|gz|gzip|zst|zstd|zip))*"
    r"(\.(tgz|tbz2?|txz|tar(\.(gz|gzip|zst|zstd|bz2|xz))?))?$"
)
"""What a table's name leaves out. 0.1.0 loaded a.csv.xz as a_csv_xz, so that name must stay."""
HEAD_BYTES = 1 << 18


class ArrowTable(Protocol):
    """A polars DataFrame, a pyarrow Table, or anything else that offers Arrow's stream."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


Source = str | os.PathLike[str] | ArrowTable


@dataclass
class Stream:
    """Standard input or a pipe, whose first bytes have been read."""

    path: str
    head: bytes
    rest: BinaryIO

    def __fspath__(self) -> str:
        return self.path


@dataclass
class OneOf:
    """A glob or a folder, of which `choose` takes one file or none whenever it is pinned."""

    path: str
    choose: Callable[[list[Pinned]], Pinned | None]
    chosen: Pinned | None = None

    def __fspath__(self) -> str:
        return self.path


@contextmanager
def opened(source: Source) -> Iterator[Source]:
    """The source, or a Stream if it can be read only once."""
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if isinstance(source, Stream) or not is_stream(path):
        yield source
        return
    with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as stream:
        yield Stream(path, stream.read(HEAD_BYTES), stream)


def shown(source: Source) -> str:
    if isinstance(source, OneOf) and source.chosen:
        return source.chosen.uri
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "a table in Python"


def is_stream(path: str) -> bool:
    return path == "-" or Path(path).is_fifo() or Path(path).is_char_device()


def table_name(source: Source, pipeline: str | None = None) -> str:
    from importer.columns.names import new_names

    if isinstance(source, str | os.PathLike) and not is_stream(path := os.fspath(source)):
        stem = re.sub(ENDINGS, "", path.rstrip("/").rpartition("/")[2])
        stem = stem if Path(path).exists() else re.split(r"[*?\[]", stem)[0]
        if re.search(r"[^\W_]", stem):
            return new_names([stem])[0]
    if pipeline:
        return new_names([pipeline])[0]
    raise UsageError("This source has no name to give its table. Name one with --table.")


def pin(source: Source, spool: Spool) -> list[Pinned]:
    """What cannot be read twice is copied to the spool first."""
    if isinstance(source, OneOf):
        source.chosen = None
        source.chosen = source.choose(storage.find(source.path, spool.timeout))
        if not source.chosen:
            raise SourceMissingError(f"No file matches {source.path}.")
        return [source.chosen]
    if isinstance(source, str | os.PathLike):
        with opened(source) as stream:
            if not isinstance(stream, Stream):
                return storage.find(os.fspath(source), spool.timeout)
            with spool.create("stdin") as copy:
                copy.write(stream.head)
                shutil.copyfileobj(stream.rest, copy)
        return [spool.pin("stdin")]
    if not hasattr(source, "__arrow_c_stream__"):
        given = type(source).__name__
        raise UsageError(f"Expected a path or a polars or pyarrow table, got {given}.")
    import pyarrow.parquet

    with spool.create("table.parquet") as copy:
        pyarrow.parquet.write_table(
            pyarrow.table(source),
            copy,
            row_group_size=100_000,
            write_statistics=False,
            use_dictionary=False,
            compression="lz4",
        )
    return [spool.pin("table.parquet")]


def among(path: str, files: Sequence[Pinned]) -> bool:
    return Path(path).resolve() in (Path(file.uri).resolve() for file in files)


def identity(files: Sequence[Pinned], by_content: bool) -> list[str]:
    """What makes two runs runs of the same file."""
    if by_content:
        return [storage.content_hash(file) for file in files]
    return [f"{file.uri} {file.size} {file.version}" for file in files]


def is_output(config: Config, pipeline: Pipeline, uri: str) -> bool:
    """Whether the pipeline's own runs wrote the file."""
    folders = filter(None, [pipeline.archive, config.spool])
    return uri == pipeline.rejects or any(patterns.within(folder, uri) for folder in folders)


def oldest_first(file: Pinned, event_time: str = "") -> tuple[float, str, str]:
    """S3 dates an object to the second, and its event more finely."""
    return file.modified, event_time, file.uri
