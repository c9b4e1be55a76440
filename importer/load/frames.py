"""The metadata columns that travel with each row, and how frames are kept in the ledger."""

import io
from collections.abc import Mapping, Sequence

import polars as pl

from importer.columns import comparable
from importer.destinations.rows import ADDRESS
from importer.model import RowCounts
from importer.schema import Table

AT = "\0at"
"""A row's place in the source: its chunk's number times 2**32, plus its index in that chunk."""
EXISTS = "\0exists"
"""Whether the planner found the row's key in the table. Null marks a row that is bad in itself."""
STORED = "\0stored"
"""The row hash of the table's row with the same key, when the plan was made."""
EARLIER = "\0earlier"
"""The AT of the rows that this one supersedes, in line order."""
GROUP, RANK, MORE = "\0group", "\0rank", "\0more"
"""For a repeated key in an ordered run: the AT of its first row, how many of its rows come before
this one, and whether any come after."""
FINAL = "\0final"
"""The row's rejection has nothing to do with the deletes, so it gets no retry."""
UNCHANGED = "\0unchanged"
"""The row's key has been counted as unchanged, which a retry of the row may prove wrong."""
EVER_DELETED = "\0ever deleted"
"""Some row of this repeated key meets `delete_when`. Only a run that keeps versions notes it."""
LINE, PART = "\0line", "\0part"
LACKS = "\0lacks"
"""The columns that a short row had no cell for."""
ACTION, COLUMN, REASON = "\0action", "\0column", "\0reason"
DELETING = "\0deleting"
"""The row meets `delete_when`."""
FOLDED = "\0folded"
"""A frame that has this column has been through the rules that look at the stored row."""
SEVERAL = "\0several"
"""The row's key stands more than once in the frame."""

WORK = {
    AT: pl.Int64(),
    EXISTS: pl.Boolean(),
    ADDRESS: pl.Int64(),
    STORED: pl.UInt64(),
    EARLIER: pl.List(pl.Int64),
    GROUP: pl.Int64(),
    RANK: pl.UInt32(),
    MORE: pl.Boolean(),
    FINAL: pl.Boolean(),
    UNCHANGED: pl.Boolean(),
    EVER_DELETED: pl.Boolean(),
}
"""What the plan knows of a row. Every work list has all of these, and so has a row that is read."""
ORIGIN = {LINE: pl.Int64(), PART: pl.UInt32(), LACKS: pl.List(pl.String)}
"""What reading adds, with DELETING. Classifying adds ACTION, COLUMN, REASON, SEVERAL, INSIDE and
`old`."""
ERRORS = pl.Schema({AT: pl.Int64, COLUMN: pl.String, REASON: pl.String})
"""A list of rejected rows."""

CHUNK = 1 << 32
LONG_ROW = 16 << 20
WRITES = {"insert": "inserted", "update": "updated", "delete": "deleted"}
"""The count of each action that writes. Any other action is named as its count."""
Action = pl.Enum([*WRITES, *RowCounts.__struct_fields__])
WRITTEN = pl.col(ACTION).is_in(list(WRITES))
REJECTED = pl.col(ACTION) == "rejected"


def old(name: str) -> str:
    """The column that holds what the table had."""
    return f"\0old {name}"


def made(name: str) -> str:
    """In an undo's record: `=` and the value that the database put in its place, or empty for NULL.

    Null where the database left the column as the undo meant it.
    """
    return f"\0made {name}"


def differs(table: Table, name: str) -> pl.Expr:
    type = table.column(name).type
    return comparable(name, type).ne_missing(comparable(old(name), type))


def differing(table: Table, frame: pl.DataFrame, names: Sequence[str]) -> dict[str, int]:
    """The columns in which rows differ from their old values, and how many do."""
    if frame.is_empty() or not names:
        return {}
    counts = frame.select(differs(table, name).sum() for name in names)
    return {name: count for name, count in zip(names, counts.row(0), strict=True) if count}


def any_differs(table: Table, names: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(pl.lit(False), *(differs(table, name) for name in names))


def action(name: str) -> pl.Expr:
    return pl.lit(name, Action)


def counted(*actions: tuple[str, int]) -> RowCounts:
    """The counts for so many rows of each action."""
    return sum((RowCounts(**{WRITES.get(name, name): n}) for name, n in actions), RowCounts())


def places(number: int, rows: int) -> pl.Series:
    return pl.int_range(number * CHUNK, number * CHUNK + rows, eager=True).alias(AT)


def has_repeats(frame: pl.DataFrame) -> bool:
    return frame[GROUP].count() > 0


def conform(frame: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """The frame, with nulls for the declared columns that it lacks."""
    return frame.with_columns(pl.lit(None, t).alias(n) for n, t in schema.items() if n not in frame)


def as_work(frame: pl.DataFrame) -> pl.DataFrame:
    """A work list in its declared shape. A stored one has only the columns that its run needs."""
    work = conform(frame, WORK).select(list(WORK))
    return work.with_columns(pl.col(RANK).fill_null(0), pl.col(MORE, FINAL).fill_null(False))


def pack(frame: pl.DataFrame) -> bytes:
    data = io.BytesIO()
    if frame.height and frame.estimated_size() > LONG_ROW * frame.height:
        _write_long_rows(frame, data)
    else:
        frame.write_parquet(data, compression="zstd", compression_level=1, statistics=False)
    return data.getvalue()


def _write_long_rows(frame: pl.DataFrame, data: io.BytesIO) -> None:
    """polars holds several copies of every column at once. pyarrow is leaner, but slow to load."""
    import pyarrow
    import pyarrow.parquet

    # A name that starts with NUL would not pass through Arrow's C interface.
    table = pyarrow.table({column.name: column.alias("").to_arrow() for column in frame})
    pyarrow.parquet.write_table(
        table,
        data,
        compression="zstd",
        compression_level=1,
        use_dictionary=False,
        write_statistics=False,
    )
    pyarrow.default_memory_pool().release_unused()


def pieces(frame: pl.DataFrame, most: int | None) -> list[tuple[pl.DataFrame, bytes]]:
    """The frame, packed in parts of at most so many bytes."""
    data, half = pack(frame), frame.height // 2
    if most is None or len(data) + 4 * frame.height <= most or not half:
        return [(frame, data)]
    return pieces(frame[:half], most) + pieces(frame[half:], most)


def unpack(data: bytes) -> pl.DataFrame:
    return pl.read_parquet(io.BytesIO(data))  # A text in its place would be taken for a path.
