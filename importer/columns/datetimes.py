"""Dates and times as people write them."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime

import polars as pl

from importer.columns.cells import Cells, apply, keep, meaningful
from importer.columns.column import Form, Order
from importer.schema import Kind

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DATE = (
    f"(?:{_YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    f"|(?:0[13578]|1[02])-31)|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
)
_SECONDS = "(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]"
_TIME = rf"{_SECONDS}(?:\.[0-9]*[1-9])?"
CANONICAL: dict[Kind, str] = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "timestamp": f"^{_DATE} {_TIME}$",
    "timestamptz": rf"^{_DATE} {_TIME}\+00:00$",
}
_UTC = r"(?:Z|\+00:00|\+00)"
_ISO = rf"^{_DATE}[T ]{_SECONDS}(?:\.[0-9]+)?"
_SUBMICRO = r":[0-9]{2}[.,][0-9]{6}[0-9]*[1-9]"
_CLOCK = (
    r"(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)?"
    r"\s*(?<half>[AaPp][Mm])?"
)
_DAY = (
    r"^(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    r"(?<a>[0-9]{1,4}|\pL{3,9})(?:st|nd|rd|th)?(?<gap>[-/ ]|\. ?)"
    r"(?<b>[0-9]{1,2}|\pL{3,9})(?:st|nd|rd|th)?(?:[-/ ]|[.,] ?)(?<c>[0-9]{1,4})$"
)
_ZONED_CLOCK = rf"^{_CLOCK}\s*(?<zone>Z|UTC|GMT|[+-](?:[01][0-9]|2[0-3])(?::?[0-5][0-9])?)?$"
_AFTER_DAY = r"(?s)(?:T|,?\s+)[0-9]{1,2}:.*"
_SHORT_YEAR = r"^[0-9]{1,2}[-/. ](?:[0-9]{1,2}|\pL{3,9})[-/. ][0-9]{2}(?:$|\s)"
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {"sept": "9"} | {
    spelling: str(number)
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
}


def is_format(date_format: str) -> bool:
    """Whether a --date-format reads back a date that it wrote."""
    try:
        moment = pl.Series([datetime(2026, 11, 23, tzinfo=UTC)])
        iso = _by_format(moment.dt.to_string(date_format), date_format).item()
    except pl.exceptions.PolarsError:
        return False
    return bool(iso and iso.startswith("2026-11-23"))


def order_of(date_format: str) -> Order | None:
    day, month = re.search("%-?[de]", date_format), re.search("%-?m", date_format)
    if not day or not month or date_format[:2] in ("%Y", "%y"):
        return None
    return "dmy" if day.start() < month.start() else "mdy"


def read(cells: Cells, kind: Kind, form: Form) -> pl.Series:
    if kind == "time":
        return cells.canonicalize(CANONICAL[kind], _times)
    if form.date_format and re.match("%Y.?%d", form.date_format) and not form.source:
        return _compose(_parse(cells.text, form), kind, form.zone)  # It only looks like ISO.
    return cells.canonicalize(CANONICAL[kind], lambda odd: _read_odd(odd, kind, form))


def _read_odd(odd: pl.Series, kind: Kind, form: Form) -> pl.Series:
    def slowly(rest: pl.Series) -> pl.Series:
        return _compose(_parse(rest, form), kind, form.zone)

    if kind == "date" or form.zone or not odd.str.contains(_ISO).any():
        return slowly(odd)
    # Timestamps seldom repeat, so their usual forms are not taken apart.
    text = pl.first().str.strip_suffix("Z").str.strip_suffix("+00:00").str.strip_suffix("+00")
    fraction = text.str.slice(19).str.strip_chars_end("0").str.strip_suffix(".")
    usual = text.str.head(19).str.replace("T", " ", literal=True) + fraction
    usual += "+00:00" if kind == "timestamptz" else ""
    return Cells(odd).canonicalize(f"{_ISO}{_UTC}?$", slowly, apply(odd, usual))


def _clock() -> pl.Expr:
    """Canonical time from the groups of _CLOCK; not yet checked."""
    hour, half = pl.col("hour").cast(pl.Int32), pl.col("half").str.to_lowercase()
    of_half = pl.when(hour.is_between(1, 12)).then(hour % 12 + (half == "pm") * 12)
    hour = pl.when(half.is_null()).then(hour).otherwise(of_half).cast(pl.String).str.zfill(2)
    fraction = ("." + pl.col("fraction")).str.strip_chars_end("0").str.strip_suffix(".")
    seconds = pl.col("second").fill_null("00") + fraction.fill_null("")
    return pl.format("{}:{}:{}", hour, "minute", seconds)


def _times(odd: pl.Series) -> pl.Series:
    clocks = _clocks(odd.str.strip_chars())
    return keep(clocks["time"], clocks["zone"].is_null())


def _parse(text: pl.Series, form: Form) -> pl.DataFrame:
    """Each value's `date` (null if unreadable), `time` and `zone`, and what its order rests on."""
    text = text.str.strip_chars()
    if form.date_format:
        text = _by_format(text, form.date_format)
    # Timestamps seldom repeat, but their days and their times do.
    day = text.str.replace(_AFTER_DAY, "")
    rest = text.str.strip_prefix(day)
    timely = (rest == "") | pl.col("time").is_not_null()
    clock = rest.str.strip_prefix("T").str.strip_prefix(",").str.strip_chars_start()
    parts = _each_once(day, _days).hstack(_clocks(clock))
    parts = parts.with_columns(pl.when(timely).then(pl.col("sure", "dmy", "mdy")))
    ordered = (
        pl.col(form.order) if form.order else pl.when(pl.col("dmy") == pl.col("mdy")).then("dmy")
    )
    return parts.with_columns(date=pl.coalesce("sure", ordered))


