"""Cells of one kind as text, each with the value that is stored."""

from datetime import date

import polars as pl

from importer.formats import exponents
from importer.formats.xlsx import markup
from importer.formats.xlsx.book import Book

_DAY = 86_400_000
_UNIX = date(1970, 1, 1)
_WHOLE = r"^(?:0|-?[1-9][0-9]*)$"
_TIDY = r"^-?(?:0|[1-9][0-9]*)\.[0-9]*[1-9]$"
_NOISE = r"^[1-9][0-9]{11}(?:000[0-4]|999[5-9])"


def read(cells: pl.DataFrame, book: Book, mark: str) -> pl.DataFrame:
    """The `text` of cells whose `xml` holds any. `mark` is the decimal mark to write.

    A number not written as a whole one becomes a `fraction`; a formula with no result, `unsaved`.
    """
    kind, xml = cells["kind"].first(), cells["xml"]
    if kind == "inline":
        text, proper = markup.rich_text(xml), xml.str.contains("<is")
        text = text if proper.all() else text.zip_with(proper, markup.unescape(_stored(xml)))
    else:
        text = _stored(xml)
    cells = cells.with_columns(text=text)
    unsaved = []
    if text.has_nulls():
        # A formula whose result is empty text shows a blank, as its author meant.
        formulas = cells.filter(text.is_null() & xml.str.contains(r"<f\b") & (kind != "result"))
        unsaved = [formulas.with_columns(kind=pl.lit("unsaved"), text=pl.lit("="))]
        cells = cells.drop_nulls("text")
    text = cells["text"]
    match kind:
        case "shared":
            numbers = text.str.strip_chars().cast(pl.UInt32)
            if (numbers >= len(book.texts)).any():
                raise ValueError("the shared strings that hold its cells' text are missing")
            text = book.texts.gather(numbers)
        case "result" | "error":
            text = markup.unescape(text)
        case "boolean":
            text = text.str.strip_chars().replace({"1": "true", "0": "false"})
        case "iso":
            text = _iso(cells)
        case "datetime":
            text = _datetimes(cells, book.from_1904).fill_null(text)
        case "duration":
            text = _durations(cells).fill_null(text)
        case "number":
            fraction = pl.when(pl.col("text").str.contains("[.eE]")).then(pl.lit("fraction"))
            cells = cells.with_columns(kind=fraction.otherwise("kind"))
            text = _numbers(text)
            if (cells["digits"] > 1).any():
                text = text.str.zfill(cells["digits"].fill_null(0) * text.str.contains("^[0-9]+$"))
            text = text if mark == "." else text.str.replace(".", mark, literal=True)
    both = pl.concat([cells.with_columns(text=text), *unsaved])
    return both.select("row", "line", "column", "text", "kind")


def _stored(xml: pl.Series) -> pl.Series:
    """What stands in each `<v>`, or null."""
    return xml.str.extract(r"<v(?:\s[^<>]*[^<>/])?\s*>([^<]+)")


def _numbers(text: pl.Series) -> pl.Series:
    """In full, and without the noise of binary arithmetic, as in 0.30000000000000004."""
    ready = text.str.contains(_WHOLE) | (text.str.contains(_TIDY) & (text.str.len_bytes() <= 16))
    if ready.all():
        return text
    odd = (~ready).arg_true()
    stored, number = pl.col("text").str.strip_chars(), pl.col("number")
    frame = text[odd].to_frame().with_columns(number=stored.cast(pl.Float64, strict=False))
    digits = number.cast(pl.String).str.replace(".", "", literal=True).str.strip_chars_start("-0")
    exact = (number == number.floor()) & (number.abs() <= 2**53)
    noisy = pl.when(digits.str.contains(_NOISE) & ~exact).then(number)
    power = noisy.abs().log10().floor() - 11
    twelve = (noisy / pl.lit(10.0).pow(power)).round().cast(pl.Int64, strict=False)
    clean = pl.format("{}e{}", twelve, power.cast(pl.Int64)).cast(pl.Float64)
    shown = pl.coalesce(clean, number).cast(pl.String).str.strip_suffix(".0")
    # A whole number may be too long for a float.
    usable = number.is_finite() & ~stored.str.contains(r"^[+-]?[0-9]{16,}$")
    found = frame.select(pl.when(usable).then(shown).otherwise(stored))
    return text.clone().scatter(odd, exponents.expand(found.to_series()))


def _milliseconds(text: pl.Series) -> pl.Series:
    days = text.str.strip_chars().cast(pl.Float64, strict=False)
    count = days.floor() * _DAY + ((days - days.floor()) * _DAY).round()
    return count.cast(pl.Int64, strict=False)


def _clock(milliseconds: pl.Expr) -> pl.Expr:
    hours, minutes, seconds, rest = (
        part.cast(pl.String).str.zfill(width)
        for part, width in (
            (milliseconds // 3_600_000, 2),
            (milliseconds // 60_000 % 60, 2),
            (milliseconds // 1000 % 60, 2),
            (milliseconds % 1000, 3),
        )
    )
    return pl.format("{}:{}:{}.{}", hours, minutes, seconds, rest).str.strip_suffix(".000")


def _datetimes(cells: pl.DataFrame, from_1904: bool) -> pl.Series:
    """Dates, times of day, or both. Null for a number that is no day of the calendar."""
    days, day, time = pl.col("number"), pl.col("day"), pl.col("time")
    frame = cells.with_columns(number=_milliseconds(cells["text"]))
    frame = frame.with_columns(number=days // _DAY, time=days % _DAY)
    if from_1904:
        since = days + (date(1904, 1, 1) - _UNIX).days
        undated = (days == 0) & ~pl.col("days")
    else:  # Day 60 is 29 February 1900, which never was.
        since = pl.when(days != 60).then(days + days.is_between(1, 59))
        since, undated = since + (date(1899, 12, 30) - _UNIX).days, days == 0
    known = since.is_between((date.min - _UNIX).days, (date.max - _UNIX).days)
    frame = frame.select(
        day=pl.when(known & ~undated).then(since).cast(pl.Date).cast(pl.String),
        time=pl.when(undated | (known & ((time > 0) | pl.col("hours")))).then(_clock(time)),
    )
    return frame.select(pl.coalesce(day + " " + time, day, time)).to_series()


def _durations(cells: pl.DataFrame) -> pl.Series:
    count = pl.col("count")
    sign = pl.when(count < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    frame = _milliseconds(cells["text"]).to_frame("count")
    return frame.select(sign + _clock(count.abs())).to_series()


def _iso(cells: pl.DataFrame) -> pl.Series:
    text = pl.col("text").str.strip_suffix("Z").str.replace(r"^([0-9-]+)T", "${1} ")
    day = text.str.replace(r" 00:00(?::00(?:\.0+)?)?$", "")
    return cells.select(pl.when("hours").then(text).otherwise(day)).to_series()
