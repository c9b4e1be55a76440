"""What `protocol` asks of a reader, put together from this folder's modules."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import polars as pl

from importer.formats.batch import Batch, concat
from importer.formats.csv import small
from importer.formats.csv.dialect import describe
from importer.formats.csv.records import Text, to_batch
from importer.formats.csv.spans import read_span, scan_part
from importer.formats.layout import Layout, Span

__all__ = ["describe", "join", "read_span", "scan"]


def scan(layout: Layout, parts: Sequence[int], chunk_rows: int) -> Iterator[tuple[Span, Text, int]]:
    number = parts[0]
    while number <= parts[-1]:
        together = small.neighbours(layout, number)
        texts = (
            small.scan(layout, together, chunk_rows)
            if len(together) > 1
            else scan_part(layout, number, chunk_rows)
        )
        yield from ((text.span, text, len(text.data)) for text in texts)
        number += max(1, len(together))


def join(layout: Layout, texts: Sequence[Text], rows: pl.Series | None = None) -> Batch:
    """Neighbouring texts of one kind are parsed in one go."""
    runs = [list(run) for _, run in groupby(texts, lambda text: text.kind(layout))]
    if len(runs) == 1:
        return to_batch(layout, texts, rows)
    return concat([to_batch(layout, run) for run in runs]).take(rows)
