"""The one definition of delimited text: where records end, and what their cells are.

A quote opens a cell only at the cell's start, and must close at its end. A record that breaks
that rule is malformed and is one line long, so that it never swallows the rows below it.
"""

import polars as pl

from importer.errors import InputError
from importer.formats import limits
from importer.formats.layout import Dialect

_END = r"(?:\r\n|\n|\r)?\z"


def stray_quote(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line}: a quoted cell runs over lines that each look like a whole row. "
        """Give --quote '' if they are rows, or --quote '"' if they are one cell."""
    )


def _code(characters: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in characters)


class Grammar:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.spaces = " \t".replace(dialect.delimiter, "")
        d, q, e, s = map(_code, (dialect.delimiter, dialect.quote, dialect.escape, self.spaces))
        pad, solid = f"[{s}]*", rf"[^{d}{q}{s}\r\n]"
        bare = rf"{pad}(?:{solid}[^{d}\r\n]*)?"
        inside = f"(?:[^{q}{e}]|{q}{q}" + (f"|{e}(?s:.))*" if e else ")*")
        cell = f"(?:{pad}{q}{inside}{q}{pad}|{bare})" if q else bare
        self._blank = rf"\A[{d}{s}]*{_END}"
        self._closed = rf"\A{cell}(?:{d}{cell})*{_END}"
        self._opens = rf"\A(?:{cell}{d})*{pad}{q}{inside}\z"
        self._stays_open = rf"\A(?:{inside}{q}{pad}{d}(?:{cell}{d})*{pad}{q})?{inside}\z"
        self._closes = rf"\A{inside}{q}{pad}(?:{d}{cell})*{_END}"
        self._cell = f"{cell}{d}"
        self._any_cell = f"{cell}(?:{d}|{_END})"
        self._delimiter = d
        # Two inch marks, as in `2"x4,8"`, are not a pair of quotes.
        rest = f"[^{d}{q}{s}][^{q}]*{d}[^{q}]*"
        pair = f"(?:[^{d}{q}{s}0-9]{q}{rest}|[0-9]{q}{rest}[^{q}0-9]){q}"
        self._glued = rf"\A(?:{cell}{d})*(?:{pad}{solid}[^{d}{q}]*)?{pair}(?:{d}|{_END})"
        self._escaped = f"{q}({q})|{e}([{q}{e}])"
        tight = rf"{solid}(?:[^{d}{q}\r\n]*{solid})?"

        def filled(but: str) -> str:
            return f"(?:{q}(?:[^{q}{e}{but}]|{q}{q})*{q}|{tight})" if q else f"(?:{tight})"

        self._plain_cell, self._flat_cell = f"{filled('')}?", filled(r"\r\n")
        self._ascii = (dialect.delimiter + dialect.quote).isascii()

    def records(
        self, lines: pl.Series, width: int, trailing: int = 0, *, final: bool
    ) -> pl.DataFrame:
        """The records in a block of whole lines, but for a last one that may yet go on.

        Columns: `text`, with its line end; `line`, from 0; `end`, in bytes;
        `blank`; `malformed`; `unclosed`, when the error is a quote left open; `plain`, when polars
        reads it right and it has `width` cells and `trailing` separators; `tall`, when it has
        several lines.
        """
        line = pl.col("text")
        frame: pl.DataFrame = lines.to_frame("text").select(
            line,
            line=pl.int_range(pl.len(), dtype=pl.Int64),
            end=line.str.len_bytes().cast(pl.Int64).cum_sum(),
            plain=self._is_plain(line, width, trailing),
            blank=line.str.contains(self._blank),
            malformed=False,
            unclosed=False,
            tall=False,
        )
        if frame["plain"].all() or not self.dialect.quote:
            return frame
        odd = frame.filter(~pl.col("plain")).filter(~line.str.contains(self._closed))
        opening = odd.filter(line.str.contains(self._opens))["line"]
        frame = frame.with_columns(
            frame["malformed"].scatter(odd["line"], True), frame["unclosed"].scatter(opening, True)
        )
        return self._join(frame, width, trailing, final) if len(opening) else frame

    def _is_plain(self, text: pl.Expr, width: int, trailing: int) -> pl.Expr:
        if not width or not self._ascii:
            return pl.lit(False)
        cell, d = self._plain_cell, self._delimiter
        return text.str.contains(rf"\A{cell}(?:{d}{cell}){{{width - 1}}}{d}{{{trailing}}}{_END}")

    def all_plain(self, texts: pl.Series, width: int) -> pl.Series:
        """Whether each text is whole lines, each a plain record that has a first cell."""
        cell, d = self._flat_cell, self._delimiter
        pattern = rf"\A(?:{cell}(?:{d}{cell}?){{{width - 1}}}\r?\n)+\z"
        return texts.to_frame().select(pl.first().str.contains(pattern) & self._ascii).to_series()

    def _join(self, lines: pl.DataFrame, width: int, trailing: int, final: bool) -> pl.DataFrame:
        """Join each line that ends inside quotes to the lines up to the one that closes them."""
        text, line = pl.col("text"), pl.col("line")
        quoted = lines.filter(text.str.contains(self.dialect.quote, literal=True))
        stops = quoted.filter(~text.str.contains(self._stays_open)).select(
            last=line, closes=text.str.contains(self._closes)
        )
        reach = (
            lines.filter("unclosed")
            .select(line, below=line + 1)
            .join_asof(stops, left_on="below", right_on="last", strategy="forward")
            .filter(pl.col("closes").fill_null(not final))
            .select(line, pl.col("last").fill_null(lines.height))
        )
        if (reach["line"] <= reach["last"].shift()).any():
            reach = reach[_outermost(reach)]
        if reach.height and reach["last"][-1] == lines.height:
            lines, reach = lines.head(reach["line"][-1]), reach.head(-1)
        if reach.is_empty():
            return lines
        firsts = pl.repeat(None, lines.height, dtype=pl.Int64, eager=True)
        lasts = firsts.clone().scatter(reach["line"], reach["last"]).forward_fill()
        within = (lines["line"] <= lasts).fill_null(False)
        joined = (
            lines.with_columns(line=firsts.scatter(reach["line"], reach["line"]).forward_fill())
            .filter(within)
            .group_by("line", maintain_order=True)
            .agg(text, pl.col("end").last())
            .with_columns(text.list.join(""), blank=False, malformed=False, unclosed=False)
            .with_columns(plain=self._is_plain(text, width, trailing), tall=True)
        )
        return pl.concat([lines.filter(~within), joined.select(lines.columns)]).sort("line")

    def count(self, text: pl.Expr) -> pl.Expr:
        """The number of cells in each well-formed record."""
        return self._terminated(text).str.count_matches(self._cell)

    def ends_empty(self, text: pl.Expr) -> pl.Expr:
        """Whether each well-formed record's last cell has nothing in it."""
        bare = text.str.strip_chars_end(self.spaces + "\r\n")
        ends = ("", self.dialect.quote * 2)
        return pl.any_horizontal(bare.str.ends_with(self.dialect.delimiter + end) for end in ends)

    def lost_separator(self, text: pl.Expr) -> pl.Expr:
        """Whether a quoted cell has run into the one before it, as in `Rake"long, light"`."""
        return text.str.contains(self._glued) if self.dialect.quote else pl.lit(False)

    def first_swallowing(self, records: pl.DataFrame, counts: set[int]) -> int | None:
        """The first record of several lines that are whole rows, if a quote is a stray."""
        delimiter, quote = self.dialect.delimiter, _code(self.dialect.quote)
        text, line = pl.col("text"), pl.col("line")
        if min(counts) < 2 or not records["tall"].any():
            return None
        tall = records.filter("tall").filter(
            text.str.count_matches(delimiter, literal=True) >= 2 * min(counts) - 2
        )
        lines = tall.select(line, text.str.extract_all(r"[^\r\n]+")).explode("text")
        opened = text.str.replace(f"{quote}([^{quote}]*)$", "${1}")
        repaired = pl.when(line.is_first_distinct()).then(opened).otherwise(text)
        unquoted = text.str.count_matches(delimiter, literal=True) + 1
        whole = unquoted.is_in(counts) | self.count(repaired).is_in(counts)
        # A long run of rows may hold a bad one, so most will do if the first and last are whole.
        found = (
            lines.select(line, whole=whole)
            .group_by("line")
            .agg(ends=pl.first("whole") & pl.last("whole"), share=pl.mean("whole"))
            .filter("ends", pl.col("share") >= 0.75)
        )
        return int(found["line"].sort()[0]) if found.height else None

    def first_crowded(self, records: pl.DataFrame) -> int | None:
        """The line of the first record that has too many cells to be worth splitting."""
        text = pl.col("text")
        if not (long := records["text"].str.len_bytes() > limits.RECORD_CELLS).any():
            return None
        found = records.filter(long).filter(
            text.str.count_matches(self._any_cell) > limits.RECORD_CELLS
        )
        return int(found["line"][0]) if found.height else None

    def _terminated(self, text: pl.Expr) -> pl.Expr:
        return text.str.strip_chars_end("\r\n") + self.dialect.delimiter

    def cells(self, records: pl.DataFrame) -> pl.Series:
        """A list of cells for each record. A malformed one is cut at every delimiter."""
        delimiter, quote = self.dialect.delimiter, self.dialect.quote
        text, cell = pl.col("text"), pl.element()
        trimmed = cell.str.strip_suffix(delimiter).str.strip_chars(self.spaces)
        filled: pl.Expr = pl.when(cell != "").then(cell)
        value, quoted = filled, pl.lit(False)
        if quote:
            inner = cell.str.strip_prefix(quote).str.strip_suffix(quote)
            if self.dialect.escape:
                inner = inner.str.replace_all(self._escaped, "${1}${2}")
            else:
                inner = inner.str.replace_all(quote * 2, quote, literal=True)
            value = pl.when(cell.str.starts_with(quote)).then(inner).otherwise(filled)
            quoted = text.str.contains(quote, literal=True)

        def cut(rows: pl.Expr) -> pl.Expr:
            return pl.when(rows).then(text).str.strip_chars_end("\r\n").str.split(delimiter)

        split = self._terminated(pl.when(quoted & ~pl.col("malformed")).then(text))
        cells = pl.coalesce(
            cut(~quoted).list.eval(cell.str.strip_chars(self.spaces)).list.eval(filled),
            split.str.extract_all(self._cell).list.eval(trimmed).list.eval(value),
            cut(pl.col("malformed")).list.eval(filled),
        )
        # In slices, to bound the memory that polars takes.
        slices = list(records.iter_slices(10_000)) or [records]
        return pl.concat(some.select(cells=cells).to_series() for some in slices)


def _outermost(reach: pl.DataFrame) -> list[int]:
    """Drop the starts that lie in an earlier record, as when a line begins by closing a quote."""
    kept, covered = [], -1
    for index, (first, last) in enumerate(reach.iter_rows()):
        if first > covered:
            kept.append(index)
            covered = last
    return kept
