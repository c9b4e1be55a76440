"""What a user types, and what comes back."""

import csv
import os
import pty
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import importer
from tests.support.command import SAMPLES
from tests.support.servers import PASSWORD, free_port


def test_the_sample_with_no_settings(cli, sqlite):
    done = cli("run", SAMPLES / "prices.csv")
    assert "12 rows read: 12 inserted" in done.out
    assert "importer.db" in done.out
    assert "\x1b" not in done.out + done.err
    assert sqlite.count("prices") == 12
    assert cli("--version").out == f"importer {importer.__version__}\n"


def test_rejects_are_mended_and_loaded(cli, sqlite):
    cli("run", SAMPLES / "prices.csv")
    night = ("run", SAMPLES / "prices-night2.csv", "--table", "prices")
    cli(*night, "--rejects", "bad.csv", code=3)
    cli("rejects", "last", "again.csv")
    text = Path("bad.csv").read_text("utf-8-sig")
    assert text == Path("again.csv").read_text("utf-8-sig")
    rows = list(csv.DictReader(text.splitlines()))
    assert [(row["_line"], row["_column"]) for row in rows] == [
        ("6", "price"),
        ("11", "valid_from"),
        ("15", "sku"),
    ]
    assert [row["line"] for row in cli("rejects", "--json").json] == [6, 11, 15]
    text = (
        text.replace("on request", "19.00")
        .replace("11-31", "11-30")
        .replace(",,Shelf", ",HW-9,Shelf")
    )
    Path("bad.csv").write_text(text)
    assert cli("run", "bad.csv", "--table", "prices", "--json").rows == {
        "read": 3,
        "inserted": 1,
        "updated": 2,
    }


def test_a_glob_is_one_source_in_name_order(cli, file, sqlite):
    file("qty,sku", "2,a", name="stock-2.csv")
    file("sku,qty", "a,1", "b,1", name="stock-1.csv")
    assert cli("run", "stock-*.csv", "--key", "sku", "--json").rows["superseded"] == 1
    assert sqlite.rows("stock") == [("a", 2), ("b", 1)]


def test_runs_are_listed_newest_first(cli, file):
    ids = [cli("run", file("sku", "a"), "--table", name, "--json").summary["run"] for name in "xy"]
    assert [run["run"] for run in cli("runs", "--json").json] == ids[::-1]
    assert [run["run"] for run in cli("runs", "--table", "x", "--json").json] == ids[:1]
    assert cli("runs", "--status", "failed", "--json").json == []
    assert cli("status", ids[0][:7], "--json").summary["table"] == "x"
    assert ids[0] in cli("runs").out


@pytest.mark.parametrize(
    ("args", "code", "said"),
    [
        (["gone.csv"], 1, "There is no file gone.csv"),
        (["empty.csv"], 1, "is empty"),
        (["items.csv", "--key", "skew"], 2, "Did you mean 'sku'"),
        (["items.csv"], 2, "--mode append"),
        (["items.csv", "--chunk-rows", "0"], 2, "chunk_rows"),
        (["items.csv", "--rejects", "items.csv"], 2, "overwrite"),
        (["items.csv", "--rejects", "importer.db"], 2, "the database itself"),
        (["items.csv", "--db", "warehouse"], 2, "neither a name"),
        (["items.csv", "--db", "sqlite:///items.csv"], 1, "not a database"),
        (["items.csv", "--db", "sqlite:///no/such/folder.db"], 1, "Cannot open"),
        (["items.csv", "--db", f"postgresql://me:a@{PASSWORD}@127.0.0.1:1/x"], 2, "%40"),
        (["items.csv", "--db", f"postgresql://me:a/{PASSWORD}@127.0.0.1:1/x"], 2, "%2F"),
        (["items.csv", "--db", f"oracle://me:{PASSWORD}@127.0.0.1:1/x"], 2, "Cannot load into"),
        (["items.csv", "--key", "sku", "--type", "name=integer"], 1, "Every row was rejected"),
        (["-"], 2, "--table"),
    ],
)
def test_bad_input_gets_one_clear_message(cli, file, args, code, said):
    file(name="empty.csv")
    source = file("sku,name", "a,x", "a,y")
    errors = [line for line in cli("run", *args, code=code).err.splitlines() if "(run " not in line]
    assert len(errors) == 1
    assert said in errors[0]
    assert source.read_text() == "sku,name\na,x\na,y\n"


