"""Reading and typing the rows of a work list."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from importer import formats
from importer.destinations.rows import TableRows
from importer.ledger.chunks import Chunk
from importer.ledger.stored import StoredCoordinates, decode
from importer.load.context import RunContext
from importer.load.frames import (
    AT,
    CHUNK,
    COLUMN,
    DELETING,
    ERRORS,
    EXISTS,
    LACKS,
    LINE,
    ORIGIN,
    PART,
    REASON,
    as_work,
    conform,
    places,
    unpack,
)
from importer.load.spec import Coordinates
from importer.load.transform import rekeying
from importer.load.transform.cast import typed
from importer.load.write.fold import with_fixed_defaults


def work_list(chunk: Chunk) -> pl.DataFrame:
    """The rows to write or to reject. A chunk that stores no list has only new keys."""
    if chunk.work:
        return as_work(unpack(chunk.work))
    rows = (
        0
        if chunk.state == "done"
        else decode(chunk.coordinates, StoredCoordinates, Coordinates).rows
    )
    return as_work(places(chunk.number, rows).to_frame().with_columns(pl.lit(False).alias(EXISTS)))


@dataclass
class SourceRows:
    batch: formats.Batch
    frame: pl.DataFrame
    """For each row of the batch: its typed values, and the WORK and ORIGIN columns."""
    errors: pl.DataFrame
    """The ERRORS of the rows that are bad in themselves."""
    skipped: pl.Series
    """Whether `where` leaves each row out."""

    def slice(self, start: int, stop: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The valid rows among these, and the errors of the others that `where` lets by."""
        frame = self.frame[start:stop]
        if self.skipped.any():
            frame = frame.filter(~self.skipped[start:stop])
        if self.errors.is_empty():
            return frame, self.errors
        errors = self.errors.filter(pl.col(AT).is_in(frame[AT].implode()))
        return frame.filter(~pl.col(AT).is_in(errors[AT].implode())), errors


@dataclass
class Reader:
    context: RunContext
    rows: TableRows
    locate: Callable[[int], str]
    """Gives the coordinates of a chunk."""

    def read(self, work: pl.DataFrame, where: str | None = None) -> SourceRows:
        """The rows of `work`, which lie in one chunk, in rising order."""
        plan, at = self.context.plan, work[AT]
        coordinates = decode(where or self.locate(at[0] // CHUNK), StoredCoordinates, Coordinates)
        wanted = (at % CHUNK).cast(pl.UInt32) if len(at) < coordinates.rows else None
        batch = self.context.read(coordinates, wanted)
        read = typed(batch, plan, self.rows, coordinates.clean)
        rekeying.as_stored(read, plan, self.rows)
        frame = read.values.hstack(
            [*read.wanted, *work, batch.lines.alias(LINE), batch.parts.alias(PART)]
        )
        frame = with_fixed_defaults(plan, frame).with_columns(read.deleting.alias(DELETING))
        if read.short.height:
            lacks = read.short.with_columns(at[read.short["row"]]).group_by(AT)
            named = lacks.agg(pl.col("column").alias(LACKS))
            frame = frame.join(named, on=AT, how="left", maintain_order="left")
        why = {COLUMN: read.errors["column"], REASON: read.errors["reason"]}
        errors = pl.DataFrame({AT: at[read.errors["row"]], **why}, ERRORS)
        return SourceRows(batch, conform(frame, ORIGIN), errors, read.skipped)
