"""Many small files, proved regular a block at a time, as a call costs more than a small file."""

import zlib
from collections.abc import Iterator

import polars as pl

from importer.formats import limits
from importer.formats.csv import footer, spans
from importer.formats.csv.grammar import Grammar
from importer.formats.csv.records import Text
from importer.formats.csv.sections import Sections
from importer.formats.layout import Layout, Span
from importer.storage import open_pinned


def neighbours(layout: Layout, first: int) -> range:
    """The parts from this one on that are written alike, and together fit a block."""
    one, size = layout.parts[first], 0
    for number in range(first, len(layout.parts)):
        part = layout.parts[number]
        size += part.file.size
        alike = (part.format, part.dialect, part.width) == (one.format, one.dialect, one.width)
        if size > limits.BLOCK_BYTES or part.traits.copied or not alike:
            return range(first, number)
    return range(first, len(layout.parts))


def scan(layout: Layout, numbers: range, chunk_rows: int) -> Iterator[Text]:
    parts, bodies = layout.parts[numbers.start : numbers.stop], []
    for part in parts:
        with open_pinned(part.file) as stream:
            stream.seek(part.start)
            bodies.append(stream.read())
    try:
        texts = pl.Series(bodies).cast(pl.String)
        suspect = Sections(layout, parts[0]).suspect.replace(r"\A", "(?m)^", 1)
        whole = Grammar(parts[0].dialect).all_plain(texts, parts[0].width)
        regular = (whole & ~texts.str.contains(suspect)).to_list()
    except pl.exceptions.ComputeError:  # The long way names the file and line that are not UTF-8.
        regular = [False] * len(parts)
    for number, part, data, plain in zip(numbers, parts, bodies, regular, strict=True):
        rows = data.count(b"\n")
        last = data[data.rfind(b"\n", 0, -1) + 1 :]
        if plain and rows <= chunk_rows and not footer.possible(last.decode(), part):
            edges = part.start, part.file.size
            yield Text(Span(number, 0, rows, part.first_line, *edges, zlib.crc32(data), True), data)
        else:
            yield from spans.scan_part(layout, number, chunk_rows)
