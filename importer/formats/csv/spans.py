"""CSV and its kin: cut a file into spans between records, and read a span back."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import BinaryIO

import polars as pl

from importer.errors import InputError
from importer.formats import limits
from importer.formats.csv import footer, prescan
from importer.formats.csv.grammar import Grammar, stray_quote
from importer.formats.csv.records import Text
from importer.formats.csv.sections import Sections
from importer.formats.layout import Layout, Part, Span
from importer.formats.lines import count_lines, read_block, split_lines, whole_lines
from importer.storage import open_pinned

_ODD_SHARE = 50  # A span lists its irregular records if they are at most one in this many.


def scan_part(
    layout: Layout, number: int, chunk_rows: int, body: bytes | None = None
) -> Iterator[Text]:
    """Each span of a part. `body` is what follows its header, if that has been read already."""
    part = layout.parts[number]
    held: list[memoryview] = []
    held_at, read_to, first_row = part.start, part.start, 0
    waiting = pl.DataFrame()
    with _opened(part, body) as stream:
        for block, records, final, found in _classified(stream, layout, part, body):
            held.append(block)
            read_to += len(block)
            waiting = pl.concat([waiting, records]) if waiting.height else records
            below = footer.count(waiting.tail(footer.ROWS), part) if final else 0
            while waiting.height:
                start = waiting["start"][0]
                # The last rows wait until it is known whether they close the file.
                ready = waiting.height > chunk_rows + footer.ROWS
                if not (final or ready or read_to - start > 1.25 * limits.CHUNK_BYTES):
                    break
                ends = waiting["end"].head(chunk_rows)
                rows = max(1, ends.search_sorted(start + limits.CHUNK_BYTES, "right"))
                chunk, waiting = waiting.head(rows), waiting.slice(rows)
                stop, line = ends[rows - 1], chunk["line"][0]
                _take(held, start - held_at)
                data, held_at = b"".join(_take(held, stop - start)), stop
                odd = _odd_lines(chunk)
                plain = odd is not None
                closes = min(rows, max(0, below - waiting.height))
                checksum = zlib.crc32(data)
                span = Span(
                    *(number, first_row, rows, line, start, stop, checksum, plain, closes),
                    odd=odd or (),
                    counts=() if odd == () else found.counts,
                    comments=tuple(chunk["comment"].arg_true()),
                    second_table_rows=int(chunk["foreign"].sum()),
                )
                yield Text(span, data, None if plain else chunk)
                first_row += rows
            done = waiting["start"][0] if waiting.height else read_to
            _take(held, done - held_at)
            held_at = done


@contextmanager
def _opened(part: Part, body: bytes | None) -> Iterator[BinaryIO]:
    with open_pinned(part.file) if body is None else BytesIO(body) as stream:
        stream.seek(part.start if body is None else 0)
        yield stream


def _classified(
    stream: BinaryIO, layout: Layout, part: Part, body: bytes | None
) -> Iterator[tuple[memoryview, pl.DataFrame, bool, prescan.Prescan]]:
    """`_blocks`, with each record marked as a `comment` or `foreign`, and the file's prescan."""
    sections, found, end = Sections(layout, part), prescan.Prescan(), part.start
    taken = False
    for block, records, final in _blocks(stream, part):
        if not (part.traits.copied or part.quotes_trusted) and (
            line := sections.grammar.first_swallowing(records, {part.width, part.usual})
        ):
            raise stray_quote(part.name, line)
        if not taken and prescan.is_needed(records, end, sections):
            late, taken = end > part.start, True
            with _opened(part, body) as again:
                everything = (some for _, some, _ in _blocks(again, part))
                whole = [records] if final and not late else everything
                found = prescan.take(whole, layout, part, late=late)
        end = records["end"][-1] if records.height else end
        marked = records.with_columns(
            plain=pl.col("plain") & (not found.counts or part.usual in found.counts),
            comment=sections.is_comment() if found.comments else False,
            foreign=pl.col("line") >= found.second_table if found.second_table else False,
        )
        yield block, marked, final, found


