"""Drive the reading layer as the planner and the chunks do."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import polars as pl

from importer import columns, formats, storage
from importer.schema import ColumnType, TableColumn
from importer.settings.options import Options


@dataclass
class Loaded:
    layout: formats.Layout
    columns: tuple[columns.Column, ...]
    notes: str
    rows: list[tuple] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    rejected: dict[int, str] = field(default_factory=dict)
    short: list[tuple[int, str]] = field(default_factory=list)
    rejects: list[pl.DataFrame] = field(default_factory=list)
    chunks: int = 0

    @property
    def names(self):
        return [column.name for column in self.columns]

    @property
    def kinds(self):
        return [column.type.kind for column in self.columns]


def table(**types):
    return [
        TableColumn(name, ColumnType(type) if isinstance(type, str) else type)
        for name, type in types.items()
    ]


def stored(value, type):
    """A value as it comes back from the ledger."""
    return msgspec.json.decode(msgspec.json.encode(value), type=type)


def load(source: Path, *, into=None, key=(), chunk_rows=100_000, **options) -> Loaded:
    """Scan and settle, then read each chunk again and check that both passes agree."""
    reading, spool = Options(**options), storage.Spool(str(source.parent / ".spool"), 30)
    layout = stored(formats.prepare(storage.find(str(source), 30), reading, spool), formats.Layout)
    inference, scanned = columns.TypeInference(layout, reading, into), []
    for spans, batch in formats.scan(layout, chunk_rows):
        assert 0 < len(batch) <= chunk_rows
        inference.add(batch)
        columns.convert(batch, inference.provisional(), key)
        scanned.append((stored(spans, tuple[formats.Span, ...]), batch))
    settled, notes = inference.settle()
    settled = stored(settled, tuple[columns.Column, ...])
    loaded = Loaded(layout, settled, " ".join([*layout.notes, *notes]), chunks=len(scanned))
    for spans, planned in scanned:
        batch = formats.read(layout, spans)
        assert batch.cells.equals(planned.cells)
        assert batch.lines.equals(planned.lines)
        assert batch.all_shape_errors().equals(planned.all_shape_errors())
        some = pl.int_range(len(batch) // 2, len(batch), 3, dtype=pl.UInt32, eager=True)
        few, same = formats.read(layout, spans, some), planned.take(some)
        assert (few.cells.rows(), *few.lines, *few.parts) == (
            same.cells.rows(),
            *same.lines,
            *same.parts,
        )
        assert few.all_shape_errors().equals(same.all_shape_errors())
        first = columns.convert(planned, settled, key)
        done = columns.convert(batch, settled, key, clean=first.clean)
        assert done.values.equals(first.values)
        assert done.errors.equals(first.errors)
        bad = dict(done.errors.select("row", "reason").rows())
        for row, values in enumerate(done.values.rows()):
            if row in bad:
                loaded.rejected[batch.lines[row]] = bad[row]
            else:
                loaded.rows.append(values)
                loaded.lines.append(batch.lines[row])
        loaded.short += [(batch.lines[row], name) for row, name in done.short.rows()]
        if bad:
            rows = done.errors["row"]
            own = done.errors.select(_line=batch.lines[rows], _column="column", _reason="reason")
            loaded.rejects.append(own.hstack(formats.rejected_cells(batch.take(rows))))
    return loaded


def load_text(folder: Path, content: str | bytes, name="data.csv", **options) -> Loaded:
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load(folder / name, **options)
