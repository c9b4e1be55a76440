"""A batch's rows while the rules work on them: their values so far, and all their errors."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl

from importer.columns import Column, canonical, convert
from importer.columns.cells import Cells, keep
from importer.columns.values import read
from importer.formats import Batch
from importer.load.spec import Derived, Rewrite
from importer.load.transform.expressions import computed_column, evaluate_stored
from importer.load.transform.expressions.typecheck import operand_kind
from importer.load.transform.rewriting import rewritten
from importer.schema import ColumnType, Kind, TableColumn

RESULT = " exactly; the result is "
"""What stands before a computed value in a reason, as no cell shows that value."""


def errors_at(bad: pl.Series, column: str | None, reason: str | pl.Series) -> pl.DataFrame:
    return pl.DataFrame({"row": bad.arg_true()}).with_columns(
        column=pl.lit(column, pl.String),
        reason=pl.lit(reason) if isinstance(reason, str) else reason.filter(bad),
        broken=False,
    )


def _as_written(batch: Batch, values: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """What text functions see: the file's own spelling of each value that is not NULL."""
    return values.with_columns(
        keep(
            read(Cells(batch.cells.to_series(one.position)), ColumnType("text"), one.form),
            values[one.name].is_not_null(),
        ).alias(one.name)
        for one in columns
        if operand_kind(one.type) != "text"
    )


@dataclass
class WorkingRows:
    values: pl.DataFrame
    written: pl.DataFrame
    columns: dict[str, Column]
    errors: pl.DataFrame
    """As a `Typed` has them, but a row may have several."""
    malformed: pl.Series
    """Whether each row's record is bad as a whole."""
    short: pl.DataFrame
    clean: tuple[str, ...]

    @classmethod
    def of(
        cls,
        batch: Batch,
        columns: Sequence[Column],
        rewrites: Sequence[Rewrite],
        key: Sequence[str] = (),
        clean: Collection[str] = (),
        *,
        for_expressions: bool = True,
    ) -> Self:
        cells = rewritten(batch, rewrites)
        read = convert(cells.batch, columns, key, clean=clean, all_errors=True)
        written = _as_written(cells.batch, read.values, columns) if for_expressions else read.values
        malformed = batch.all_shape_errors()["reason"].is_not_null()
        refused = [errors_at(bad & ~malformed, name, why) for bad, name, why in cells.refusals]
        errors = pl.concat([*refused, read.errors])
        by_name = {column.name: column for column in columns}
        return cls(read.values, written, by_name, errors, malformed, read.short, read.clean)

    def reject(self, bad: pl.Series, column: str | None, reason: str | pl.Series) -> None:
        if bad.any():
            self.errors = pl.concat([self.errors, errors_at(bad, column, reason)])

    def errors_in(self, names: Collection[str]) -> pl.DataFrame:
        """The errors of these columns, and those of the malformed records."""
        malformed = self.malformed.gather(self.errors["row"])
        return self.errors.filter(self.errors["column"].is_in(list(names)) | malformed)

    def marked(self, errors: pl.DataFrame) -> pl.Series:
        """Whether each row has one of these errors."""
        return pl.repeat(False, len(self.malformed), eager=True).scatter(errors["row"], True)

    def excuse(self, rows: pl.Series, but: pl.DataFrame) -> None:
        """Forget the errors of the marked rows, `but` for these, which also come first."""
        self.errors = pl.concat([but, self.errors.filter(~rows.gather(self.errors["row"]))])

    def evaluate(self, sql: str, wanted: Kind | None = None) -> pl.DataFrame:
        return evaluate_stored(sql, self.values, self.written, self.columns, wanted)

    def compute(self, one: Derived, column: TableColumn | None = None) -> None:
        assert one.expr
        self.store(one, self.evaluate(one.expr, operand_kind(one.type)), column)

    def store(self, one: Derived, made: pl.DataFrame, column: TableColumn | None) -> None:
        """Take each row's `value` for a derived column, or reject it with its `reason`."""
        self.reject(made["reason"].is_not_null(), one.name, made["reason"])
        values = canonical(made["value"], column.type if column else one.type).alias(one.name)
        invalid = values.is_null() & made["value"].is_not_null()
        if invalid.any():
            start = f"does not fit {column.declared if column else one.type.kind}{RESULT}"
            self.reject(invalid, one.name, start + made["value"].cast(pl.String).str.head(80))
        self.values = self.values.with_columns(values)
        self.written = self.written.with_columns(values)
        self.columns = self.columns | {
            one.name: computed_column(one.name, one.type, self.columns.values())
        }