def _take(held: list[memoryview], size: int) -> list[memoryview]:
    """Remove so many bytes from the front."""
    taken = []
    while size:
        taken.append(held[0][:size])
        held[:1] = [held[0][size:]] if size < len(held[0]) else []
        size -= len(taken[-1])
    return taken


def read_span(layout: Layout, span: Span) -> Text:
    part = layout.parts[span.part]
    with open_pinned(part.file) as stream:
        stream.seek(span.start)
        data = stream.read(span.stop - span.start)
    span.verify(zlib.crc32(data), part)
    if span.plain:
        return Text(span, data)
    records, _ = _split(data, part, span.start, span.first_line, final=True)
    if span.counts and part.usual not in span.counts:
        records = records.with_columns(plain=False)
    return Text(span, data, _without_blanks(records))


def _odd_lines(records: pl.DataFrame) -> tuple[tuple[int, int, int], ...] | None:
    """Where the irregular records lie, if they are few and each line is a record."""
    if records["line"][-1] - records["line"][0] + 1 != records.height or records["tall"][-1]:
        return None
    rows = (~records["plain"]).arg_true()
    if len(rows) > records.height // _ODD_SHARE or records["unclosed"].any():
        return None
    starts, ends = (records[edge][rows] - records["start"][0] for edge in ("start", "end"))
    return tuple(zip(rows.to_list(), starts.to_list(), ends.to_list(), strict=True))


def _record_bytes(part: Part) -> int:
    """A line of JSON has been measured already, and its copy as CSV doubles each quote."""
    return limits.RECORD_BYTES * (2 if part.traits.json else 1)


def _split(data: bytes, part: Part, at: int, line: int, *, final: bool) -> tuple[pl.DataFrame, int]:
    """The records, placed in the file, and how many bytes are dealt with."""
    grammar = Grammar(part.dialect)
    lines = split_lines(data, part.name, line)
    records = grammar.records(lines, part.width, part.trailing, final=final)
    used = records["end"][-1] if records.height else 0
    end = pl.col("end") + at
    records = records.with_columns(pl.col("line") + line, end, start=end.shift(fill_value=at))
    if crowded := grammar.first_crowded(records):
        raise limits.record_too_large(part.name, crowded)
    if used > _record_bytes(part):
        large = records.filter(pl.col("text").str.len_bytes() > _record_bytes(part))
        if large.height:
            raise limits.record_too_large(part.name, large["line"][0])
    return records, used


def _blocks(stream: BinaryIO, part: Part) -> Iterator[tuple[memoryview, pl.DataFrame, bool]]:
    """Runs of whole records with their bytes, and whether each is the last."""
    at, line, rest, final = part.start, part.first_line, b"", False
    above = pl.DataFrame()
    while not final:
        block = read_block(stream, rest)
        final = len(block) == len(rest) or at + len(block) >= part.file.size
        records, used = _split(block if final else whole_lines(block), part, at, line, final=final)
        data, rest, at = memoryview(block)[:used], block[used:], at + used
        if used:
            line = records["line"][-1] + (
                count_lines(bytes(data[records["start"][-1] - at :])) if records["tall"][-1] else 1
            )
        if len(rest) > _record_bytes(part) or count_lines(rest) > limits.RECORD_LINES:
            raise limits.record_too_large(part.name, line)
        records = _without_blanks(records)
        if records.height:
            _check_recovery(pl.concat([above, records]) if above.height else records, part)
            above = records.tail(1) if records["unclosed"][-1] else pl.DataFrame()
        yield data, records, final


def _without_blanks(records: pl.DataFrame) -> pl.DataFrame:
    return records.filter(~pl.col("blank")) if records["blank"].any() else records


def _check_recovery(records: pl.DataFrame, part: Part) -> None:
    """An open quote costs its own line only if a whole row follows, and not the cell's rest."""
    if not records["unclosed"].any():
        return
    below = records.with_columns(above=pl.col("line").shift()).filter(pl.col("unclosed").shift())
    partial = below.filter(Grammar(part.dialect).count(pl.col("text")) < part.width)
    if partial.height:
        raise InputError(
            f"{part.name}, line {partial['above'][0]}: a quote never closes, and it is unclear "
            "where the next row starts. Correct that line, or see --quote and --escape."
        )
