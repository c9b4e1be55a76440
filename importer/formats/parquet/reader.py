"""Parquet: spans of row groups, read as canonical text."""

import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import BinaryIO
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from importer.errors import InputError
from importer.formats import limits
from importer.formats.batch import Batch, arrange, concat
from importer.formats.layout import Field, Layout, Part, Span
from importer.formats.parquet.arrow import column_type, to_text
from importer.formats.protocol import InputFile
from importer.formats.unpack import translating_errors
from importer.settings.reading import ReadOptions
from importer.storage import is_remote, open_pinned

# A chunk decodes whole row groups, so a file with larger ones than this is copied.
_GROUP_ROWS = 300_000
_GROUP_BYTES = 64 * limits.MB
_COPY_ROWS = 50_000
_DAMAGE = (pa.ArrowException, OSError, UnicodeError, pl.exceptions.PolarsError)


class _Window(io.RawIOBase):
    """A file with one range in memory, so that what is decoded is what was checksummed."""

    def __init__(self, stream: BinaryIO, start: int, stop: int) -> None:
        stream.seek(start)
        self.stream, self.start, self.data = stream, start, stream.read(stop - start)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self.stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        at = self.tell() - self.start
        if size < 0 or at < 0 or at + size > len(self.data):
            return self.stream.read(size)
        self.seek(size, io.SEEK_CUR)
        return self.data[at : at + size]


def _open(stream: BinaryIO | _Window, metadata: pq.FileMetaData = None) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream,
        metadata=metadata,
        coerce_int96_timestamp_unit="us",  # Nanoseconds would wrap the year 9999 round to 1816.
        buffer_size=limits.MB,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _groups(metadata: pq.FileMetaData) -> list[pq.RowGroupMetaData]:
    return [metadata.row_group(number) for number in range(metadata.num_row_groups)]


