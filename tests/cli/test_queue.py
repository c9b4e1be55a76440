"""The queue on a good day."""

import base64
import json
from pathlib import Path

import pytest

from importer import Client
from importer.executors.celery import payload
from importer.executors.celery.tasks import Tasks
from tests.support.aws import aws, moto_server  # noqa: F401
from tests.support.command import ROOT
from tests.support.fleet import ROWS, Fleet, TlsRedis
from tests.support.servers import PASSWORD, free_port, wait_for


def bodies(fleet, queue="imports"):
    return [
        base64.b64decode(json.loads(raw)["body"])
        for raw in fleet.redis.lrange(f"importer:queue:{queue}", 0, -1)
    ]


def test_a_queued_run_looks_like_a_local_one(fleet):
    worker = fleet.worker("--autoscale", "2,1", "--max-jobs", 3)
    done = fleet.cli("run", "items", "--json")
    assert fleet.finals()[0]["run"] == done.summary["run"]
    assert fleet.is_whole(done.summary["run"])
    lines = [json.loads(line) for line in worker.err.splitlines()]
    assert {
        line["chunk"]
        for line in lines
        if line.get("run") == done.summary["run"] and "chunk" in line
    } == set(range(5))
    assert len({line["pid"] for line in lines if "job" in line}) > 1
    assert fleet.cli("run", "items.csv", "--local", "--json").rows["unchanged"] == 20


def test_with_no_worker_runs_wait_in_order_and_the_same_one_joins(fleet, file):
    waiting = fleet.cli("run", "items", "--detach", "--json")
    assert "No worker" in waiting.err
    assert waiting.summary["status"] == "queued"
    assert fleet.submit() == waiting.summary["run"]
    later = [
        fleet.submit(file("sku,qty", f"k00,{n}", name=f"{n}.csv"), "--table", "items")
        for n in (7, 8)
    ]
    assert fleet.cli("queue", "status", "--json").json[0]["queues"][1]["length"] == 3
    fleet.worker("--concurrency", 2)
    assert [fleet.ended(run).rows["updated"] for run in later] == [1, 1]
    assert fleet.db.rows("items") == [("k00", 8), *ROWS[1:]]


def test_messages_are_small_and_high_goes_first(fleet, file):
    many = file("sku", *(f"secret-row-{n}" for n in range(1000)), name="ü" * 100 + "/many.csv")
    fleet.configure(timeouts={})
    fleet.cli("queue", "pause", "high")
    worker = fleet.worker(faults="chunk.starting:=9:pause")
    small = fleet.submit()
    wait_for(lambda: fleet.redis.llen("importer:queue:high"))
    fleet.submit(many, "--chunk-rows", 1)
    worker.paused()
    queued = bodies(fleet)
    assert len(queued) >= 990
    assert max(map(len, queued)) < 1024
    assert not any(word in body for body in queued for word in (PASSWORD.encode(), b"secret-row"))
    assert not fleet.finals()
    fleet.cli("queue", "resume")
    worker.go()
    wait_for(fleet.finals)
    assert fleet.redis.llen("importer:queue:imports") > 800
    assert fleet.finals()[0]["run"] == small


def test_rows_that_interact_load_in_file_order(fleet, file):
    fleet.db.sql("CREATE TABLE tree (id int PRIMARY KEY, parent int REFERENCES tree)")
    source = file("id,parent", "0,", *(f"{n},{n - 1}" for n in range(1, 12)), name="tree.csv")
    fleet.worker("--concurrency", 2)
    assert fleet.cli("run", source, "--chunk-rows", 2, "--json").rows["inserted"] == 12


def test_the_rate_limit_holds_over_all_workers(fleet):
    fleet.configure(retries={"tries": 1})
    fleet.db.sql("CREATE TABLE items (sku text PRIMARY KEY, qty int, at timestamptz DEFAULT now())")
    fleet.pipeline(rate_limit="8/s")
    fleet.worker("--concurrency", 3)
    assert fleet.ended(fleet.submit()).rows["inserted"] == 20
    assert fleet.db.sql("SELECT max(at) - min(at) > '1.7 s' FROM items") == [(True,)]


def test_a_file_or_a_database_that_workers_cannot_see(fleet, sqlite):
    run = fleet.submit()
    Path("items.csv").rename("moved.csv")
    fleet.worker()
    assert "cannot see it" in fleet.ended(run, code=1).summary["error"]
    elsewhere = fleet.cli.start("run", "moved.csv", "--db", sqlite.url)
    wait_for(lambda: "in its settings" in elsewhere.err)
    assert "moved" not in sqlite.tables()


def test_workers_call_the_hooks_of_a_run_whose_source_was_refused(fleet, aws):  # noqa: F811
    fleet.pipeline(source="s3://no-such-bucket/*.csv")
    run = fleet.submit()
    fleet.worker()
    assert "NoSuchBucket" in fleet.ended(run, code=1).summary["error"]
    assert [final["status"] for final in fleet.finals()] == ["failed"]


@pytest.mark.parametrize("missing_source", ["fail", "skip"])
def test_resuming_a_run_whose_source_was_refused_says_so(fleet, aws, missing_source):  # noqa: F811
    fleet.pipeline(source="s3://no-such-bucket/*.csv", missing_source=missing_source)
    run = fleet.cli("run", "items", "--local", "--json", code=1).summary["run"]
    assert "was refused s3://no-such-bucket" in fleet.cli("resume", run, code=1).err