def test_no_password_is_shown_or_stored(cli, file, postgres):
    source = file("sku", "a")
    closed = f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/x"
    assert "Cannot connect" in cli("run", source, "--db", closed, code=1).err
    wrong = cli("run", source, "--db", postgres.url.replace(PASSWORD, "guess-1"), code=1)
    assert "password authentication failed" in wrong.err
    assert "guess-1" not in wrong.err
    cli("run", source, "--db", postgres.url)
    assert PASSWORD not in str(postgres.rows("_importer_runs"))


def test_a_full_disk_loses_nothing(cli, file, sqlite):
    file("retries: {tries: 1}", name="config.yaml")
    source = file("sku,text", *(f"k{n},{os.urandom(200).hex()}" for n in range(4000)))
    command = ["run", source, "--chunk-rows", "500", "--mode", "append"]
    full = subprocess.run(
        [sys.executable, "-m", "importer", *command],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000)),
    )
    assert full.returncode == 1
    assert "disk" in full.stderr
    assert "Traceback" not in full.stderr
    assert cli(*command, "--json").rows == {"read": 4000, "inserted": 4000}
    assert sqlite.count("items") == 4000


def test_a_files_text_cannot_steer_the_terminal(cli, file):
    source = file("sku,qty", "a,1", "b,\x1b[2J\x9b[bold]x")
    done = cli("run", source, "--type", "qty=integer", code=3)
    assert "\\x1b[2J\\x9b[bold]x" in done.out
    assert cli("status", "--json").out.isascii()


def test_a_terminal_gets_bars(file):
    source = file("sku", *(f"k{n}" for n in range(600)))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "importer", "run", source, "--chunk-rows", "2"]
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 65536):
                shown += data
    assert all(word in shown.decode() for word in ("Loading", "━", "rows/s", "600 inserted"))


def test_a_mistake_in_the_config_names_the_nearest_key(cli, file):
    file("timeouts: {jobb: 5s}", name="config.yaml")
    assert (
        "config.yaml: unknown key 'timeouts.jobb'. Did you mean 'job'?" in cli("runs", code=2).err
    )


def test_flag_beats_environment_beats_config(cli, file, tmp_path):
    source = file("sku", "a")
    file("database: sqlite:///config.db", name="etc/config.yaml")
    cli("run", source, "--config", "etc/config.yaml")
    cli.env = {"IMPORTER_CONFIG": "etc/config.yaml", "IMPORTER_DATABASE": "sqlite:///env.db"}
    cli("run", source)
    cli("run", source, "--db", "sqlite:///flag.db")
    made = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.db")}
    assert made == {"etc/config.db", "env.db", "flag.db"}


def test_files_of_a_glob_that_start_alike_keep_their_own_quoting(cli, file, sqlite):
    file("sku,name", "a,plain", name="stock-1.csv")
    file("sku,name", "b,plain", name="stock-2.csv")
    file("sku,name", 'c,"Hose 1/2\\", green"', "d,plain", name="stock-3.csv")
    cli("run", "stock-*.csv")
    assert sqlite.rows("stock")[1:3] == [("b", "plain"), ("c", 'Hose 1/2", green')]


@pytest.mark.parametrize(
    ("module", "args", "extra"),
    [
        ("pymysql", ["run", "items.csv", "--db", "mysql://127.0.0.1:1/x"], "mysql"),
        ("flask", ["dashboard"], "dashboard"),
    ],
)
def test_a_missing_extra_is_named(cli, file, module, args, extra):
    file("sku", "a")
    cli.env["PYTHONPATH"] = str(
        file(f"raise ModuleNotFoundError(name={module!r})", name=f"hidden/{module}.py").parent
    )
    assert f"`{extra}` extra" in cli(*args, code=2).err
