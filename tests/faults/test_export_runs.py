"""An export as a run: on workers, to S3, cancelled and killed."""

import json
import os
from datetime import date
from pathlib import Path
from urllib.request import urlopen

import pytest

from importer import storage
from tests.support.aws import aws, moto_server  # noqa: F401
from tests.support.fleet import PIPELINE
from tests.support.servers import wait_for

PAUSE = "export.writing:1:pause"


def test_a_worker_exports_to_s3_and_the_link_is_not_kept(fleet, sqlite, aws):  # noqa: F811
    sqlite.sql("CREATE TABLE items AS SELECT 7 AS n")
    fleet.configure(databases={"shop": sqlite.url})
    export = {"table": "items", "to": aws.url("items-{date}.csv")}
    keys = {"database": "shop", "export": export, "finally": PIPELINE["finally"]}
    Path("pipelines/out.yaml").write_text(json.dumps(keys))
    worker = fleet.worker()
    summary = fleet.cli("run", "out", "--json").summary
    assert date.fromisoformat(summary["file"][-14:-4])
    for link in (summary["link"], fleet.finals()[0]["link"]):
        with urlopen(link) as answer:
            assert answer.read() == b"n\n7\n"
    assert "Signature" not in str(fleet.db.rows("_importer_runs")) + worker.err
    assert sqlite.tables() == {"items"}


def test_a_cancel_stops_a_query_that_gives_no_row(postgres, cli):
    cli.env["IMPORTER_DATABASE"] = postgres.url
    running = cli.start("export", "--query", "SELECT pg_sleep(600)", "out.csv")
    wait_for(lambda: postgres.count("pg_stat_activity", "wait_event = 'PgSleep'"))
    cli("cancel", "last")
    running.ends(130)
    assert not list(Path().glob("*out.csv*"))


def test_a_pipelines_exports_take_turns_and_a_killed_one_leaves_no_file(sqlite, cli, file):
    sqlite.sql("CREATE TABLE items AS SELECT 'a' AS sku")
    file(json.dumps({"export": {"table": "items", "to": "../out.csv"}}), name="pipelines/out.yaml")
    first = cli.start("run", "out", faults=PAUSE).paused()
    second = cli.start("run", "out", "--json")
    wait_for(lambda: "Waiting for run" in second.err)
    assert not Path("out.csv").exists()
    first.process.kill()
    assert second.ends().rows == {"read": 1, "inserted": 1}
    assert Path("out.csv").read_text() == "sku\na\n"
    assert list(Path().glob("*out.csv*")) == [Path("out.csv")]


@pytest.mark.parametrize("nameless_files", [True, False])
def test_a_file_is_replaced_only_when_whole_and_keeps_its_mode(file, monkeypatch, nameless_files):
    if not nameless_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    path = file("old", name="out/items.csv")
    path.chmod(0o640)
    with storage.creating(str(path), 30) as stream:
        stream.write(b"new\n")
        stream.flush()
        assert path.read_text() == "old\n"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new\n", 0o640)
    assert list(path.parent.iterdir()) == [path]
