"""Named pipelines, their hooks and cleanup, failed jobs and pruning, with no broker."""

import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.support.servers import PASSWORD


@pytest.fixture
def pipeline(file):
    file("retries: {tries: 2, backoff: [10ms]}", name="config.yaml")
    file("sku,qty", "a,1", "b,2", "c,3")

    def write(**keys):
        file(json.dumps({"source": "../items.csv", **keys}), name="pipelines/feed.yaml")

    return write


def note(event):
    return [{"command": ["sh", "-c", f"echo {event} >> ../events"]}]


def events():
    return Path("events").read_text().split()


ALL = {event: note(event) for event in ("then", "catch", "finally", "failed")}


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.answers.pop(0) if server.answers else 204)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.calls, server.answers = [], []
    server.url = f"http://127.0.0.1:{server.server_port}/{PASSWORD}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_each_kind_of_hook_gets_the_summary(db, cli, file, pipeline, webhook):
    file("def done(summary): open('python', 'w').write(summary.run)", name="pipelines/calls.py")
    hooks = [
        {"sql": "UPDATE items SET qty = 0 WHERE sku LIKE 'a%'"},
        {"webhook": "${ALERT}"},
        {"command": ["sh", "-c", "cat > ../command; echo noise"]},
        {"python": "calls:done"},
    ]
    pipeline(then=hooks)
    cli.env["ALERT"], webhook.answers = webhook.url, [503]
    run = cli("run", "feed", "--json").summary["run"]
    assert [call["run"] for call in webhook.calls] == [run, run]
    assert json.loads(Path("command").read_text())["rows"]["inserted"] == 3
    assert Path("python").read_text() == run
    assert db.count("items", "qty = 0") == 1
    assert PASSWORD not in str(
        db.rows("_importer_runs") + db.rows("_importer_chunks") + db.rows("_importer_attempts")
    )


def test_events_follow_the_outcome(cli, pipeline):
    pipeline(**ALL, chunk_rows=1, workers=1, cleanup="delete")
    cli(
        "run",
        "feed",
        faults="chunk.starting:=0:broken chunk.starting:=2:broken",
        code=1,
    )
    assert events() == ["failed", "failed", "catch", "finally"]
    assert "2 jobs: a scripted broken fault" in cli("failed", "list").out
    first, second = (job["id"] for job in cli("failed", "list", "--json").json)
    assert cli("failed", "retry", first, "--json", code=1).rows["unloaded"] == 1
    assert Path("items.csv").exists()
    cli("failed", "forget", second)
    assert cli("failed", "list", "--json").json == []
    assert cli("resume", "last", "--json").rows == {"read": 3, "inserted": 3}
    assert events()[-2:] == ["then", "finally"]
    assert not Path("items.csv").exists()


def test_a_later_process_pays_the_hooks_of_one_that_died(cli, pipeline):
    pipeline(**ALL)
    cli("run", "feed", faults="hook.starting:2:kill", code=-9)
    assert events() == ["then"]
    cli("run", "items.csv", "--table", "other")
    assert events() == ["then", "finally"]


def test_a_failed_hook_is_a_failed_job_and_stops_no_other(cli, pipeline):
    pipeline(**ALL | {"then": [{"command": ["test", "-e", "../ready"]}]})
    assert "then hook (command test) failed" in cli("run", "feed").out
    Path("ready").touch()
    assert (
        cli("failed", "retry", "--queue", "high", "--json")
        .summary["notes"][-1]
        .startswith("Created")
    )
    assert events() == ["finally"]


def test_a_missing_source_fails_or_is_skipped(cli, pipeline):
    pipeline(**ALL, source="gone.csv")
    assert "There is no file" in cli("run", "feed", code=1).err
    pipeline(**ALL, source="gone.csv", missing_source="skip")
    assert "Skipped" in cli("run", "feed").out
    assert events() == ["catch", "finally", "finally"]


def test_cleanup_keeps_old_archives_and_a_file_that_came_again(cli, file, pipeline):
    pipeline(cleanup={"archive": "../done"})
    for qty in (5, 6):
        file("sku,qty", f"a,{qty}")
        cli("run", "feed")
    assert sorted(path.read_text() for path in Path("done").iterdir()) == [
        "sku,qty\na,5\n",
        "sku,qty\na,6\n",
    ]
    file("sku,qty", "a,7")
    pipeline(cleanup="delete", then=[{"command": ["sh", "-c", "echo again > ../items.csv"]}])
    cli("run", "feed")
    assert Path("items.csv").read_text() == "again\n"


def test_a_column_that_the_last_file_had_must_not_vanish(cli, file, pipeline):
    pipeline()
    cli("run", "feed")
    file("sku,qnty", "a,9")
    assert "Did you mean 'qnty'" in cli("run", "feed", code=1).err
    assert cli("run", "feed", "--rename", "qnty=qty", "--json").rows["updated"] == 1
    file("sku", "a")
    cli("run", "feed", "--evolve")
    cli("run", "feed")


