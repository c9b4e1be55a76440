"""Text as the canonical values of one type, and the limits that a value must fit."""

from collections.abc import Iterator

import msgspec
import polars as pl

from importer.columns import datetimes, numbers
from importer.columns.cells import Cells, apply, keep, longest
from importer.columns.column import Form
from importer.schema import NUMBER_PREFIX, ColumnType

BOOLEAN = "^(?:true|false)$"
_BOOLEANS = dict.fromkeys(["true", "yes", "t", "y", "on", "1"], "true") | dict.fromkeys(
    ["false", "no", "f", "n", "off", "0"], "false"
)
_UUID = "^[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_HEX = "^(?:[0-9a-f]{2})*$"
_JSON = msgspec.json.Decoder(msgspec.Raw)


def comparable(name: str, type: ColumnType) -> pl.Expr:
    """A column of canonical text, in a form that is equal where the values are."""
    text = pl.col(name)
    if type.keeps_spelling:
        return _respelt(text, type)
    if type.kind != "decimal":
        return text
    trimmed = text.str.strip_chars_end("0").str.strip_suffix(".")
    return pl.when(text.str.contains(".", literal=True)).then(trimmed).otherwise(text)


def _respelt(text: pl.Expr, type: ColumnType) -> pl.Expr:
    if type.kind == "uuid":
        return text.str.to_lowercase().str.replace_all("-", "", literal=True)
    if type.kind == "text":
        return text.str.strip_prefix(NUMBER_PREFIX)
    bare = text.str.replace("T", " ", literal=True).str.strip_suffix("Z").str.strip_suffix("+00:00")
    trimmed = bare.str.strip_chars_end("0").str.strip_suffix(".")
    plain = pl.when(bare.str.contains(r"\.\d+$")).then(trimmed).otherwise(bare)
    return plain.str.strip_suffix(" 00:00:00")


def canonical(text: pl.Series, type: ColumnType) -> pl.Series:
    """The canonical text of plain and ISO-style values; null where one does not fit."""
    source = ColumnType("float") if type.kind == "float" else ColumnType("text")
    values = read(Cells(text.cast(pl.String)), type, Form(source=source))
    for invalid, _ in breaches(values, type):
        values = keep(values, ~invalid)
    return values.alias(text.name)


def read(cells: Cells, type: ColumnType, form: Form) -> pl.Series:
    """Canonical text, null where a cell is unreadable; `cells.text` itself if nothing changes."""
    source = form.source.kind if form.source else None
    match type.kind:
        case "boolean":
            return cells.canonicalize(BOOLEAN, _booleans)
        case "integer":
            return numbers.read_integers(cells, form)
        case "decimal":
            return numbers.read_decimals(cells, form)
        case "float":
            return numbers.read_floats(cells, form, type.bits)
        case "date" | "time" | "timestamp" | "timestamptz":
            return datetimes.read(cells, type.kind, form)
        case "uuid":
            return cells.canonicalize(_UUID, _uuids)
        case "binary":
            return cells.canonicalize(_HEX, _bytes)
        case "json" if source != "json":
            invalid = [text for text in cells.text.drop_nulls().unique() if not _is_json(text)]
            return keep(cells.text, ~cells.text.is_in(invalid))
        case "text" if source == "binary":
            return _utf8(cells.text)
        case "text" if form.respelt:
            return cells.text.str.replace(r"^(-?[0-9]+),([0-9]+)$", "${1}.${2}")
        case "other":
            return keep(cells.text, cells.text != "")
    return cells.text


def _booleans(odd: pl.Series) -> pl.Series:
    return odd.str.strip_chars().str.to_lowercase().replace_strict(_BOOLEANS, default=None)


def _uuids(odd: pl.Series) -> pl.Series:
    digits = odd.str.strip_chars(" {}").str.to_lowercase().str.replace_all("-", "", literal=True)
    text = digits.str.replace("^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
    return keep(text, text.str.contains(_UUID))


def _bytes(odd: pl.Series) -> pl.Series:
    text = odd.str.to_lowercase().str.replace(r"^(?:\\x|0x)", "")
    return keep(text, text.str.contains(_HEX))


def _utf8(digits: pl.Series) -> pl.Series:
    """Older writers of Parquet store text as bytes."""
    data = digits.str.decode("hex")
    try:
        text = data.cast(pl.String)
    except pl.exceptions.PolarsError:
        valid = [raw is None or raw.decode(errors="ignore").encode() == raw for raw in data]
        text = keep(data, pl.Series(valid)).cast(pl.String)
    return keep(text, ~text.str.contains("\0", literal=True))


def _is_json(text: str) -> bool:
    try:
        _JSON.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def breaches(
    values: pl.Series, type: ColumnType, cells: Cells | None = None
) -> Iterator[tuple[pl.Series, str]]:
    """For each limit of the type that some canonical value is past: which values, and why."""
    if type == ColumnType(type.kind) and type.kind != "integer":
        return
    size = cells.longest if cells is not None and values is cells.text else longest(values)
    for invalid, reason in _checks(values, type, size):
        if invalid.any():
            yield invalid.fill_null(False), reason


def _checks(values: pl.Series, type: ColumnType, size: int) -> Iterator[tuple[pl.Series, str]]:
    """Most limits are proved by the `size` of the longest value alone."""
    if type.kind == "integer":
        low = 0 if type.unsigned else -(1 << type.bits - 1)
        high = low + (1 << type.bits) - 1
        if type.unsigned or size >= len(str(high)):
            within = values.cast(pl.Int128, strict=False).is_between(
                pl.lit(low, pl.Int128), pl.lit(high, pl.Int128)
            )
            yield values.is_not_null() & ~within.fill_null(False), f"is outside {low} to {high}"
    if type.kind == "decimal":
        if type.unsigned:
            yield values.str.starts_with("-"), "is negative"
        if type.whole_digits is not None and size > type.whole_digits:
            point = pl.first().str.strip_chars_start("-0")
            digits = pl.coalesce(point.str.find(".", literal=True), point.str.len_bytes())
            reason = f"has more than {type.whole_digits} digits before the point"
            yield apply(values, digits > type.whole_digits), reason
        if type.significant is not None and size > type.significant:
            reason = f"has more than {type.significant} significant digits"
            yield numbers.significant_digits(values) > type.significant, reason
            if size > 300:
                beyond = values.str.contains(r"^-?(?:[0-9]{309}|0\.0{307})")
                yield beyond, "is beyond a float's range"
    if type.scale is not None and type.kind in ("decimal", "time", "timestamp", "timestamptz"):
        beyond = values.str.contains(rf"\.[0-9]{{{max(type.scale, 0)}}}0*[1-9]")
        yield beyond, f"has more than {max(type.scale, 0)} decimal places"
        if type.scale < 0:
            rounded = values.str.contains(rf"^(?:0|[^.]*0{{{-type.scale}}})(?:\.|$)")
            yield ~rounded, f"is not a multiple of {10**-type.scale}"
    if type.length is not None and size > type.length:
        yield values.str.len_chars() > type.length, f"is longer than {type.length} characters"
    if type.size is not None and size > type.size:
        most = type.size * 2 if type.kind == "binary" else type.size
        yield values.str.len_bytes() > most, f"is longer than {type.size} bytes"
    if type.choices is not None:
        yield ~values.is_in(type.choices), "is not one of the column's choices"
