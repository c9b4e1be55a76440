"""A source as chunks: found by one scan, and read again by their spans."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl

from importer.formats import limits
from importer.formats.batch import Batch, concat
from importer.formats.layout import Layout, Span
from importer.formats.protocol import SpanReader
from importer.prefetch import prefetch


def scan(layout: Layout, chunk_rows: int) -> Iterator[tuple[tuple[Span, ...], Batch]]:
    """Stream the source once. Small files and small row groups share a chunk."""
    chunk_rows = min(chunk_rows, limits.CHUNK_CELLS // len(layout.fields))
    pieces: list[tuple[Span, object]] = []
    rows = size = 0
    for span, piece, span_size in prefetch(
        _pieces(layout, chunk_rows), lambda found: found[2] > limits.CHUNK_BYTES
    ):
        if pieces and (rows + span.rows > chunk_rows or size + span_size > limits.CHUNK_BYTES):
            yield _chunk(layout, pieces)
            pieces, rows, size = [], 0, 0
        pieces.append((span, piece))
        rows, size = rows + span.rows, size + span_size
        del piece
        if rows == chunk_rows or size > limits.CHUNK_BYTES:
            yield _chunk(layout, pieces)
            pieces, rows, size = [], 0, 0
    if pieces:
        yield _chunk(layout, pieces)


def is_oversized(batch: Batch) -> bool:
    """Whether it is one record that alone is larger than a chunk should be."""
    return len(batch) == 1 and batch.cells.estimated_size() > limits.CHUNK_BYTES


def read(layout: Layout, spans: Sequence[Span], rows: pl.Series | None = None) -> Batch:
    """The batch that `scan` gave with these spans, or only these of its rows."""
    pieces = [(span, _reader(layout, span.part).read_span(layout, span)) for span in spans]
    if len(readers := {_reader(layout, span.part) for span in spans}) == 1:
        return readers.pop().join(layout, [content for _, content in pieces], rows)
    return _chunk(layout, pieces)[1].take(rows)


def share(layout: Layout, span: Span) -> float:
    """The part of the source's work that lies before the span's end, from 0 to 1."""
    sizes, part = [part.file.size for part in layout.parts], layout.parts[span.part]
    within = (span.first_row + span.rows) / part.rows if part.rows else span.stop / part.file.size
    return (sum(sizes[: span.part]) + within * part.file.size) / sum(sizes)


def _reader(layout: Layout, part: int) -> SpanReader:
    return layout.parts[part].traits.span_reader()


def _chunk(layout: Layout, pieces: Sequence[tuple[Span, object]]) -> tuple[tuple[Span, ...], Batch]:
    runs = groupby(pieces, lambda piece: _reader(layout, piece[0].part))
    batches = [reader.join(layout, [content for _, content in some]) for reader, some in runs]
    return tuple(span for span, _ in pieces), concat(batches)


def _pieces(layout: Layout, chunk_rows: int) -> Iterator[tuple[Span, object, int]]:
    for reader, parts in groupby(range(len(layout.parts)), lambda part: _reader(layout, part)):
        yield from reader.scan(layout, list(parts), chunk_rows)
