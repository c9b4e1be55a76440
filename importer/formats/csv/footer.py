"""Which of a file's last rows are a total, or sentences below the table."""

import csv
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal

import polars as pl

from importer.formats import limits
from importer.formats.csv.grammar import Grammar
from importer.formats.layout import Part

ROWS = 12
"""How many of the last rows are looked at."""
_REMARK = re.compile(r" .* |^\W{3,}$")  # A sentence, or a rule.
_SENTENCE = re.compile(r"( .*){5}|[:©]|^\W|[.!]$|(?i:\bend of\b)")
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt(summe)?|итого|合計|合计)"
    r"\s*(\(.*\)|:.*)?",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"(0|[1-9][0-9]*)([.,][0-9]{1,2})?")  # It reads the same under either mark.
_DATE = re.compile(r"[0-9]+([-/.])[0-9]{1,2}\1[0-9]+")


def possible(last: str, part: Part) -> bool:
    """A quick look at a last record that is plain: False proves that it is data."""
    delimiter, quote = part.dialect.delimiter, part.dialect.quote
    if len(last) > limits.RECORD_CELLS:
        return False
    row = next(csv.reader([last], delimiter=delimiter, quotechar=quote or None))
    cells = row[min(part.order) :]
    return _is_labelled([cell.strip() for cell in cells]) or not "".join(cells[1:]).strip()


def count(last: pl.DataFrame, part: Part) -> int:
    """How many of these records, which end the file, are not data."""
    if part.traits.json or len(part.order) < 2 or last.is_empty():
        return 0
    if (last["text"].str.len_bytes() > limits.RECORD_CELLS).any():
        return 0
    first, width = min(part.order), len(part.order)
    found = [cells[first:] for cells in Grammar(part.dialect).cells(last).to_list()]
    rows = [
        [(cell or "").strip() for cell in cells] + [""] * (width - len(cells)) for cells in found
    ]
    apart = (last["start"] > last["end"].shift()).fill_null(False).to_list()
    data = [row for row in rows if sum(map(bool, row)) > 1 and not _is_labelled(row)]
    wordy = any(" " in row[0] for row in data)  # Then a few words are a name, not a remark.
    found_rows = 0
    for number, (cells, row, gap) in enumerate([*zip(found, rows, apart, strict=True)][::-1], 1):
        if _is_labelled(row) and (gap or _is_total(row, data)):
            found_rows = number
        elif any(row[1:]) or not row[0]:
            break
        elif wordy and not _SENTENCE.search(row[0]):
            continue
        elif (gap and " " in row[0]) or (len(cells) == 1 and _REMARK.search(row[0])):
            found_rows = number
    return found_rows


def _is_labelled(row: Sequence[str]) -> bool:
    return bool(_TOTAL.fullmatch(next(filter(None, row), "")))


def _is_total(row: Sequence[str], data: Sequence[Sequence[str]]) -> bool:
    """Whether a row labelled `Total` sums up the others, for a product may have that name."""
    label, *others = filter(None, row)
    columns = [(cell, above) for cell, *above in zip(row, *data, strict=False) if cell != label]
    if not others or any(not cell and all(above) for cell, above in columns):
        return True
    figures = [(c, above) for c, above in columns if c and not any(map(str.isalpha, c))]
    excesses = list(_excesses(figures))
    if len(figures) < len(others) or any(_DATE.match(cell) for cell in others):
        return len(data) > 1 and 0 in excesses
    return any(excess is None or excess >= 0 for excess in excesses)


def _excesses(columns: Sequence[tuple[str, list[str]]]) -> Iterator[Decimal | None]:
    """How far each figure is above the sum of those over it; None where that is unclear."""
    for cell, above in columns:
        texts = [cell, *filter(None, above)]
        if all(map(_AMOUNT.fullmatch, texts)):
            total, *terms = (Decimal(text.replace(",", ".")) for text in texts)
            yield total - sum(terms) if total else Decimal(-1 if any(terms) else 1)
        else:
            yield None
