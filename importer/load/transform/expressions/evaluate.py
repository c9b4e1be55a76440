"""Evaluates a typed tree on many rows at once. A value is exact, or its row is given a reason."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import reduce
from typing import NamedTuple

import polars as pl

from importer.columns import Column, comparable
from importer.columns.cells import NULL_MARKER, Cells, keep
from importer.columns.column import Form
from importer.columns.numbers import EITHER
from importer.columns.values import breaches, read
from importer.load.transform.expressions import functions
from importer.load.transform.expressions.syntax import Node
from importer.load.transform.expressions.typecheck import DATES, NUMBERS, operand_kind
from importer.schema import ColumnType, Kind

PLACES = 12
"""A quotient that is not rounded must end within these decimal places."""
_DIGITS = 38
_MOMENT = "%Y-%m-%d %H:%M:%S%.f"
_DECIMAL = ColumnType("decimal")


class Value(NamedTuple):
    series: pl.Series
    divisor: pl.Series | None = None
    """Positive. A quotient stays a fraction, so that `total / 3 * 3` is `total`."""


def from_text(text: pl.Series, kind: Kind, zone: str | None = None) -> pl.Series:
    """Whole numbers become decimals too, which neither wrap round nor divide as floats."""
    match kind:
        case "integer":
            return text.cast(pl.Decimal(_DIGITS, 0))
        case "decimal":
            fractions = text.str.extract(r"\.([0-9]*[1-9])").str.len_bytes()
            places = fractions.to_frame().select(pl.first().max().fill_null(0)).item()
            if places > _DIGITS:
                raise pl.exceptions.ComputeError("too many decimal places")
            return text.cast(pl.Decimal(_DIGITS, places))
        case "float":
            return text.cast(pl.Float64)
        case "boolean":
            return text == "true"
        case "date":
            return text.str.to_date("%Y-%m-%d")
        case "time":
            return text.str.to_time("%H:%M:%S%.f")
        case "timestamp":
            return text.str.to_datetime(_MOMENT, time_unit="us")
        case "timestamptz":
            return text.str.to_datetime(_MOMENT + "%:z", time_unit="us", time_zone=zone or "UTC")
    return text


def _sql(template: str, *args: pl.Series | str) -> pl.Series:
    """One step of polars SQL. A `str` is SQL itself."""
    frame = pl.DataFrame({f"a{n}": a for n, a in enumerate(args) if isinstance(a, pl.Series)})
    names = (a if isinstance(a, str) else f"a{n}" for n, a in enumerate(args))
    return frame.select(pl.sql_expr(template.format(*names))).to_series()


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _times(series: pl.Series, factor: pl.Series | None) -> pl.Series:
    return series if factor is None else _sql("{} * {}", series, factor)


def _product(factors: Sequence[pl.Series | None]) -> pl.Series | None:
    present = [factor for factor in factors if factor is not None]
    return reduce(_times, present) if present else None


def _aligned(values: Sequence[Value]) -> tuple[list[pl.Series], pl.Series | None]:
    """The values over one divisor, with one scale."""
    divisors = [value.divisor for value in values]
    divisor, series = _product(divisors), [value.series for value in values]
    if divisor is not None:
        series = [
            _times(one, _product(divisors[:n] + divisors[n + 1 :])) for n, one in enumerate(series)
        ]
    if scales := [one.dtype.scale for one in series if isinstance(one.dtype, pl.Decimal)]:
        series = [one.cast(pl.Decimal(_DIGITS, max(scales))) for one in series]
    return series, divisor


def _divided(value: Value, places: int) -> tuple[pl.Series, pl.Series]:
    """A fraction cut off after some places, and the sign of what was cut."""
    assert value.divisor is not None
    shifted = _sql("{} * {}", value.series, str(10**places))
    cut = _sql("({} // {}) * {}", shifted, value.divisor, _unit(places))
    return cut, _sql("sign({} % {})", shifted, value.divisor).cast(pl.Decimal(_DIGITS, 0))


def _unit(places: int) -> str:
    return format(Decimal(10) ** -places, "f")


class Evaluator:
    """`active` marks the rows that reach a node: a branch that is not taken rejects no row."""

    def __init__(
        self, values: pl.DataFrame, written: pl.DataFrame, columns: Mapping[str, Column]
    ) -> None:
        self.values, self.written, self.columns = values, written, columns
        self.reasons = self._constant(None)
        self.zone = next(filter(None, (column.form.zone for column in columns.values())), None)

    def text(self, node: Node, active: pl.Series) -> pl.Series:
        """A node's value as canonical text."""
        value = self._value(node, active)
        series = value.series
        if value.divisor is not None:
            series, rest = _divided(value, PLACES)
            reason = f"it is not exact in {PLACES} decimal places; use round()"
            self._reject(active & (rest.cast(pl.Int8) != 0), reason)
        if node.kind == "time":
            return _trimmed(series.dt.to_string("%H:%M:%S%.f"))
        text = series.cast(pl.String)
        if node.kind in ("integer", "decimal"):
            return _trimmed(text)
        if node.kind in ("timestamp", "timestamptz"):
            zone = "+00:00" if node.kind == "timestamptz" else ""
            series = series.dt.convert_time_zone("UTC") if zone else series
            return _trimmed(series.dt.to_string(_MOMENT)) + zone
        return text

    def _constant(self, text: str | None) -> pl.Series:
        return pl.repeat(text, self.values.height, dtype=pl.String, eager=True)

    def _reject(self, rows: pl.Series, reason: str) -> None:
        if rows.any():
            self.reasons = self.reasons.fill_null(
                keep(self._constant(reason), rows.fill_null(False))
            )

    def _value(self, node: Node, active: pl.Series) -> Value:
        op, args = node.op, node.args
        kind = operand_kind(node.type) if node.type else "text"
        if op == "literal":
            return Value(from_text(self._constant(node.text if node.type else None), kind))
        if op == "column":
            return Value(from_text(self.values[node.text], kind, self.zone))
        if op == "written":
            return Value(self.written[node.text])
        if op in ("convert", "cast", "try_cast"):
            return self._cast(node, active)
        if op in functions.CHOICES:
            return self._choice(node, active)
        if op in functions.FUNCTIONS:
            return Value(self._call(node, active))
        if op in ("and", "or"):
            left = self._value(args[0], active).series
            right = self._value(args[1], active & left.ne_missing(op == "or")).series
            return Value(left & right if op == "and" else left | right)
        if args[-1].op == "interval":
            moment = self._value(args[0], active).series
            return Value(_sql(f"{{}} {op} interval {{}}", moment, _quoted(args[1].text)))
        values = [self._value(arg, active) for arg in args]
        if op in functions.ROUNDING:
            return Value(_rounded(node, values[0]))
        if op in ("*", "/", "%", "//"):
            return self._multiply(node, values[0], values[1], active)
        series, divisor = _aligned(values)
        if op == "in":
            return Value(reduce(pl.Series.__or__, (series[0] == one for one in series[1:])))
        if op == "is null":
            return Value(series[0].is_null())
        if op in ("+", "-", *functions.COMPARISONS):
            result = _sql(f"{{}} {op} {{}}", *series)
        else:
            result = _sql(f"{op}({', '.join(['{}'] * len(series))})", *series)
        return Value(result, divisor if kind in NUMBERS and op != "sign" else None)

    def _multiply(self, node: Node, left: Value, right: Value, active: pl.Series) -> Value:
        if node.op == "*":
            return Value(_times(left.series, right.series), _product([left.divisor, right.divisor]))
        (above, below), divisor = _aligned([left, right])
        zero = _sql("{} = 0", below)
        self._reject(active & zero & above.is_not_null(), "it divides by zero")
        below = keep(below, ~zero.fill_null(True))
        if node.op == "/" and node.kind != "float":
            above = _times(above, below.sign().cast(pl.Decimal(_DIGITS, 0)))
            return Value(above, _sql("coalesce(abs({}), 1)", below))
        result = _sql(f"{{}} {node.op} {{}}", above, below)
        return Value(result, divisor if node.op == "%" else None)

    def _choice(self, node: Node, active: pl.Series) -> Value:
        args, taken, values = list(node.args), [], []
        while args:
            if node.op == "case" and len(args) > 1:
                test = self._value(args.pop(0), active).series.fill_null(False)
                values.append(self._value(args.pop(0), active & test))
            else:
                values.append(self._value(args.pop(0), active))
                test = values[-1].series.is_not_null()
            taken.append(test)
            active &= ~test
        series, divisor = _aligned(values)
        result = series.pop()
        for one, test in reversed(list(zip(series, taken, strict=False))):
            result = one.zip_with(test, result)
        return Value(result, divisor)

    def _call(self, node: Node, active: pl.Series) -> pl.Series:
        function = functions.FUNCTIONS[node.op]
        args: list[pl.Series | str] = []
        for arg in node.args:
            if arg.op == "literal" and arg.type:  # polars wants some arguments to be constant.
                args.append(_quoted(arg.text) if arg.kind == "text" else arg.text)
            else:
                series = self._value(arg, active).series
                args.append(series.cast(pl.Int64) if arg.kind == "integer" else series)
        template = function.sql or f"{node.op}({', '.join(['{}'] * len(args))})"
        # The last argument is unused, and gives a constant result its length.
        result = _sql(template, *args, active)
        result = result.new_from_index(0, len(active)) if len(result) != len(active) else result
        if node.kind == "float":
            self._reject(active & ~result.is_finite(), f"{node.op}() has no finite result")
        return result.cast(pl.Decimal(_DIGITS, 0)) if node.kind == "integer" else result

    def _cast(self, node: Node, active: pl.Series) -> Value:
        """Goes through canonical text, so a value that would be rounded or cut is rejected."""
        (source,), type = node.args, node.type
        assert type
        if source.kind == "integer" and type == _DECIMAL:
            return self._value(source, active)
        if node.op != "convert" and source.kind in DATES[1:] and type.kind in ("date", "time"):
            moment = self._value(source, active).series
            return Value(moment.dt.date() if type.kind == "date" else moment.dt.time())
        text = self.text(source, active)
        if source.kind == "boolean" and type.kind in NUMBERS:
            text = text.replace({"true": "1", "false": "0"})
        result = self._read(text, node)
        for invalid, _ in breaches(result, type):
            result = keep(result, ~invalid)
        lost = result.is_null() & ~text.str.contains(NULL_MARKER)
        if node.op == "try_cast":  # Words give NULL, but a number must not vanish.
            lost &= text.str.contains(r"^[^\pL0-9]*[0-9]")
        self._reject(active & lost, f"a value does not fit {type.kind} exactly, or is ambiguous")
        return Value(from_text(result, operand_kind(type), self.zone))

    def _read(self, text: pl.Series, node: Node) -> pl.Series:
        (source,), type = node.args, node.type
        assert type
        forms = [self.columns[n.text].form for n in source.walk() if n.op in ("column", "written")]
        if source.kind != "text":
            exact = ColumnType("float" if source.kind == "float" else "text")
            return read(Cells(text), type, Form(source=exact, zone=self.zone))
        date_format = node.text or next(filter(None, (form.date_format for form in forms)), None)
        form = Form(known_numeric=node.op != "convert", date_format=date_format, zone=self.zone)
        result = read(Cells(text), type, form)
        if type.kind not in NUMBERS:
            return result
        # Text may come as the file wrote it or respelt, so only what has one reading is a number.
        ambiguous = text.str.contains(EITHER)
        if any(form.mark == "," for form in forms):
            result = result.fill_null(
                read(Cells(text), type, Form(",", known_numeric=form.known_numeric))
            )
        else:
            ambiguous &= text.str.contains(",", literal=True)
        return keep(result, ~ambiguous)


def _trimmed(text: pl.Series) -> pl.Series:
    return text.to_frame("text").select(comparable("text", _DECIMAL)).to_series()


def _rounded(node: Node, value: Value) -> pl.Series:
    places, series = int(node.text or 0), value.series
    if value.divisor is not None:
        # A last digit stands for all that was cut, so that nothing is rounded twice.
        series = _sql("{} + {} * {}", *_divided(value, places + 1), _unit(places + 2))
    return _sql(f"{node.op}({{}}{f', {places}' if node.text else ''})", series)
