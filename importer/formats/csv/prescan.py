"""One look at a whole file, to learn which of its records are rows of its table.

A file whose records all look alike needs none, so the scan asks for it at the first odd record.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from importer.errors import InputError
from importer.formats.csv.grammar import Grammar
from importer.formats.csv.sections import Sections
from importer.formats.header import is_common
from importer.formats.layout import Layout, Part

_TEXT, _COUNT = pl.col("text"), pl.col("count")
_STRAY_SHARE = 100  # Values beyond the header in more than one row of this many are a column.


@dataclass(frozen=True)
class Prescan:
    counts: tuple[int, ...] = ()
    """The numbers of cells that a row may have. Empty where any will do."""
    comments: bool = False
    """Lines that look like comments are comments, and not how this file's rows start."""
    second_table: int | None = None
    """The line on which another table starts."""


def is_needed(records: pl.DataFrame, end_above: int, sections: Sections) -> bool:
    """Whether any of these records, which are not blank, is unlike a plain row."""
    part = sections.part
    if part.traits.json or records.is_empty():
        return False
    if records["text"].str.contains(sections.suspect).any():
        return True
    if (records["start"] > records["end"].shift(fill_value=end_above)).any():  # A blank line.
        return True
    if part.traits.copied or records["plain"].all():
        return False
    if part.trailing:  # Only a count of the whole file tells a stray value from a column.
        return True
    odd = (sections.grammar.count(_TEXT) != part.usual) | sections.grammar.lost_separator(_TEXT)
    return not records.filter(~pl.col("plain")).filter(odd).is_empty()


def take(blocks: Iterable[pl.DataFrame], layout: Layout, part: Part, *, late: bool) -> Prescan:
    """`late` says that rows of the expected length have been handed on already."""
    sections, grammar = Sections(layout, part), Grammar(part.dialect)
    lengths = Counter[tuple[int, bool]]()  # By the number of cells, and whether the last is empty.
    comments, second = 0, None
    for block in blocks:
        if block.is_empty():
            continue
        counted = grammar.count(pl.when(~pl.col("plain")).then(_TEXT)).fill_null(part.usual)
        records = block.with_columns(count=counted, comment=sections.is_comment())
        comments += int(records["comment"].sum())
        records = records.filter(~pl.col("comment"))
        if second := sections.second_table(records):
            records = records.filter(pl.col("line") < second)
        groups = (
            records.filter(~pl.col("malformed")).group_by(_COUNT, grammar.ends_empty(_TEXT)).len()
        )
        lengths.update({(count, empty): rows for count, empty, rows in groups.rows()})
        if second:
            break
    counts = set() if part.traits.copied else _counts(lengths, layout, part)
    if late and counts:
        counts.add(part.usual)
    return Prescan(tuple(sorted(counts)), comments <= lengths.total() or late, second)


def _counts(lengths: Counter[tuple[int, bool]], layout: Layout, part: Part) -> set[int]:
    width, rows = part.width, lengths.total()
    short = set(range(1, width))
    padded = short if layout.pad_short_rows else set()
    if layout.is_rejects_file:  # A spreadsheet that saves it makes each row as long as the header.
        return {width, part.usual} | padded
    for (count, empty), found in lengths.items():
        trailing = count > width and empty and 2 * found > rows
        if trailing and lengths[count, False] * _STRAY_SHARE <= rows:
            return {count} | ({width} | short if padded else set())
    dropped = sum(lengths[count, False] for count in short)
    written = sum(found for (count, empty), found in lengths.items() if empty and count <= width)
    if rows and not padded and all(count < width for count, _ in lengths):
        # Such rows may fit a header that has one separator too many.
        if rows > 1 and (written or not all(layout.header)):
            raise InputError(
                f"{part.name}: the header has {width} cells and no row has as many, so it is "
                "unclear which heading belongs to which cell. Correct the header, or give "
                "--pad-short-rows if the rows lack only their last cells."
            )
        return {width} | (set() if written or not all(layout.header) else short)
    # A writer that drops empty last cells does so often, and does not write them elsewhere.
    drops = is_common(dropped, rows) and dropped > 2 * written
    return {width} | (short if drops else padded)
