"""One sheet of a workbook, copied to CSV with each value as it is stored."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cache
from itertools import chain, islice, product
from typing import Any, BinaryIO

from msgspec.structs import replace

from importer.errors import ImporterError, InputError, UsageError, nearest
from importer.formats import header, limits, unpack
from importer.formats.header import Row
from importer.formats.layout import Layout, Part
from importer.settings.reading import Reading
from importer.storage import Pinned, Spool, open_pinned

_NO_RESULT = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def describe(file: Pinned, name: str, reading: Reading, spool: Spool, copy: str) -> Layout:
    notes: list[str] = []
    numeric: set[int] = set()
    with open_pinned(file) as stream, spool.create(copy) as target:
        rows = _rows(stream, file.size, name, reading, notes, numeric)
        sample = list(islice(rows, header.SAMPLE_ROWS))
        width = max((len(row.cells) for row in sample), default=0)
        padded = [Row(row.line, [*row.cells, *[None] * (width - len(row.cells))]) for row in sample]
        found = header.interpret(padded, reading, name)
        above, size, used = 0, 0, set[int]()
        for row in chain(sample[found.rows :], rows):
            cells = ['"' + cell.replace('"', '""') + '"' if cell else "" for cell in row.cells]
            used.update(n for n, cell in enumerate(cells) if cell)
            cells += [""] * (found.cells.stop - len(cells))
            gap, above = "\n" if row.line > above + 1 else "", row.line
            size += target.write(f"{gap}{row.line},,{','.join(cells)}\n".encode(errors="replace"))
            limits.check_unpacked(size, file.size, name)  # Each use of a shared text counts.
    # A table need not start in column A.
    pairs = zip(found.cells, found.fields, strict=True)
    kept = {cell: field for cell, field in pairs if field.header or cell in used}
    fields = tuple(replace(field, numeric=cell in numeric) for cell, field in kept.items())
    order = tuple(cell + 2 for cell in kept)
    part = Part(name, spool.pin(copy), "xlsx", found.cells.stop + 2, order)
    return Layout(fields, (part,), notes=(*notes, *found.notes), mended=found.mended)


def _rows(
    stream: BinaryIO, size: int, name: str, reading: Reading, notes: list[str], numeric: set[int]
) -> Iterator[Row]:
    """The rows that are not blank. Adds to `notes`, and to the `numeric` columns."""
    try:
        import openpyxl
    except ImportError:
        raise UsageError(
            f"Reading {name} needs the excel extra: in importer's folder, pip install '.[excel]'."
        ) from None
    try:
        archive = zipfile.ZipFile(stream)
        _check_size(archive, size, name)
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
        sheet = _choose(book.worksheets, archive, name, reading, notes)
        for line, cells in _cells(sheet):
            texts: list[str | None] = []
            for column, value, shown in cells:
                if text := _text(value, shown, reading.decimal or "."):
                    texts += [None] * (column + 1 - len(texts))
                    texts[column] = text
            if sum(map(len, filter(None, texts))) > limits.RECORD_BYTES:
                raise limits.record_too_large(name, line)
            if texts and line > (reading.skip_rows or 0):
                numeric.update(column for column, value, _ in cells if type(value) is float)
                yield Row(line, texts)
    except ImporterError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise.
        raise unpack.damaged(name, error) from error


def _check_size(archive: zipfile.ZipFile, size: int, name: str) -> None:
    limits.check_unpacked(sum(member.file_size for member in archive.infolist()), size, name)
    held = {
        "sharedStrings": (limits.SHARED_TEXT_BYTES, "shared text"),
        r"styles|theme|workbook|docProps/|Content_Types|\.rels$": (
            limits.STYLE_BYTES,
            "styles and names",
        ),
    }
    for member, (pattern, (most, what)) in product(archive.infolist(), held.items()):
        if member.file_size > most and re.search(pattern, member.filename):
            raise InputError(
                f"{name} is past the limit of {most // limits.MB} MB on a workbook's {what}, "
                "decompressed. Save it as CSV."
            )


def _choose(
    sheets: list[Any], archive: zipfile.ZipFile, name: str, reading: Reading, notes: list[str]
) -> Any:
    titles = [sheet.title for sheet in sheets]
    if reading.sheet is None:
        candidates = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets[:1]
    else:
        candidates = [s for s in sheets if s.title.casefold() == reading.sheet.casefold()]
        if not candidates:
            raise InputError(
                f"{name} has no sheet {reading.sheet!r} for --sheet, only "
                f"{', '.join(map(repr, titles))}.{nearest(reading.sheet, titles)}"
            )
    unsaved = {}
    for chosen in candidates:
        unsaved[chosen.title] = _inspect(archive, chosen._worksheet_path, name)
        if _holds_table(chosen):
            break
    else:
        chosen = candidates[0]
    if cell := unsaved[chosen.title]:  # It would read as an empty cell.
        raise InputError(
            f"{name}: the formula in {cell} has no saved result. "
            "Open the workbook in a spreadsheet and save it again."
        )
    if len(sheets) > 1 and reading.sheet is None:
        others = ", ".join(repr(title) for title in titles if title != chosen.title)
        notes.append(f"Read the sheet {chosen.title!r}, not {others}; --sheet names another.")
    return chosen


def _cells(sheet: Any) -> Iterator[tuple[int, list[tuple[int, Any, str]]]]:
    """Each row's number, with the column, value and number format of each cell that is filled."""
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import WorkSheetParser

    @cache
    def shown(style: int) -> str:
        return str(ReadOnlyCell(sheet, 1, 1, None, style_id=style or 0).number_format)

    book = sheet.parent
    with sheet._get_source() as source:
        dates = book.epoch, book._date_formats, book._timedelta_formats
        parser = WorkSheetParser(source, sheet._shared_strings, True, *dates)
        for line, cells in parser.parse():
            parser.row_dimensions.clear()  # `iter_rows` would keep every row's height and style.
            filled = (cell for cell in cells if cell["value"] is not None)
            yield line, [(c["column"] - 1, c["value"], shown(c["style_id"])) for c in filled]


