"""A source as chunks: found by one scan, and read again by their spans."""

from collections.abc import Iterator, Sequence

from importer.formats import delimited, limits
from importer.formats.batch import Batch, concat
from importer.formats.layout import Layout, Span


def scan(layout: Layout, chunk_rows: int) -> Iterator[tuple[tuple[Span, ...], Batch]]:
    """Stream the source once. Small files and small row groups share a chunk."""
    chunk_rows = min(chunk_rows, limits.CHUNK_CELLS // len(layout.fields))
    spans: list[Span] = []
    batches: list[Batch] = []
    rows = size = 0
    for span, batch, span_size in _pieces(layout, chunk_rows):
        if spans and (rows + span.rows > chunk_rows or size + span_size > limits.CHUNK_BYTES):
            yield tuple(spans), concat(batches)
            spans, batches, rows, size = [], [], 0, 0
        spans.append(span)
        batches.append(batch)
        rows, size = rows + span.rows, size + span_size
        if rows == chunk_rows:
            yield tuple(spans), concat(batches)
            spans, batches, rows, size = [], [], 0, 0
    if spans:
        yield tuple(spans), concat(batches)


def read(layout: Layout, spans: Sequence[Span]) -> Batch:
    """The batch that `scan` gave with these spans."""
    return concat([_read(layout, span) for span in spans])


def share(layout: Layout, span: Span) -> float:
    """The part of the source's work that lies before the span's end, from 0 to 1."""
    sizes, part = [part.file.size for part in layout.parts], layout.parts[span.part]
    within = (span.first_row + span.rows) / part.rows if part.rows else span.stop / part.file.size
    return (sum(sizes[: span.part]) + within * part.file.size) / sum(sizes)


def _pieces(layout: Layout, chunk_rows: int) -> Iterator[tuple[Span, Batch, int]]:
    for number, part in enumerate(layout.parts):
        if part.format == "parquet":
            from importer.formats import parquet  # pyarrow is slow to import.

            yield from parquet.scan(layout, number, chunk_rows)
        else:
            yield from delimited.scan(layout, number, chunk_rows)


def _read(layout: Layout, span: Span) -> Batch:
    if layout.parts[span.part].format == "parquet":
        from importer.formats import parquet

        return parquet.read(layout, span)
    return delimited.read(layout, span)