def test_mistakes_are_named_before_any_work(cli, pipeline):
    pipeline(chunk_row=5)
    assert (
        "feed.yaml: unknown key 'chunk_row'. Did you mean 'chunk_rows'?"
        in cli("run", "feed", code=2).err
    )
    pipeline(then=[{"webhok": "x"}])
    assert "Did you mean 'webhook'" in cli("run", "feed", code=2).err
    pipeline(then=[{"webhook": f"https://me:{PASSWORD}@127.0.0.1/"}])
    assert "${NAME}" in cli("run", "feed", code=2).err
    assert "Did you mean 'feed'" in cli("run", "fed", code=1).err
    assert not Path("importer.db").exists()


def test_a_flag_beats_the_pipeline_and_runs_are_found_in_named_databases(cli, file, pipeline):
    file("databases: {shop: 'sqlite:///shop.db', other: '${UNSET}'}", name="config.yaml")
    pipeline(database="shop", table="one")
    assert cli("run", "feed", "--table", "two", "--json").summary["table"] == "two"
    assert cli("status", "--json").summary["database"].endswith("shop.db")
    assert len(cli("runs", "--pipeline", "feed", "--json").json) == 1


def test_prune_spares_unfinished_runs(cli, pipeline, sqlite):
    cli("run", "items.csv")
    cli("run", "items.csv", "--table", "other", faults="chunk.starting:1:broken", code=1)
    assert cli("prune", "--json").json == [{"runs": 0, "failed_jobs": 0}]
    assert cli("prune", "--older-than", "0s", "--json").json == [{"runs": 1, "failed_jobs": 1}]
    cli("prune", "--older-than", "0s", "--unfinished")
    assert [sqlite.count(f"_importer_{name}") for name in ("runs", "chunks", "changes")] == [
        0,
        0,
        0,
    ]
    assert sqlite.count("items") == 3


def test_an_export_is_listed_under_the_database_and_table_that_it_read(cli, file):
    file("sku,qty", "a,1")
    file(
        "export: {table: items, to: ../out.csv, database: 'sqlite:///../shop.db'}",
        name="pipelines/out.yaml",
    )
    shop = ("--db", "sqlite:///shop.db")
    loaded = cli("run", "items.csv", "--json", *shop).summary["run"]
    exported = cli("run", "out", "--json").summary["run"]
    assert Path("out.csv").read_text() == "sku,qty\na,1\n"
    cli("export", "--query", "SELECT 1", "~$other.csv")
    for flags in (shop, (*shop, "--table", "items")):
        assert [one["run"] for one in cli("runs", "--json", *flags).json] == [exported, loaded]
    assert [one["run"] for one in cli("runs", "--json", "--table", "items").json] == [exported]
    assert cli("status", "--json", *shop).summary["run"] == exported


def test_suggested_commands_work_as_printed(cli, file, postgres):
    file("Article,qty", "a,1", "b,many")
    flags = ["--scope", "shop=a b", "--rename", "Article=sku", "--key", "shop,sku"]
    flags += ["--type", "qty=integer", "--db"]
    said = cli("run", "items.csv", *flags, "sqlite:///shop.db", code=3).out
    said = cli(*shlex.split(said.partition("rows: importer ")[2])).err
    Path("rejects.csv").write_text(Path("rejects.csv").read_text().replace(",many", ",2"))
    cli(*shlex.split(said.partition("fixed: importer ")[2]))
    query = "SELECT shop, sku, qty FROM items ORDER BY sku"
    rows = cli("export", "--query", query, "-", "--db", "sqlite:///shop.db").out
    assert rows.splitlines()[1:] == ["a b,a,1", "a b,b,2"]
    assert cli("run", "items.csv", *flags, postgres.url, code=3).out.endswith(" --db URL\n")
    file("databases: {unset: '${UNSET}', shop: '${SHOP}'}", name="config.yaml")
    cli.env["SHOP"] = postgres.url
    said = cli("rejects", "again.csv").err
    Path("again.csv").write_text(Path("again.csv").read_text().replace(",many", ",3"))
    cli(*shlex.split(said.partition("fixed: importer ")[2]))
    assert postgres.rows("items", "sku, qty") == [("a", 1), ("b", 3)]


def test_a_pipeline_that_exports_to_standard_output_prints_only_rows(cli, file):
    cli("run", file("sku,qty", "a,1"))
    file("export: {table: items, to: '-'}", name="pipelines/out.yaml")
    done = cli("run", "out")
    assert (done.out, "1 row written" in done.err) == ("sku,qty\na,1\n", True)
