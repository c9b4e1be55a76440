"""Whether a table's first line is plainly a row, and no header."""

import re
from collections.abc import Sequence

_YEAR = re.compile(r"(19|20)\d\d")
_DIGITS = re.compile(r"\d+")
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_MONTH = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", re.IGNORECASE)


def is_row(first: Sequence[str], below: Sequence[Sequence[str | None]]) -> bool:
    """Whether some cell looks like the values under it, and none like a name for them."""
    alike = []
    for n, cell in enumerate(first):
        patterns = [_pattern(value) for row in below if row[n:] and (value := row[n])]
        if not cell or not patterns or _YEAR.fullmatch(cell):
            continue
        if 2 * sum("9" in pattern for pattern in patterns) <= len(patterns):
            continue
        if "9" not in _pattern(cell):
            return False
        if _pattern(cell) in patterns:
            alike.append(n)
    return bool(alike) and not _is_scale(first, alike)


def _pattern(cell: str) -> str:
    """A value without what varies from row to row. It has a 9 unless it is mere words."""
    if _EMAIL.fullmatch(cell) or _UUID.fullmatch(cell):
        return "9@"
    return _MONTH.sub("month", _DIGITS.sub("9", cell.removeprefix("-")))


def _is_scale(first: Sequence[str], alike: Sequence[int]) -> bool:
    """Sizes, months and column numbers are headings: they rise from left to right."""
    if not all(_NUMBER.fullmatch(first[n]) for n in alike):
        return False
    steps = [float(cell.replace(",", ".")) for cell in first if _NUMBER.fullmatch(cell)]
    if len(steps) > 1 and steps == list(range(len(steps))):
        return True
    labelled = not _NUMBER.fullmatch(first[0])
    return labelled and steps == sorted(set(steps)) and (len(steps) > 2 or steps == [1, 2])
