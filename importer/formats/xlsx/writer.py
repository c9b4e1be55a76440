"""A workbook of one sheet. polars builds its XML, so no cell becomes a Python object.

A value that a spreadsheet's number cannot hold exactly is written as text, and text is never a
formula.
"""

import zipfile
from typing import BinaryIO

import polars as pl

from importer.errors import ImporterError
from importer.formats.writing import NUMBER, NUMBERS, RowSource, encoded
from importer.formats.xlsx.sheet import letters
from importer.schema import ColumnType
from importer.settings.export import Export

MOST_ROWS = 1_048_575
MOST_CHARACTERS = 32_767
DIGITS = 15
SLICE_CELLS = 200_000
DAYS_TO_1970 = 25_569
OTHER_FORMATS = "Export to .csv or .parquet instead, or narrow it with --query."

SITE = "http://schemas.openxmlformats.org"
MAIN = f'xmlns="{SITE}/spreadsheetml/2006/main"'
LINK = f"{SITE}/officeDocument/2006/relationships"
TYPE = "application/vnd.openxmlformats-"


def _links(**targets: str) -> str:
    links = "".join(
        f'<Relationship Id="{kind}" Type="{LINK}/{kind}" Target="{target}"/>'
        for kind, target in targets.items()
    )
    return f'<Relationships xmlns="{SITE}/package/2006/relationships">{links}</Relationships>'


FILES = {
    "[Content_Types].xml": f'<Types xmlns="{SITE}/package/2006/content-types">'
    f'<Default Extension="rels" ContentType="{TYPE}package.relationships+xml"/>'
    + "".join(
        f'<Override PartName="/xl/{name}.xml"'
        f' ContentType="{TYPE}officedocument.spreadsheetml.{kind}+xml"/>'
        for name, kind in (
            ("workbook", "sheet.main"),
            ("worksheets/sheet1", "worksheet"),
            ("styles", "styles"),
        )
    )
    + "</Types>",
    "_rels/.rels": _links(officeDocument="xl/workbook.xml"),
    "xl/_rels/workbook.xml.rels": _links(worksheet="worksheets/sheet1.xml", styles="styles.xml"),
    "xl/workbook.xml": f'<workbook {MAIN} xmlns:r="{LINK}"><sheets>'
    '<sheet name="Sheet1" sheetId="1" r:id="worksheet"/></sheets></workbook>',
    # Style 1 shows a date, and style 2 a date and time.
    "xl/styles.xml": f'<styleSheet {MAIN}><numFmts><numFmt numFmtId="164" formatCode="yyyy-mm-dd"/>'
    '<numFmt numFmtId="165" formatCode="yyyy-mm-dd hh:mm:ss"/></numFmts>'
    '<fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills><fill><patternFill patternType="none"/></fill>'
    '<fill><patternFill patternType="gray125"/></fill></fills><borders><border/></borders>'
    '<cellStyleXfs><xf/></cellStyleXfs><cellXfs><xf xfId="0"/>'
    '<xf xfId="0" numFmtId="164" applyNumberFormat="1"/>'
    '<xf xfId="0" numFmtId="165" applyNumberFormat="1"/></cellXfs>'
    '<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>',
}
ESCAPES = {
    **{chr(code): f"_x{code:04X}_" for code in (*range(32), 0xFFFE, 0xFFFF) if code not in (9, 10)},
    **{"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"},
}


def write(rows: RowSource, stream: BinaryIO, export: Export) -> None:
    names, types = list(rows.types), list(rows.types.values())
    header = pl.DataFrame([[name] for name in names], orient="col")
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        for name, content in FILES.items():
            book.writestr(name, content)
        with book.open("xl/worksheets/sheet1.xml", "w") as sheet:
            widths = f'<cols><col min="1" max="{len(names)}" width="20" customWidth="1"/></cols>'
            sheet.write(f"<worksheet {MAIN}>{widths}<sheetData>".encode())
            sheet.write(_xml(header, [ColumnType("text")] * len(names), 1))
            count, size = 0, 0
            for frame in rows.frames():
                _check(frame, names, count)
                for piece in frame.iter_slices(max(1, SLICE_CELLS // len(names))):
                    data = _xml(piece, types, count + 2)
                    count, size = count + piece.height, size + len(data)
                    if size > zipfile.ZIP64_LIMIT - 100:
                        raise ImporterError(f"The sheet would pass 2 GB. {OTHER_FORMATS}")
                    sheet.write(data)
            sheet.write(b"</sheetData></worksheet>")


def _check(frame: pl.DataFrame, names: list[str], before: int) -> None:
    if before + frame.height > MOST_ROWS:
        raise ImporterError(
            f"Too many rows for xlsx: a sheet holds {MOST_ROWS + 1:,}, its header among them."
            f" {OTHER_FORMATS}"
        )
    for name, text in zip(names, frame, strict=True):
        if (long := text.str.len_chars() > MOST_CHARACTERS).any():
            raise ImporterError(
                f"Row {before + long.arg_true()[0] + 1:,} of {name} is longer than the"
                f" {MOST_CHARACTERS:,} characters of an xlsx cell. {OTHER_FORMATS}"
            )


def _xml(frame: pl.DataFrame, types: list[ColumnType], first: int) -> memoryview:
    line = pl.lit(pl.int_range(first, first + frame.height, eager=True).cast(pl.String))
    cells = [
        pl.concat_str(pl.lit(f'<c r="{letters(at)}'), line, pl.lit('"'), _cell(pl.nth(at), type))
        for at, type in enumerate(types)
    ]
    start, end = '<row r="' + line + '">', pl.lit("</row>")
    return encoded(frame.select(pl.concat_str(start, *cells, end, ignore_nulls=True)))


def _cell(text: pl.Expr, type: ColumnType) -> pl.Expr:
    """All that follows a cell's address; null for NULL."""
    native: pl.Expr
    if type.kind in NUMBERS:
        exact = text.str.contains(NUMBER)
        if type.kind != "float":
            digits = text.str.replace(".", "", literal=True).str.strip_chars("-0").str.len_bytes()
            exact &= (digits <= DIGITS) & ~text.str.contains(rf"^-?[0-9]{{{DIGITS + 1}}}|0{{99}}")
        native = pl.when(exact).then("><v>" + text)
    elif type.kind == "boolean":
        native = ' t="b"><v>' + text.replace_strict({"true": "1", "false": "0"}, default=None)
    elif type.kind in ("date", "timestamp"):
        style, rest = (1, "") if type.kind == "date" else (2, " %H:%M:%S")
        moment = text.str.to_datetime(f"%Y-%m-%d{rest}", time_unit="ms", strict=False)
        days = moment.dt.epoch("s") / 86_400 + DAYS_TO_1970
        # Spreadsheets disagree about the days before March 1900, and none goes past 9999.
        known = moment.is_between(pl.datetime(1900, 3, 1), pl.datetime(9999, 12, 31, 23, 59, 59))
        native = pl.when(known).then(f' s="{style}"><v>' + days.cast(pl.String))
    else:
        return _text(text)
    return pl.coalesce(native + "</v></c>", _text(pl.when(native.is_null()).then(text)))


def _text(text: pl.Expr) -> pl.Expr:
    escaped = text.str.replace_all("_(x[0-9A-Fa-f]{4})", "_x005F_${1}").str.replace_many(ESCAPES)
    return ' t="inlineStr"><is><t xml:space="preserve">' + escaped + "</t></is></c>"
