"""What is known about a source before its rows are read, and where its chunks lie."""

from msgspec import Struct
from msgspec.structs import replace

from importer.errors import SourceChangedError
from importer.formats.protocol import Format
from importer.formats.registry import FORMATS
from importer.schema import ColumnType
from importer.storage import Pinned


class Dialect(Struct, frozen=True, omit_defaults=True):
    delimiter: str = ","
    quote: str = '"'
    escape: str = ""


class Field(Struct, frozen=True, omit_defaults=True):
    """One column of a source."""

    header: str
    type: ColumnType | None = None
    """Its type, where the format declares one."""
    numeric: bool = False
    """Some of its cells were numbers, not text, so their decimal mark is not in doubt."""
    hint: str = ""
    """The decimal mark or date order that a rejects file inherits from its source."""
    later_hints: tuple[tuple[int, str], ...] = ()
    """On the last field: the position and the `hint` of each column that a transform adds."""


class Part(Struct, frozen=True, omit_defaults=True):
    """One file of a source."""

    name: str
    file: Pinned
    """The file itself, or its seekable copy."""
    format: str
    width: int
    """The cells of a whole record."""
    order: tuple[int, ...]
    """The cell that holds each of the source's columns."""
    dialect: Dialect = Dialect()
    start: int = 0
    first_line: int = 1
    constants: tuple[str | None, ...] = ()
    """Cells that follow each Parquet row, from folders named `column=value`."""
    rows: int = 0
    """How many rows a Parquet file has."""
    trailing: int = 0
    """How many separators its first rows have after their last cell."""
    quotes_trusted: bool = False
    """A quoted cell is one cell, even where its lines look like rows."""

    @property
    def usual(self) -> int:
        """How many cells a record is expected to have, counting empty ones at the end."""
        return self.width + self.trailing

    @property
    def traits(self) -> Format:
        return FORMATS[self.format]

    @property
    def delimited(self) -> bool:
        """Whether `file` is delimited text, which can grow at its end."""
        return self.traits.copied or "delimiter" in self.traits.options


class Layout(Struct, frozen=True, omit_defaults=True):
    fields: tuple[Field, ...]
    parts: tuple[Part, ...]
    files: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    is_rejects_file: bool = False
    """The source is a rejects file."""
    pad_short_rows: bool = False

    @property
    def header(self) -> tuple[str, ...]:
        return tuple(field.header for field in self.fields)

    def with_timeout(self, seconds: float) -> "Layout":
        parts = (replace(part, file=part.file.with_timeout(seconds)) for part in self.parts)
        return replace(self, parts=tuple(parts))


class Span(Struct, frozen=True, omit_defaults=True):
    """Neighbouring rows of one part."""

    part: int
    first_row: int
    """How many of the part's rows come before it."""
    rows: int
    first_line: int
    start: int
    stop: int
    """The end of the range, in bytes or, for Parquet, in row groups."""
    checksum: int
    plain: bool = False
    """Each line is one regular record, so it needs no splitting."""
    footer_rows: int = 0
    """How many of its last rows are the file's closing total and notes."""
    odd: tuple[tuple[int, int, int], ...] = ()
    """Irregular records, which 0.1.0 allowed in a plain span. With any, it needs splitting."""
    counts: tuple[int, ...] = ()
    """The numbers of cells that its file's rows may have. Empty where any will do."""
    comments: tuple[int, ...] = ()
    """Which of its rows are comment lines."""
    second_table_rows: int = 0
    """How many of its last rows belong to a second table."""

    def verify(self, checksum: int, part: Part) -> None:
        if checksum != self.checksum:
            raise SourceChangedError(
                f"{part.name} changed during the run, at or after line {self.first_line}. "
                "Run it again once the file is complete."
            )
