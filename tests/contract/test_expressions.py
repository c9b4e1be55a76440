"""The columns that expressions read are typed on the whole file, as any other is."""

from decimal import Decimal

import polars as pl
import pytest

import importer


def load(db, file, declared, expr, *lines, **options):
    """Column x of each row that loads."""
    if declared:
        db.sql(f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, x {declared})")
    rule = expr if isinstance(expr, dict) else {"expr": expr}
    path = file(*lines) if lines else file
    importer.run(path, table="items", columns={"x": rule}, chunk_rows=1, **options)
    return dict(db.rows("items", "sku, x"))


@pytest.mark.parametrize("declared", ["DECIMAL(10,3)", None])
@pytest.mark.parametrize(
    ("expr", "lines", "options", "values"),
    [
        ("least(a, b)", ["sku,a,b", "A,9.50,10.00", "B,100.00,20.00"], {}, ["9.5", "20"]),
        (
            "coalesce(a, b)",
            ["sku;a;b", "A;;1.299", "B;2,50;2.450"],
            {"decimal": ","},
            ["1299", "2.5"],
        ),
        ("greatest(a, b)", ["sku;a;b", "A;1.299;NA", "B;1.200,50;900"], {}, ["1299", "1200.5"]),
        ("coalesce(a, b)", ["sku,a,b", "A,,$5.10", "B,N/A,$7"], {}, ["5.1", "7"]),
        (
            "if(a < b, 1, 2)",
            ["sku,a,b", "A,02/01/2026,01/02/2026", "B,25/03/2026,13/03/2026"],
            {},
            ["1", "2"],
        ),
        ("if(a > '2026-02-01', 1, 2)", ["sku,a", "A,4 Mar 2026", "B,9 Jan 2026"], {}, ["1", "2"]),
        ("if(a, 1, 2)", ["sku,a", "A,Yes", "B,no"], {}, ["1", "2"]),
        ("x * 2", ["sku;x", "A;1.299", "B;1.000,5"], {}, ["2598", "2001"]),
    ],
)
def test_numbers_dates_and_booleans_are_read_as_such(
    db, file, declared, expr, lines, options, values
):
    found = load(db, file, declared, expr, *lines, **options)
    assert found == dict(zip("AB", map(Decimal, values), strict=True))


@pytest.mark.parametrize("declared", ["TEXT", None])
@pytest.mark.parametrize(
    ("expr", "value"),
    [
        ("concat(a, '/', b)", "1.10/007"),
        ("substr(a, 3) || c", "101,213"),
        ("if(a like '%0' and a > 1, 'v' || a, b)", "v1.10"),
        ("coalesce(b, a)", "007"),
    ],
)
def test_text_functions_see_the_cell_as_written(sqlite, file, declared, expr, value):
    assert load(sqlite, file, declared, expr, "sku,a,b,c", 'A,1.10,007,"1,213"') == {"A": value}


@pytest.mark.parametrize("declared", ["TEXT", None])
@pytest.mark.parametrize(
    ("expr", "rows", "said"),
    [
        ("least(a, b)", ["9,10", "ask,20", "8,30"], "'ask' on line 3"),
        ("a < b", ["9,10", "ask,ask", "8,30"], "'ask' on line 3"),
        ("a = b", ["9.5,9.50", "ask,ask", "8,8"], "'ask' on line 3"),
        ("a < b", ["ask,ask", "9,10"], "'ask' on line 2"),
        ("a < b", ["09,010"], "'09' on line 2"),
        ("a < b", ["9:00,10:00"], "resembles a time"),
        ("a < b", ["02/01/2026,01/02/2026"], "--date-format"),
        ("a > '2026-01-01'", ["2026-03-04,", "soon,"], "'soon' on line 3"),
        ("a * 2", ['"1,213",'], "--decimal"),
        ("cast(a as decimal)", ['"1,213",'], "--decimal"),
        ("stdev(a)", ["1,2"], "cannot aggregate"),
    ],
)
def test_a_doubtful_comparison_is_refused_before_any_write(
    sqlite, file, declared, expr, rows, said
):
    lines = [f"r{n},{row}" for n, row in enumerate(rows)]
    with pytest.raises(importer.ImporterError, match=said):
        load(sqlite, file, declared, expr, "sku,a,b", *lines)
    assert sqlite.rows("items") == [] if declared else "items" not in sqlite.tables()


