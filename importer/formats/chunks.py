"""A source as chunks: found by one scan, and read again by their spans."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl

from importer.formats import delimited, limits, small
from importer.formats.batch import Batch, concat
from importer.formats.layout import Layout, Span
from importer.formats.records import Text, to_batch
from importer.prefetch import prefetch


def scan(layout: Layout, chunk_rows: int) -> Iterator[tuple[tuple[Span, ...], Batch]]:
    """Stream the source once. Small files and small row groups share a chunk."""
    chunk_rows = min(chunk_rows, limits.CHUNK_CELLS // len(layout.fields))
    spans: list[Span] = []
    pieces: list[Text | Batch] = []
    rows = size = 0
    for span, piece, span_size in prefetch(
        _pieces(layout, chunk_rows), lambda found: found[2] > limits.CHUNK_BYTES
    ):
        if spans and (rows + span.rows > chunk_rows or size + span_size > limits.CHUNK_BYTES):
            yield tuple(spans), _joined(layout, pieces)
            spans, pieces, rows, size = [], [], 0, 0
        spans.append(span)
        pieces.append(piece)
        rows, size = rows + span.rows, size + span_size
        del piece
        if rows == chunk_rows or size > limits.CHUNK_BYTES:
            yield tuple(spans), _joined(layout, pieces)
            spans, pieces, rows, size = [], [], 0, 0
    if spans:
        yield tuple(spans), _joined(layout, pieces)


def is_oversized(batch: Batch) -> bool:
    """Whether it is one record that alone is larger than a chunk should be."""
    return len(batch) == 1 and batch.cells.estimated_size() > limits.CHUNK_BYTES


def read(layout: Layout, spans: Sequence[Span], rows: pl.Series | None = None) -> Batch:
    """The batch that `scan` gave with these spans, or only these of its rows, which rise."""
    if all(layout.parts[span.part].format != "parquet" for span in spans):
        texts = [delimited.read(layout, span) for span in spans]
        if len({text.kind(layout) for text in texts}) == 1:
            return to_batch(layout, texts, rows)
        whole = _joined(layout, texts)
    else:
        from importer.formats import parquet  # pyarrow is slow to import.

        if len(spans) == 1:
            return parquet.read(layout, spans[0], rows)
        pieces: list[Text | Batch] = [
            parquet.read(layout, span)
            if layout.parts[span.part].format == "parquet"
            else delimited.read(layout, span)
            for span in spans
        ]
        whole = _joined(layout, pieces)
    return whole if rows is None else whole.take(rows)


def share(layout: Layout, span: Span) -> float:
    """The part of the source's work that lies before the span's end, from 0 to 1."""
    sizes, part = [part.file.size for part in layout.parts], layout.parts[span.part]
    within = (span.first_row + span.rows) / part.rows if part.rows else span.stop / part.file.size
    return (sum(sizes[: span.part]) + within * part.file.size) / sum(sizes)


def _joined(layout: Layout, pieces: Sequence[Text | Batch]) -> Batch:
    """Neighbouring texts of one kind are parsed in one go."""
    batches = []
    for _, alike in groupby(pieces, lambda one: one.kind(layout) if isinstance(one, Text) else one):
        some = list(alike)
        texts = [piece for piece in some if isinstance(piece, Text)]
        batches += [to_batch(layout, texts)] if texts else [b for b in some if isinstance(b, Batch)]
    return concat(batches)


def _pieces(layout: Layout, chunk_rows: int) -> Iterator[tuple[Span, Text | Batch, int]]:
    number = 0
    while number < len(layout.parts):
        if layout.parts[number].format == "parquet":
            from importer.formats import parquet

            yield from parquet.scan(layout, number, chunk_rows)
            number += 1
            continue
        together = small.neighbours(layout, number)
        texts = (
            small.scan(layout, together, chunk_rows)
            if len(together) > 1
            else delimited.scan(layout, number, chunk_rows)
        )
        yield from ((text.span, text, len(text.data)) for text in texts)
        number += max(1, len(together))
