"""One column of one batch, which remembers what has been proved about it."""

from collections.abc import Callable, Sequence
from functools import cached_property

import polars as pl

from importer.formats import Batch

NULL_MARKER = r"(?i)^\s*(?:null|\\N|NA|N/A|NaN|)\s*$"
SHEET_ERROR = r"^#(?:REF!|N/A|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|#+)$"


class Cells:
    def __init__(self, text: pl.Series, within: "tuple[Cells, pl.Series] | None" = None) -> None:
        self.text = text
        self._within = within
        self._matches: dict[str, pl.Series] = {}
        self._prematched: dict[str, pl.Series] = {}

    @classmethod
    def of(cls, batch: Batch, position: int, nulls: tuple[str, ...]) -> "Cells":
        known: dict[tuple[str, ...], Cells] = batch.memo.setdefault(position, {})
        if nulls not in known:
            text = batch.cells.to_series(position)
            known[nulls] = cls(keep(text, ~text.is_in(nulls)) if nulls else text)
        return known[nulls]

    @staticmethod
    def prematch(columns: Sequence[tuple["Cells", Sequence[str]]]) -> None:
        """Try many columns' likely patterns in one call, which costs more than a short column."""
        frame = pl.DataFrame({str(n): cells.text for n, (cells, _) in enumerate(columns)})
        tests = [(n, pattern) for n, (_, patterns) in enumerate(columns) for pattern in patterns]
        found = frame.select(
            pl.nth(n).str.contains(pattern).alias(str(at)) for at, (n, pattern) in enumerate(tests)
        )
        for (n, pattern), matches in zip(tests, found, strict=True):
            columns[n][0]._prematched[pattern] = matches
        sizes = frame.select(pl.all().str.len_bytes().max().fill_null(0))
        for (cells, _), size in zip(columns, sizes, strict=True):
            cells.longest = size[0]

    def filter(self, rows: pl.Series) -> "Cells":
        return Cells(self.text.filter(rows), (self, rows))

    def __len__(self) -> int:
        """How many cells are not NULL."""
        return len(self.text) - self.text.null_count()

    @cached_property
    def longest(self) -> int:
        """No value has more bytes."""
        return self._within[0].longest if self._within else longest(self.text)

    @property
    def asked(self) -> list[str]:
        """The patterns that someone has wanted."""
        return list(self._matches)

    def matches(self, pattern: str) -> pl.Series:
        """Whether each cell matches; null for NULL."""
        if self._within:
            whole, rows = self._within
            return whole.matches(pattern).filter(rows)
        if pattern not in self._matches:
            known = self._prematched.get(pattern)
            self._matches[pattern] = self.text.str.contains(pattern) if known is None else known
        return self._matches[pattern]

    def other_than(self, pattern: str) -> pl.Series:
        matches = self.matches(pattern)
        return self.text.clear() if matches.all() else self.text.filter(~matches)

    def canonicalize(
        self, pattern: str, read: Callable[[pl.Series], pl.Series], usual: pl.Series | None = None
    ) -> pl.Series:
        """The `usual` text where the pattern matches. `read` gives the rest, each value once."""
        usual = self.text if usual is None else usual
        odd = self.other_than(pattern)
        if odd.is_empty():
            return usual
        distinct = odd.unique()
        values = odd.replace_strict(distinct, read(distinct), return_dtype=pl.String)
        if len(odd) == len(usual):
            return values
        matches = self.matches(pattern).fill_null(True)
        if not values.count():
            return keep(usual, matches)
        places = (~matches).cum_sum().clip(1) - 1
        return usual.zip_with(matches, values.gather(places))


def keep(text: pl.Series, where: pl.Series) -> pl.Series:
    """The text, with null elsewhere. It is the same object when nothing changes."""
    return text if where.all() else apply(text, pl.when(where).then(pl.first()))


def apply(text: pl.Series, expression: pl.Expr) -> pl.Series:
    """An expression over `pl.first()`, as a series."""
    return text.to_frame().select(expression).to_series()


def meaningful(text: pl.Series) -> pl.Series:
    """The values that say something about a column's type."""
    return text.filter(~text.str.contains(f"{SHEET_ERROR}|{NULL_MARKER}")) if len(text) else text


def longest(text: pl.Series) -> int:
    """The bytes of the longest value."""
    size = text.str.len_bytes().max()
    return size if isinstance(size, int) else 0
