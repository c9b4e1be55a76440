"""What all the cells of one column say about its type and its form."""

import re

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from importer.columns.cells import Cells, meaningful
from importer.columns.column import Content, Form, Mark, Order, Use
from importer.columns.datetimes import DateTimes
from importer.columns.numbers import FLOAT_DIGITS, Numbers
from importer.columns.types import new_type, wider
from importer.columns.values import BOOLEAN, breaches, read
from importer.formats.layout import Field
from importer.schema import ColumnType, Kind
from importer.settings.reading import ReadOptions

_NUMBERS = ("integer", "decimal", "float")
_DATETIMES = ("date", "timestamp", "timestamptz")
_PROBE = 64
_CLOCK = r"^[0-9]:[0-9]{2}|^[0-9:]+ ?[AaPp][Mm]$"  # Times that do not sort as text.
_MARKS: dict[str, Mark] = {"comma": ","}
_ORDERS: dict[str, Order] = {"dmy": "dmy", "mdy": "mdy"}


class Booleans:
    def __init__(self) -> None:
        self.count = 0
        self.uniform = False
        """Some word is more than `no`, which alone may be Norway."""

    def add(self, cells: Cells) -> pl.Series:
        odd = cells.other_than(BOOLEAN)
        self.count += len(cells) - len(odd)
        self.uniform |= len(cells) > len(odd)
        if len(odd := meaningful(odd)):
            words = odd.str.contains(_LOOKS[Booleans])
            self.count += int(words.sum())
            self.uniform |= (words & ~odd.str.contains("(?i)no")).any()
            return odd.filter(~words)
        return odd


Family = Booleans | Numbers | DateTimes
_LOOKS = {
    Booleans: r"(?i)^\s*(?:true|false|yes|no)\s*$",
    Numbers: r"^[^A-Za-z0-9]*[0-9][^A-Za-z/:-]*(?:[eE].[0-9]*|-)?$|\$",
    DateTimes: r"[0-9][a-z]*[-/., ]+(?:[A-Za-z]+[-/., ]+)?[0-9]{4}"
    r"|^[0-9]+[-/. ][0-9A-Za-z]+[-/. ][0-9]",
}


class _Strays(Struct):
    count: int
    value: str
    line: int


class InferredType(Struct, frozen=True):
    type: ColumnType
    form: Form
    note: str = ""
    """The rest of a sentence that starts with the column's name."""
    unclear: bool = False
    """The note says why the column cannot be loaded."""