def test_the_variables_of_another_celery_application_are_ignored(fleet):
    other = fleet.server.url().removesuffix("/3") + "/4"
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        fleet.cli.env[f"CELERY_{name}"] = other
    fleet.cli.env |= {"CELERY_LOADER": "shop:Loader", "CELERY_CONFIG_MODULE": "shop"}
    run = fleet.submit()
    assert fleet.redis.llen("importer:queue:imports") == 1
    fleet.worker()
    assert fleet.is_whole(run)
    assert list(fleet.redis.info("keyspace")) == ["db3"]


def test_an_unreachable_broker_records_nothing(cli, file):
    cli.env["IMPORTER_BROKER"] = f"redis://:{PASSWORD}@127.0.0.1:{free_port()}/0"
    assert "Cannot use the broker" in cli("run", file("sku", "a"), code=1).err
    assert "Cannot use the broker" in cli("worker", code=1).err
    assert not Path("importer.db").exists()


@pytest.mark.parametrize("ending", ["/imports", "?db=3", "/3?ssl_cert_reqs=none"])
def test_a_broker_url_that_celery_cannot_use_records_nothing(cli, broker, file, ending):
    cli.env["IMPORTER_BROKER"] = broker.url().removesuffix("/3") + ending
    assert "is not a URL such as" in cli("run", file("sku", "a"), "--detach", code=2).err
    assert not Path("importer.db").exists()


@pytest.mark.parametrize("trusted_by", ["the system", "the URL"])
def test_a_broker_behind_tls_must_prove_who_it_is(cli, sqlite, trusted_by):
    with TlsRedis() as server:
        fleet, url = Fleet(cli, server, sqlite), server.tls_url()
        fleet.configure(broker=url)
        assert "certificate verify failed" in cli("run", "items", code=1).err
        if trusted_by == "the system":
            cli.env["SSL_CERT_FILE"] = str(server.certificate)
        else:
            fleet.configure(broker=f"{url}?ssl_ca_certs={server.certificate}")
        worker = fleet.worker()
        assert fleet.is_whole(fleet.submit())
        assert "insecure" not in worker.err


def test_a_dead_worker_is_not_shown_and_the_next_one_clears_it_away(fleet):
    dead = {"name": "gone:1", "version": "0", "queues": ["imports"], "processes": 1, "busy": 0}
    fleet.redis.hset("importer:workers", "gone:1", json.dumps(dead))
    assert fleet.cli("queue", "status", "--json").json[0]["workers"] == []
    assert fleet.redis.hexists("importer:workers", "gone:1")
    fleet.worker()
    assert not fleet.redis.hexists("importer:workers", "gone:1")


def test_the_ladder_is_checked_at_start_up(fleet):
    fleet.configure(timeouts={"job": "200s"})
    assert "io < job < retry_after < shutdown" in fleet.cli("worker", code=2).err


def test_a_worker_leaves_after_its_time(fleet):
    assert "it has run for 1s" in fleet.cli("worker", "--max-time", "1s", "--concurrency", 1).err
    assert fleet.cli("queue", "status", "--json").json[0]["workers"] == []


def test_a_newer_payload_is_put_back(fleet):
    run = fleet.submit()
    message = json.loads(fleet.redis.rpop("importer:queue:imports"))
    body = json.loads(base64.b64decode(message["body"]))
    body[0][0] = {"version": 99, "run": run, "shape": "unknown"}
    fleet.redis.lpush(
        "importer:queue:imports",
        json.dumps(message | {"body": base64.b64encode(json.dumps(body).encode()).decode()}),
    )
    worker = fleet.worker()
    wait_for(lambda: worker.err.count("newer version") >= 2)
    worker.process.terminate()
    worker.ends()
    assert any(b'"shape"' in body for body in bodies(fleet))
    assert fleet.db.count("_importer_attempts") == 0


def test_frozen_payloads_of_every_version_run_to_their_result(fleet):
    frozen = sorted((ROOT / "tests/frozen").glob("payload-*.json"))
    assert len(frozen) == payload.VERSION
    for path in frozen:
        fleet.db.sql("DROP TABLE IF EXISTS items")
        run = fleet.submit()
        with Client() as client:
            store = client.stores.get()
            tasks = Tasks(client.stores, client.sender)
            for name, message in json.loads(path.read_text().replace("RUN", run)):
                read = payload.read(message)
                getattr(tasks, name.removeprefix("importer."))(store, read)
        assert fleet.is_whole(run)


def test_with_no_worker_a_local_run_takes_over_its_twin_and_spares_other_scopes(fleet):
    other = fleet.submit("items.csv", "--key", "sku", "--scope", "depot=b")
    twin = fleet.submit("items.csv", "--key", "sku", "--scope", "depot=a")
    local = fleet.cli("run", "items.csv", "--key", "sku", "--scope", "depot=a", "--local", "--json")
    assert (local.summary["run"], local.rows["inserted"]) == (twin, 20)
    assert fleet.cli("status", other, "--json").summary["status"] == "queued"
