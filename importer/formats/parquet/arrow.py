"""Arrow arrays as canonical text."""

import polars as pl
import pyarrow as pa
from pyarrow import types

from importer.schema import ColumnType, Kind

_LISTS = (types.is_list, types.is_large_list, types.is_fixed_size_list)
_BYTES = (types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view)
_DAYS = (-719_162, 2_932_896)  # The years 1 to 9999, in days from 1970.


def column_type(arrow: pa.DataType) -> ColumnType | None:
    """The type that holds an Arrow type's values; None for a column of nothing."""
    if isinstance(arrow, pa.BaseExtensionType):
        named: dict[str, Kind] = {"arrow.uuid": "uuid", "arrow.json": "json"}
        kind = named.get(arrow.extension_name)
        return ColumnType(kind) if kind else column_type(arrow.storage_type)
    if types.is_dictionary(arrow):
        return column_type(arrow.value_type)
    if types.is_floating(arrow):
        return ColumnType("float", bits=max(32, arrow.bit_width))
    tests: dict[Kind, bool] = {
        "boolean": types.is_boolean(arrow),
        "decimal": types.is_decimal(arrow) or types.is_uint64(arrow),
        "integer": types.is_integer(arrow),
        "date": types.is_date(arrow),
        "time": types.is_time(arrow),
        "timestamptz": types.is_timestamp(arrow) and arrow.tz is not None,
        "timestamp": types.is_timestamp(arrow),
        "binary": any(test(arrow) for test in _BYTES),
        "json": types.is_nested(arrow),
        "text": not types.is_null(arrow),
    }
    return next((ColumnType(kind) for kind, holds in tests.items() if holds), None)


def to_text(array: pa.Array) -> pl.Series:
    arrow = array.type
    if isinstance(arrow, pa.BaseExtensionType):
        text = to_text(array.storage)
        if arrow.extension_name == "arrow.uuid":
            return text.str.replace("^(.{8})(.{4})(.{4})(.{4})", "${1}-${2}-${3}-${4}-")
        return text
    if types.is_dictionary(arrow):
        return to_text(array.dictionary).gather(pl.Series(array.indices))
    if types.is_nested(arrow):
        return _json(array)
    if types.is_decimal256(arrow) or (types.is_decimal(arrow) and arrow.scale < 0):
        values = array.to_pylist()
        return pl.Series([None if v is None else format(v, "f") for v in values], dtype=pl.String)
    if types.is_timestamp(arrow):
        return _timestamps(array)
    if types.is_float16(arrow):
        array = array.cast(pa.float32())
    series = pl.Series(array)
    if series.dtype == pl.Binary:
        return series.bin.encode("hex")
    if series.dtype == pl.Date:
        return _dates(series.to_physical())
    if series.dtype == pl.Time:
        return _clock(series)
    if series.dtype == pl.Duration:
        return series.dt.to_string("iso")
    return series.cast(pl.String)


def _dates(days: pl.Series) -> pl.Series:
    """A date that no database holds stays a count of days, which every date column rejects."""
    day = pl.first()
    known = day.clip(*_DAYS).cast(pl.Int32).cast(pl.Date).cast(pl.String)
    text = pl.when(day.is_between(*_DAYS)).then(known).otherwise(pl.format("1970 + {} days", day))
    return days.to_frame().select(text).to_series()


def _clock(times: pl.Series) -> pl.Series:
    return times.dt.to_string("%H:%M:%S%.9f").str.strip_chars_end("0").str.strip_suffix(".")


def _timestamps(array: pa.Array) -> pl.Series:
    nanoseconds = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[array.type.unit]
    ticks, day = pl.Series(array.cast(pa.int64())), 86_400 * 10**9 // nanoseconds
    text = _dates(ticks // day) + " " + _clock((ticks % day * nanoseconds).cast(pl.Time))
    return text + "+00:00" if array.type.tz else text


def _quoted(text: pl.Series) -> pl.Series:
    encoded = text.to_frame("v").to_struct().struct.json_encode()
    return encoded.str.strip_prefix('{"v":').str.strip_suffix("}")


def _json(array: pa.Array) -> pl.Series:
    """Each value as JSON, with its numbers exact. A map becomes an object."""
    arrow = array.type
    if types.is_struct(arrow):
        names = _quoted(pl.Series([field.name for field in arrow], dtype=pl.String))
        members = [
            pl.lit(f"{name}:" + _json(child).fill_null("null"))
            for name, child in zip(names, array.flatten(), strict=True)
        ]
        text = "{" + pl.select(pl.concat_str(members, separator=",")).to_series() + "}"
    elif types.is_map(arrow):
        keys, values = array.values.flatten()
        pairs = _quoted(to_text(keys)) + ":" + _json(values).fill_null("null")
        text = "{" + _join(array.offsets, pairs) + "}"
    elif any(test(arrow) for test in _LISTS):
        fixed = types.is_fixed_size_list(arrow)  # The cast would damage nested lists of nulls.
        lists = array.cast(pa.large_list(arrow.value_field)) if fixed else array
        text = "[" + _join(lists.offsets, _json(lists.values).fill_null("null")) + "]"
    elif types.is_nested(arrow):
        raise pa.ArrowNotImplementedError(f"columns of type {arrow} are not supported")
    else:
        text, kind = to_text(array), (column_type(arrow) or ColumnType("text")).kind
        if kind == "float":
            text = _quoted(text).zip_with(text.is_in(["NaN", "inf", "-inf"]).fill_null(False), text)
        elif kind not in ("boolean", "integer", "decimal", "json"):
            text = _quoted(text)
    return pl.select(pl.when(pl.Series(array.is_valid())).then(text)).to_series()


def _join(offsets: pa.Array, items: pl.Series) -> pl.Series:
    lists = pa.LargeListArray.from_arrays(offsets.cast(pa.int64()), items.rechunk().to_arrow())
    return pl.Series(lists).list.join(",")
