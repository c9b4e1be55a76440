"""What production does to workers, Redis and the database."""

import signal
from pathlib import Path

import pytest

from tests.support.fleet import ROWS
from tests.support.servers import wait_for

MID_CHUNK = "chunk.committing:=2"
BEFORE_CHUNK = "chunk.starting:=2"


@pytest.mark.parametrize(
    "point",
    [
        MID_CHUNK,
        "plan.scanning:2",
        "celery.sending:3",  # Two of the chord's jobs are sent.
        "run.ending:1",
        "hook.starting:1",
    ],
)
def test_a_killed_child(fleet, point):
    fleet.pipeline(mode="append")
    fleet.worker(faults=f"{point}:kill-once")
    assert fleet.is_whole(fleet.submit())
    assert Path("struck-kill").exists()


def test_a_killed_worker(fleet):
    first, run = fleet.worker(faults=f"{MID_CHUNK}:pause"), fleet.submit()
    fleet.kill(first.paused())
    fleet.worker()
    assert fleet.is_whole(run)


@pytest.mark.parametrize("blow", ["flush", "restart redis", "restart the database"])
def test_a_server_loses_its_memory(fleet, postgres_server, blow):
    fleet.configure(retries={"tries": 1 if "redis" in blow else 2, "backoff": ["100ms"]})
    worker, run = fleet.worker(faults=f"{MID_CHUNK}:pause-once"), fleet.submit()
    worker.paused()
    {"flush": fleet.redis.flushall, "restart redis": fleet.server.restart}.get(
        blow, postgres_server.restart
    )()
    worker.go()
    assert fleet.is_whole(run)


def test_jobs_are_parked_while_the_database_is_down(fleet, postgres_server):
    fleet.configure(retries={"tries": 1})
    worker, run = fleet.worker(faults=f"{MID_CHUNK}:pause-once"), fleet.submit()
    worker.paused()
    postgres_server.stop()
    try:
        wait_for(lambda: "parked" in worker.go().err)
    finally:
        postgres_server.start()
    assert fleet.is_whole(run)


def test_every_job_delivered_twice(fleet):
    fleet.pipeline(mode="append")
    worker = fleet.worker("--concurrency", 2, faults="deliver-twice")
    assert fleet.is_whole(fleet.submit())
    assert worker.err.count('"importer.chunk"') >= 10


def test_a_frozen_worker_wakes_after_a_newer_run(fleet, file):
    frozen, old = fleet.worker(faults=f"{MID_CHUNK}:freeze-once"), fleet.submit()
    frozen.paused()
    fleet.worker()
    assert fleet.is_whole(old)
    file("sku,qty", *(f"{sku},{qty + 100}" for sku, qty in ROWS), name="newer.csv")
    assert fleet.cli("run", "newer.csv", "--table", "items", "--json").rows["updated"] == 20
    frozen.signal(signal.SIGCONT)
    wait_for(lambda: '"chunk": 2' in frozen.err)
    frozen.process.terminate()
    frozen.ends()
    assert fleet.db.count("items", "qty >= 100") == fleet.db.count("items") == 20
    assert fleet.ended(old).rows == {"read": 20, "inserted": 20}


def test_a_chunk_that_always_kills_becomes_a_failed_job(fleet):
    fleet.pipeline(failed=[{"command": ["sh", "-c", "cat > ../job.json"]}])
    poisoned, run = fleet.worker(faults=f"{BEFORE_CHUNK}:kill"), fleet.submit()
    assert fleet.ended(run, code=1).rows == {"read": 20, "inserted": 16, "unloaded": 4}
    (job,) = fleet.cli("failed", "list", "--json").json
    assert [attempt["error_kind"] for attempt in job["attempts"]] == ["WorkerLostError"] * 3
    assert job["id"] in Path("job.json").read_text()
    assert "worker died" in fleet.cli("failed", "show", job["id"]).out
    poisoned.process.terminate()
    poisoned.ends()
    fleet.worker()
    fleet.cli("failed", "retry", job["id"])
    assert fleet.is_whole(run)
    assert fleet.cli("failed", "list", "--json").json == []


@pytest.mark.parametrize(
    ("retries", "fault", "attempts"),
    [
        ({"tries": 3}, "broken", 1),
        ({"tries": 5, "max_exceptions": 2}, "flaky", 2),
        ({"tries": 3, "fail_on_timeout": True}, "pause", 1),
    ],
)
def test_when_a_job_gives_up(fleet, retries, fault, attempts):
    fleet.configure(retries=retries | {"backoff": ["50ms"]})
    fleet.worker(faults=f"{BEFORE_CHUNK}:{fault}")
    assert fleet.ended(fleet.submit(), code=1).summary["status"] == "partial"
    assert fleet.db.count("_importer_attempts") == attempts


def test_cancel_and_resume(fleet):
    worker, run = fleet.worker(faults=f"{BEFORE_CHUNK}:pause"), fleet.submit()
    worker.paused()
    assert fleet.cli("cancel", run, "--json").summary["status"] == "cancelled"
    worker.go()
    assert fleet.ended(run, code=130).rows == {"read": 20, "inserted": 8, "unloaded": 12}
    assert fleet.finals()[0]["status"] == "cancelled"
    fleet.cli("resume", run)
    assert fleet.is_whole(run)


def test_a_restart_mid_run_loses_nothing(fleet):
    worker, run = fleet.worker(faults=f"{MID_CHUNK}:pause"), fleet.submit()
    worker.paused()
    fleet.cli("queue", "restart")
    wait_for(lambda: "Draining" in worker.err)
    worker.go().ends()
    assert fleet.db.count("items") == 12
    fleet.worker()
    assert fleet.is_whole(run)
    assert fleet.db.count("_importer_attempts") == 0