def _each_once(text: pl.Series, parse: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    distinct = text.unique()
    known = parse(distinct).with_columns(text=distinct)
    return text.to_frame("text").join(known, "text", "left", maintain_order="left").drop("text")


def _days(text: pl.Series) -> pl.DataFrame:
    """Each day under either order, or as `sure` where its form leaves no choice."""
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first, named = a.str.contains("^[0-9]{4}$"), (a + b).str.contains(r"\pL")
    either = ~named & (pl.col("gap") != " ")

    def date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
        month = month.str.to_lowercase().replace(_MONTHS)
        iso = pl.format("{}-{}-{}", year, month.str.zfill(2), day.str.zfill(2))
        return pl.when(iso.str.contains(CANONICAL["date"])).then(iso)

    groups = text.str.extract_groups(_DAY).struct.unnest()
    return groups.select(
        dotted=pl.col("gap").str.starts_with("."),
        sure=pl.when(year_first)
        .then(date(a, b, c))
        .when(named)
        .then(pl.coalesce(date(c, b, a), date(c, a, b))),
        dmy=pl.when(either).then(date(c, b, a)),
        mdy=pl.when(either).then(date(c, a, b)),
    )


def _clocks(text: pl.Series) -> pl.DataFrame:
    """Each clock's canonical `time`, null if unreadable, and its `zone`."""

    def parse(odd: pl.Series) -> pl.DataFrame:
        groups = odd.str.extract_groups(_ZONED_CLOCK).struct.unnest()
        clocks, time = groups.select("zone", time=_clock()), pl.col("time")
        return clocks.with_columns(pl.when(time.str.contains(CANONICAL["time"])).then(time))

    usual = text.str.contains(CANONICAL["time"])
    clocks = _each_once(keep(text, ~usual), parse)
    return clocks.with_columns(time=pl.when(usual).then(text).otherwise("time"))


def _by_format(text: pl.Series, date_format: str) -> pl.Series:
    """ISO text for the values that a --date-format reads; the others as they are."""
    zoned = bool(re.search("%[:#]*z", date_format))
    timed = bool(re.search("%[-_0]?[HIklTRs]", date_format))
    if timed:
        datetimes = text.str.to_datetime(date_format, time_unit="us", strict=False)
        iso = datetimes.dt.to_string("%Y-%m-%d %H:%M:%S%.6f" + "Z" * zoned)
    else:
        datetimes = text.str.to_date(date_format, strict=False)
        iso = datetimes.cast(pl.String)
    # polars takes `26` for the year 26 under %Y, cuts nanoseconds, and rolls a leap second over.
    exact = (datetimes.dt.year() >= 1000) & ~text.str.contains(f"{_SUBMICRO}|:[0-9]{{2}}:60")
    other = pl.lit(None) if re.match("%Y.?%d", date_format) else pl.first()
    return apply(text, pl.when(exact).then(iso).otherwise(other))


def _compose(parts: pl.DataFrame, kind: Kind, zone: str | None) -> pl.Series:
    date, time, named = pl.col("date"), pl.col("time").fill_null("00:00:00"), pl.col("zone")
    suffix = "+00:00" if kind == "timestamptz" else ""
    if kind != "date" and not zone and not parts["zone"].count():
        return parts.select(date + " " + time + suffix).to_series()
    digits = named.str.replace_all("[^0-9]", "").str.pad_end(4, "0")
    minutes = digits.str.head(2).cast(pl.Int64) * 60 + digits.str.tail(2).cast(pl.Int64)
    minutes = pl.when(named.str.starts_with("-")).then(-minutes).otherwise(minutes)
    if kind == "date":
        whole = (time == "00:00:00") & (minutes.fill_null(0) == 0)
        return parts.select(pl.when(whole).then(date)).to_series()
    written = date + " " + time.str.head(8)
    wall = written.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False)
    utc = wall - pl.duration(minutes=minutes)
    if kind == "timestamptz":
        local = wall.dt.replace_time_zone(zone or "UTC", ambiguous="null", non_existent="null")
        moment = pl.coalesce(utc, local.dt.convert_time_zone("UTC").dt.replace_time_zone(None))
    elif zone:
        there = utc.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
        moment = pl.coalesce(there.dt.replace_time_zone(None), wall)
    else:
        moment = pl.when(minutes.fill_null(0) == 0).then(wall)
    text = moment.dt.to_string("%Y-%m-%d %H:%M:%S") + time.str.slice(8)
    values = parts.select(text + suffix).to_series()
    return keep(values, values.str.contains(CANONICAL[kind]))


