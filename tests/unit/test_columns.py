"""Names, types and values."""

import random
from datetime import datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

from importer.columns import canonical, comparable, match
from importer.errors import InputError, UsageError
from importer.schema import ColumnType
from tests.unit.reading import load_text, table

BAD = "rejected"


def column(folder, cells, type=None, **options):
    """The column that some cells make, and each one's value, or BAD."""
    content = "id,v\n" + "".join(f'{n},"{cell}"\n' for n, cell in enumerate(cells))
    loaded = load_text(folder, content, into=type and table(id="integer", v=type), **options)
    values = {int(row[0]): row[1] for row in loaded.rows}
    return loaded.columns[1], [values.get(n, BAD) for n in range(len(cells))]


@pytest.mark.parametrize("chunk_rows", [1, 100])
@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ("TRUE|no|Yes|NA", "boolean", ["true", "false", "true", None]),
        ("0|1|-0|", "integer", ["0", "1", "0", None]),
        ("1|12.0|NULL|#REF!", "decimal", ["1", "12.0", None, BAD]),
        ("1.213|2.500", "decimal", ["1.213", "2.500"]),
        ("1,213|19,90", "decimal", ["1.213", "19.90"]),
        ("1,213|1,234.50", "decimal", ["1213", "1234.50"]),
        ("1.213|1.204.000", "integer", ["1213", "1204000"]),
        ("1 234,50|1\u00a0000|-0,00", "decimal", ["1234.50", "1000", "0.00"]),
        ("$5.10|-$1,200.00|($3.00)", "decimal", ["5.10", "-1200.00", "-3.00"]),
        ("5,10 €|7 €", "decimal", ["5.10", "7"]),
        ("1e-05|.5|2.5E+3", "decimal", ["0.00001", "0.5", "2500"]),
        ("04/03/2026|3/25/2026", "date", ["2026-04-03", "2026-03-25"]),
        ("04.03.2026|2026-01-02", "date", ["2026-03-04", "2026-01-02"]),
        ("4 Mar 2026|March 5th, 2026|06-MAR-2026", "date", [f"2026-03-0{d}" for d in "456"]),
        (
            "2026-03-04|2026-03-04T10:00:00.250",
            "timestamp",
            ["2026-03-04 00:00:00", "2026-03-04 10:00:00.25"],
        ),
        ("3/25/2026 12:05 AM", "timestamp", ["2026-03-25 00:05:00"]),
        (
            "2026-03-04T00:30:00+01:00|2026-03-04 10:00:00Z",
            "timestamptz",
            ["2026-03-03 23:30:00+00:00", "2026-03-04 10:00:00+00:00"],
        ),
    ],
)
def test_the_narrowest_type_that_holds_every_value(cells, kind, values, chunk_rows, tmp_path):
    found, read = column(tmp_path, cells.split("|"), chunk_rows=chunk_rows)
    assert (found.type.kind, read) == (kind, values)


@pytest.mark.parametrize("chunk_rows", [1, 100])
@pytest.mark.parametrize(
    "cells",
    [
        "1|0042",
        "1|0E8",
        "1|9223372036854775808",
        "+441234567|+33123456",
        "192.168.100.200",
        "1,213|5",
        "1.5|1,5",
        "1.213|2.500|3.750|19,90",
        "2|" * 20 + "2,2",
        "$5|€5",
        "$5|5",
        "NA|NULL",
        "NO|NO",
        "04/03/2026|05/03/2026",
        "25/03/2026|03/25/2026",
        "26-01-02",
        "2026-02-29|2026-02-28",
        "2026-03-04 10:00:00|2026-03-04 10:00:00Z",
        "2026-03-04 10:00:00.123456789",
    ],
)
def test_doubtful_columns_stay_text(cells, chunk_rows, tmp_path):
    found, read = column(tmp_path, cells.split("|"), chunk_rows=chunk_rows)
    assert (found.type.kind, read) == ("text", cells.split("|"))


