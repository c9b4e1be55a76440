"""Numbers as people write them, read without passing through a float."""

from collections import Counter
from decimal import Decimal

import polars as pl

from importer.columns.cells import Cells, apply, keep, longest, meaningful
from importer.columns.column import Form, Mark
from importer.formats.exponents import expand

INTEGER = r"^(?:0|-?[1-9][0-9]*)$"
FLOAT_DIGITS = 15
_CURRENCY = r"(?:[A-Z]{0,2}\$|\p{Sc})"
EITHER = r"^[^0-9]*[1-9][0-9]{0,2}[.,][0-9]{3}[^0-9]*$"  # A thousand, or three decimal places?
# Numbers in a number column, but codes where the type is open: phone numbers, IP addresses.
_CODE = r"^\+[0-9 ]+$|^[0-9]+(?:\.[0-9]{3}){3}$"


def plain(mark: Mark) -> str:
    """Canonical decimals, but for the mark."""
    fraction = f"(?:[{mark}][0-9]+)?"
    return f"^(?:0{fraction}|-?[1-9][0-9]*{fraction}|-0[{mark}][0-9]*[1-9][0-9]*)$"


def read_decimals(cells: Cells, form: Form) -> pl.Series:
    usual = cells.text.str.replace(",", ".", literal=True) if form.mark == "," else None
    return cells.canonicalize(plain(form.mark), lambda odd: _parse(odd, form), usual)


def read_integers(cells: Cells, form: Form) -> pl.Series:
    def whole(odd: pl.Series) -> pl.Series:
        text = read_decimals(Cells(odd), form).str.replace(r"\.0+$", "")
        # 4.01235E+12 is what a spreadsheet leaves of a long id: its last digits are lost.
        exact = ~odd.str.contains("[0-9][eE]") | bool(form.source)
        return keep(text, text.str.contains(INTEGER) & exact)

    return cells.canonicalize(INTEGER, whole)


def read_floats(cells: Cells, form: Form, bits: int) -> pl.Series:
    """Null where the nearest float is not the number that was written."""
    if form.source and form.source.kind == "float":
        stored = pl.Float32 if form.source.bits == 32 else pl.Float64
        values = cells.text.cast(stored, strict=False).cast(pl.Float64)
    else:
        signed = cells.text.str.replace(r"^(-?[1-9][0-9.,]*[eE])([0-9]+)$", "${1}+${2}")
        text = read_decimals(cells if signed.equals(cells.text) else Cells(signed), form)
        values = text.cast(pl.Float64, strict=False)
        if longest(text) > FLOAT_DIGITS:
            long = text.filter((text.str.len_bytes() > FLOAT_DIGITS) & (values.cast(str) != text))
            altered = [value for value in long.unique() if not _survives(value)]
            values = keep(values, ~text.is_in(altered))
        if values.null_count() > cells.text.null_count():
            endless = keep(cells.text, cells.matches(r"(?i)^[+-]?inf(?:inity)?$"))
            values = values.fill_null(endless.cast(pl.Float64, strict=False))
    if bits == 32:
        narrow = values.cast(pl.Float32)
        shortest = narrow.cast(pl.String).cast(pl.Float64)
        values = keep(shortest, (shortest == values) | (narrow.cast(pl.Float64) == values))
    return values.cast(pl.String)


def _survives(text: str) -> bool:
    digits = len(text.replace(".", "").strip("-0")) or 1
    return Decimal(f"{float(text):.{digits}g}") == Decimal(text)


def significant_digits(text: pl.Series) -> pl.Series:
    return text.str.replace(".", "", literal=True).str.strip_chars("-0").str.len_bytes()


def _parse(odd: pl.Series, form: Form) -> pl.Series:
    """Canonical decimals from signs, groups of thousands, a currency and exponents."""
    mark, other = form.mark, "," if form.mark == "." else "."
    text = odd.str.strip_chars()
    if form.currency:
        text = text.str.replace(form.currency, "", literal=True).str.strip_chars()
    if text.str.contains(r"[(−]|-$|^[+-]\s").any():
        text = text.str.replace(r"^\(\s*([0-9].*?)\s*\)$|^([0-9].*[.,][0-9]+)-$", "-${1}${2}")
        text = text.str.replace(r"^[−-]\s*", "-")
    gaps = [other, " ", "\u00a0", "\u202f", "\u2009", "'", "’"]
    groups = [f"[1-9][0-9]{{0,2}}(?:[{gap}][0-9]{{3}})+" for gap in gaps]
    if mark == ".":
        groups.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # Lakhs and crores.
    digits = "[0-9]+" if form.known_numeric else "(?:0|[1-9][0-9]*)"
    fraction, sign = f"[{mark}][0-9]+", "[+-]?" if form.known_numeric else "[+-]"
    power = f"{digits}(?:{fraction}[eE][+-]?|[eE]{sign})[0-9]{{1,3}}"
    number = f"^[+-]?(?:(?:{digits}|{'|'.join(groups)})(?:{fraction})?|{fraction}|{power})$"
    text = keep(text, text.str.contains(number))
    text = text.str.replace_many([*gaps, "+", mark], [""] * (len(gaps) + 1) + ["."])
    if text.str.contains(plain(".")).all():
        return text
    text = expand(text.str.replace(r"^(-?)\.", "${1}0.")).str.replace(r"^(-?)0+([0-9])", "${1}${2}")
    return text.str.replace(r"^-(0(?:\.0+)?)$", "${1}")


