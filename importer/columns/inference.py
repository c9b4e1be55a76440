"""Settle each column's name, type and form, once, from every row of the source."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl
from msgspec.structs import replace

from importer.columns import datetimes
from importer.columns.cells import Cells
from importer.columns.column import Column, Use
from importer.columns.names import assign, match, new_names
from importer.columns.numbers import INTEGER
from importer.columns.stats import ColumnStats, InferredType
from importer.columns.types import parse_type
from importer.errors import InputError, UsageError, nearest
from importer.formats import Batch, Layout
from importer.formats.header import fold
from importer.formats.source import check_options
from importer.schema import ColumnType, TableColumn
from importer.settings.reading import ReadOptions


class TypeInference:
    def __init__(
        self,
        layout: Layout,
        reading: ReadOptions,
        table: Sequence[TableColumn] | None,
        *,
        leave_out: Collection[str] = (),
        uses: Mapping[str, Use] | None = None,
    ) -> None:
        """`table` is None for a new table. Its columns in `leave_out` are not loaded.

        `uses` has the columns that expressions read and that the table gives no type.
        """
        _check_date_options(reading)
        check_options(layout, reading)
        self._reading, self._new_table, uses = reading, table is None, uses or {}
        json = all(part.traits.json for part in layout.parts)
        self._layout, self._nulls = layout, reading.null
        self._notes: list[str] = []
        self._asked: dict[int, list[str]] = {}
        self._columns: list[tuple[Column, ColumnStats]] = []
        headers = _renamed(layout.header, reading.rename)
        existing = {column.name: column for column in table or ()}
        matched = assign(headers, list(existing))
        names = [old or new for old, new in zip(matched, new_names(headers), strict=True)]
        given = _given_types(reading.type, names, headers, layout.header)
        unknown = []
        if any(part.trailing for part in layout.parts):
            _check_not_glued(headers, matched, existing)
        for position, (field, name) in enumerate(zip(layout.fields, names, strict=True)):
            old = existing.get(matched[position] or "")
            clash = old is None and name in existing
            use = uses.get(name)
            if old and (name in leave_out or old.computed):
                self._notes.append(f"Left out {field.header!r}: the file does not fill {name}.")
            elif old is None and table is not None and (clash or not (reading.evolve or use)):
                unknown.append(repr(field.header or name))
            else:
                named, old = given.get(position), None if use else old
                type = old.type if old else named
                if old and named and reading.evolve and named.kind == "text" != old.type.kind:
                    type = named
                stats = ColumnStats(
                    field, reading, type, new=old is None, named=bool(named), json=json, use=use
                )
                base = old.type if old else ColumnType("text")
                column = Column(name, field.header, position, base, new=old is None)
                self._columns.append((column, stats))
        if unknown:
            self._notes.append(
                f"Left out {', '.join(unknown)}, which the table lacks; --evolve adds columns, "
                "and --rename maps one."
            )
        self.names = tuple(column.name for column, _ in self._columns)

    def add(self, batch: Batch) -> None:
        """Gather statistics from the rows that are not rejected for their shape."""
        sound = None
        if batch.shape_errors is not None and not batch.shape_errors["reason"].is_null().all():
            sound = batch.shape_errors["reason"].is_null()
        lines = batch.lines if sound is None else batch.lines.filter(sound)
        busy = [
            (column.position, Cells.of(batch, column.position, self._nulls), stats)
            for column, stats in self._columns
            if not stats.idle
        ]
        Cells.prematch(
            [(cells, self._asked.get(position, [INTEGER])) for position, cells, _ in busy]
        )
        for position, cells, stats in busy:
            stats.add(cells if sound is None else cells.filter(sound), lines)
            self._asked[position] = cells.asked

    def provisional(self, key: Sequence[str] = ()) -> tuple[Column, ...]:
        """The best reading of the rows so far."""
        return tuple(column for column, _ in self._inferred_columns(key))

    def settle(self, key: Sequence[str] = ()) -> tuple[tuple[Column, ...], list[str]]:
        """The final columns, and a note on each guess."""
        notes, results = list(self._notes), self._inferred_columns(key)
        for column, inferred in results:
            if inferred.unclear:
                raise InputError(f"Column {column.name}: {inferred.note}")
            if inferred.note:
                notes.append(f"Column {column.name} {inferred.note}")
        return tuple(column for column, _ in results), notes

    def _inferred_columns(self, key: Sequence[str]) -> list[tuple[Column, InferredType]]:
        headers = [column.header for column, _ in self._columns]
        keyed = {_find(name, self.names, headers) for name in key if self._new_table}
        shown = [e.numbers.shown for _, e in self._columns]
        commas, points = shown.count(","), shown.count(".")
        semicolons = any(part.dialect.delimiter == ";" for part in self._layout.parts)
        found: list[tuple[Column, InferredType]] = []
        for (column, stats), own in zip(self._columns, shown, strict=True):
            suspect = commas > (own == ",") or (semicolons and not points)
            inferred = stats.inferred(suspect, key=len(found) in keyed)
            widened = not column.new and inferred.type != column.type
            column = replace(column, type=inferred.type, form=inferred.form, widened=widened)
            if column.type.kind == "text" and stats.use:
                column = self._for_expressions(column, stats, suspect)
            found.append((column, inferred))
        return found

    def _for_expressions(self, column: Column, stats: ColumnStats, suspect: bool) -> Column:
        """A text column, with what an expression must know to compare it or to cast it."""
        reading, (content, doubt) = self._reading, stats.content(suspect)
        commas = suspect or stats.numbers.shown == ","
        form = replace(
            column.form,
            mark=reading.decimal or ("," if commas else "."),
            date_format=reading.date_format,
            zone=reading.timezone,
        )
        return replace(column, form=form, content=content, doubt=doubt)


def _check_date_options(reading: ReadOptions) -> None:
    try:
        if reading.timezone:
            pl.Series([0], dtype=pl.Datetime).dt.replace_time_zone(reading.timezone)
    except pl.exceptions.PolarsError:
        raise UsageError(
            f"--timezone does not know {reading.timezone!r}. It takes a name such as Europe/Paris."
        ) from None
    if reading.date_format is not None and not datetimes.is_format(reading.date_format):
        raise UsageError(
            f"--date-format needs a year, a month and a day, as in %d/%m/%Y, "
            f"not {reading.date_format!r}."
        )


def _check_not_glued(
    headers: Sequence[str], matched: Sequence[str | None], table: Collection[str]
) -> None:
    """Rows that seem to end in a separator may have an empty last column, under a short header."""
    absent = {fold(name): name for name in table if name not in matched and fold(name)}
    for header in (header for header, name in zip(headers, matched, strict=True) if not name):
        for start, first in absent.items():
            if fold(header).startswith(start) and (
                second := absent.get(fold(header)[len(start) :])
            ):
                raise InputError(
                    f"The header lacks a separator: {header!r} runs {first} and {second} together,"
                    " so values would go into the wrong columns. Correct the header."
                )


def _renamed(header: Sequence[str], renames: dict[str, str]) -> list[str]:
    names, made = list(header), new_names(header)
    moved = set()
    for old, new in renames.items():
        if (position := _find(old, header, made)) is not None:
            names[position] = new
            moved.add(position)
        elif match(new, header) is None:
            raise UsageError(f"--rename: the file has no column {old!r}.{nearest(old, header)}")
    for position in moved:
        if match(names[position], (name for n, name in enumerate(names) if n != position)):
            raise InputError(
                f"--rename gives two columns the name {names[position]!r}. Rename the other too."
            )
    return names


def _find(wanted: str, *spellings: Sequence[str]) -> int | None:
    """The position of a column that goes by several names."""
    for names in spellings:
        if wanted in names:
            return names.index(wanted)
    for names in spellings:
        if (name := match(wanted, names)) is not None:
            return names.index(name)
    return None


def _given_types(types: dict[str, str], *spellings: Sequence[str]) -> dict[int, ColumnType]:
    given = {}
    for name, spelling in types.items():
        if (position := _find(name, *spellings)) is None:
            raise UsageError(
                f"--type: the file has no column {name!r}.{nearest(name, spellings[0])}"
            )
        given[position] = parse_type(spelling)
    return given