@pytest.mark.parametrize(
    ("type", "cells", "values"),
    [
        ("integer", "12.0|12.75|0042|+5|4.01235E+12|n/a", ["12", BAD, BAD, "5", BAD, None]),
        (ColumnType("integer", bits=16), "32767|32768|-32768", ["32767", BAD, "-32768"]),
        (
            ColumnType("integer", unsigned=True),
            f"-1|{2**64 - 1}|{2**64}",
            [BAD, str(2**64 - 1), BAD],
        ),
        (
            ColumnType("decimal", whole_digits=2, scale=2),
            "1.005|1.500|100|-99.99",
            [BAD, "1.500", BAD, "-99.99"],
        ),
        (
            ColumnType("decimal", significant=15),
            "0.1234567890123456|1.50000000000000000",
            [BAD, "1.50000000000000000"],
        ),
        ("decimal", "12.50|7.25|19,90", ["12.50", "7.25", BAD]),
        (
            "float",
            "0.10|9007199254740993|0.10000000000000001|-inf|NaN|1e+999",
            ["0.1", BAD, "0.1", "-inf", None, BAD],
        ),
        (ColumnType("float", bits=32), "1.1|16777217", ["1.1", BAD]),
        ("boolean", "1|f|maybe", ["true", "false", BAD]),
        (
            "date",
            "2026-03-04 00:00:00|2026-03-04 10:00|2024-02-29|2100-02-29",
            ["2026-03-04", BAD, "2024-02-29", BAD],
        ),
        (
            ColumnType("timestamp", scale=0),
            "2026-03-04 10:00:00.5|2026-03-04 10:00:00+01:00|2026-03-04 24:00:00",
            [BAD] * 3,
        ),
        ("time", "9:05|10:00:00.50|25:00", ["09:05:00", "10:00:00.5", BAD]),
        (ColumnType("text", length=3), "äöü|abcd|NA|", ["äöü", BAD, "NA", ""]),
        (ColumnType("text", choices=("a",)), "a|A", ["a", BAD]),
        ("uuid", "AB" * 16 + "|ab", ["abababab-abab-abab-abab-abababababab", BAD]),
        ("binary", r"\xAB|abc", ["ab", BAD]),
        ("json", "[1]|[1|", ["[1]", BAD, None]),
    ],
)
def test_a_value_fits_its_column_or_is_rejected(type, cells, values, tmp_path):
    assert column(tmp_path, cells.split("|"), type)[1] == values


@pytest.mark.parametrize(
    ("type", "cell", "flag", "options", "value"),
    [
        ("decimal", "1,213", "--decimal", {"decimal": ","}, "1.213"),
        ("integer", "1,213", "--decimal", {"decimal": "."}, "1213"),
        ("date", "04/03/2026", "--date-format", {"date_format": "%m/%d/%Y"}, "2026-04-03"),
        ("date", "04-Mar-26", "--date-format", {"date_format": "%d-%b-%y"}, "2026-03-04"),
    ],
)
def test_ambiguity_stops_the_run_until_a_flag_settles_it(
    type, cell, flag, options, value, tmp_path
):
    with pytest.raises(InputError, match=flag):
        column(tmp_path, [cell], type)
    assert column(tmp_path, [cell], type, **options)[1] == [value]


def test_points_are_doubted_in_a_file_of_decimal_commas(tmp_path):
    assert load_text(tmp_path, "a;b\n1.213;19,90\n").kinds == ["text", "decimal"]
    assert load_text(tmp_path, "a;b\n1.213;19.90\n").kinds == ["decimal", "decimal"]


def test_flags_for_values(tmp_path):
    assert column(tmp_path, ["5", "-"], null=("-",))[1] == ["5", None]
    assert column(tmp_path, ["20260304"], date_format="%Y%m%d")[1] == ["2026-03-04"]
    assert column(tmp_path, ["2026-04-03"], date_format="%Y-%d-%m")[1] == ["2026-03-04"]
    assert column(tmp_path, ["4/3/26"], "date", date_format="%d/%m/%Y")[1] == [BAD]
    clocks = ["2026-07-01 12:00:00", "2026-10-25 02:30:00"]
    _, values = column(tmp_path, clocks, timezone="Europe/Berlin")
    assert values == ["2026-07-01 10:00:00+00:00", BAD]
    typed = load_text(tmp_path, "A b\n0042\nx\n", type={"a_b": "integer"})
    assert (typed.rows, list(typed.rejected)) == ([("42",)], [3])


@pytest.mark.parametrize(
    "options",
    [
        {"type": {"a": "integr"}},
        {"type": {"z": "text"}},
        {"timezone": "Mars"},
        {"date_format": "dd/mm"},
    ],
)
def test_wrong_flags_are_usage_errors(options, tmp_path):
    with pytest.raises(UsageError, match="--"):
        load_text(tmp_path, "a\n1\n", **options)


def test_a_stray_value_is_named(tmp_path):
    notes = load_text(tmp_path, "a,b\n1,x\n2,x\nabout 3,x\n4,x\n", chunk_rows=1).notes
    assert "'about 3' on line 4" in notes


def test_long_decimals_are_marked(tmp_path):
    assert column(tmp_path, ["1.50000000000000000"])[0].type.significant == 15
    assert column(tmp_path, ["1.5", "90071992547409.93"])[0].type.significant is None


