"""Appending only the new rows of a file that has grown."""

import hashlib
import zlib
from contextlib import suppress

from msgspec.structs import replace

from importer.errors import DatabaseError, InputError
from importer.formats import Layout, Span
from importer.formats.csv.spans import read_span
from importer.formats.layout import Part
from importer.formats.lines import count_lines
from importer.ledger import Ledger, appended, owners, records
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.ledger.stored import ByteRange, Position
from importer.load.frames import AT, unpack
from importer.load.modes import MODES
from importer.storage import Pinned, open_pinned

BLOCK_BYTES = 8 << 20
SAMPLE_BYTES = 1 << 16


def skip_appended(ledger: Ledger, run: Run, spec: Spec, layout: Layout) -> Layout:
    """The layout with each part starting at its first new row, if any file has grown.

    A source that has never grown is appended whole each time. A Parquet file cannot grow.
    """
    if not MODES[spec.options.mode].appends or run.planned:
        return layout
    files = {
        number: file
        for number, file in enumerate(spec.files)
        if layout.parts[number].delimited and not file.uri.startswith(spec.spool)
    }
    stored = appended.get(ledger, run, [file.uri for file in files.values()])
    known = {
        number: position
        for number, file in files.items()
        if (position := _pop_own(stored[file.uri], run)) and position.ranges
    }
    if known and _is_empty(ledger, run):
        known = {}
    known = {n: one for n, one in known.items() if _continues(files[n], layout.parts[n], one)}
    grown = any(_has_grown(files[number], one) for number, one in known.items())
    parts, notes = list(layout.parts), list(layout.notes)
    for number, file in files.items():
        position = known.get(number) or Position(None, 0, None, 0)
        if grown and number in known:
            parts[number] = part = _rest(ledger, layout, number, position)
            if file.size > position.size or len(files) == 1:
                notes.append(f"Left out the start of {part.name}, which was appended before.")
        position.pipeline, position.run, position.part = run.pipeline, run.id, number
        position.grown, position.size = grown and number in known, file.size
        position.sample = _sample(file, file.size) if parts[number].file != file else ""
        stored[file.uri].append(position)
    if stored and not spec.options.dry_run:
        with owners.writing(ledger, run, long=True):
            appended.put(ledger, run, stored)
    return replace(layout, parts=tuple(parts), notes=tuple(notes))


def _pop_own(positions: list[Position], run: Run) -> Position | None:
    """Two pipelines may take different rows from one file. A run by hand goes with either."""
    for index, one in reversed(list(enumerate(positions))):
        if one.pipeline == run.pipeline or None in (one.pipeline, run.pipeline):
            return positions.pop(index)
    return None


def _is_empty(ledger: Ledger, run: Run) -> bool:
    table = ledger.catalog.describe(run.table_name)
    with suppress(DatabaseError):  # The role may only insert.
        return not (table and ledger.db.query(f"SELECT 1 FROM {table.sql} LIMIT 1"))
    return False


def _has_grown(file: Pinned, position: Position) -> bool:
    return position.grown or file.size > position.size


def _continues(file: Pinned, part: Part, position: Position) -> bool:
    """Whether the file still starts with the bytes that were appended."""
    if position.ranges[-1].stop <= part.file.size and all(
        _scan(part.file, one.start, one.stop)[0] == one.checksum for one in position.ranges
    ):
        return True
    if file.size > position.size and position.sample == _sample(file, position.size):
        raise _cannot_continue(part, "its first rows no longer read as they did")
    return False


def _rest(ledger: Ledger, layout: Layout, number: int, position: Position) -> Part:
    """The part from its first new row on. The position's ranges become one that ends there."""
    part, start = layout.parts[number], position.ranges[-1].stop
    if position.gaps:
        raise _cannot_continue(part, "that run stopped with rows missing in between")
    if start < part.file.size:
        if position.last_row:
            start = _next_record(ledger, layout, number, position)
        first = position.ranges[0].start
        position.ranges = [ByteRange(first, start, _scan(part.file, first, start)[0])]
        position.last_row = None
    start = max(start, part.start)
    lines = _scan(part.file, part.start, start)[1]
    return replace(part, start=start, first_line=part.first_line + lines)


def _next_record(ledger: Ledger, layout: Layout, number: int, position: Position) -> int:
    """Where to go on. A last record that was cut short is read again, unless it was loaded."""
    assert position.last_row
    part, last = layout.parts[number], position.ranges[-1]
    span = Span(number, 0, 0, 1, last.start, last.stop, last.checksum)
    found = read_span(layout, span).records
    assert found is not None
    with open_pinned(part.file) as stream:
        stream.seek(last.stop - 1)
        around = stream.read(3)
    if not found["unclosed"][-1]:
        for ending in (b"\r\n", b"\n", b"\r"):
            if around.startswith(ending):
                return last.stop - 1 + len(ending)
        for ending in (b"\r\n", b"\n", b"\r"):
            if around[1:].startswith(ending):
                return last.stop + len(ending)
    start: int = found["start"][-1]
    run_id, chunk, row = position.last_row
    if any(row in unpack(data)[AT] for data in records.rejects_of(ledger, run_id, chunk)):
        return start
    line = part.first_line + _scan(part.file, part.start, start)[1]
    raise _cannot_continue(part, f"line {line} was loaded before it was complete")


def _cannot_continue(part: Part, why: str) -> InputError:
    return InputError(
        f"{part.name} has grown since it was appended, and {why}. Nothing was written. Correct"
        " the table, and append the rows that it lacks from a file with another name."
    )


def _scan(file: Pinned, start: int, stop: int) -> tuple[int, int]:
    """The checksum of a range, and how many lines end in it."""
    checksum, lines, before = 0, 0, b""
    with open_pinned(file) as stream:
        stream.seek(start)
        for at in range(start, stop, BLOCK_BYTES):
            block = stream.read(min(BLOCK_BYTES, stop - at))
            checksum = zlib.crc32(block, checksum)
            lines += count_lines(block) - (before + block[:1] == b"\r\n")
            before = block[-1:]
    return checksum, lines


def _sample(file: Pinned, size: int) -> str:
    with open_pinned(file) as stream:
        head = stream.read(length := min(size, SAMPLE_BYTES))
        stream.seek(size - length)
        return hashlib.sha256(head + stream.read(length)).hexdigest()
