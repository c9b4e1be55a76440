"""A corrected rejects file loads under the rules of the run that wrote it."""

import csv
import gzip
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pytest

import importer

BAD = Path("bad.csv")


def correct(path=BAD, old="25OO", new="2500"):
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


@pytest.fixture
def shop(db, file):
    """The pipeline p has loaded A and rejected B, and its rejects file is corrected."""
    db.sql(
        "CREATE TABLE goods (depot integer, sku varchar(9), cents integer, qty integer,"
        " PRIMARY KEY (depot, sku))"
    )
    file("Price list", "Article|cents|qty", "A|1000|1", "B|25OO|none", name="in.csv")
    file(
        *("source: ../in.csv", "table: goods", "mode: sync", "scope: {depot: 1}"),
        *("skip_rows: 1", "delimiter: '|'", "null: [none]", "rejects: ../bad.csv"),
        "columns: {sku: {from: Article}, cents: {expr: cents / 100}}",
        *("cleanup: delete", "then: [{command: [touch, ../called]}]"),
        name="pipelines/p.yaml",
    )
    assert importer.run("p").rows.rejected == 1
    Path("called").unlink()
    correct()
    return db


LOADED = [(1, "A", 10, 1), (1, "B", 25, None)]


def goods(db):
    return sorted(db.rows("goods"))


def test_it_inherits_the_rules_but_no_hooks_or_cleanup(shop):
    assert importer.run(BAD).rows.inserted == 1
    assert goods(shop) == LOADED
    assert (BAD.exists(), Path("called").exists()) == (True, False)


def test_it_loads_as_a_pipelines_source(shop, cli):
    text = BAD.read_text()
    cli("run", "p", "--source", BAD)
    assert goods(shop) == LOADED
    assert (BAD.read_text(), Path("called").exists()) == (text, True)


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
class TestOnOneDatabase:
    @pytest.mark.parametrize("form", ["semicolons", "utf-16", "xlsx", "gzip", "stdin"])
    def test_the_name_of_the_run_survives(self, shop, cli, form):
        rows = list(csv.reader(BAD.read_text("utf-8-sig").splitlines()))
        rows = [row + [""] * (len(rows[0]) - len(row)) for row in rows]
        words, stdin = ["saved"], None
        if form == "xlsx":
            book = openpyxl.Workbook()
            for row in rows:
                book.active.append([cell or None for cell in row])
            book.save("saved")
        elif form == "gzip":
            Path("saved").write_bytes(gzip.compress(BAD.read_bytes()))
        elif form == "stdin":
            words, stdin = ["-"], BAD.read_bytes()
        else:
            encoding = "utf-16" if form == "utf-16" else "utf-8"
            with Path("saved").open("w", encoding=encoding, newline="") as saved:
                csv.writer(saved, delimiter=";").writerows(rows)
            words += ["--encoding", encoding]
        cli("run", *words, stdin=stdin)
        assert goods(shop) == LOADED

    def test_flags_override_the_rules(self, shop):
        importer.run(BAD, scope={"depot": 2})
        assert goods(shop)[1] == (2, "B", 25, None)

    def test_rows_that_are_rejected_twice_keep_the_rules(self, shop):
        correct(old="2500", new="25OO")
        with pytest.raises(importer.ImporterError):
            importer.run(BAD, rejects="worse.csv")
        correct(Path("worse.csv"))
        importer.run("worse.csv")
        assert goods(shop) == LOADED

    def test_it_is_refused_once_its_run_is_gone(self, shop, cli):
        cli("prune", "--older-than", "0s")
        assert "rules are unknown" in cli("run", BAD, "--table", "goods", code=2).err
        importer.run("p", source=BAD)
        assert goods(shop) == LOADED

    def test_a_file_that_names_no_run_goes_by_its_flags(self, shop, file):
        old = file("_line,_column,_reason,depot,sku,cents", "3,cents,bad,1,B,2500")
        importer.run(old, table="goods")
        assert goods(shop)[1] == (1, "B", 2500, None)

    def test_rows_of_another_scope_are_not_mixed_in(self, shop, file):
        file("Price list", "Article|cents|qty", "C|100|1", "D|25OO|1", name="in.csv")
        importer.run("p", scope={"depot": 2}, rejects=Path("bad-2.csv").absolute())
        correct(Path("bad-2.csv"))
        with pytest.raises(importer.UsageError, match="different rules"):
            importer.run("bad*.csv")
        with pytest.raises(importer.UsageError, match="scope depot=2"):
            importer.run("p", source="bad-2.csv")


def test_typed_numbers_keep_their_value_under_a_decimal_comma(sqlite):
    sqlite.sql("CREATE TABLE items (sku text PRIMARY KEY, kg decimal(9,3), price decimal(9,2))")
    columns = {"sku": ["a", "b"], "kg": [Decimal("1.125")] * 2, "price": ["1,50", "25OO"]}
    importer.run(pl.DataFrame(columns), table="items", decimal=",", rejects=BAD)
    correct()
    importer.run(BAD)
    assert sqlite.rows("items")[1] == ("b", Decimal("1.125"), 2500)


def test_another_source_goes_to_the_pipelines_table_and_is_kept(file, sqlite):
    file("source: ../prices-*.csv", "cleanup: delete", "missing_source: skip", name="p/p.yaml")
    other = file("sku,qty", "a,1", name="other.csv")
    assert importer.run("p/p.yaml", source=other).table == "prices"
    assert other.exists()
    with pytest.raises(importer.ImporterError, match=r"typo\.csv"):
        importer.run("p/p.yaml", source="typo.csv")
