"""A pipeline's `transform`: calling the user's function, and holding it to its contract."""

import logging
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import replace

from importer import formats
from importer.columns import canonical
from importer.columns.names import new_names
from importer.errors import TransformError, UsageError, describe
from importer.formats import Batch, Layout
from importer.formats.layout import Field
from importer.runner import user_code
from importer.schema import ColumnType, Kind
from importer.settings.options import Options

REJECT = "_reject"
SAMPLE_ROWS = 1000
_NUMBERS = ("integer", "decimal", "float")
_KINDS: dict[object, Kind] = {
    pl.String: "text",
    pl.Null: "text",
    pl.Categorical: "text",
    pl.Enum: "text",
    pl.Boolean: "boolean",
    pl.Decimal: "decimal",
    pl.Date: "date",
    pl.Time: "time",
    pl.Datetime: "timestamp",
}
log = logging.getLogger("importer")


@dataclass(frozen=True, eq=False, kw_only=True)
class Transformed(Batch):
    """The file's own cells, which a rejects file keeps, with what the function made of them."""

    output: pl.DataFrame
    """Cells by position: the file's columns, and then those that were added."""
    reasons: pl.Series
    changed: frozenset[int]
    digest: int = 0
    """Stands for the result on the rows that the function was given."""

    def take(self, indices: pl.Series | None) -> "Transformed":
        if indices is None:
            return self
        own = super().take(indices)
        output, reasons = self.output[indices], self.reasons[indices]
        parts = own.cells, own.lines, own.parts, own.shape_errors
        return Transformed(*parts, output=output, reasons=reasons, changed=self.changed)


def _kind(dtype: pl.DataType) -> Kind | None:
    if dtype.is_integer() or dtype.is_float():
        return "integer" if dtype.is_integer() else "float"
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return "timestamptz"
    return _KINDS.get(dtype.base_type())


def _text(values: pl.Series) -> pl.Series:
    if values.dtype == pl.Time:  # A cast would drop the fraction.
        return values.dt.to_string("%H:%M:%S%.f")
    return values.cast(pl.String)


def _typed_field(header: str, kind: Kind) -> Field:
    return Field(header, ColumnType(kind), numeric=kind in _NUMBERS)


