"""From pinned files to one layout: each file's format, then one header for them all."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from importer.errors import InputError
from importer.formats import dialect, jsonl, rejects, unpack
from importer.formats.header import fold
from importer.formats.layout import Field, Layout
from importer.settings.options import Options
from importer.settings.reading import Reading
from importer.storage import Pinned, Spool, open_pinned

_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*("(?:[^"\\]|\\.)*"\s*:|\})|\[\s*\{)')
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"%PDF-": "a PDF",
    b"SQLite format 3": "a SQLite database",
    b"ARROW1": "an Arrow file",
    b"<?xml": "XML",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
}


def prepare(files: Sequence[Pinned], reading: Reading, spool: Spool) -> Layout:
    """Find each file's format and header, and spool what cannot seek."""
    first = _describe(files[0], reading, spool, "part0", among_others=len(files) > 1)
    layouts, alike = [first], _opening(first, files[0]) if files[1:] else None
    for number, file in enumerate(files[1:], 1):
        if alike and _starts_with(file, alike):
            layouts.append(
                replace(first, parts=(replace(first.parts[0], name=file.name, file=file),))
            )
        else:
            layouts.append(_describe(file, reading, spool, f"part{number}", among_others=True))
    fields, parts = first.fields, list(first.parts)
    for other in layouts[1:]:
        places, (part,) = _places(first, other), other.parts
        parts.append(replace(part, order=tuple(part.order[place] for place in places)))
        fields = tuple(
            _merge(field, other.fields[place], part.name)
            for field, place in zip(fields, places, strict=True)
        )
    notes = dict.fromkeys(note for layout in layouts for note in layout.notes)
    uris = tuple(file.uri for file in files)
    pad = isinstance(reading, Options) and reading.pad_short_rows
    return Layout(fields, tuple(parts), uris, tuple(notes), first.mended, pad)


def _opening(layout: Layout, file: Pinned) -> bytes | None:
    """A plain CSV file's bytes up to its first row. Another that starts so is read the same way."""
    (part,) = layout.parts
    if part.format != "csv" or part.file != file or part.dialect.escape or part.width < 2:
        return None
    with open_pinned(file) as stream:
        opening = stream.read(part.start)
    return opening if opening.endswith(b"\n") else None


def _starts_with(file: Pinned, opening: bytes) -> bool:
    with open_pinned(file) as stream:
        head = stream.read(len(opening) + dialect.SAMPLE_BYTES)
    return head.startswith(opening) and b"\\" not in head  # A backslash may guard its quotes.


def _head(file: Pinned) -> bytes:
    with open_pinned(file) as stream:
        return stream.read(1024)


def _describe(
    original: Pinned, reading: Reading, spool: Spool, copy: str, *, among_others: bool
) -> Layout:
    file, name, head = original, original.name, _head(original)
    if head.startswith(unpack.PACKED) and not _is_workbook(file, name, head):
        file = unpack.decompress(file, name, spool, f"{copy}.unpacked")
        head = _head(file)
        if head.startswith(unpack.PACKED) and not _is_workbook(file, name, head):
            raise InputError(f"{name} is compressed twice. Unpack it first.")
    if unpack.is_tar(head):
        file = unpack.untar(file, name, spool, f"{copy}.member")
        head = _head(file)
        packed = head.startswith(unpack.PACKED) and not _is_workbook(file, name, head)
        if packed or unpack.is_tar(head):
            raise InputError(f"{name} is a tar archive of another archive. Unpack it first.")
    if not head:
        raise InputError(f"{name} is empty: it has no header and no rows.")
    if start := rejects.START.match(head):
        # The flags describe the supplier's file, not the rejects file that came of it.
        reading = Reading(encoding="utf-8" if start[1] else reading.encoding, escape="")
    if reading.format == "parquet" or (not reading.format and head.startswith(b"PAR1\x15")):
        from importer.formats import parquet  # pyarrow is slow to import.

        return parquet.describe(file, original, spool, copy, among_others=among_others)
    if reading.format == "xlsx" or head.startswith(unpack.ZIP):
        from importer.formats import xlsx

        return xlsx.describe(file, name, reading, spool, f"{copy}.csv")
    for magic, what in _FOREIGN.items():
        if head.startswith(magic) and not reading.format:
            raise InputError(f"{name} is {what}. Save it as CSV, xlsx, JSON Lines or Parquet.")
    file = unpack.transcode(file, name, reading.encoding, spool, f"{copy}.utf8")
    named = re.search(r"\.(jsonl|ndjson)(\.tar)?(\.\w+)?$", name, re.IGNORECASE) and not start
    if reading.format == "jsonl" or (not reading.format and (named or _JSON.match(_head(file)))):
        return jsonl.describe(file, name, reading, spool, f"{copy}.csv")
    return dialect.describe(file, name, reading)


def _is_workbook(file: Pinned, name: str, head: bytes) -> bool:
    return head.startswith(unpack.ZIP) and unpack.is_workbook(file, name)


def _identities(layout: Layout) -> dict[tuple[str, int], int]:
    """Each column's position, by a name that is the same in any order and spelling."""
    alike = Counter(map(fold, layout.header))
    seen: Counter[str] = Counter()
    found = {}
    for position, header in enumerate(layout.header):
        name = fold(header) if alike[fold(header)] == 1 else header
        found[name, seen[name]] = position
        seen[name] += 1
    return found


def _places(first: Layout, other: Layout) -> list[int]:
    """Where another file has each of the first one's columns."""
    wanted, found = _identities(first), _identities(other)
    names = f"{other.parts[0].name} does not go with {first.parts[0].name}"
    if first.mended != other.mended:
        raise InputError(f"{names}: only one of them is a rejects file.")
    lacks = [f"lacks {first.header[n]!r}" for key, n in wanted.items() if key not in found]
    adds = [f"adds {other.header[n]!r}" for key, n in found.items() if key not in wanted]
    if lacks or adds:
        raise InputError(f"{names}: it {', '.join((lacks + adds)[:6])}. Load it by itself.")
    return [found[key] for key in wanted]


def _merge(ours: Field, theirs: Field, name: str) -> Field:
    types = [field.type for field in (ours, theirs) if field.type]
    kinds = {type.kind for type in types}
    if len(kinds) > 1 and kinds != {"integer", "decimal"}:
        raise InputError(
            f"{name} does not go with the files before it: {ours.header!r} is "
            f"{' in one and '.join(sorted(kinds))} in another. Load it by itself."
        )
    return Field(
        ours.header,
        max(types, key=lambda type: (type.kind == "decimal", type.bits), default=None),
        ours.numeric or theirs.numeric,
        ours.hint if ours.hint == theirs.hint else "",
    )
