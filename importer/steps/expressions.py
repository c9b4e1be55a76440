"""A pipeline's SQL expressions, evaluated by polars over canonical text, exactly."""

import re
from collections.abc import Mapping

import polars as pl

from importer.columns import comparable
from importer.errors import UsageError
from importer.schema import ColumnType

PLACES = 12
"""The decimal places of a number whose column sets none, and of every quotient."""
INEXACT = rf"\.\d{{{PLACES - 2},}}[1-9]"
ACROSS_ROWS = (
    r"(?i)\b(sum|avg|min|max|count|first|last|median|stddev\w*|variance|\w+_agg"
    r"|quantile\w*|over)\s*\("
)
MOMENT = "%Y-%m-%d %H:%M:%S%.f"


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def _typed(name: str, type: ColumnType, divides: bool) -> pl.Expr:
    """Whole numbers become decimals too, which neither wrap round nor divide as floats."""
    text = pl.col(name)
    match type.kind:
        case "integer" | "decimal":
            return text.cast(pl.Decimal(38, _places(type, divides)))
        case "float":
            return text.cast(pl.Float64)
        case "boolean":
            return text == "true"
        case "date":
            return text.str.to_date("%Y-%m-%d")
        case "timestamp":
            return text.str.to_datetime(MOMENT, time_unit="us")
        case "timestamptz":
            return text.str.to_datetime(MOMENT + "%:z", time_unit="us", time_zone="UTC")
    return text


def _places(type: ColumnType, divides: bool) -> int:
    own = (
        0
        if type.kind == "integer"
        else PLACES
        if type.scale is None or type.scale > 18
        else type.scale
    )
    return max(own, PLACES) if divides else own


class Expression:
    """`origin` names the setting, for messages."""

    def __init__(self, sql: str, origin: str) -> None:
        self.sql, self.origin = sql, origin
        try:
            self.expr = pl.sql_expr(sql)
        except pl.exceptions.PolarsError as error:
            raise UsageError(f"{origin}: {_cause(error)}.") from None
        if re.search(ACROSS_ROWS, self._code):
            raise UsageError(f"{origin}: an expression sees one row, so it cannot aggregate.")
        self.names = list(dict.fromkeys(self.expr.meta.root_names()))
        self.divides = "/" in self._code

    @property
    def _code(self) -> str:
        return re.sub(r"'[^']*'", "''", self.sql)

    def counts_with(self, name: str) -> bool:
        """Whether it uses the column as a number."""
        word = rf'"?\b{re.escape(name)}\b"?'
        return bool(
            re.search(
                rf"(?i){word}\s*([-+*/%](?!\s*interval)|(<=?|>=?|<>|!?=|between)\s*-?[\d.])"
                rf"|[-+*/%]\s*{word}|\b(round|abs|floor|ceil)\s*\(\s*{word}",
                self._code,
            )
        )

    def _select(self, values: pl.DataFrame, types: Mapping[str, ColumnType]) -> pl.Series:
        typed = values.with_columns(_typed(n, types[n], self.divides).alias(n) for n in self.names)
        return typed.with_columns(self.expr.alias("\0result"))["\0result"]

    def result_type(self, types: Mapping[str, ColumnType]) -> ColumnType:
        try:
            dtype = self._select(pl.DataFrame(schema=dict.fromkeys(types, pl.String)), types).dtype
        except pl.exceptions.PolarsError as error:
            raise UsageError(
                f"{self.origin}: {_cause(error)}. Give the columns that it reads a `type`."
            ) from None
        if dtype.is_float():
            return ColumnType("float")
        if isinstance(dtype, pl.Decimal) or dtype.is_integer():
            whole = not getattr(dtype, "scale", 0)
            return ColumnType("integer") if whole else ColumnType("decimal", significant=15)
        if isinstance(dtype, pl.Datetime):
            return ColumnType("timestamptz" if dtype.time_zone else "timestamp", scale=6)
        return ColumnType(
            "boolean" if dtype == pl.Boolean else "date" if dtype == pl.Date else "text"
        )

    def evaluate(self, values: pl.DataFrame, types: Mapping[str, ColumnType]) -> pl.DataFrame:
        """Each row's `value` as text, or the `reason` that it has none."""
        try:
            result = self._select(values, types)
        except pl.exceptions.PolarsError as error:
            if half := values.height // 2:
                parts = (values[:half], values[half:])
                return pl.concat(self.evaluate(part, types) for part in parts)
            cause = (
                "it divides by zero"
                if "zero" in str(error)
                else "a value is too large or unreadable"
            )
            failed = {"value": [None], "reason": [f"cannot compute {self.sql}: {cause}"]}
            return pl.DataFrame(failed).cast(pl.String)
        found = result.cast(pl.String).to_frame("value")
        inexact = pl.lit(False)
        if isinstance(result.dtype, pl.Decimal):
            found = found.select(comparable("value", ColumnType("decimal")).alias("value"))
            inexact = pl.col("value").str.contains(INEXACT) & self.divides
        for name in (name for name in self.names if types[name].kind == "decimal"):
            beyond = rf"\.\d{{{_places(types[name], self.divides)}}}0*[1-9]"
            inexact |= pl.lit(values[name].str.contains(beyond))
        reason = f"{self.sql} is not exact in {PLACES} decimal places; use round()"
        return found.with_columns(reason=pl.when(inexact).then(pl.lit(reason)))
