"""The rules that need only the file: `where`, `ignore`, `map`, `extract` and `transform`."""

from datetime import date
from pathlib import Path

import polars as pl
import pytest

import importer
from importer.errors import nearest
from tests.cli.test_signing import unsign
from tests.support.databases import comparable

FEED = """\
source: ../items.csv
table: items
key: [sku]
transform: "rules:clean"
where: kind <> 'sample'
ignore: [Internal note, kind, Not there]
columns:
  stocked: {from: Lager, map: {J: true, N: false}}
  country: {map: {NO: Norway, 010: "007", "": Unknown}}
  grams: {from: Gewicht, extract: '([\\d.,]+) g'}
  rate: {map: {low: 1.125, high: 19}}
"""
CLEAN = """rows.with_columns(
    sku=pl.col("sku").str.to_uppercase(),
    _reject=pl.when(pl.col("internal_note") == "bad").then(pl.lit("is marked as bad")),
)"""


def function(file, result, name="rules.py"):
    file("import itertools", "import polars as pl", "calls = itertools.count()",
         f"def clean(rows): return {result}", name=name)  # fmt: skip


def causes(summary):
    return {(one.column, one.reason, one.example) for one in summary.rejects}


@pytest.mark.parametrize("chunk_rows", [2, 100])
def test_all_of_them_together_and_their_rejects_file(db, file, chunk_rows):
    file(FEED, name="pipelines/feed.yaml")
    function(file, CLEAN, "pipelines/rules.py")
    file(
        "sku;kind;Lager;country;Gewicht;rate;Internal note",
        "a;x;J;NO;1.250 g;low;",
        "b;x;N;010;ca. 2,5 g;high;",
        "c;sample;?;?;1.5 g;?;bad",
        "d;x;vielleicht;NO;3.000 g;low;",
        "e;x;;;;;",
        "f;x;J;NO;2 kg;low;",
        "g;x;J;NO;1 g;low;bad",
        "h;;J;NO;1 g;low;",
    )
    dry = importer.run("feed", chunk_rows=chunk_rows, dry_run=True)
    done = importer.run("feed", chunk_rows=chunk_rows, rejects="rejects.csv")
    assert dry.preview.rows == done.rows
    assert (done.rows.inserted, done.rows.skipped, done.rows.rejected) == (3, 2, 3)
    assert not [note for note in done.notes if "Left out" in note]
    assert causes(done) == {
        ("stocked", "is not in the map, which has 'J', 'N'", "vielleicht"),
        ("grams", r"does not match ([\d.,]+) g", "2 kg"),
        ("_reject", "is marked as bad", None),
    }
    rejects = Path("rejects.csv")
    assert ",d,x,vielleicht,NO,3.000 g,low," in rejects.read_text()
    rejects.write_text(rejects.read_text().replace("vielleicht", "N"))
    assert importer.run(rejects).rows.inserted == 1
    assert db.rows("items") == [
        ("A", True, "Norway", 1250, comparable(1.125)),
        ("B", False, "007", comparable(2.5), 19),
        ("D", False, "Norway", 3000, comparable(1.125)),
        ("E", None, "Unknown", None, None),
    ]


def test_only_the_cells_that_where_reads_count_in_a_skipped_row(db, file):
    db.sql(
        f"CREATE TABLE brands (id BIGINT PRIMARY KEY, name {db.exact})",
        "INSERT INTO brands VALUES (1, 'Acme')",
        f"CREATE TABLE items (sku {db.exact} PRIMARY KEY, qty INTEGER NOT NULL, brand BIGINT)",
    )
    path = file(
        "sku,qty,size,brand",
        *("a,1,10,Acme", ",x,1,None", "b,,9,None", "c,x,big,Acme", "d,1,1,Acme,?", "e,1,10,Own"),
    )
    columns = {
        "double": {"expr": "size * 2"},
        "brand": {"lookup": {"table": "brands", "match": "name"}},
    }
    done = importer.run(path, where="double > 19 and brand <> 'Own'", columns=columns)
    assert (done.rows.inserted, done.rows.skipped, done.rows.rejected) == (1, 3, 2)
    assert ("size", "is not a whole number", "big") in causes(done)
    assert db.rows("items") == [("a", 1, 1)]


@pytest.mark.parametrize("chunk_rows", [1, 100])
def test_skipped_rows_choose_no_type_and_no_key(sqlite, file, chunk_rows):
    # The first row alone would make 1.500 less than two.
    path = file("id,n,qty", "1,1.500,5", '1,"0,5",many', ",1,many", '2,"2.000,5",7')
    importer.run(path, where="n > 2", chunk_rows=chunk_rows)
    assert sqlite.rows("items", "id, qty") == [(1, 5), (2, 7)]


