"""Parquet, with a type for each column that holds every value exactly.

The file fixes its types before its first row, and a database may not: a decimal with no declared
scale, an infinite date, a stray text. So the first frame suggests them. Where a later one proves
that wrong, all rows are scanned and the file starts again, which is why it is built aside.
"""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from importer.formats.writing import RowSource
from importer.schema import ColumnType
from importer.settings.export import Export

DIGITS = 38
GROUP_ROWS = 100_000
GROUP_BYTES = 16 << 20
FORMATS = {
    "time": "%H:%M:%S%.f",
    "timestamp": "%Y-%m-%d %H:%M:%S%.f",
    "timestamptz": "%Y-%m-%d %H:%M:%S%.f+00:00",
}


class DoesNotFitError(Exception):
    pass


@dataclass
class Column:
    name: str
    type: ColumnType
    scale: int = 0
    whole: int = 0
    as_text: bool = False

    def widen(self, text: pl.Series) -> None:
        """Make room for these values."""
        if self.type.kind == "decimal":
            self.scale = max(self.scale, self.type.scale or 0, _places(text))
            digits = text.str.extract(r"^-?0*([0-9]*)").str.len_bytes()
            self.whole = max(self.whole, _most(digits))
            self.as_text |= self.whole + self.scale > DIGITS
        try:
            self.typed(text)
        except DoesNotFitError:
            self.as_text = True

    def typed(self, text: pl.Series) -> pl.Series:
        values = text if self.as_text else self._convert(text)
        if values.null_count() > text.null_count():
            raise DoesNotFitError
        return values.alias(self.name)

    def _convert(self, text: pl.Series) -> pl.Series:
        type = self.type
        match type.kind:
            case "boolean":
                true = text == "true"
                if not (true | (text == "false")).all():
                    raise DoesNotFitError
                return true
            case "integer":
                sizes = {16: pl.Int16, 32: pl.Int32}
                size = pl.UInt64 if type.unsigned else sizes.get(type.bits, pl.Int64)
                return text.cast(size, strict=False)
            case "decimal":
                if _places(text) > self.scale:  # The cast would round.
                    raise DoesNotFitError
                declared = (type.whole_digits or DIGITS) + self.scale
                digits = min(DIGITS, max(declared, self.whole + self.scale))
                return text.cast(pl.Decimal(digits, self.scale), strict=False)
            case "float":
                return text.cast(pl.Float32 if type.bits == 32 else pl.Float64, strict=False)
            case "date":
                if not (text.str.len_bytes() == len("2026-03-04")).all():
                    raise DoesNotFitError
                return text.str.to_date("%Y-%m-%d", strict=False)
            case "time" | "timestamp" | "timestamptz":
                if text.str.contains(r"\.[0-9]{7}|:60|^[0-9]{1,3}-").any():
                    raise DoesNotFitError
                if type.kind == "time":
                    return text.str.to_time(FORMATS["time"], strict=False)
                datetimes = text.str.to_datetime(FORMATS[type.kind], time_unit="us", strict=False)
                return datetimes.dt.replace_time_zone("UTC" if type.kind == "timestamptz" else None)
            case "binary":
                return text.str.decode("hex", strict=False)
        return text


def _most(numbers: pl.Series) -> int:
    most = numbers.max()
    return most if isinstance(most, int) else 0


def _places(text: pl.Series) -> int:
    return _most(text.str.len_bytes() - text.str.find(".", literal=True) - 1)


def write(rows: RowSource, stream: BinaryIO, export: Export) -> list[str]:
    columns = [Column(name, type) for name, type in rows.types.items()]
    while True:
        with tempfile.TemporaryFile() as aside:
            try:
                _attempt(columns, rows.frames(), aside)
            except DoesNotFitError:
                for frame in rows.frames():
                    _widen(columns, frame)
                continue
            aside.seek(0)
            shutil.copyfileobj(aside, stream, 1 << 20)
        return [
            f"{column.name} is written as text: no Parquet {column.type.kind} holds all its values."
            for column in columns
            if column.as_text
        ]


def _widen(columns: list[Column], frame: pl.DataFrame) -> None:
    for column, text in zip(columns, frame, strict=True):
        column.widen(text)


def _attempt(columns: list[Column], frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    def typed(frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(
            [column.typed(text) for column, text in zip(columns, frame, strict=True)]
        )

    first = next(frames, pl.DataFrame(schema=[(column.name, pl.String) for column in columns]))
    _widen(columns, first)
    start, errors = typed(first), []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        try:
            yield from chain([start], map(typed, frames))
        except BaseException as error:  # polars would turn it into one of its own.
            errors.append(error)

    group = first.height * GROUP_BYTES // (int(first.estimated_size()) + 1)
    register_io_source(source, schema=start.schema).sink_parquet(
        file, compression="snappy", row_group_size=max(1, min(GROUP_ROWS, group))
    )
    if errors:
        raise errors[0]
