"""One sheet of a workbook, copied to CSV with each value as it is stored."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import BinaryIO
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile

import polars as pl
from msgspec.structs import replace

from importer.errors import InputError, nearest
from importer.formats import header, limits, unpack
from importer.formats.header import Row
from importer.formats.layout import Layout, Part
from importer.formats.protocol import InputFile
from importer.formats.writing import encoded
from importer.formats.xlsx import markup, merged, sheet
from importer.formats.xlsx.book import Book, Sheet
from importer.formats.xlsx.package import Package
from importer.settings.reading import ReadOptions
from importer.storage import open_pinned

_DAMAGE = (
    *unpack.DAMAGE,
    *(ParseError, LookupError, ValueError, OverflowError),
    *(markup.TooLargeError, pl.exceptions.PolarsError),
)
_ROW, _LINE, _COLUMN, _TEXT = map(pl.col, ("row", "line", "column", "text"))
_SIZE = _TEXT.str.len_bytes().cast(pl.Int64)
_FIRST, _LAST = _ROW.ne_missing(_ROW.shift()), _ROW.ne_missing(_ROW.shift(-1))


def describe(source: InputFile, reading: ReadOptions) -> Layout:
    file, name, spool, copy = source.file, source.original.name, source.spool, f"{source.copy}.csv"
    notes: list[str] = []
    merges: list[pl.DataFrame] = []
    used, numeric = set[int](), set[int]()
    with (
        open_pinned(file) as stream,
        spool.create(copy) as target,
        closing(_blocks(stream, file.size, name, reading, notes, merges)) as blocks,
    ):
        sample, first = _sample(blocks)
        found = _header(sample, merges[0], reading, name)
        width, skip, above, size = found.cells.stop, found.rows, 0, 0
        for cells in chain(first, blocks):
            if skip:
                starts = cells.select(_FIRST.cum_sum()).to_series()
                cells, skip = cells.filter(starts > skip), max(0, skip - starts[-1])
            cells = cells.filter(pl.col("solid") | (width > _COLUMN))
            if cells.is_empty():
                continue
            used.update(cells["column"].filter(cells["solid"]).unique())
            numeric.update(cells["column"].filter(cells["kind"] == "fraction").unique())
            cells = _spaced(cells, width, above)
            above, size = cells["line"][-1], size + int(cells["size"].sum())
            limits.check_unpacked(size, file.size, name)  # A sparse sheet grows by its commas.
            for data in _csv(cells):
                target.write(data)
    # A table need not start in column A.
    pairs = zip(found.cells, found.fields, strict=True)
    kept = {cell: field for cell, field in pairs if field.header or cell in used}
    fields = tuple(replace(field, numeric=cell in numeric) for cell, field in kept.items())
    part = Part(name, spool.pin(copy), "xlsx", width + 2, tuple(cell + 2 for cell in kept))
    return Layout(
        fields, (part,), notes=(*notes, *found.notes), is_rejects_file=found.is_rejects_file
    )


def _header(
    rows: list[Row], merges: pl.DataFrame, reading: ReadOptions, name: str
) -> header.Header:
    """A header whose cells are merged down over a row of subheadings ends with that row."""
    found = header.interpret(rows, reading, name)
    if not 0 < found.rows < len(rows) or rows[found.rows].figures:
        return found
    top, below = rows[found.rows - 1].line, rows[found.rows].line
    if merges.filter(pl.col("top") <= top, pl.col("bottom") >= below).is_empty():
        return found
    lower = _header(rows[found.rows :], merges, replace(reading, skip_rows=below - 1), name)
    note = f"Took line {below} as the header: the headings above are merged down to it."
    return header.Header(found.rows + lower.rows, lower.fields, lower.notes or (note,))


def _blocks(
    stream: BinaryIO,
    size: int,
    name: str,
    reading: ReadOptions,
    notes: list[str],
    merges: list[pl.DataFrame],
) -> Generator[pl.DataFrame, None, None]:
    """The cells of the rows that are not blank. `solid` ones hold more than spaces."""
    with unpack.translating_errors(name, _DAMAGE):
        book, total = Book(Package(ZipFile(stream)), size, name), 0
        chosen = _choose(book, reading, notes)
        merges.append(merged.ranges(book, chosen))
        for cells in merged.fill(sheet.cells(book, chosen, reading.decimal or "."), merges[0]):
            cells = cells.filter((reading.skip_rows or 0) < _LINE)
            total += _check(cells, name)
            limits.check_unpacked(total, size, name)  # Each use of a shared text counts.
            cells = cells.with_columns(solid=_TEXT.str.contains("[^ ]"))
            if not cells["solid"].all():
                cells = cells.filter(pl.col("solid").any().over("row"))
            if cells.height:
                yield cells


def _choose(book: Book, reading: ReadOptions, notes: list[str]) -> Sheet:
    """--sheet, or the first visible sheet that holds a table."""
    titles = [each.title for each in book.sheets]
    if reading.sheet is None:
        candidates = [each for each in book.sheets if each.visible] or book.sheets[:1]
    else:
        candidates = [s for s in book.sheets if s.title.casefold() == reading.sheet.casefold()]
        if not candidates:
            raise InputError(
                f"{book.name} has no sheet {reading.sheet!r} for --sheet, only "
                f"{', '.join(map(repr, titles))}.{nearest(reading.sheet, titles)}"
            )
    chosen = candidates[0]
    if len(candidates) > 1:
        chosen = next((each for each in candidates if _holds_table(book, each)), chosen)
    if len(titles) > 1 and reading.sheet is None:
        others = ", ".join(repr(title) for title in titles if title != chosen.title)
        notes.append(f"Read the sheet {chosen.title!r}, not {others}; --sheet names another.")
    return chosen


def _holds_table(book: Book, candidate: Sheet) -> bool:
    """Whether it is more than empty, or a cover with a few lines of text."""
    count = 0
    for cells in sheet.cells(book, candidate, "."):
        count += cells.height
        if count > 10 or cells["row"].is_duplicated().any():
            return True
    return False


def _check(cells: pl.DataFrame, name: str) -> int:
    """Refuse what cannot be loaded. Gives the bytes of text."""
    if (unsaved := cells.filter(kind="unsaved")).height:  # It would read as an empty cell.
        raise InputError(
            f"{name}: the formula in {sheet.letters(unsaved['column'][0])}{unsaved['line'][0]} has "
            "no saved result. Open the workbook in a spreadsheet and save it again."
        )
    size: int = cells.select(_SIZE.sum()).item()
    too_large = _SIZE.sum().over("row") > limits.RECORD_BYTES
    if size > limits.RECORD_BYTES and (large := cells.filter(too_large)).height:
        raise limits.record_too_large(name, large["line"][0])
    return size


def _sample(blocks: Iterable[pl.DataFrame]) -> tuple[list[Row], list[pl.DataFrame]]:
    """The first rows, trimmed and of one length, and the blocks that were read for them."""
    read, rows = [], list[tuple[int, dict[int, str]]]()
    for cells in blocks:
        read.append(cells)
        top = cells.filter("solid").filter(_FIRST.cum_sum() <= header.SAMPLE_ROWS - len(rows))
        # A shared text is copied for each use, so only the rows that could be a header are whole.
        small = _SIZE.cum_sum() <= 2 * limits.RECORD_BYTES
        top = top.with_columns(pl.when(small).then(_TEXT).otherwise(pl.lit("…")).alias("text"))
        for row in top.partition_by("row"):
            texts = zip(row["column"], row["text"].str.strip_chars(" "), strict=True)
            rows.append((row["line"][0], dict(texts)))
        if len(rows) == header.SAMPLE_ROWS:
            break
    width = max((max(texts) + 1 for _, texts in rows), default=0)
    return [Row(line, [*map(texts.get, range(width))]) for line, texts in rows], read


def _spaced(cells: pl.DataFrame, width: int, above: int) -> pl.DataFrame:
    """With how many commas go `before` and `after` each cell, and its `size` in the copy."""
    return cells.select(
        "text",
        "line",
        first=_FIRST,
        gap=_LINE.shift(fill_value=above) + 1 < _LINE,
        before=pl.when(_FIRST).then(_COLUMN + 2).otherwise(_COLUMN.diff()),
        after=pl.when(_LAST).then((width - 1 - _COLUMN).clip(0)),
    ).with_columns(size=pl.sum_horizontal(_SIZE, "before", "after") + 2)


def _csv(cells: pl.DataFrame) -> Iterator[memoryview]:
    """Each row behind its line and an empty error. A blank line stands for the rows left out."""
    commas = pl.lit("," * 2**15)
    record = pl.concat_str(
        pl.when("gap").then(pl.lit("\n")),
        pl.when("first").then(_LINE),
        commas.str.head("before"),
        pl.lit('"'),
        _TEXT.str.replace_all('"', '""', literal=True),
        pl.lit('"'),
        commas.str.head("after") + "\n",
        ignore_nulls=True,
    )
    start = 0
    for length in (cells["size"].cum_sum() // limits.BLOCK_BYTES).rle().struct["len"]:
        yield encoded(cells.slice(start, length).select(record), line_terminator="")
        start += length
