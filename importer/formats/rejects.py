"""The rejects file: safe to open in a spreadsheet, and fit to load again once it is corrected."""

import codecs
import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO, Protocol

import polars as pl

from importer.formats.batch import Batch
from importer.formats.layout import Field, Layout

OWN_COLUMNS = ("_line", "_column", "_reason")
START = re.compile(rb'(\xef\xbb\xbf)?"?_line"?[,;\t]"?_column"?[,;\t]"?_reason\b')

# A spreadsheet pads a short row with empty cells, which would erase stored values. This survives.
_MISSING = "(missing)"
# A last heading that names the run, and says how the source wrote numbers and dates, which a few
# rows cannot show. It is text, so a spreadsheet saves it as it is.
_HINTS = "_read_as"
_RISKY = r"'*(?:\s*[=+\-@＝＋－＠]|[\t\r]|\(missing\)$)"
_HARMLESS = r"^-[0-9][0-9.,]*$"


def rejected_cells(rows: Batch) -> pl.DataFrame:
    """Each row's cells as the rejects file shows them, then its surplus cells as one CSV text."""
    cells, shape_errors = rows.cells.select(_guard(pl.all())), rows.all_shape_errors()
    lacked = shape_errors["missing"]
    return cells.with_columns(
        *(
            pl.when(lacked.list.contains(n)).then(pl.lit(_MISSING)).otherwise(str(n)).alias(str(n))
            for n in lacked.explode().drop_nulls().unique()
        ),
        _surplus=shape_errors["surplus"].list.eval(_quote(_guard(pl.element()))).list.join(","),
    )


class Hinted(Protocol):
    """A loaded column, with how the source wrote it."""

    @property
    def position(self) -> int: ...
    @property
    def hint(self) -> str: ...


def write_rejects(
    stream: BinaryIO,
    layout: Layout,
    frames: Iterable[pl.DataFrame],
    columns: Iterable[Hinted],
    run_id: str | None = None,
    decimal: str | None = None,
) -> None:
    """Write the file from frames of `_line`, `_column`, `_reason` and `rejected_cells`."""
    names = [*OWN_COLUMNS, *(name or f"column_{n + 1}" for n, name in enumerate(layout.header))]
    # The run's decimal comma did not apply to typed numbers, but it will once they are text.
    typed = [n for n, f in enumerate(layout.fields) if f.type and f.numeric and decimal == ","]
    hints = {column.position: column.hint for column in columns} | dict.fromkeys(typed, "comma")
    said = [f"run={run_id}"] if run_id else []
    said += [f"{position + 1}={hint}" for position, hint in hints.items() if hint]
    if said:
        names.append(" ".join([_HINTS, *said]))
    heading = pl.select(_quote(_guard(pl.lit(pl.Series(names)))).str.join(",")).item()
    stream.write(codecs.BOM_UTF8 + heading.encode() + b"\n")  # The mark tells Excel it is UTF-8.
    for frame in frames:
        own = [_quote(_guard(pl.col(name).cast(pl.String))) for name in OWN_COLUMNS]
        *cells, surplus = frame.columns[len(OWN_COLUMNS) :]
        frame = frame.with_columns(pl.col(cells[n]).str.replace(r"\.", ",") for n in typed)
        row = [*own, *(_quote(pl.col(name)) for name in cells), pl.col(surplus)]
        lines = pl.concat_str(row, separator=",", ignore_nulls=True) + "\n"
        stream.write(frame.select(lines.str.join("").cast(pl.Binary)).item())


def _guard(cell: pl.Expr) -> pl.Expr:
    risky = cell.str.contains(f"^{_RISKY}") & ~cell.str.contains(_HARMLESS)
    return pl.when(risky).then(cell.str.replace("^", "'")).otherwise(cell)


def _quote(cell: pl.Expr) -> pl.Expr:
    quoted = '"' + cell.str.replace_all('"', '""', literal=True) + '"'
    needed = cell.str.contains(r'[",;\t\r\n]|^ | $|^$')
    return pl.when(needed).then(quoted).otherwise(cell).fill_null("")


def is_header(names: Sequence[str | None]) -> bool:
    return tuple(names[: len(OWN_COLUMNS)]) == OWN_COLUMNS and any(names[len(OWN_COLUMNS) :])


def named_run(head: bytes) -> str | None:
    """The run that a rejects file's first bytes name, or "". None for any other file."""
    found = re.search(rf"{_HINTS} run=(\w+)".encode(), head)
    if found and all(name.encode() in head[: found.start()] for name in OWN_COLUMNS):
        return found[1].decode()
    return "" if START.match(head) else None


def read_header(names: Sequence[str]) -> tuple[Field, ...]:
    names, hints = names[len(OWN_COLUMNS) :], {}
    if names[-1].partition(" ")[0] == _HINTS:
        names, hints = names[:-1], dict(re.findall(r"(\d+)=(\S+)", names[-1]))
    return tuple(
        Field(re.sub(f"^'({_RISKY})", r"\1", name), hint=hints.get(str(n + 1), ""))
        for n, name in enumerate(names)
    )


def unguard(batch: Batch) -> Batch:
    """Rows of a rejects file, without what `rejected_cells` added."""
    shape_errors, cell = batch.shape_errors, pl.all()
    marks = [pl.when(pl.nth(n) == _MISSING).then(n) for n in range(batch.cells.width)]
    marked = batch.cells.select(pl.concat_list(marks).list.drop_nulls()).to_series()
    if marked.list.len().sum():
        lacked = pl.concat_list(pl.col("missing").fill_null([]), marked.cast(pl.List(pl.Int32)))
        shape_errors = batch.all_shape_errors().with_columns(
            missing=pl.when(lacked.list.len() > 0).then(lacked)
        )
    cells = batch.cells.select(
        pl.when(cell != _MISSING).then(cell.str.replace(f"^'({_RISKY})", "${1}"))
    )
    return Batch(cells, batch.lines, batch.parts, shape_errors)
