"""Which column of a table each header means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count

from importer.formats.header import fold

_NAME_BYTES = 63
# PostgreSQL's system columns, and SQLite's names for a row's id.
_RESERVED = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid", "oid", "rowid"}


def match(wanted: str, names: Iterable[str]) -> str | None:
    """The one name that a spelling means: exact, or else blind to case, spacing and punctuation."""
    names = list(dict.fromkeys(names))
    if wanted in names:
        return wanted
    for spell in (str.casefold, _snake, fold):
        spelled = spell(wanted)
        found = [name for name in names if spell(name) == spelled]
        if spelled and len(found) == 1:
            return found[0]
    return None


def _snake(header: str) -> str:
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", header)
    text = unicodedata.normalize("NFKC", text).lower()
    words = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text).split()
    name = _shorten("_".join(words), _NAME_BYTES)
    return f"{name}_" if name in _RESERVED else name


def _shorten(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore").rstrip("_")


def _spell_symbols(header: str) -> str:
    return "".join(
        f" {unicodedata.name(c).removesuffix(' SIGN')} "
        if c in "%#+<>" or unicodedata.category(c) == "Sc"
        else c
        for c in header
    )


def new_names(headers: Sequence[str]) -> list[str]:
    """A distinct snake_case name for each header. Headers that differ keep theirs in any order."""
    alike = Counter(map(_snake, headers))
    bases = [
        _snake(_spell_symbols(header) if alike[_snake(header)] > 1 else header)
        or _snake(_spell_symbols(header))
        or f"column_{position + 1}"
        for position, header in enumerate(headers)
    ]
    names, taken = list(bases), set[str]()
    for n in sorted(range(len(headers)), key=lambda n: (headers[n] != bases[n], headers[n])):
        if names[n] in taken:
            stem = bases[n]
            numbered = (f"{_shorten(stem, _NAME_BYTES - 1 - len(str(k)))}_{k}" for k in count(2))
            names[n] = next(name for name in numbered if name not in taken and name not in bases)
        taken.add(names[n])
    return names


def assign(headers: Sequence[str], columns: Sequence[str]) -> list[str | None]:
    """The column that each header means, if any. No column is given twice."""
    made = new_names(headers)
    found: list[str | None] = [None] * len(headers)
    free = dict.fromkeys(columns)
    for spellings, loosely in ((headers, False), (made, False), (made, True), (headers, True)):
        for n, spelling in enumerate(spellings):
            if found[n] is None and free:
                name = match(spelling, free) if loosely else spelling
                if name is not None and name in free:
                    found[n] = name
                    del free[name]
    return found