class DateTimes:
    """What a column's cells show about the order of day and month, and about times and zones."""

    def __init__(self, date_format: str | None) -> None:
        self.date_format = date_format
        self.given = order_of(date_format) if date_format else None
        self.count = self.zoned = self.short_years = 0
        self.proofs: Counter[Order] = Counter()
        self.example = self.short_example = ""
        """A value that reads both ways, and one with a year of two digits."""
        self.timed = self.submicro = self.undotted = False

    def add(self, cells: Cells) -> pl.Series:
        """Take in a batch, and return its values that are not dates."""
        odd = cells.other_than(CANONICAL["date"])
        self.count += len(cells) - len(odd)
        if odd.is_empty():
            return odd
        iso = odd.str.contains(f"{_ISO}{_UTC}?$")
        if iso.any():
            self.count += int(iso.sum())
            self.zoned += int((iso & odd.str.contains(f"{_UTC}$")).sum())
            self.timed = True
        self.submicro = self.submicro or (self.timed and odd.str.contains(_SUBMICRO).any())
        odd = meaningful(odd.filter(~iso))
        counted = odd.to_frame("text").group_by("text", maintain_order=True).len()
        if counted.is_empty():
            return odd
        parts = _parse(counted["text"], Form(order=self.given, date_format=self.date_format))
        parts = parts.hstack(counted)
        dmy, mdy = pl.col("dmy"), pl.col("mdy")
        good = pl.col("date") if self.date_format else pl.coalesce("sure", dmy, mdy)
        bad, parts = parts.filter(good.is_null())["text"], parts.filter(good.is_not_null())
        self.proofs["dmy"] += parts.filter(dmy.is_not_null(), mdy.is_null()).height
        self.proofs["mdy"] += parts.filter(mdy.is_not_null(), dmy.is_null()).height
        if (either := parts.filter(dmy != mdy)).height:
            self.example = self.example or either["text"][0]
            self.undotted |= not either["dotted"].all()
        self.timed |= parts["time"].is_not_null().any()
        self.submicro = self.submicro or parts["text"].str.contains(_SUBMICRO).any()
        self.count += int(parts["len"].sum())
        self.zoned += int(parts.drop_nulls("zone")["len"].sum())
        strays = odd.filter(odd.is_in(bad.implode()))
        if len(short := strays.filter(strays.str.contains(_SHORT_YEAR))):
            self.short_years += len(short)
            self.short_example = self.short_example or short[0]
        return strays

    def order(self, hint: Order | None) -> Order | None:
        """The order of day and month, where the cells need one and show it."""
        days, months = self.proofs["dmy"], self.proofs["mdy"]
        if self.date_format:
            return self.given
        if not days and not months:  # Nobody puts the month first between dots.
            return (hint or (None if self.undotted else "dmy")) if self.example else None
        order: Order = "dmy" if days >= months else "mdy"
        disputed = min(days, months) * 20 > max(days, months) or hint not in (None, order)
        return None if self.example and disputed else order

    @property
    def uniform(self) -> bool:
        return bool(self.date_format) or not (self.proofs["dmy"] and self.proofs["mdy"])
