"""The expression language, against the installed polars."""

import random
from fractions import Fraction

import polars as pl
import pytest

from importer.errors import UsageError
from importer.load.transform.expressions import Expression, computed_column, evaluate_stored
from importer.load.transform.expressions.functions import FUNCTIONS
from importer.schema import ColumnType

BAD = "rejected"
ROW = {
    "n": ("decimal", "2.50"),
    "i": ("integer", "-7"),
    "f": ("float", "0.1"),
    "t": ("text", "007"),
    "b": ("boolean", "true"),
    "d": ("date", "2026-01-31"),
    "at": ("timestamp", "2026-01-31 10:30:00"),
    "z": ("timestamptz", "2026-01-31 10:30:00.25+00:00"),
    "clock": ("time", "09:05:00"),
    "blank": ("decimal", None),
}
COLUMNS = {name: computed_column(name, ColumnType(kind)) for name, (kind, _) in ROW.items()}
VALUES = pl.DataFrame({name: [text] for name, (_, text) in ROW.items()}).cast(pl.String)


def compute(sql, values=VALUES):
    expression = Expression(sql, "x")
    expression.verify(COLUMNS, None)
    found = expression.evaluate(values, values, COLUMNS, None)
    return [BAD if reason else value for value, reason in found.rows()]


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("1 + 2 * 3 - -4", "11"),
        ("0.1 + 0.2 + n * 1e2", "250.3"),
        ("7 / 2 * n", "8.75"),
        ("10 / 3 * 3", "10"),
        ("floor(10 / 3 * 3)", "10"),
        ("ceil(1 / 30000000000000000)", "1"),
        ("10 / 3 * 1000", BAD),
        ("1 / 30000000000000000", BAD),
        ("round(n / i, 3)", "-0.357"),
        ("round(n)", "3"),
        ("trunc(-n)", "-2"),
        ("abs(i / 2) + sign(i / 3) + i % 2 + i // 2", "-1.5"),
        ("1 / 3 > 0.333333333333", "true"),
        ("least(1 / 4, n, blank)", "0.25"),
        ("n / 0", BAD),
        ("f / 0", BAD),
        ("sqrt(i)", BAD),
        ("blank / 0", None),
        ("case when i + 7 = 0 then 0 else n / (i + 7) end", "0"),
        ("i + 7 <> 0 and n / (i + 7) > 1", "false"),
        ("coalesce(blank / 3, n / 2, 1 / 0)", "1.25"),
        ("case i when 7 then 'a' when -7 then 'it''s' end", "it's"),
        ("nullif(n, 2.5)", None),
        ("if(b, null, 1)", None),
        ("n * 99999999999999999999 * 99999999999999999999", BAD),
        ("cast(n as int)", BAD),
        ("n::decimal(10, 0)", BAD),
        ("t::varchar(2)", BAD),
        ("t::int + b::int", "8"),
        ("f::decimal * 3", "0.3"),
        ("f = 0.1", "true"),
        ("try_cast('ask' as int)", None),
        ("try_cast(n as int)", BAD),
        ("n in (1, 2.5) and i not in (1, 2) and n not between 1 and 2", "true"),
        ("blank in (1, 2)", None),
        ("blank is null and n is distinct from blank and b is not false", "true"),
        ("t || n || concat(i, blank)", "0072.50-7"),
        ("t like '0%' and n not like '%5' and t ~ '7$'", "true"),
        ("trim(leading '0' from t) || trim(' a ') || substring(t from 2 for 1)", "7a0"),
        ("position('7' in t) / 2", "1.5"),
        ("d + interval '1 month'", "2026-02-28"),
        ("d + interval '1 hour'", "2026-01-31 01:00:00"),
        ("d < at and d between '2026-01-01' and date '2026-02-01'", "true"),
        ("d < '2026-01-31 00:00:01' and z > timestamp '2026-01-31 10:30:00'", "true"),
        ("greatest(z, d)", "2026-01-31 10:30:00.25+00:00"),
        ("at::date", "2026-01-31"),
        ("clock > '8:00'", "true"),
        ("date('04/03/2026', '%d/%m/%Y')", "2026-03-04"),
        ("date(t)", BAD),
        ("extract(year from d) + date_part('month', \"d\") -- a comment", "2027"),
    ],
)
def test_a_value_is_exact_or_rejected(sql, value):
    assert compute(sql) == [value]


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("stdev(n)", "cannot aggregate"),
        ('"sum"(n)', "not allowed"),
        ("sum/**/(n)", "cannot aggregate"),
        ("lag(n)", "cannot aggregate"),
        ("columns('n')", "allowed functions"),
        ("abs(n) over ()", "over is not allowed"),
        ("n in (select 1)", "select is not allowed"),
        ("concat(*)", r"\* is not allowed"),
        ("now()", "same result each time"),
        ("d < current_date", "changes during a run"),
        ("n i", "i is not allowed"),
        ("'open", "not allowed"),
        ("upper()", "0 arguments"),
        ("t + 1", "t is text, where a number is needed"),
        ("d - d", "d is date, where a number is needed"),
        ("least(n, t)", "n is decimal, but t is text"),
        ("t = 7", "but t is text"),
        ("n = '2.5'", "Leave the quotes out"),
        ("trim(n) < trim(i)", "would be read as text"),
        ("d > '04/03/2026'", "is text"),
        ("d > date '2026-02-30'", "constants"),
        ("at < z", "with and without a zone"),
        ("t ~ '('", "regex"),
        ("(" * 2000, "nested too deeply"),
    ],
)
def test_what_cannot_be_computed_rightly_is_refused(sql, said):
    with pytest.raises(UsageError, match=said):
        compute(sql)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_allowed_function_sees_one_row(name):
    function = FUNCTIONS[name]
    letters = function.takes.replace("?", "").replace("*", "")
    args = [{"t": "'i'", "i": "1", "f": "f", "d": "at"}[letter] for letter in letters]
    if letters[:1] == "t":
        args[name == "concat_ws"] = "t"
    sql = (function.sql or f"{name}({', '.join(['{}'] * len(args))})").format(*args)
    other = VALUES.with_columns(t=pl.lit("xi"), f=pl.lit("0.7"), at=pl.lit("2001-05-06 07:08:09"))
    both = compute(sql, pl.concat([VALUES, other]))
    assert both == compute(sql) + compute(sql, other)
    assert BAD not in both


def test_arithmetic_agrees_with_fractions_whatever_the_other_rows_hold():
    rng = random.Random(1)
    rows = [
        (f"{rng.randint(-999, 999)}.{rng.randrange(10 ** rng.randint(0, 9))}1", rng.randint(1, 40))
        for _ in range(200)
    ] + [("0." + "0" * 25 + "1", 1), ("9" * 20, 1)]
    values = pl.DataFrame([(n, str(i)) for n, i in rows], ["n", "i"], orient="row")
    found = compute("round(n / i + 1 / 7, 2)", values)
    for (n, i), text in zip(rows, found, strict=True):
        exact = (Fraction(n) / i + Fraction(1, 7)) * 100
        assert Fraction(text) * 100 == int(exact + Fraction(1 if exact > 0 else -1, 2))


def test_a_plan_from_the_first_release_may_hold_any_polars_function():
    found = evaluate_stored("bit_and(i::int, 3)", VALUES, VALUES, COLUMNS, "integer")
    assert found.rows() == [("1", None)]
