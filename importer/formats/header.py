"""Which of a table's first rows is its header, and what that header says."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from importer.errors import InputError
from importer.formats import limits, rejects
from importer.formats.layout import Field
from importer.settings.reading import Reading

SAMPLE_ROWS = 200
_TITLE_ROWS = 40
_YEAR = re.compile(r"(19|20)\d\d")
_FIGURE = re.compile(r"\W{0,3}\d[\d\W]*(T[\d\W]+Z?)?")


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
    mended: bool = False

    @property
    def cells(self) -> range:
        first = len(rejects.OWN_COLUMNS) if self.mended else 0
        return range(first, first + len(self.fields))


def fold(name: str) -> str:
    """A name without its case, spacing and punctuation."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return "".join(c for c in plain if unicodedata.category(c)[0] in "LMN")


def locate(rows: Sequence[Row], reading: Reading) -> int:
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


def interpret(rows: Sequence[Row], reading: Reading, name: str) -> Header:
    if not rows:
        past = " below the lines that --skip-rows skips" if reading.skip_rows else ""
        raise InputError(f"{name} is empty{past}: it has no header and no rows.")
    index = locate(rows, reading)
    row, below = rows[index], rows[index + 1 :]
    names = [(cell or "").strip().strip("\ufeff\u200b") for cell in row.cells]
    if rejects.is_header(names):
        return Header(index + 1, rejects.read_header(names[: row.extent]), (), mended=True)
    # Blank headings at the end are columns only where a row of the same length fills them.
    width = max(row.extent, 1, *(other.extent for other in below if len(other.cells) <= len(names)))
    limits.check_columns(width, name)
    if reading.no_header:
        return Header(0, tuple(Field(f"column_{n + 1}") for n in range(width)), ())
    notes = []
    if index:
        notes.append(
            f"Took line {row.line} as the header, and skipped what stands above it; "
            "--skip-rows says otherwise."
        )
    elif row.figures and below and row.figures >= below[0].figures:
        notes.append(f"Took line {row.line} as the header. If it is data, give --no-header.")
    return Header(index + 1, tuple(map(Field, names[:width])), tuple(notes))
