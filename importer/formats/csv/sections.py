"""What stands among a table's rows and is no row: comment lines, and a second table."""

import re
from collections.abc import Sequence

import polars as pl

from importer.formats.csv.grammar import Grammar
from importer.formats.header import SAMPLE_ROWS, fold
from importer.formats.layout import Layout, Part

_TEXT, _COUNT, _GAP = pl.col("text"), pl.col("count"), pl.col("gap")
_MARK = "(?:#|//|--)"
_DIGIT = re.compile(r"\d")
_NO_VALUE = {"", "na", "nan", "null", "none", "tbd", "tba", "tbc", "unknown"}
_NAMES = 32  # How many headings are looked for at the start of each line.
_FEW_GAPS = 3
_CANDIDATES = 100  # In each block, so that no file is read row by row.


class Sections:
    def __init__(self, layout: Layout, part: Part) -> None:
        self.part, self.grammar = part, Grammar(part.dialect)
        self._layout = layout
        self._delimiter = d = pl.escape_regex(part.dialect.delimiter)
        self._lead = r'[0-9]+,+"' if part.traits.copied else ""
        names = (pl.escape_regex(name) for name in layout.header[:_NAMES] if 0 < len(name) < 99)
        self._heading = rf"""["']?(?i:{"|".join(names) or "column"})["']? *{d}"""
        self.suspect = rf"\A{self._lead}(?: *{_MARK}|{self._heading})"
        """Matches each record that may be a comment or a header, and few others."""
        self._sample: list[list[str]] = []
        self._places: list[tuple[int, int]] = []  # The line and the cell count of each.
        self._tail = pl.DataFrame()

    def is_comment(self) -> pl.Expr:
        """`# note` is a comment. `#1001` and `#fff` are values, where other values follow."""
        d, spaced = self._delimiter, r"(?:#+|//+)(?:[ \t]|\r?\n?\z)"
        if self.part.dialect.delimiter in " \t":
            spaced = "(?:#+|//+) [^ ]"
        alone = rf"|{_MARK}[^{d}0-9][^{d}]*[{d}\s]*\z" if len(self.part.order) > 1 else ""
        prose = rf"#\pL+{d}? \pL"
        return _TEXT.str.contains(rf"\A{self._lead} *(?:{spaced}|{prose}{alone})")

    def second_table(self, records: pl.DataFrame) -> int | None:
        """The line on which another table starts. Give it each block's records, with `count`."""
        if len(self.part.order) < 2 or self._layout.is_rejects_file or records.is_empty():
            return None
        # A heading is judged by its neighbours, which may lie in the block before.
        records = pl.concat([self._tail, records]) if self._tail.height else records
        self._tail = records.tail(3)
        lone = _TEXT.str.contains(rf"\A{self._lead}[^{self._delimiter}]*[{self._delimiter}\s]*\z")
        records = records.with_row_index("row").with_columns(
            gap=(pl.col("start") > pl.col("end").shift()).fill_null(False)
        )
        records = records.with_columns(titled=(_GAP & lone).shift(fill_value=False))
        if not self._sample:
            top = records.head(SAMPLE_ROWS)
            self._sample = self._cells(top)
            self._places = list(zip(top["line"], top["count"], strict=True))
        named = _TEXT.str.contains(rf"\A{self._lead}{self._heading}")
        resized = (_COUNT.shift() != _COUNT) & (_COUNT.shift(-1) == _COUNT)
        found = pl.concat(
            records.filter(sign).unique("text", keep="first", maintain_order=True).head(_CANDIDATES)
            for sign in (named, _GAP | pl.col("titled"), resized)
        ).unique("row")
        found = found.sort("row")
        few_gaps = records["gap"].sum() <= _FEW_GAPS
        below = self._cells(records[(found["row"] + 1).clip(0, records.height - 1)])
        for record, cells, after in zip(found.to_dicts(), self._cells(found), below, strict=True):
            if self._names_columns(cells) or self._heads(record, cells, after, few_gaps):
                return int(records["line"][record["row"] - record["titled"]])
        return None

    def _cells(self, records: pl.DataFrame) -> list[list[str]]:
        first = min(self.part.order)
        found = self.grammar.cells(records).to_list()
        return [[cell or "" for cell in cells[first:]] for cells in found]

    def _names_columns(self, cells: Sequence[str]) -> bool:
        """Whether most cells are the table's headings, but not as its header has them."""
        places = sorted(zip(self.part.order, self._layout.header, strict=True))
        ours = [fold(name) for _, name in places if fold(name)]
        theirs = [name for name in map(fold, cells) if name]
        shared = {name for name in theirs if not name.isdigit()} & set(ours)
        return theirs != ours and len(shared) > 1 and 2 * len(shared) > len(theirs)

    def _heads(
        self, record: dict[str, int], cells: Sequence[str], after: Sequence[str], few_gaps: bool
    ) -> bool:
        """Whether a record is words where the rows above it have digits, or starts a new width."""
        count = sum(line < record["line"] for line, _ in self._places)
        if record["titled"] and count < len(self._places):
            count -= 1
        above, words = self._sample[:count], [fold(cell) for cell in cells]
        while words and not cells[len(words) - 1]:
            words.pop()
        if not above or after == cells or len(words) < 2 or len(set(words)) < len(words):
            return False
        if _NO_VALUE & set(words) or any(word[0].isdigit() for word in words):
            return False
        if words == [fold(name) for name in self._layout.header]:
            return False
        with_digits = [
            n
            for n in range(len(words))
            if (values := [row[n] for row in above if row[n:] and row[n]])
            and all(map(_DIGIT.search, values))
        ]
        if any(_DIGIT.search(words[n]) for n in with_digits):
            return False
        widths = {cells for _, cells in self._places[:count]}
        resized = len(widths) == 1 and record["count"] not in widths and len(after) == len(cells)
        has_digits = any(map(_DIGIT.search, after))
        if record["gap"] or record["titled"]:
            # One word in a column of numbers may be a bad value, unless all looks like headings.
            styled = _capitals(cells) == _capitals(self._layout.header)
            enough = len(with_digits) >= (1 if few_gaps and styled else 2)
            return (resized and few_gaps and count > 1) or (enough and has_digits)
        return resized and has_digits and len(with_digits) > 1


def _capitals(cells: Sequence[str]) -> set[bool]:
    return {cell[0].isupper() for cell in cells if cell}