class ColumnStats:
    def __init__(
        self,
        field: Field,
        reading: ReadOptions,
        type: ColumnType | None,
        *,
        new: bool,
        named: bool,
        json: bool = False,
        use: Use | None = None,
    ) -> None:
        """`type` is the table's, or that of --type, in which case the column is `named`."""
        self.strings = type is None and field.type == ColumnType("text")
        """The file says that the cells are text."""
        self.json, self.use = json, use
        self.quoted = json and field.type == ColumnType("text")
        if self.quoted:  # JSON has no other way to write a date, so its strings are read as cells.
            field = replace(field, type=None)
        source = field.type
        self.field, self.reading, self.new = field, reading, new
        self.declared = type is None and source is not None and not self.strings
        self.type = type or (new_type(source.kind) if source and not self.strings else None)
        if type is None and use in ("text", "boolean"):
            self.type, self.declared = new_type("text" if use == "text" else "boolean"), False
        elif self.declared and use == "number" and source and source.kind == "float":
            self.type = new_type("decimal")  # Its shortest digits make arithmetic exact.
        self.filled = False
        self.clock = ""
        self.known_numeric = named or bool(source and field.numeric)
        mark = reading.decimal or ("." if field.numeric else None)
        typed = bool(type) or use == "number"
        self.numbers = Numbers("." if source and field.numeric else mark, self.known_numeric, typed)
        date_format = None if source and source.kind != "text" else reading.date_format
        self.datetimes = DateTimes(date_format)
        self.families = self._families()
        self.probed = self.type is not None or use is not None
        self.strays: dict[Family, _Strays] = {}
        self.widenings = wider(type) if type and reading.evolve and not new else []
        self.steps: dict[Mark, int] = {".": 0, ",": 0}

    def _families(self) -> list[Family]:
        if self.type is None and self.use in ("number", "date"):
            return [self.numbers if self.use == "number" else self.datetimes]
        if self.type is None and self.strings and not self.use:
            return [self.datetimes] if self.json else []
        if self.type is None:  # Under a --date-format, 20260304 is a date before it is a number.
            return [self.datetimes, Booleans(), self.numbers]
        if self.type.kind in _NUMBERS:
            settled = self.field.type and self.field.numeric and self.type.kind != "decimal"
            return [] if settled else [self.numbers]
        return [self.datetimes] if self.type.kind in _DATETIMES else []

    @property
    def idle(self) -> bool:
        return not self.families and len(self.widenings) < 2 and self.use != "any"

    def add(self, cells: Cells, lines: pl.Series) -> None:
        if not self.probed:
            self._probe(cells)
        if self.use == "any":
            self.filled = self.filled or len(meaningful(cells.text.drop_nulls())) > 0
            self.clock = self.clock or next(iter(cells.text.filter(cells.matches(_CLOCK))), "")
        for family in list(self.families):
            hopeless = self.use == "any" and not self._resembles(cells.text, family)
            strays = meaningful(cells.text.drop_nulls()) if hopeless else family.add(cells)
            if len(strays) and self.type is None and self.use not in ("number", "date"):
                if family not in self.strays:
                    line = lines.filter(cells.text == strays[0])[0]
                    self.strays[family] = _Strays(0, strays[0], line)
                self.strays[family].count += len(strays)
                if self.strays[family].count > max(family.count, _PROBE) and not self.use:
                    self.families.remove(family)
        if len(self.widenings) > 1:
            self._widen(cells)

    def _probe(self, cells: Cells) -> None:
        """Drop the families that none of the first values resembles."""
        first = meaningful(cells.text.drop_nulls().head(_PROBE))
        if len(first):
            self.probed = True
            self.families = [one for one in self.families if self._resembles(first, one)]

    def _resembles(self, text: pl.Series, family: Family) -> bool:
        formatted = family is self.datetimes and bool(self.reading.date_format)
        return formatted or text.str.contains(_LOOKS[type(family)]).any()

    def _widen(self, cells: Cells) -> None:
        """Find the first type that holds all that the widest does, under either decimal mark."""
        form = self.inferred(suspect=False).form
        order = form.order or "dmy"  # Either order shows whether a date has a time.
        for mark in self.steps if self.widenings[0].kind in _NUMBERS else (form.mark,):
            trial = replace(form, mark=mark, order=order)
            most = _held(cells, self.widenings[-1], trial)
            while _held(cells, self.widenings[self.steps[mark]], trial) < most:
                self.steps[mark] += 1

    def inferred(self, suspect: bool, *, key: bool = False) -> InferredType:
        """The best reading so far. `suspect` says that the file may use decimal commas."""
        inferred = self._inferred(suspect, key)
        if inferred.type.kind == "text" and self.quoted and self.field.hint == "comma":
            why = (
                "it mixes JSON numbers with strings, and --decimal would respell the numbers."
                " Make it a decimal with --type, or leave --decimal out."
            )
            return replace(inferred, note=why, unclear=True)
        return inferred

    def _inferred(self, suspect: bool, key: bool) -> InferredType:
        if self.type is None:
            inferred = self._required(suspect) or self._infer(suspect)
            kind = inferred.type.kind
            json_date = self.json and kind in _DATETIMES
            if self.strings and self.use in (None, "any") and not json_date:
                return inferred if self.json and kind == "text" else self._text()
            if key and kind == "decimal":
                return self._text("it is a key, in which 2.10 is not 2.1")
            return inferred
        inferred = self._as(self.type, suspect)
        if self.declared and self.datetimes.submicro:
            return self._text("some times are finer than a microsecond")
        if self.widenings:
            return replace(inferred, type=self.widenings[self.steps[inferred.form.mark]])
        return inferred

    def _as(self, type: ColumnType, suspect: bool) -> InferredType:
        if type.kind in _NUMBERS:
            return self._as_number(type, suspect)
        if type.kind in _DATETIMES:
            return self._as_datetime(type)
        return InferredType(type, self._form())

    def _form(self) -> Form:
        respelt = self.json and self.field.numeric and not self.quoted
        return Form(
            nulls=self.reading.null,
            source=self.field.type,
            respelt=respelt and self.reading.decimal == ",",
        )

    def _text(self, why: str = "") -> InferredType:
        return InferredType(ColumnType("text"), self._form(), f"stays text: {why}." if why else "")

    def _required(self, suspect: bool) -> InferredType | None:
        """The reading where an expression needs numbers or dates. Strays cost their rows."""
        if self.use == "number":
            seen = self.numbers
            whole = seen.count and self._mark(suspect) not in seen.fractions
            kind: Kind = "integer" if whole and not seen.beyond_64_bits else "decimal"
            return self._as_number(ColumnType(kind), suspect)
        return self._as_datetime(self._datetime_type()) if self.use == "date" else None

    def content(self, suspect: bool) -> tuple[Content, str]:
        """What a column that stays text holds, and why it is not numbers or dates."""
        if self.type is not None:
            return "words", ""
        if self.use == "any" and not self.filled:
            return "empty", ""
        kinds: dict[Family, Kind] = {self.numbers: "decimal", self.datetimes: "date"}
        for family, type in kinds.items():
            strays = self.strays.get(family)
            found = self._as(ColumnType(type), suspect)
            digits = type == "decimal" and strays and re.fullmatch(r"\+?[0-9]+", strays.value)
            count = family.count + (self.datetimes.short_years if type == "date" else 0)
            if not digits and (not count or (strays and strays.count > count * 4)):
                continue
            if found.unclear:
                return "ambiguous", found.note.removesuffix(".")
            whole = type == "decimal" and not self.numbers.fractions and (digits or not strays)
            why = f"it has {strays.value[:40]!r} on line {strays.line}" if strays else ""
            return "codes" if whole else "mixed", why or f"its values resemble the type {type}"
        return ("mixed", f"{self.clock!r} resembles a time") if self.clock else ("words", "")

    def _infer(self, suspect: bool) -> InferredType:
        for family in self.families:
            if family in self.strays or not family.count:
                continue
            if isinstance(family, Booleans):
                kind: Kind = "boolean" if family.uniform else "text"
                return InferredType(new_type(kind), self._form())
            if not family.uniform:
                what = "numbers" if family is self.numbers else "dates"
                return self._text(f"its {what} are not all written the same way")
            inferred = (
                self._infer_number(suspect) if family is self.numbers else self._infer_datetime()
            )
            return self._text(inferred.note.removesuffix(".")) if inferred.unclear else inferred
        if self.datetimes.short_years > self.datetimes.count:
            return self._text(self._short_year())
        for family in self.families:
            strays = self.strays.get(family)
            if strays and strays.count <= max(family.count // 4, min(family.count - 1, 3)):
                nouns = {Booleans: "true or false", Numbers: "a plain number", DateTimes: "a date"}
                return self._text(
                    f"{strays.value[:40]!r} on line {strays.line} is not {nouns[type(family)]}. "
                    "--type overrules that, and rejects the rows that do not fit"
                )
        return self._text()

    def _infer_number(self, suspect: bool) -> InferredType:
        if self.numbers.listlike and not suspect:
            return self._text("a few values have a comma. If it marks decimals, give --decimal ,")
        whole = self._mark(suspect) not in self.numbers.fractions
        if whole and self.numbers.beyond_64_bits:
            return self._text()
        return self._as_number(ColumnType("integer" if whole else "decimal"), suspect)

    def _infer_datetime(self) -> InferredType:
        seen, zone = self.datetimes, self.reading.timezone
        if seen.submicro:
            return self._text("some times are finer than a microsecond")
        if 0 < seen.zoned < seen.count and not zone:
            return self._text("only some times name a zone. --timezone gives the others one")
        return self._as_datetime(self._datetime_type())

    def _datetime_type(self) -> ColumnType:
        kind: Kind = "timestamptz" if self.datetimes.zoned or self.reading.timezone else "timestamp"
        return new_type(kind if self.datetimes.timed else "date")

    def _mark(self, suspect: bool) -> Mark | None:
        if self.quoted and self.field.numeric and self.numbers.either[","]:
            return self.reading.decimal  # JSON's numbers do not show what "1,299" means.
        return self.numbers.mark(suspect, _MARKS.get(self.field.hint))

    def _as_number(self, type: ColumnType, suspect: bool) -> InferredType:
        seen, mark = self.numbers, self._mark(suspect)
        if self.new and type.kind == "decimal":
            type = replace(type, significant=None if seen.precise else FLOAT_DIGITS)
        form = replace(
            self._form(), mark=mark or ".", currency=seen.currency, known_numeric=self.known_numeric
        )
        if mark is None:
            why = f"{seen.example!r} is ambiguous: thousands, or decimals? Give --decimal . or ,"
            return InferredType(type, form, f"{why} to name the decimal mark.", unclear=True)
        guesses = ["a decimal comma"] * (mark == "," and not seen.given)
        guesses += [f"the sign {seen.currency}, which is left out"] * bool(seen.currency)
        return InferredType(
            type, form, f"has numbers with {' and '.join(guesses)}." if guesses else ""
        )

    def _short_year(self) -> str:
        return (
            f"the year of {self.datetimes.short_example!r} is ambiguous. "
            "Give --date-format, such as %d/%m/%y"
        )

    def _as_datetime(self, type: ColumnType) -> InferredType:
        seen, zone = self.datetimes, self.reading.timezone
        order = seen.order(_ORDERS.get(self.field.hint))
        form = replace(self._form(), order=order, date_format=seen.date_format, zone=zone)
        if seen.date_format is None and seen.short_years > seen.count:
            return InferredType(type, form, f"{self._short_year()}.", unclear=True)
        if seen.date_format is None and seen.example and order is None:
            why = f"{seen.example!r} is ambiguous: day first, or month first?"
            return InferredType(
                type, form, f"{why} Give --date-format, such as %d/%m/%Y.", unclear=True
            )
        guesses = []
        if order and not seen.date_format:
            guesses.append(f"dates with the {'day' if order == 'dmy' else 'month'} first")
        if type.kind == "timestamptz" and seen.zoned < seen.count and not zone:
            guesses.append("times with no zone, taken as UTC unless --timezone names another")
        return InferredType(type, form, f"has {' and '.join(guesses)}." if guesses else "")


def _held(cells: Cells, type: ColumnType, form: Form) -> int:
    """How many of the cells the type holds."""
    values = read(cells, type, form)
    held = values.is_not_null()
    for invalid, _ in breaches(values, type):
        held &= ~invalid
    return int(held.sum())