def _holds_table(sheet: Any) -> bool:
    """Whether it is more than empty, or a cover with a few lines of text."""
    filled = [len(cells) for _, cells in islice(_cells(sheet), header.SAMPLE_ROWS)]
    return max(filled, default=0) > 1 or sum(filled) > 10


def _inspect(archive: zipfile.ZipFile, path: str, name: str) -> str | None:
    """Refuse a sheet past the limits, and find its first formula that has no saved result."""
    unsaved, rest, rows = None, b"", 0
    with archive.open(path) as member:
        while block := member.read(limits.BLOCK_BYTES):
            rest += block
            if not unsaved and b"<f" in rest and (found := _NO_RESULT.search(rest)):
                unsaved = found[1].decode()
            rows += block.count(b"row>")
            rest = rest[max(rest.rfind(b"row>"), rest.rfind(b"row ")) + 1 :]
            cells = rest.count(b"<c ") + rest.count(b"<c>") + rest.count(b"<c/")
            if len(rest) > limits.RECORD_BYTES or cells > limits.RECORD_CELLS:
                raise limits.record_too_large(name, rows + 1)
    return unsaved


def _figure(value: float) -> str:
    """A number in full, without the noise of binary arithmetic, as in 0.30000000000000004."""
    if isinstance(value, int):
        return str(value)
    shown = f"{value:.15g}"
    noisy = shown == f"{value:.12g}"
    return format(Decimal(shown if noisy else repr(value)), "f")


def _text(value: Any, shown: str, mark: str) -> str | None:
    match value:
        case str():
            return value.replace("_x000D_", "\r").strip(" ") or None
        case bool():
            return "true" if value else "false"
        case int() | float():
            text = _figure(value)
            padded = set(shown) == {"0"} and text.isdigit()  # A code shown with its zeros.
            return text.zfill(len(shown)) if padded else text.replace(".", mark)
        case datetime() if value.time() == time() and "h" not in shown.lower():
            return value.date().isoformat()
        case timedelta():
            minutes, seconds = divmod(abs(value).total_seconds(), 60)
            clock = f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
            return ("-" if value < timedelta() else "") + clock.removesuffix(".000")
    return str(value)
