"""Cells that are merged over several rows: the value belongs to each of those rows."""

from collections.abc import Iterable, Iterator

import polars as pl

from importer.formats.xlsx import markup, sheet
from importer.formats.xlsx.book import Book, Sheet

_RANGE = r"^\$?(?<letters>[A-Za-z]+)\$?(?<top>[0-9]+):\$?[A-Za-z]+\$?(?<bottom>[0-9]+)$"
_LINE, _TOP, _BOTTOM = map(pl.col, ("line", "top", "bottom"))


def ranges(book: Book, chosen: Sheet) -> pl.DataFrame:
    """The first `column`, and the `top` and `bottom` line, of each merge of several rows."""
    tags = markup.tags(book.archive, chosen.path, "mergeCell").to_frame("tag")
    found = tags.select(markup.attribute(pl.col("tag"), "ref").str.extract_groups(_RANGE))
    found = found.unnest("tag").drop_nulls()
    columns = {each: sheet.column_number(each) for each in found["letters"].unique()}
    return found.select(
        column=pl.col("letters").replace_strict(columns, default=None, return_dtype=pl.Int64),
        top=_TOP.cast(pl.Int64),
        bottom=_BOTTOM.cast(pl.Int64),
    ).filter(_TOP < _BOTTOM)


def fill(blocks: Iterable[pl.DataFrame], merges: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The blocks, with each merged value also in the rows below it that hold anything else."""
    if merges.is_empty():
        yield from blocks
        return
    carried: list[pl.DataFrame] = []
    for cells in blocks:
        if cells.is_empty():
            continue
        tops = cells.select("column", "text", "kind", top=_LINE).join(merges, ["column", "top"])
        values = pl.concat([*carried, tops]).sort("top")
        carried = [values.filter(cells["line"][-1] < _BOTTOM)]
        rows = cells.filter(pl.col("text").str.contains("[^ ]")).select("row", "line").unique()
        copies = (
            rows.join(values.select("column").unique(), how="cross")
            .sort("line")
            .join_asof(values, left_on="line", right_on="top", by="column", check_sortedness=False)
            .filter(_LINE > _TOP, _LINE <= _BOTTOM)
        )
        both = pl.concat([cells, copies.select(cells.columns)])
        yield both.unique(["row", "column"], keep="last").sort("row", "column")