class Numbers:
    """What a column's cells show about its decimal mark and its width."""

    def __init__(self, mark: Mark | None, known_numeric: bool, typed: bool) -> None:
        self.given, self.known_numeric, self.typed = mark, known_numeric, typed
        self.count = 0
        self.proofs: Counter[Mark] = Counter()
        """Values that read under one mark only."""
        self.either: Counter[str] = Counter()
        """Values such as `1,213`, by the mark in them."""
        self.example = ""
        self.currencies: Counter[str] = Counter()
        self.fractions: set[Mark] = set()
        """The marks under which some value is not whole."""
        self.precise = self.beyond_64_bits = False

    def add(self, cells: Cells) -> pl.Series:
        """Take in a batch, and return its values that are not numbers."""
        mark = self.given or self.leading()
        usual = plain(mark) if self.fractions else INTEGER
        odd, simple = cells.other_than(usual), cells.text
        if len(odd) * 2 > len(cells):
            usual = plain(mark)
            odd = cells.other_than(usual)
        if len(odd):
            simple = simple.filter(cells.matches(usual))
        self.count += len(cells) - len(odd)
        self._measure(simple.str.replace(",", ".", literal=True) if cells.longest > 15 else None)
        if usual != INTEGER and (marked := int(simple.str.contains(mark, literal=True).sum())):
            self.fractions.add(mark)
            either = simple.filter(simple.str.tail(4).str.starts_with(mark))
            either = either.filter(either.str.contains(EITHER))
            self.proofs[mark] += marked - len(either)
            self._doubt(either)
        odd = meaningful(odd)
        return self._add_odd(odd) if len(odd) else odd

    def _add_odd(self, odd: pl.Series) -> pl.Series:
        bare, signs = odd, None
        if odd.str.contains(_CURRENCY).any():
            signs = odd.str.extract(f"({_CURRENCY})")
            bare = odd.str.replace(_CURRENCY, "")
        fits: dict[Mark, pl.Series] = {}
        for mark in (self.given,) if self.given else (".", ","):
            values = read_decimals(Cells(bare), Form(mark, known_numeric=self.known_numeric))
            fits[mark] = values.is_not_null()
            if not self.typed:
                fits[mark] &= ~odd.str.contains(_CODE)
            if (values.str.contains(".", literal=True) | bare.str.contains("[eE]")).any():
                self.fractions.add(mark)
            self._measure(values)
        good = fits.get(".", False) | fits.get(",", False)
        assert isinstance(good, pl.Series)
        if not self.given:
            self.proofs["."] += int((fits["."] & ~fits[","]).sum())
            self.proofs[","] += int((fits[","] & ~fits["."]).sum())
        self._doubt(odd.filter(good & odd.str.contains(EITHER)))
        if signs is not None:
            self.currencies.update(dict(signs.filter(good).drop_nulls().value_counts().rows()))
        self.count += int(good.sum())
        return odd.filter(~good)

    def _doubt(self, either: pl.Series) -> None:
        if len(either):
            commas = int(either.str.contains(",", literal=True).sum())
            self.either.update({",": commas, ".": len(either) - commas})
            self.example = self.example or either[0]

    def _measure(self, values: pl.Series | None) -> None:
        if values is not None and longest(values) > FLOAT_DIGITS:
            self.precise |= bool((significant_digits(values) > FLOAT_DIGITS).any())
            whole = apply(values, pl.first().filter(~pl.first().str.contains(".", literal=True)))
            self.beyond_64_bits |= whole.cast(pl.Int64, strict=False).has_nulls()

    def leading(self) -> Mark:
        return "," if self.proofs[","] > self.proofs["."] else "."

    @property
    def shown(self) -> Mark | None:
        """The mark that most cells prove, if any does."""
        return self.leading() if self.proofs.total() else None

    def mark(self, suspect: bool, hint: Mark | None) -> Mark | None:
        """The decimal mark, or None if the cells allow both.

        Alone, `1.213` has a decimal point, unless the rest of the file makes that `suspect`.
        """
        mark, points, commas = self.leading(), self.proofs["."], self.proofs[","]
        if self.given or not self.either.total():
            return self.given or mark
        if not points and not commas:
            return hint or (None if suspect or self.either[","] else ".")
        if hint and hint != mark:
            return None
        if mark == "," and not suspect and self.either["."] > commas:
            return hint  # One mistyped comma must not multiply a column by a thousand.
        return mark if min(points, commas) * 20 <= max(points, commas) else None

    @property
    def currency(self) -> str:
        return next(iter(self.currencies)) if len(self.currencies) == 1 else ""

    @property
    def listlike(self) -> bool:
        """Whether commas are too rare to be decimal marks, as `2,2` is among whole numbers."""
        return 0 < self.proofs[","] * 10 < self.count

    @property
    def uniform(self) -> bool:
        """Whether one reading serves every number."""
        shared = not self.currencies or self.currencies[self.currency] == self.count
        return shared and not (self.proofs["."] and self.proofs[","])
