"""CSV and its kin: cut a file into spans between records, and read a span back."""

import zlib
from collections.abc import Iterator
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


def scan_part(layout: Layout, number: int, chunk_rows: int) -> Iterator[Text]:
    part = layout.parts[number]
    held, held_at, first_row = bytearray(), part.start, 0
    waiting = pl.DataFrame()
    with open_pinned(part.file) as stream:
        for block, records, final, found in _classified(stream, layout, part):
            held += block
            read_to = held_at + len(held)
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
                data = bytes(memoryview(held)[start - held_at : stop - held_at])
                del held[: stop - held_at]
                held_at = stop
                line_each = chunk["line"][-1] - line + 1 == rows and not chunk["tall"][-1]
                plain = line_each and chunk["plain"].all()
                span = Span(
                    *(number, first_row, rows, line, start, stop, zlib.crc32(data), plain),
                    footer_rows=min(rows, max(0, below - waiting.height)),
                    counts=() if plain else found.counts,
                    comments=tuple(chunk["comment"].arg_true()),
                    second_table_rows=int(chunk["foreign"].sum()),
                )
                yield Text(span, data, None if plain else chunk)
                first_row += rows
            done = waiting["start"][0] if waiting.height else read_to
            del held[: done - held_at]
            held_at = done


def _classified(
    stream: BinaryIO, layout: Layout, part: Part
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
            with open_pinned(part.file) as again:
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


def read_span(layout: Layout, span: Span) -> Text:
    part = layout.parts[span.part]
    with open_pinned(part.file) as stream:
        stream.seek(span.start)
        data = stream.read(span.stop - span.start)
    span.verify(zlib.crc32(data), part)
    if span.plain and not span.odd:
        return Text(span, data)
    records, _ = _split(data, part, span.start, span.first_line, final=True)
    if span.counts and part.usual not in span.counts:
        records = records.with_columns(plain=False)
    return Text(span, data, records.filter(~pl.col("blank")))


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
    stream.seek(at)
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
        records = records.filter(~pl.col("blank"))
        if records.height:
            _check_recovery(pl.concat([above, records]) if above.height else records, part)
            above = records.tail(1) if records["unclosed"][-1] else pl.DataFrame()
        yield data, records, final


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
