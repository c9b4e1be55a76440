"""Plain text for a terminal. Nothing from a file can act as an escape code or as markup."""

import re
from collections.abc import Iterable, Sequence

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def cell(value: object, width: int = 60) -> str:
    text = f"{value:,}" if type(value) is int else "" if value is None else str(value)
    text = plain(text).replace("\n", "\\n")
    return text if len(text) <= width else text[: width - 1] + "…"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Columns padded to line up, numbers to the right."""
    body = list(rows)
    shown = [list(header), *([cell(value) for value in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    sides = [">" if any(type(row[n]) is int for row in body) else "<" for n in range(len(header))]
    form = "  ".join(f"{{:{side}{width or ''}}}" for side, width in zip(sides, widths, strict=True))
    return "\n".join(indent + form.format(*row).rstrip() for row in shown)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
