"""A sheet's XML as frames of its filled cells: `row`, `line`, `column`, `text` and `kind`."""

from collections.abc import Iterator

import polars as pl

from importer.formats import limits
from importer.formats.xlsx import markup, values
from importer.formats.xlsx.book import Book, Sheet
from importer.prefetch import mapped

_CELL = rf"<c(?:\s[^<>]*)?(?:/>|>{markup.CONTENT}</c\s*>)"
_ROW = rf"^[^<>]*(?:/>|>(?:\s|{_CELL})*(?:<extLst{markup.CONTENT})?</row\s*>)\s*$"
_KINDS = {"s": "shared", "inlineStr": "inline", "b": "boolean", "d": "iso", "str": "result"}
_PLACE = pl.col("row") * 2**16 + pl.col("column")


def cells(book: Book, sheet: Sheet, mark: str) -> Iterator[pl.DataFrame]:
    """Blocks of whole rows, in order. `row` counts within a block, and `column` from 0."""
    return mapped(lambda rows: _read(rows, book, mark), _rows(book, sheet))


def _rows(book: Book, sheet: Sheet) -> Iterator[pl.DataFrame]:
    above = 0
    try:
        for xml in markup.elements(book.archive, sheet.path, "sheetData", "row"):
            stated = markup.attribute(pl.col("xml"), "r").str.strip_suffix(".0").cast(pl.Int64)
            rows = xml.to_frame().with_columns(line=stated, row=pl.int_range(pl.len()))
            # A row with no number follows the one above it.
            lead = (pl.col("line") - pl.col("row")).forward_fill().fill_null(above + 1)
            rows = rows.with_columns(line=lead + pl.col("row"))
            size, count = pl.col("xml").str.len_bytes(), pl.col("xml").str.count_matches(r"<c\b")
            large = rows.filter(size > limits.RECORD_CELLS)
            large = large.filter((size > limits.RECORD_BYTES) | (count > limits.RECORD_CELLS))
            if large.height:
                raise limits.record_too_large(book.name, large["line"][0])
            above = rows["line"][-1]
            yield rows
    except markup.TooLargeError:
        raise limits.record_too_large(book.name, above + 1) from None


def _read(rows: pl.DataFrame, book: Book, mark: str) -> pl.DataFrame:
    found = _split(rows)
    tags = found.select(pl.col("tag").unique()).with_columns(
        type=markup.attribute(pl.col("tag"), "t").fill_null("n"),
        style=markup.attribute(pl.col("tag"), "s").cast(pl.UInt32, strict=False).fill_null(0),
    )
    tags = tags.join(book.styles.with_row_index("style"), "style", "left")
    kind = pl.col("type").replace_strict(_KINDS, default="error")
    tags = tags.with_columns(
        kind=pl.when(type="n").then(pl.col("kind").fill_null("number")).otherwise(kind)
    ).drop("type", "style")
    found = found.join(tags, "tag").drop("tag")
    kinds = found.partition_by("kind") or [found]
    return pl.concat(values.read(some, book, mark) for some in kinds).sort(_PLACE)


def _split(rows: pl.DataFrame) -> pl.DataFrame:
    """Each cell that holds something: its place, its `tag` but for the address, and its `xml`."""
    xml, tag = pl.col("xml"), pl.col("tag")
    if (broken := rows.filter(~xml.str.contains(_ROW))).height:
        raise ValueError(f"row {broken['line'][0]} is not well-formed")
    start = '<c r="'
    if rows["xml"].str.contains(r'<c(?:[/>\t\n]| [^r]| r[^=]| r=[^"])').any():
        address = r"""<c r=""(\s[^>]*?)?\sr\s*=\s*["']([^"']*)["']"""
        blank = xml.str.replace_all(r"<c\b", '<c r=""')
        rows = rows.with_columns(blank.str.replace_all(address, '<c r="${2}"${1}'))
    found = (
        rows.with_columns(xml.str.split(start).list.slice(1))
        .explode("xml")
        .drop_nulls("xml")
        .with_columns(xml.str.splitn(">", 2).struct.rename_fields(["tag", "xml"]))
        .unnest("xml")
        .with_columns(tag.str.splitn('"', 2).struct.rename_fields(["column", "tag"]))
        .unnest("tag")
    )
    names = found["column"].str.strip_chars_end("0123456789")
    columns = {each: column_number(each) for each in names.unique()}
    found = found.with_columns(names.replace_strict(columns).cast(pl.Int64))
    if "" in columns:  # A cell with no address follows the one before it.
        count = pl.int_range(pl.len())
        lead = (pl.col("column") - count).forward_fill().fill_null(0)
        found = found.with_columns((lead + count).over("row"))
    found = found.filter(~tag.str.ends_with("/"))
    if found.select((_PLACE.diff() <= 0).any()).item():
        return found.unique(["row", "column"], keep="last")
    return found


def column_number(letters: str) -> int | None:
    if not letters:
        return None
    if len(letters) > 3 or not (letters.isascii() and letters.isalpha()):
        raise ValueError(f"{letters[:20]!r} is not a column")
    return sum((ord(each) - 64) * 26**n for n, each in enumerate(letters.upper()[::-1])) - 1


def letters(column: int) -> str:
    return (letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)
