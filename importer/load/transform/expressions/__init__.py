"""A pipeline's SQL expressions: parsed, typed, and evaluated exactly, one row at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import polars as pl

from importer.columns import Column, match
from importer.columns.column import Form
from importer.errors import UsageError
from importer.load.transform.expressions.evaluate import PLACES, Evaluator, from_text
from importer.load.transform.expressions.syntax import Node, parse
from importer.load.transform.expressions.typecheck import TypeChecker
from importer.schema import ColumnType, Kind


class Expression:
    """`origin` names the setting, for messages. `wanted` is the kind that its result must have."""

    def __init__(self, sql: str, origin: str) -> None:
        self.sql, self.origin = sql, origin
        with self._explained():
            self._tree = parse(sql)
        self.names = list(dict.fromkeys(n.text for n in self._tree.walk() if n.op == "column"))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (UsageError, pl.exceptions.PolarsError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(f"{self.origin}: {cause}{'.' * (cause[-1:] not in '.?')}") from None
        except RecursionError:
            raise UsageError(f"{self.origin}: the expression is nested too deeply.") from None

    def typed(
        self, columns: Mapping[str, Column], wanted: Kind | None, untyped: Collection[str] = ()
    ) -> tuple[Node, TypeChecker]:
        """The typed tree, and what checking it found. `untyped` columns are yet to be inferred."""

        def resolved(node: Node) -> Node:
            if node.op != "column":
                return node._replace(args=tuple(map(resolved, node.args)))
            if name := match(node.text, [*columns, *untyped]):
                return node._replace(text=name)
            raise UsageError(f"{node.text} is not read from the file, nor computed above")

        checker = TypeChecker(columns)
        with self._explained():
            return checker.check(resolved(self._tree), wanted), checker

    def verify(self, columns: Mapping[str, Column], wanted: Kind | None) -> None:
        """Refuse what cannot be computed rightly from columns of these types."""
        tree, checker = self.typed(columns, wanted)
        blank = pl.DataFrame(schema=dict.fromkeys(columns, pl.String)).clear(1)
        with self._explained():
            if checker.problems:
                raise UsageError(checker.problems[0])
            evaluator = Evaluator(blank, blank, columns)
            for node in tree.walk():
                if node.args and all(arg.op == "literal" for arg in node.args):
                    evaluator.text(node, pl.Series([node.op in ("cast", "convert")]))
            if reason := evaluator.reasons[0]:
                raise UsageError(f"among its constants, {reason}")
            evaluator.text(tree, pl.Series([False]))

    def evaluate(
        self,
        values: pl.DataFrame,
        written: pl.DataFrame,
        columns: Mapping[str, Column],
        wanted: Kind | None,
    ) -> pl.DataFrame:
        """Each row's `value` as text, or the `reason` that it has none.

        `values` has the columns' canonical text, and `written` their text as the file has it.
        """
        tree, _ = self.typed(columns, wanted)

        def compute(rows: slice) -> pl.DataFrame:
            evaluator = Evaluator(values[rows], written[rows], columns)
            value = evaluator.text(tree, pl.repeat(True, rows.stop - rows.start, eager=True))
            return pl.DataFrame({"value": value, "reason": evaluator.reasons})

        reason = pl.col("reason")
        return _bisect(compute, 0, values.height).select(
            pl.when(reason.is_null()).then("value"), reason=f"cannot compute {self.sql}: " + reason
        )


def _bisect(compute: Callable[[slice], pl.DataFrame], start: int, stop: int) -> pl.DataFrame:
    """A row on which polars fails, as by an overflow, costs that row only."""
    try:
        return compute(slice(start, stop))
    except pl.exceptions.PolarsError:
        if (middle := (start + stop) // 2) > start:
            return pl.concat([_bisect(compute, start, middle), _bisect(compute, middle, stop)])
    failed = {"value": [None], "reason": ["a value is too large or unreadable"]}
    return pl.DataFrame(failed).cast(pl.String).head(stop - start)


def evaluate_stored(
    sql: str,
    values: pl.DataFrame,
    written: pl.DataFrame,
    columns: Mapping[str, Column],
    wanted: Kind | None,
) -> pl.DataFrame:
    """Evaluate an expression of a stored plan, which from 0.1.0 may be any polars SQL."""
    try:
        return Expression(sql, "columns").evaluate(values, written, columns, wanted)
    except UsageError:
        expr = pl.sql_expr(sql)
    names = set(expr.meta.root_names())

    def compute(rows: slice) -> pl.DataFrame:
        frame = values[rows]
        frame = frame.with_columns(from_text(frame[n], columns[n].type.kind) for n in names)
        if "/" in sql:
            frame = frame.cast({pl.selectors.decimal(): pl.Decimal(38, PLACES)})
        result = frame.with_columns(expr.alias("\0"))["\0"]
        text = pl.first().cast(pl.String)
        cut = text.str.contains(rf"\.\d{{{PLACES - 2},}}[1-9]") & result.dtype.is_decimal()
        reason = pl.when(cut & ("/" in sql)).then(pl.lit(f"{sql} is not exact; use round()"))
        return result.to_frame().select(value=text, reason=reason)

    return _bisect(compute, 0, values.height)


def computed_column(name: str, type: ColumnType, others: Iterable[Column] = ()) -> Column:
    """A column as the expressions below see it. Its text may hold the `others`' decimal commas."""
    commas = any(other.form.mark == "," for other in others)
    return Column(name, name, -1, type, form=Form("," if commas else "."))
