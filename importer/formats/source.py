"""From pinned files to one layout: each file's format, then one header for them all."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from importer.errors import InputError, UsageError
from importer.formats import rejects, unpack
from importer.formats.csv import dialect
from importer.formats.header import fold
from importer.formats.layout import Field, Layout
from importer.formats.protocol import Format, InputFile
from importer.formats.registry import FORMATS
from importer.settings.options import Options
from importer.settings.reading import ReadOptions
from importer.storage import Pinned, Spool, open_pinned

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


def prepare(files: Sequence[Pinned], reading: ReadOptions, spool: Spool) -> Layout:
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
    return Layout(fields, tuple(parts), uris, tuple(notes), first.is_rejects_file, pad)


def _opening(layout: Layout, file: Pinned) -> bytes | None:
    """A plain CSV file's bytes up to its first row. Another that starts so is read the same way."""
    (part,) = layout.parts
    if not part.delimited or part.file != file or part.dialect.escape or part.width < 2:
        return None
    with open_pinned(file) as stream:
        opening = stream.read(part.start)
    return opening if opening.endswith(b"\n") else None


def _starts_with(file: Pinned, opening: bytes) -> bool:
    with open_pinned(file) as stream:
        head = stream.read(len(opening) + dialect.SAMPLE_BYTES)
    return head.startswith(opening) and b"\\" not in head  # A backslash may guard its quotes.


def _describe(
    original: Pinned, reading: ReadOptions, spool: Spool, copy: str, *, among_others: bool
) -> Layout:
    file, name = unpack.unpacked(original, spool, copy), original.name
    head = unpack.head(file)
    if not head:
        raise InputError(f"{name} is empty: it has no header and no rows.")
    if start := rejects.START.match(head):
        # The flags describe the supplier's file, not the rejects file that came of it.
        reading = ReadOptions(encoding="utf-8" if start[1] else reading.encoding, escape="")
    format = _binary_format(head, name, reading)
    if not format:
        file = unpack.transcode(file, name, reading.encoding, spool, f"{copy}.utf8")
        format = FORMATS[reading.format or _text_format(unpack.head(file), "" if start else name)]
    return format.reader().describe(InputFile(file, original, spool, copy, among_others), reading)


def _binary_format(head: bytes, name: str, reading: ReadOptions) -> Format | None:
    """None for text. An archive that is still one after unpacking is no text, whatever is said."""
    detect = not reading.format or head.startswith(unpack.ZIP)
    for key, format in FORMATS.items():
        if "encoding" not in format.options and (
            key == reading.format or (detect and format.starts(head))
        ):
            return format
    for magic, what in _FOREIGN.items():
        if head.startswith(magic) and detect:
            raise InputError(f"{name} is {what}. Save it as CSV, xlsx, JSON Lines or Parquet.")
    return None


def _text_format(head: bytes, name: str) -> str:
    return next(
        key
        for key, format in FORMATS.items()
        if "encoding" in format.options and (format.starts(head) or format.names(name))
    )


def check_options(layout: Layout, reading: ReadOptions) -> None:
    """Refuse an option that no file of the source has a use for."""
    if layout.is_rejects_file:  # The options describe the file that its rows came from.
        return
    usable = {name for part in layout.parts for name in part.traits.options}
    for name in ReadOptions.__struct_fields__:
        takers = sorted({format.folder for format in FORMATS.values() if name in format.options})
        if takers and name not in usable and getattr(reading, name) != getattr(ReadOptions(), name):
            first = layout.parts[0]
            raise UsageError(
                f"--{name.replace('_', '-')} has no effect on {first.name} ({first.format})."
                f" It applies to {' and '.join(takers)}. Leave it out."
            )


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
    if first.is_rejects_file != other.is_rejects_file:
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
