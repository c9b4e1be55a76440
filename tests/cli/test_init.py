"""`init`, and the pipelines that it writes."""

import csv
import re
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import importer
from importer.settings.config import load_config, read_yaml
from importer.setup import starter
from tests.support.command import ROOT, SAMPLES
from tests.support.servers import PASSWORD

CASES = sorted((ROOT / "tests/cases").glob("*/input.*"))


def start(source, **flags):
    return starter.start(Path("config.yaml"), None, str(source), flags)


def contents(path, table):
    with closing(sqlite3.connect(path)) as db:
        columns = db.execute("SELECT name, type FROM pragma_table_info(?)", [table]).fetchall()
        return columns, columns and db.execute(f'SELECT * FROM "{table}"').fetchall()


def test_a_first_pipeline_runs_and_nothing_is_overwritten(cli):
    cli("init", SAMPLES / "prices.csv")
    assert not [*Path().glob("importer.db*"), *Path().glob(".importer")]
    assert read_yaml(Path("pipelines/prices.yaml"))["key"] == ["sku"]
    assert cli("run", "prices", "--json").rows == {"read": 12, "inserted": 12}
    mine = [Path("config.yaml"), Path("pipelines/prices.yaml")]
    for path in mine:
        path.write_text("# mine\n")
    assert cli("init", "--json").json[0]["created"] == []
    assert "there already" in cli("init", SAMPLES / "prices.csv", code=2).err
    assert [path.read_text() for path in mine] == ["# mine\n"] * 2


def test_the_starter_config_shows_the_real_defaults():
    defaults, path = load_config(), Path("config.yaml")
    starter.start(path, None, None, {})
    assert load_config() == defaults
    path.write_text(path.read_text().partition("the one before.")[2].replace("# ", ""))
    assert "timeouts" in read_yaml(path)
    assert load_config() == defaults


@pytest.mark.parametrize("source", CASES, ids=lambda path: path.parent.name)
def test_the_pipeline_loads_what_a_plain_run_would(source):
    try:
        key = start(source).key
    except importer.ImporterError as error:
        refusal = type(error)
    else:
        how = {"key": key} if key else {"mode": "append"}
        plain = importer.run(source, database="sqlite:///plain.db", **how)
        assert importer.run("input").rows == plain.rows
        assert contents("importer.db", "input") == contents("plain.db", "input")
        return
    assert not list(Path().iterdir())
    with pytest.raises(refusal):
        importer.run(source, mode="append")


def test_headers_and_paths_stay_text():
    headers = ["id", "a: b", "${HOME}", "x\nmode: sync", "y\u2028cleanup: delete", "\x1b[31m", "#"]
    headers += ["null", "No", "007", "", "twin", "twin", "'\"", "{a,b}", "größe", "<<", "x" * 2000]
    source = Path("50% [a] ${HOME}: #1.csv")
    with source.open("w", newline="") as stream:
        csv.writer(stream).writerows([headers, *([n] * len(headers) for n in (1, 2))])
    name = start(source).pipeline
    written = read_yaml(Path(f"pipelines/{name}.yaml"))
    assert set(written) == {"source", "table", "key", "mode", "columns"}
    assert importer.run(name).rows.inserted == 2
    assert len(contents("importer.db", name)[0]) == len(written["columns"]) == len(headers)


@pytest.mark.parametrize(
    ("lines", "key"),
    [
        (["id,code", "1,a", "2,b", "1,c"], ("code",)),
        (["Article No,qty", "a,1", "b,1"], ("article_no",)),
        (["city,qty", "a,1", "a,2"], ()),
    ],
)
def test_the_key(file, lines, key):
    assert start(file(*lines)).key == key
    assert importer.run("items").rows.inserted == len(lines) - 1