def test_an_action_column_is_not_created_and_a_delete_needs_only_its_key(sqlite, file):
    options = {"key": "sku", "delete_when": "action = 'D'", "type": {"qty": "integer"}}
    importer.run(file("sku,qty,action", "a,1,", "b,2,U"), **options)
    done = importer.run(file("sku,qty,action", "z,x,D", ",1,D", "b,3,U"), **options)
    assert causes(done) == {("sku", "the key is empty", None)}
    assert not [note for note in done.notes if "Left out" in note]
    assert sqlite.rows("items") == [("a", 1), ("b", 3)]


def test_ignore_spares_a_stored_column_and_frees_its_name(sqlite, file):
    file("source: ../items.csv", "table: items", name="pipelines/feed.yaml")
    file("sku,note,price", "a,ours,1")
    importer.run("feed")
    file("sku,Note,Price,Net", "a,theirs,x,2")
    done = importer.run("feed", ignore="note,Price", columns={"price": {"from": "Net"}})
    assert (sqlite.rows("items"), done.notes) == ([("a", "ours", 2)], [])


def test_a_column_with_a_default_may_vanish(sqlite, file):
    rule = "columns: {state: {from: Status, map: {n: new}, default: new, check: state <> ''}}"
    file("source: ../items.csv", "table: items", rule, name="pipelines/feed.yaml")
    file("sku,Status", "a,n")
    importer.run("feed")
    file("sku", "b")
    assert importer.run("feed").rows.inserted == 1


def test_constants_from_python_do_not_follow_the_files_formats(sqlite, file):
    columns = {
        "rate": {"map": {5: 1.125, True: 2, "x": None}},
        "day": {"extract": r"Q(\d)", "map": {1: date(2026, 3, 4)}},
    }
    path = file("id;rate;day", "1;5;Q1", "2;true;-", "3;x;Q2")
    done = importer.run(path, columns=columns, decimal=",", date_format="%Y-%d-%m", null=["-"])
    assert causes(done) == {("day", "is not in the map, which has '1'", "Q2")}
    assert sqlite.rows("items") == [(1, comparable(1.125), "2026-03-04"), (2, 2, None)]


def test_what_is_extracted_from_a_typed_column_gets_a_type_of_its_own(sqlite):
    frame = pl.DataFrame({"id": [1], "grams": ["250 g"], "year": [date(2026, 3, 4)]})
    rule = {"extract": r"^(\d+)"}
    importer.run(frame, table="items", columns={"grams": rule, "year": rule})
    assert sqlite.rows("items") == [(1, 250, 2026)]


def test_a_transform_adds_changes_and_drops_columns(sqlite, file):
    added = "half=pl.col('n').cast(int) / 8, day=pl.date(2026, 3, 4), n='x' + pl.col('n')"
    function(file, f"rows.with_columns({added}).drop('old')")
    options = {"transform": "rules:clean", "decimal": ",", "key": "id"}
    assert importer.run(file("id,n,old", "1,9,a", "2,no,a,b"), **options).rows.rejected == 1
    importer.run(pl.DataFrame({"id": [3], "n": [4], "old": [0]}), table="other", **options)
    assert sqlite.rows("items") == [(1, "x9", comparable(1.125), "2026-03-04")]
    assert sqlite.rows("other") == [(3, "x4", comparable(0.5), "2026-03-04")]
    assert importer.run(file("id,n,old", "1,9,a", "5,8,a"), **options).rows.unchanged == 1
    assert sqlite.rows("items")[1] == (5, "x8", 1, "2026-03-04")


def test_an_added_column_keeps_its_date_order_in_a_rejects_file(sqlite, file):
    function(file, "rows.with_columns(day=pl.col('text').str.strip_prefix('on '))")
    path = file("id,text,ok", "1,on 25/03/2026,y", "2,on 04/03/2026,?")
    importer.run(path, transform="rules:clean", columns={"ok": {"map": {"y": 1}}}, rejects="r.csv")
    Path("r.csv").write_text(Path("r.csv").read_text().replace("?", "y"))
    importer.run("r.csv")
    assert sqlite.rows("items", "day") == [("2026-03-04",), ("2026-03-25",)]


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ("rows.with_row_index('n')", "must depend on that row alone"),
        ("rows.sort('sku')", "must depend on that row alone"),
        ("rows.with_columns(n=pl.col('sku').max())", "gave n on line 4 as 'd', and then as 'c'"),
        ("rows.with_columns(n=next(calls))", "must depend on that row alone"),
        ("rows.head(1)", "was given 4 rows and returned 1"),
        ("None", "returned NoneType"),
        ("rows.with_columns(n=[1])", "gave n as List"),
        ("rows.with_columns(_reject=False)", "gave _reject as Boolean"),
    ],
)
def test_a_transform_that_breaks_its_contract_loads_nothing(sqlite, file, result, said):
    function(file, result)
    with pytest.raises(importer.TransformError, match=f"rules:clean .*{said}"):
        importer.run(file("sku", *"abcd"), transform="rules:clean", chunk_rows=1)
    assert "items" not in sqlite.tables()