def test_empty_keys_are_rejected(tmp_path):
    assert list(load_text(tmp_path, 'k,v\n,1\n"",2\nNA,3\n', key=["k"]).rejected) == [2, 3]


def test_every_header_gets_a_column_and_finds_it_again(tmp_path):
    headers = [
        "unitPrice",
        "Größe (cm)",
        "नाम",
        "xmin",
        "_importer_run",
        "Net $",
        "Net €",
        "a",
        "A",
    ]
    headers += ["я" * 40 + "1", "я" * 40 + "2"]
    first = load_text(tmp_path, ",".join(["", *headers]) + "\n")
    assert first.names[:6] == ["column_1", "unit_price", "größe_cm", "नाम", "xmin_", "importer_run"]
    assert len(set(first.names)) == 12
    assert max(len(name.encode()) for name in first.names) <= 63
    into = table(**dict.fromkeys(first.names, "text"))
    second = load_text(tmp_path, ",".join(headers[::-1]) + "\n", into=into)
    assert second.names == first.names[:0:-1]


def test_match():
    assert match("Unit Price", ["unitprice", "unit"]) == "unitprice"
    assert match("a", ["A", "a"]) == "a"
    assert match("ab", ["a_b", "A B"]) is None
    assert match("#", ["%"]) is None


def test_drift(tmp_path):
    into = table(sku=ColumnType("text", length=2), qty=ColumnType("integer", bits=16), n="integer")
    content = "Article,QTY,n,extra\nABC,70000,1.5,1\nB,x,2,2\n"
    kept = load_text(tmp_path, content, into=into, rename={"article": "sku"})
    assert (kept.names, kept.rows, "'extra'" in kept.notes) == (["sku", "qty", "n"], [], True)
    grown = load_text(tmp_path, content, into=into, rename={"article": "sku"}, evolve=True)
    assert grown.kinds == ["text", "integer", "decimal", "integer"]
    assert [(c.widened, c.new) for c in grown.columns] == [(True, False)] * 3 + [(False, True)]
    assert (grown.rows, list(grown.rejected)) == ([("ABC", "70000", "1.5", "1")], [3])
    with pytest.raises(UsageError, match="Did you mean 'Article'"):
        load_text(tmp_path, content, rename={"Artikel": "sku"})


def test_canonical_and_comparable():
    decimal = ColumnType("decimal")
    values = canonical(pl.Series("v", ["100", "1.50", "1.0e-05", "0.00", "x", None]), decimal)
    compared = values.to_frame().select(comparable("v", decimal)).to_series()
    assert compared.to_list() == ["100", "1.5", "0.00001", "0", None, None]


@pytest.mark.parametrize("seed", range(20))
def test_a_number_is_stored_exactly_or_rejected(seed, tmp_path):
    rng = random.Random(seed)
    mark, gap = rng.choice([(".", ""), (".", ","), (",", "."), (",", ""), (",", " "), (".", "'")])
    numbers = [Decimal("1234.50")] + [
        Decimal(rng.randrange(-(size := 10 ** rng.randint(1, 22)), size)).scaleb(-rng.randrange(5))
        for _ in range(60)
    ]
    cells = [f"{n:,f}".translate({ord(","): gap, ord("."): mark}) for n in numbers]
    whole, scale = rng.randint(1, 20), rng.randrange(4)
    type, fits = rng.choice(
        [
            (None, lambda n: True),
            ("integer", lambda n: n % 1 == 0 and abs(n) < 2**63),
            (
                ColumnType("decimal", whole_digits=whole, scale=scale),
                lambda n: abs(n) < 10**whole and n.scaleb(scale) % 1 == 0,
            ),
        ]
    )
    _, values = column(tmp_path, cells, type, chunk_rows=rng.choice([7, 100]))
    assert [v if v == BAD else Decimal(v) for v in values] == [
        n if fits(n) else BAD for n in numbers
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_date_is_stored_exactly_or_stays_text(seed, tmp_path):
    rng = random.Random(seed)
    form = rng.choice(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d"])
    form += rng.choice([" %H:%M:%S", " %I:%M:%S %p"])
    start = datetime(1900, 1, 1)
    moments = [start + timedelta(seconds=rng.randrange(10**10)) for _ in range(rng.choice([1, 30]))]
    cells = [moment.strftime(form) for moment in moments]
    found, values = column(tmp_path, cells, chunk_rows=rng.choice([7, 100]))
    assert values == (cells if found.type.kind == "text" else list(map(str, moments)))
    assert found.type.kind == "timestamp" or all(moment.day <= 12 for moment in moments)