@dataclass
class Transform:
    options: Options
    """Those of a run whose signature is valid, as they name code to run."""
    layout: Layout
    _kinds: dict[str, Kind] = field(default_factory=dict)
    """The columns of the first result, which each later one must have."""

    def __post_init__(self) -> None:
        self.names = new_names(self.layout.header)

    def error(self, problem: str) -> TransformError:
        return TransformError(f"The transform {self.options.transform} {problem}")

    def _call(self, given: pl.DataFrame) -> object:
        reference, folder = self.options.transform or "", self.options.transform_folder
        found = False
        try:
            with user_code.imported(reference, folder) as function:
                found = True
                return function(given.clone())
        except (Exception, SystemExit, pl.exceptions.PanicException) as error:
            cause = f"{type(error).__name__}: {error}"
            if not found and isinstance(error, ModuleNotFoundError | AttributeError):
                problem = f"transform: cannot import {reference} from {folder}: {cause}"
                raise UsageError(problem) from error
            failure = self.error(f"raised {cause}")
            log.error("%s", describe(failure), exc_info=error)
            raise failure from error

    def _result(self, given: pl.DataFrame) -> pl.DataFrame:
        """Its columns as text, and last REJECT, which is null where a row passes."""
        made = self._call(given)
        if not isinstance(made, pl.DataFrame):
            raise self.error(f"returned {type(made).__name__}, and must return a polars DataFrame.")
        if made.height != given.height:
            raise self.error(
                f"was given {given.height:,} rows and returned {made.height:,}. Leave rows out with"
                f" `where`, or reject them with text in a {REJECT} column."
            )
        reasons = made.get_column(REJECT, default=pl.repeat(None, made.height, eager=True))
        if _kind(reasons.dtype) != "text":
            raise self.error(f"gave {REJECT} as {reasons.dtype}. It takes a reason, or null.")
        made, kinds = made.drop(REJECT, strict=False), {}
        for name, dtype in made.schema.items():
            if not (kind := _kind(dtype)):
                raise self.error(f"gave {name} as {dtype}, which no cell holds. Make it text.")
            kinds[name] = kind
        self._kinds = self._kinds or kinds
        if list(kinds.items()) != list(self._kinds.items()):
            odd = sorted({name for name, _ in kinds.items() ^ self._kinds.items()}) or list(kinds)
            raise self.error(
                f"returns other columns or types for some rows than for others: {', '.join(odd)}."
            )
        return pl.DataFrame([*map(_text, made), _text(reasons).replace("", None).alias(REJECT)])

    def _check_rowwise(self, given: pl.DataFrame, made: pl.DataFrame, lines: pl.Series) -> None:
        """Ask again about some of the rows, in other company and another order."""
        for rows in _samples(given.height):
            again = self._result(given[rows])
            for first, second in zip(made[rows], again, strict=True):
                if len(differing := first.ne_missing(second).arg_true()):
                    at = differing[0]
                    raise self.error(
                        f"gave {first.name} on line {lines[rows[at]]} as {first[at]!r:.60}, and"
                        f" then as {second[at]!r:.60}. It is called more than once, on parts of"
                        " the file, so a row's result must depend on that row alone: not on other"
                        " rows, their order, the time or chance."
                    )

    def _given(self, batch: Batch) -> tuple[pl.DataFrame, pl.Series]:
        """A malformed record is withheld, as its cells may be out of place."""
        sound = batch.all_shape_errors()["reason"].is_null()
        named = batch.cells.rename(dict(zip(batch.cells.columns, self.names, strict=True)))
        return named.filter(sound), sound

    def apply(self, batch: Batch, *, check: bool = False) -> Transformed:
        given, sound = self._given(batch)
        made = self._result(given)
        if check:
            self._check_rowwise(given, made, batch.lines.filter(sound))
        # Given no row, the function shows no column to be one that it leaves alone.
        kept = self.names if given.height else ()
        changed = [c for c in made if c.name not in kept or not c.equals(given[c.name])]
        digest = zlib.crc32(repr(self._kinds).encode())
        for column in changed:
            text = column.name + column.fill_null("\0").str.join("\x1f")
            digest = zlib.crc32(text.cast(pl.Binary)[0], digest)
        new = pl.DataFrame(changed)
        if not sound.all():
            places = pl.select(pl.when(sound).then(sound.cum_sum().clip(1) - 1)).to_series()
            new = new.select(pl.all().gather(places)) if new.height else new.clear(len(batch))
        order = [*self.names, *self._added]
        positions = {name: order.index(name) for name in new.columns if name != REJECT}
        output = batch.cells.with_columns(new[name].alias(str(n)) for name, n in positions.items())
        parts = batch.cells, batch.lines, batch.parts, batch.shape_errors
        return Transformed(
            *parts,
            output=output,
            reasons=new[REJECT],
            changed=frozenset(positions.values()),
            digest=digest,
        )

    @property
    def _added(self) -> list[str]:
        return [name for name in self._kinds if name not in self.names]

    def output_layout(self) -> tuple[Layout, set[int]]:
        """The source as the function leaves it, and the positions of the columns that it drops.

        It is tried on the file's first rows, however large the chunks are.
        """
        first = next(formats.scan(self.layout, SAMPLE_ROWS), None)
        if first:
            output = self.apply(first[1], check=True).output
        else:
            output = self._result(pl.DataFrame(schema=dict.fromkeys(self.names, pl.String)))
        fields = []
        for position, (name, one) in enumerate(zip(self.names, self.layout.fields, strict=True)):
            kind = self._kinds.get(name, "text")
            if kind != "text":
                one = _typed_field(one.header, kind)
            elif first and one.type:
                before, after = first[1].cells.to_series(position), output.to_series(position)
                rewritten = after.filter(after.ne_missing(before))
                if canonical(rewritten, one.type).count() < rewritten.count():
                    one = Field(one.header)  # It is no longer of the type that the file declares.
            fields.append(one)
        hints = dict(self.layout.fields[-1].later_hints)
        for name in self._added:
            kind, hint = self._kinds[name], hints.get(len(fields), "")
            fields.append(Field(name, hint=hint) if kind == "text" else _typed_field(name, kind))
        dropped = {n for n, name in enumerate(self.names) if name not in self._kinds}
        return replace(self.layout, fields=tuple(fields)), dropped

    def verify(self, batch: Transformed, planned: int, run_id: str) -> None:
        if batch.digest != planned:
            raise self.error(
                f"gave other values for lines {batch.lines[0]} to {batch.lines[-1]} than when the"
                " run was planned. It has been edited, differs between machines, or depends on"
                f" more than its rows. `importer undo {run_id}` takes back what was written; then"
                " run the file anew."
            )


def _samples(rows: int) -> Iterator[pl.Series]:
    step = max(2, rows // SAMPLE_ROWS)
    for last in range(max(rows - 2, 0), rows):
        yield pl.int_range(last, -1, -step, eager=True)
    if rows > 2:
        yield pl.Series([0])