@pytest.mark.parametrize(
    ("expr", "options", "found"),
    [
        ("least(a, b)", {}, {"A": 9, "C": 8}),
        ("nullif(a, 'ask')", {}, {"A": 9, "B": None, "C": 8}),
        ("if(a < b, 1, 0)", {"type": {"a": "decimal"}}, {"A": 1, "C": 1}),
        ("if(a < b, 1, 0)", {"type": {"a": "text", "b": "text"}}, {"A": 0, "B": 0, "C": 0}),
    ],
)
def test_a_stray_costs_only_its_row_where_the_type_is_known(sqlite, file, expr, options, found):
    lines = ("sku,a,b", "A,9,10", "B,ask,20", "C,8,30")
    assert load(sqlite, file, "BIGINT", expr, *lines, **options) == found


def test_computed_text_is_a_number_only_if_it_has_one_reading(sqlite, file):
    lines = ("sku;a", "A;1.299 kg", "B;2,5 kg", "C;1,299 kg")
    found = load(sqlite, file, "DECIMAL(10,3)", "replace(a, ' kg', '')", *lines, decimal=",")
    assert found == {"B": Decimal("2.5")}


def test_a_check_types_columns_that_only_it_reads(sqlite, file):
    lines = ("sku,x,low,high", "A,1,9,10", "B,2,10,9")
    assert load(sqlite, file, "BIGINT", {"check": "low < high"}, *lines) == {"A": 1}


def test_a_time_keeps_its_wall_clock_under_a_timezone(sqlite, file):
    lines = ("sku,a,b", "A,,2026-03-04 00:30:00")
    rule = {"expr": "coalesce(a, b)", "check": "extract(day from b) = 4"}
    found = load(sqlite, file, "TIMESTAMP", rule, *lines, timezone="Europe/Paris")
    assert str(found["A"]) == "2026-03-04 00:30:00"


@pytest.mark.parametrize("name", ["items.parquet", "items.jsonl"])
def test_strings_of_a_typed_file_are_never_compared_as_text(sqlite, tmp_path, name):
    frame, path = pl.DataFrame({"sku": ["A"], "a": ["9.5"], "b": ["10.0"]}), tmp_path / name
    (frame.write_parquet if name.endswith("parquet") else frame.write_ndjson)(path)
    with pytest.raises(importer.ImporterError, match="a would be read as text"):
        load(sqlite, path, None, "least(a, b)")
    assert load(sqlite, path, "DECIMAL(10,2)", "least(a, b)") == {"A": Decimal("9.5")}


@pytest.mark.parametrize(
    ("lines", "options", "columns", "rows"),
    [
        (["id,code", "2.1,1.5", "2.10,2.5"], {}, "id, code", [("2.1", 1.5), ("2.10", 2.5)]),
        (["id,code", "1,2.1", "1,2.10"], {}, "code", [("2.1",), ("2.10",)]),
        (["Part;No", "1;2,1", "1;2,10"], {"key": "Part,No"}, "part, no", [(1, "2,1"), (1, "2,10")]),
        (["n", "2.1", "2.10"], {"key": "n", "type": {"n": "decimal"}}, "n", [(Decimal("2.1"),)]),
        (
            ["n,m", "2.1,", "2.10,"],
            {"key": "k", "columns": {"k": {"expr": "coalesce(m, n)"}}},
            "k",
            [("2.1",), ("2.10",)],
        ),
    ],
)
def test_a_new_key_with_a_decimal_mark_stays_text(sqlite, file, lines, options, columns, rows):
    importer.run(file(*lines), chunk_rows=1, **options)
    assert sqlite.rows("items", columns) == rows


def test_a_column_to_update_that_was_renamed_is_named_with_its_nearest_header(sqlite, file):
    sqlite.sql("CREATE TABLE items (sku TEXT PRIMARY KEY, price BIGINT)")
    with pytest.raises(importer.ImporterError, match="Did you mean 'prize'"):
        importer.run(file("sku,prize", "a,1"), update="price")
