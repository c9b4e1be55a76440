"""`monitor` turns red for each kind of trouble, and green again."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from importer import Client, ImporterError
from importer.monitoring.checks import check
from tests.support.servers import PASSWORD, free_port, wait_for


def red():
    with Client() as client:
        return {problem.check for problem in check(client).problems}


def run(source, **options):
    with Client() as client:
        return client.run(source, options)


def pipeline(file, name="items", **keys):
    return file(json.dumps({"source": "../items.csv"} | keys), name=f"pipelines/{name}.yaml")


def test_with_nothing_set_up_it_is_healthy_and_needs_no_polars(cli, file):
    cli.env["PYTHONPROFILEIMPORTTIME"] = "1"
    assert cli("monitor").out == "Healthy: 1 database, 0 pipelines, no broker.\n"
    assert not Path("importer.db").exists()
    file("sku,qty", "a,1")
    pipeline(file, expect_every="1h", schedule="@daily")
    run("items")
    done = cli("monitor", "--json", code=1)
    assert done.json[0]["pipelines"][0]["last"]["rows"]["inserted"] == 1
    assert " polars" not in done.err
    assert " celery" not in done.err


def test_no_worker_a_long_queue_a_long_wait_and_a_lost_broker(fleet):
    fleet.configure(monitor={"max_queued": 0, "max_wait": "1ms"}, timeouts={})
    assert red() == {"workers"}
    submitted = run("items", detach=True).run
    wait_for(lambda: red() == {"workers", "queue_length", "queue_wait"})
    assert "No worker is alive" in fleet.cli("monitor", code=1).out
    fleet.worker()
    fleet.ended(submitted)
    wait_for(lambda: not red())
    assert "1 worker" in fleet.cli("monitor").out
    fleet.configure(broker=f"redis://:{PASSWORD}@127.0.0.1:{free_port()}/0")
    assert "Cannot use the broker" in fleet.cli("monitor", code=1).out


def test_many_failures_count_for_one_period(db, file):
    file("monitor: {max_failures: 2/h}", name="config.yaml")
    pipeline(file)
    for _ in range(3):
        assert not red()
        with pytest.raises(ImporterError):
            run("items")
    assert red() == {"failures"}
    db.sql("UPDATE _importer_runs SET ended_at = ended_at - 3601")
    assert not red()


def test_failed_jobs_count_until_they_are_retried(cli, file):
    file("monitor: {max_failures: 1/h}", name="config.yaml")
    source = file("sku", "a", "b")
    cli("run", source, "--chunk-rows", 1, faults="chunk.starting:*:broken", code=1)
    assert red() == {"failures"}
    with Client() as client:
        client.retry(client.failed())
    assert not red()


@pytest.mark.parametrize(
    ("role", "command", "keys"),
    [
        ("scheduler", "scheduler", {"schedule": "0 0 29 2 *"}),
        ("watcher", "watch", {"trigger": {"poll": "1s"}}),
    ],
)
def test_a_dead_daemon_matters_only_where_it_is_needed(sqlite, cli, file, role, command, keys):
    pipeline(file, **keys)
    assert red() == {role}
    cli(command, "--once")
    assert not red()
    sqlite.sql("UPDATE _importer_marks SET set_at = set_at - 600")
    assert red() == {role}
    cli.start(command)
    wait_for(lambda: not red())


def test_a_feed_is_late_until_a_new_file_comes(db, file):
    path = pipeline(file, expect_every="1h")
    assert not red()
    os.utime(path, (0, 0))
    assert red() == {"late"}
    file("sku,qty", "a,1")
    run("items")
    assert not red()
    db.sql("UPDATE _importer_runs SET created_at = created_at - 3601")
    assert red() == {"late"}
    run("items")
    assert red() == {"late"}
    file("sku,qty", "a,22")
    run("items", dry_run=True)
    assert red() == {"late"}
    run("items")
    assert not red()


def test_stuck_and_held_runs_in_a_second_database(cli, file):
    file("databases: {other: 'sqlite:///other.db'}", name="config.yaml")
    file("sku", "a", "b")
    pipeline(file, database="other", mode="sync")
    cli("run", "items", faults="chunk.starting:1:kill", code=-9)
    assert red() == {"stuck"}
    run("items")
    assert not red()
    file("sku", "a")
    held = run("items")
    assert red() == {"held"}
    with Client() as client:
        client.cancel(held.run)
    assert not red()


def test_a_lost_database_and_a_broken_pipeline_reach_the_webhook(cli, file):
    bodies = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        cli.env["IMPORTER_MONITOR_WEBHOOK"] = f"http://127.0.0.1:{server.server_port}/{PASSWORD}"
        cli("monitor")
        assert not bodies
        pipeline(file, "lost", database=f"postgresql://me:{PASSWORD}@127.0.0.1:{free_port()}/x")
        pipeline(file, "typo\x1b[2J", tabel="x")
        pipeline(file, "odd", source=f"ftp://me:{PASSWORD}@host/x.csv")
        done = cli("monitor", code=1)
    assert "unknown key 'tabel'" in done.out
    assert "\x1b" not in done.out
    checks = [problem["check"] for problem in bodies[0]["problems"]]
    assert checks == ["database", "pipeline", "pipeline"]
    assert PASSWORD not in str(bodies)
    assert "not delivered" in cli("monitor", code=1).err


def test_one_database_is_checked_with_its_exports(file):
    path = pipeline(file, source="", export={"table": "items", "to": "out.csv"}, expect_every="1h")
    os.utime(path, (0, 0))
    with Client("sqlite:///shop.db") as client:
        client.run(file("sku", "a", name="items.csv"), {})
        assert [problem.check for problem in check(client).problems] == ["late"]
        client.run("items", {})
        assert check(client).problems == []
