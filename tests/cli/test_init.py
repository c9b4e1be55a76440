"""`init`, and the pipelines that it writes."""

import csv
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
    cli("init", source, *flags, "--db", f"postgresql://me:{PASSWORD}@127.0.0.1/shop")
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
