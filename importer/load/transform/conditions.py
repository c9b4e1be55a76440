"""`where` and `delete_when`: which rows meet them, and which cells that depends on."""

from collections.abc import Collection, Iterable, Sequence
from copy import copy

import polars as pl

from importer.columns import match
from importer.load.spec import Derived, Plan
from importer.load.transform.expressions import Expression
from importer.load.transform.working import WorkingRows


def reads(sql: str, known: Collection[str]) -> list[str]:
    return [match(name, known) or name for name in Expression(sql, "columns").names]


def sources(
    names: Iterable[str], derived: Sequence[Derived], known: Collection[str]
) -> tuple[set[str], list[Derived]]:
    """The columns that these values depend on, and the steps that make them, in order."""
    wanted, steps = set(names), list[Derived]()
    for one in reversed(derived):
        if one.name in wanted:
            steps.insert(0, one)
            wanted.update(reads(one.expr, known) if one.expr else one.pairs.values())
    return wanted, steps


def where_sources(
    sql: str, derived: Sequence[Derived], columns: Iterable[str]
) -> tuple[set[str], list[Derived]]:
    """`where` comes before the look-ups, so it sees the cells that they would look up."""
    exprs = [one for one in derived if one.expr]
    known = [*columns, *(one.name for one in exprs)]
    return sources(reads(sql, known), exprs, known)


def _met(work: WorkingRows, sql: str) -> pl.Series:
    made = work.evaluate(sql)
    name = reads(sql, work.columns)[0]
    work.reject(made["reason"].is_not_null(), name, made["reason"])
    return (made["value"] == "true").fill_null(False)


def skipped_rows(
    work: WorkingRows, where: str, derived: Sequence[Derived]
) -> tuple[pl.Series, pl.DataFrame]:
    """The rows that `where` leaves out, and the errors of those for which it cannot tell."""
    names, steps = where_sources(where, derived, work.columns)
    trial = copy(work)
    for one in steps:
        trial.compute(one)
    met = _met(trial, where)
    errors = trial.errors_in(names)
    return ~(met | trial.marked(errors)), errors


def deleting_rows(work: WorkingRows, plan: Plan) -> tuple[pl.Series, set[str]]:
    """The rows that meet `delete_when`, and the columns that must be sound in such a row."""
    assert plan.delete_when
    own = reads(plan.delete_when, work.columns)
    needed = [*own, *plan.key, *plan.scope, *filter(None, [plan.newer])]
    return _met(work, plan.delete_when), sources(needed, plan.derived, work.columns)[0]