def describe(source: InputFile, reading: ReadOptions) -> Layout:
    file, original, spool, copy, among_others = source
    name = original.name
    with open_pinned(file) as stream:
        with translating_errors(name, _DAMAGE):
            opened = _open(stream)
            schema, groups = opened.schema_arrow, _groups(opened.metadata)
        limits.check_columns(len(schema), name)
        if not len(schema):
            raise InputError(f"{name} is empty: it has no columns.")
        limits.check_unpacked(sum(group.total_byte_size for group in groups), file.size, name)
        widest = max((g.total_byte_size // g.num_rows for g in groups if g.num_rows), default=0)
        if widest > limits.RECORD_BYTES:
            raise limits.record_too_large(name, 1)
        most = min(_GROUP_ROWS, 2 * limits.CHUNK_CELLS // len(schema))
        if is_remote(file.uri):  # Each chunk would fetch the whole of its group.
            most = min(most, 2 * _COPY_ROWS)
        if any(g.num_rows > most or g.total_byte_size > _GROUP_BYTES for g in groups):
            rows = min(_COPY_ROWS, most // 2, limits.CHUNK_BYTES // (widest + 1) + 1)
            with spool.create(f"{copy}.parquet") as target:
                _regroup(opened, name, rows, target, is_remote(spool.folder))
            file = spool.pin(f"{copy}.parquet")
    types = [column_type(field.type) for field in schema]
    fields = [
        Field(header, type, numeric=bool(type and type.kind in ("integer", "decimal", "float")))
        for header, type in zip(schema.names, types, strict=True)
    ]
    folders = _partitions(original.uri) if among_others or name.startswith("part-") else {}
    constants = {key: value for key, value in folders.items() if key not in schema.names}
    fields += map(Field, constants)
    order = tuple(range(len(fields)))
    values, total = tuple(constants.values()), sum(group.num_rows for group in groups)
    part = Part(name, file, "parquet", len(order), order, constants=values, rows=total)
    notes = tuple(f"Took {key!r} from the names of the parts' folders." for key in constants)
    return Layout(tuple(fields), (part,), notes=notes)


def _partitions(uri: str) -> dict[str, str | None]:
    """The columns that Spark and Hive keep in folders named `column=value`."""
    folders = list(takewhile(lambda folder: "=" in folder, uri.split("/")[-2::-1]))
    pairs = (map(unquote, folder.split("=", 1)) for folder in reversed(folders))
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _regroup(source: pq.ParquetFile, name: str, rows: int, target: BinaryIO, remote: bool) -> None:
    def batches() -> Iterator[pa.RecordBatch]:
        with translating_errors(name, _DAMAGE):
            for group in range(source.num_row_groups):
                yield from source.iter_batches(rows, row_groups=[group], use_threads=False)

    codec, schema = "zstd" if remote else "lz4", source.schema_arrow
    with pq.ParquetWriter(
        target, schema, compression=codec, use_dictionary=False, write_statistics=False
    ) as writer:
        for batch in batches():
            writer.write_batch(batch)


def scan(
    layout: Layout, parts: Sequence[int], chunk_rows: int
) -> Iterator[tuple[Span, Batch, int]]:
    for number in parts:
        part = layout.parts[number]
        with open_pinned(part.file) as stream, translating_errors(part.name, _DAMAGE):
            metadata, row = _open(stream).metadata, 0
            for start, stop in _runs(_groups(metadata), chunk_rows):
                table, checksum = _decode(stream, metadata, start, stop)
                step = min(chunk_rows, limits.CHUNK_BYTES * len(table) // (table.nbytes + 1) + 1)
                for at in range(0, len(table), step):
                    piece = table.slice(at, step)
                    span = Span(number, row, len(piece), row + 1, start, stop, checksum)
                    yield span, _to_batch(piece, part, span), piece.nbytes
                    row += len(piece)


def join(layout: Layout, batches: Sequence[Batch], rows: pl.Series | None = None) -> Batch:
    return concat(batches).take(rows)


def read_span(layout: Layout, span: Span) -> Batch:
    part = layout.parts[span.part]
    with open_pinned(part.file) as stream, translating_errors(part.name, _DAMAGE):
        metadata = _open(stream).metadata
        table, _ = _decode(stream, metadata, span.start, span.stop, (span, part))
        before = sum(group.num_rows for group in _groups(metadata)[: span.start])
        return _to_batch(table.slice(span.first_row - before, span.rows), part, span)


def _runs(groups: list[pq.RowGroupMetaData], chunk_rows: int) -> Iterator[tuple[int, int]]:
    """Ranges of row groups: one large group, or as many small ones as fit a chunk."""
    start = rows = size = 0
    for number, group in enumerate(groups):
        full = size + group.total_byte_size > limits.CHUNK_BYTES
        if rows and (full or rows + group.num_rows > chunk_rows):
            yield start, number
            start, rows, size = number, 0, 0
        rows, size = rows + group.num_rows, size + group.total_byte_size
    if rows:
        yield start, len(groups)


def _decode(
    stream: BinaryIO,
    metadata: pq.FileMetaData,
    start: int,
    stop: int,
    planned: tuple[Span, Part] | None = None,
) -> tuple[pa.Table, int]:
    """A range of row groups, and the checksum of their bytes."""
    filled = [g for g in map(metadata.row_group, range(start, stop)) if g.num_rows]
    columns = [g.column(n) for g in (filled[0], filled[-1]) for n in range(g.num_columns)]
    starts = [column.dictionary_page_offset or column.data_page_offset for column in columns]
    ends = [at + column.total_compressed_size for at, column in zip(starts, columns, strict=True)]
    window = _Window(stream, min(starts), max(ends))
    checksum = zlib.crc32(window.data)
    if planned:
        planned[0].verify(checksum, planned[1])
    table = _open(window, metadata).read_row_groups(range(start, stop), use_threads=False)
    table.validate(full=True)
    return table, checksum


def _to_batch(table: pa.Table, part: Part, span: Span) -> Batch:
    lines = pl.int_range(span.rows, dtype=pl.Int64, eager=True).alias("line") + span.first_line
    table = table.combine_chunks()
    texts = [pl.concat(to_text(chunk) for chunk in column.chunks) for column in table.columns]
    texts += [pl.repeat(value, len(lines), dtype=pl.String, eager=True) for value in part.constants]
    cells = pl.DataFrame({str(n): text for n, text in enumerate(texts)})
    if table.nbytes > limits.RECORD_BYTES:
        sizes = cells.select(pl.sum_horizontal(pl.all().str.len_bytes())).to_series()
        if len(large := lines.filter(sizes > limits.RECORD_BYTES)):
            raise limits.record_too_large(part.name, large[0])
    parts = pl.repeat(span.part, len(lines), dtype=pl.Int32, eager=True).alias("part")
    return Batch(arrange(cells, part.order), lines, parts).reject_nul()