def test_flags_are_kept_and_a_password_is_not(cli, file):
    source = file("Nr|when", "1|01.02.2026", "2|-")
    flags = ["--rename", "Nr=n", "--key", "n", "--null", "-", "--date-format", "%d.%m.%Y"]
    flags += ["--type", "n=text(9)", "--quote", "", "--table", "t", "--config", "etc/my.yaml"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://me:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}/shop"
        done = cli("init", source, *flags, "--db", url)
    assert "Could not look for the table" in done.out
    assert PASSWORD not in done.out + done.err
    assert not any(PASSWORD in path.read_text() for path in Path("etc").rglob("*.yaml"))
    importer.run("t", config="etc/my.yaml")
    assert contents("etc/importer.db", "t")[1] == [("1", "2026-02-01"), ("2", None)]


def test_the_ddl_makes_a_ledger_and_printing_it_does_not(cli, db, file):
    script = cli("init", "--sql").out
    assert not Path("importer.db").exists()
    assert not db.tables()
    db.sql(*script.partition("\n\n")[0].strip().removesuffix(";").split(";\n"))
    assert "CREATE" not in cli("init", "--sql").out
    assert importer.run(file("id", "1")).rows.inserted == 1


def shop(db, more=""):
    db.sql(
        f"CREATE TABLE shop_brand (id {db.serial}, name varchar(40) NOT NULL,"
        " slug varchar(40) NOT NULL UNIQUE)",
        f"CREATE TABLE shop_product (id {db.serial}, sku varchar(20) NOT NULL UNIQUE,"
        " name varchar(60) NOT NULL, price decimal(8,2), brand_id bigint,"
        f" updated_at {'datetime' if db.kind == 'mariadb' else 'timestamp'} NOT NULL, {more}"
        " FOREIGN KEY (brand_id) REFERENCES shop_brand (id))",
        "INSERT INTO shop_brand (name, slug) VALUES ('Oak Co', 'oak'), ('Elm Co', 'elm')",
    )


def drafted(source, table="shop_product", **flags):
    path = Path(start(source, table=table, **flags).created[-1])
    return read_yaml(path), path


def test_a_draft_for_an_existing_table_runs_as_it_is(db, file):
    shop(db)
    before = db.tables()
    lines = ["SKU,Product name,Price note,Brand,Price EUR", "a,Hoe,new,Elm Co,1.50", "b,Axe,,,2"]
    written, path = drafted(file(*lines))
    assert db.tables() == before
    assert (written["key"], written["touch"]) == (["sku"], "updated_at")
    lookup = {"table": "shop_brand", "match": "name", "take": "id"}
    assert written["columns"] == {
        "name": {"from": "Product name"},
        "price": {"from": "Price EUR"},
        "brand_id": {"from": "Brand", "lookup": lookup},
    }
    text = path.read_text()
    assert "# ignore: [Price note]" in text
    assert "To fill in" not in text
    assert PASSWORD not in text + Path("config.yaml").read_text()
    assert importer.run("shop_product").rows.inserted == 2
    assert db.rows("shop_product", "sku, name, brand_id") == [("a", "Hoe", 2), ("b", "Axe", None)]


@pytest.mark.parametrize(
    ("header", "cell", "source", "column"),
    [
        ("brand_id", "2", None, None),
        ("Brand", "2", "Brand", None),
        ("brand_id", "elm", None, "slug"),
        ("Hersteller", "Elm Co", "Hersteller", "name"),
        ("${Brand}", "elm", "brand", "slug"),
    ],
)
def test_a_foreign_key_is_guessed_from_its_values(sqlite, file, header, cell, source, column):
    shop(sqlite)
    written, _ = drafted(file(f"sku,name,{header}", f"a,Hoe,{cell}"))
    rule = written.get("columns", {}).get("brand_id", {})
    assert (rule.get("from"), rule.get("lookup", {}).get("match")) == (source, column)
    importer.run("shop_product")
    assert sqlite.rows("shop_product", "brand_id") == [(2,)]


def test_the_commented_lines_complete_a_draft(sqlite, file):
    shop(sqlite, "stock integer NOT NULL, note text NOT NULL, vat integer NOT NULL DEFAULT 19,")
    odd = '"x\nmode: sync",${HOME},twin,twin,"a, b"'
    written, path = drafted(file(f"sku,name,stock,{odd}", "a,Hoe,,1,1,1,1,1", "b,Axe,4,1,1,1,1,1"))
    assert written["mode"] == "upsert"
    assert re.findall(r"To fill in: (\w+)", path.read_text()) == ["stock", "note"]
    path.write_text(re.sub(r"# (ignore: |\w+: \{default)", r"\1", path.read_text()))
    assert "Left out" not in str(importer.run("shop_product").notes)
    assert sqlite.rows("shop_product", "sku, stock, note") == [("a", 0, ""), ("b", 4, "")]


def test_a_draft_maps_booleans_in_another_language(sqlite, file):
    shop(sqlite, "is_active boolean,")
    drafted(file("sku,name,Active", "a,Hoe,J", "b,Axe,N", "c,Saw,"))
    importer.run("shop_product")
    assert sqlite.rows("shop_product", "sku, is_active") == [("a", 1), ("b", 0), ("c", None)]


def test_a_trees_parent_is_found_in_the_file(db, file):
    db.sql(
        f"CREATE TABLE tree (id {db.serial}, code varchar(9) UNIQUE, name varchar(9),"
        " parent_id bigint, FOREIGN KEY (parent_id) REFERENCES tree (id))"
    )
    written, _ = drafted(file("code,name,Parent", "t,Tools,", "s,Saws,Tools"), "tree")
    assert written["columns"]["parent_id"]["lookup"] == {
        "table": "tree",
        "match": "name",
        "take": "id",
    }
    assert importer.run("tree").rows.inserted == 2
    assert db.sql("SELECT p.code FROM tree c JOIN tree p ON p.id = c.parent_id") == [("t",)]


def test_a_file_without_the_tables_key_appends_and_a_wrong_key_is_refused(sqlite, file):
    shop(sqlite)
    source = file("name", "Hoe")
    with pytest.raises(importer.UsageError, match="no unique index"):
        drafted(source, key="name")
    written, path = drafted(source)
    assert written["mode"] == "append"
    assert "To fill in: sku" in path.read_text()
