"""Which of a table's first rows is its header, and what that header says."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from importer.errors import InputError
from importer.formats import limits, rejects
from importer.formats.layout import Field
from importer.settings.reading import ReadOptions

SAMPLE_ROWS = 200
_TITLE_ROWS = 40
_YEAR = re.compile(r"(19|20)\d\d")
_FIGURE = re.compile(r"\W{0,3}\d[\d\W]*(T[\d\W]+Z?)?")
_DIGITS = re.compile(r"\d+")
_NUMBER = re.compile(r"\d+([.,]\d+)?")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.\w+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_MONTH = re.compile(r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", re.IGNORECASE)


@dataclass(frozen=True)
class Row:
    """A row that is not blank."""

    line: int
    cells: Sequence[str | None]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    @property
    def extent(self) -> int:
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)

    @property
    def figures(self) -> int:
        return sum(bool(_FIGURE.fullmatch(cell)) for cell in self.filled)


@dataclass(frozen=True)
class Header:
    rows: int
    """How many of the rows come before the data."""
    fields: tuple[Field, ...]
    notes: tuple[str, ...]
    is_rejects_file: bool = False

    @property
    def cells(self) -> range:
        first = len(rejects.OWN_COLUMNS) if self.is_rejects_file else 0
        return range(first, first + len(self.fields))


def fold(name: str) -> str:
    """A name without its case, spacing and punctuation."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in plain if unicodedata.category(c)[0] in "LMN")


def is_common(some: int, rows: int) -> bool:
    """Whether so many of a file's rows show a habit of its writer, and not a few slips."""
    return 2 * some > rows or some >= 2 + rows / 10


def locate(rows: Sequence[Row], reading: ReadOptions) -> int:
    """The index of the header: the first row, unless titles or export details stand above it."""
    if reading.skip_rows is not None or reading.no_header or rejects.is_header(rows[0].cells):
        return 0
    extents = sorted(row.extent for row in rows)
    usual = extents[len(extents) * 2 // 3]
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        if not _is_title(row, rows[index + 1 : index + 7], usual):
            if index == 0 or _follows_titles(rows[:index], row, rows[index + 1 :]):
                return index
            break
    # A header can be narrower than its rows. Then only rows of one cell are titles.
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        if len(row.filled) > 1:
            return index if not row.figures and usual > 1 else 0
    return 0


def _is_title(row: Row, below: Sequence[Row], usual: int) -> bool:
    """Whether a row could stand above the header of a table that is `usual` cells wide."""
    if row.extent < usual or not row.filled or (len(row.filled) == 1 and usual > 2):
        return True
    if len(row.filled) == 2 and row.filled[0].endswith(":") and not row.filled[1].endswith(":"):
        return True
    if not below or below[0].figures:
        return False
    details = below[0].line > row.line + 1 and row.figures > 0
    groups = len(set(row.filled)) <= usual * 2 // 3 and len(set(below[0].filled)) >= usual
    comment = row.filled[0].startswith("# ")  # So may a header, as numpy writes it.
    remark = comment and bool(re.search(r"[\d:]|( [^,]*){3}", ",".join(row.filled)))
    return details or remark or ((groups or comment) and _have_figures(below[1:]))


def _have_figures(rows: Sequence[Row]) -> bool:
    return bool(rows) and all(row.figures for row in rows[:5])


def _follows_titles(titles: Sequence[Row], row: Row, below: Sequence[Row]) -> bool:
    lone = all(len(title.filled) == 1 for title in titles)
    apart = row.line > titles[-1].line + 1
    if row.figures:  # Years or sizes can be headings, but more often this row is data.
        prose = all(" " in "".join(title.filled) for title in titles)
        years = row.figures == sum(bool(_YEAR.fullmatch(cell)) for cell in row.filled) > 1
        return lone and row.figures < len(row.filled) and (prose or apart or years)
    detail = any(re.search(r"[\d:#]", "".join(title.filled)) for title in titles)
    return lone or apart or detail or _have_figures(below)


def _width(header: Row, below: Sequence[Row]) -> int:
    """Blank headings at the end are columns only where rows of that length are usual."""
    alike = [row for row in below if len(row.cells) == len(header.cells)]
    extents = [row.extent for row in alike] if 2 * len(alike) > len(below) else []
    return max(header.extent, 1, *extents)


def _width_without_header(rows: Sequence[Row]) -> int:
    """The first row may be the odd one, so the longest length that is common counts."""
    lengths = sorted((len(row.cells) for row in rows), reverse=True)
    usual = next(length for n, length in enumerate(lengths, 1) if is_common(n, len(rows)))
    if len(rows) < 3:
        usual = len(rows[0].cells)
    return max(1, *(row.extent for row in rows if len(row.cells) <= usual))


def _is_row(first: Sequence[str], below: Sequence[Sequence[str | None]]) -> bool:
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


def _check_header(rows: Sequence[Row], index: int, names: Sequence[str], name: str) -> None:
    """Refuse a guess that would lose rows: the header itself, or a table above it."""
    line = rows[index].line
    if _is_row(names, [row.cells for row in rows[index + 1 :]]):
        raise InputError(
            f"{name}, line {line}: this looks like a row, not a header. Give --no-header if it "
            f"is a row, or --skip-rows {line - 1} if it is the header."
        )
    # Where every line ends in a separator, the header must have as many as the rows. A quote
    # inside a heading shows where one was lost.
    below = rows[index + 1 :]
    glued = any(re.search(r'[^\W\d]"[^\W\d]', heading) for heading in names)
    trailing = (glued or not names[-1]) and all(row.cells[-1] is None for row in below)
    if trailing and len(below) > 1 and all(len(row.cells) != len(names) for row in below):
        raise InputError(
            f"{name}, line {line}: the header has more or fewer separators than each row. Correct "
            f"it, or give --skip-rows {line - 1} if its headings stand over the right cells."
        )
    above = [row for row in rows[:index] if len(row.filled) > 2]
    if len(above) > 2 and not above[0].figures and _have_figures(above[1:]):
        raise InputError(
            f"{name} holds two tables, on lines {above[0].line} and {line}. Give --skip-rows "
            f"{above[0].line - 1} for the first, or --skip-rows {line - 1} for the second."
        )


def interpret(rows: Sequence[Row], reading: ReadOptions, name: str) -> Header:
    if not rows:
        past = " below the lines that --skip-rows skips" if reading.skip_rows else ""
        raise InputError(f"{name} is empty{past}: it has no header and no rows.")
    index = locate(rows, reading)
    row, below = rows[index], rows[index + 1 :]
    names = [(cell or "").strip().strip("\ufeff\u200b") for cell in row.cells]
    if rejects.is_header(names):
        return Header(index + 1, rejects.read_header(names[: row.extent]), (), is_rejects_file=True)
    width = _width_without_header(rows) if reading.no_header else _width(row, below)
    limits.check_columns(width, name)
    if reading.no_header:
        return Header(0, tuple(Field(f"column_{n + 1}") for n in range(width)), ())
    if reading.skip_rows is None:
        _check_header(rows, index, names, name)
    notes = []
    if index:
        notes.append(
            f"Took line {row.line} as the header, and skipped what stands above it; "
            "--skip-rows says otherwise."
        )
    elif row.figures and below and row.figures >= below[0].figures:
        notes.append(f"Took line {row.line} as the header. If it is data, give --no-header.")
    return Header(index + 1, tuple(map(Field, names[:width])), tuple(notes))