@pytest.mark.parametrize(("later", "cause"), [("'y'", None), ("1 // 0", ZeroDivisionError)])
def test_a_chunk_that_gets_another_result_fails_the_run(sqlite, file, caplog, later, cause):
    writing = "__import__('threading').current_thread().name.startswith('ThreadPool')"
    function(file, f"rows.with_columns(n=pl.lit({later} if {writing} else 'x'))")
    said = "raised ZeroDivisionError" if cause else "than when the run was planned"
    with pytest.raises(importer.TransformError, match=f"rules:clean .*{said}") as raised:
        importer.run(file("sku", *"abcd"), transform="rules:clean", chunk_rows=2)
    assert sqlite.rows("items") == []
    if cause:
        assert isinstance(raised.value.__cause__, cause)
        assert 'rules.py", line 4, in clean' in caplog.text


def test_a_transform_is_not_taken_from_a_run_that_cannot_be_verified(sqlite, file, monkeypatch):
    function(file, "rows.with_columns(_reject=pl.when(pl.col('sku') == 'b').then(pl.lit('no')))")
    importer.run(file("sku", "a", "b"), transform="rules:clean", rejects="rejects.csv")
    function(file, "1 // 0", "broken.py")
    with pytest.raises(importer.TransformError) as raised:
        importer.run("items.csv", transform="broken:clean")
    monkeypatch.setenv("IMPORTER_SECRET", "the key of some other machine, long enough")
    with pytest.raises(importer.UsageError, match="signature cannot be verified"):
        importer.run("rejects.csv")
    with importer.Client() as client, pytest.raises(importer.ImporterError) as refused:
        client.resume(raised.value.summary.run)
    assert "Its transform is: python broken:clean" in str(refused.value)


def test_an_unsigned_run_resumes_only_with_its_pipelines_transform(sqlite, file):
    function(file, "rows if __import__('os').path.exists('ready') else 1 // 0", "pipelines/a.py")
    file("sku", "a")
    lines = "source: ../items.csv", "table: items"
    file(*lines, "transform: a:clean", name="pipelines/feed.yaml")
    with pytest.raises(importer.TransformError, match="Pipeline feed") as raised:
        importer.run("feed")
    unsign(sqlite, run := raised.value.summary.run)
    Path("ready").touch()
    with importer.Client() as client:
        file(*lines, name="pipelines/feed.yaml")
        with pytest.raises(importer.ImporterError, match="add --trust"):
            client.resume(run)
        file(*lines, "transform: a:clean", name="pipelines/feed.yaml")
        assert client.resume(run).rows.inserted == 1


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ("ignore: [SKU]\nkey: sku", "feed: ignore names 'SKU', which is part of the key"),
        ("ignore: [Brand]\ncolumns: {b: {from: Brand}}", "which is a column with rules"),
        ("columns: {qty: {extract: '(a)(b)'}}", r"feed: columns.qty.extract: '\(a\)\(b\)' has 2"),
        ("columns: {qty: {extract: 'a'}}", "has 0 groups"),
        ("columns: {qty: {extract: '(a'}}", "is not a regular expression: unclosed group"),
        ("columns: {sku: {}, qty: {mapp: {a: b}}}", "'columns.qty.mapp'. Did you mean 'map'"),
        ("columns: {qty: {map: {}}}", "columns.qty.map is empty"),
        ("where: qty + 1", "feed: where must be true or false"),
        ("where: 1 = 1", "reads no column"),
        ("where: qnty > 1", "feed: where needs 'qnty', which the file lacks. Did you mean 'qty'"),
        ("where: brand = 'A'\ncolumns: {b: {from: Brand}}", "header 'Brand' is loaded as b"),
        ("columns: {brands: {}, b: {from: Brand}}", "which the file lacks. Its headers are"),
        ("transform: rules", "transform takes module:function, not 'rules'"),
        ("transform: none:clean", "feed: transform: cannot import none:clean"),
    ],
)
def test_mistakes_are_named_before_any_write(sqlite, file, rules, said):
    file("sku,qty,Brand", "a,1,A")
    file("source: ../items.csv", rules, name="pipelines/feed.yaml")
    with pytest.raises((importer.UsageError, importer.InputError), match=said):
        importer.run("feed")
    assert "items" not in sqlite.tables()


def test_a_computed_value_that_does_not_fit_is_shown(sqlite, file):
    sqlite.sql("CREATE TABLE items (sku TEXT PRIMARY KEY, n INTEGER)")
    path = file("sku,n", "a,2", "b,3", "c,5")
    done = importer.run(path, columns={"n": {"expr": "n / 2"}}, rejects="rejects.csv")
    assert causes(done) == {("n", "does not fit INTEGER exactly", "1.5")}
    assert "the result is 2.5" in Path("rejects.csv").read_text()


def test_only_what_is_close_is_suggested():
    assert nearest("where", ["sheet", "then"]) == nearest("default", ["decimal"]) == ""
    assert nearest("Sotck", ["sku", "stock"]) == " Did you mean 'stock'?"
