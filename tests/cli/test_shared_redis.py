"""importer beside another Celery application, in one Redis database and in one process."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest
from celery import Celery

from importer import Client
from importer.executors.celery import app, payload
from importer.executors.celery.tasks import Tasks
from tests.support.command import ROOT
from tests.support.servers import wait_for

QUEUES = ["high", "imports", "exports", "celery"]
SHOP = """
import sys
from celery import Celery, current_app, signals
import importer

app = Celery("shop", broker=sys.argv[1])
published = []

@signals.before_task_publish.connect
def note(sender, headers, **_):
    published.append([sender, "sent" in headers])

@app.task(name="shop.invoice")
def invoice(number):
    with open("invoices", "a") as file:
        print(number, file=file)

@app.task(name="shop.load", bind=True)
def load(task):
    with importer.Client() as client:
        status = client.run("items", {}).status
    invoice.delay(9)
    facts = [status, published, len(task.request.children), current_app.main]
    with open("facts", "w") as file:
        print(facts, file=file)

app.worker_main(["worker", "-P", "solo", "-Q", "high,imports,exports,celery", "--without-mingle"])
"""


@pytest.fixture
def shop(fleet):
    with Celery("shop", broker=fleet.server.url(), set_as_current=False) as other:
        yield other


def lists(fleet):
    return {queue: fleet.redis.lrange(queue, 0, -1) for queue in QUEUES}


def test_every_key_is_ours_and_waiting_messages_stay(fleet, shop):
    for queue in QUEUES * 2:
        shop.send_task("shop.invoice", [1], queue=queue)
    before, theirs = lists(fleet), set(fleet.redis.keys())
    fleet.pipeline("out", export={"table": "items", "to": "../out.csv"})
    worker = fleet.worker(faults="chunk.starting:=2:pause")
    run = fleet.submit()
    worker.paused()
    keys = set(fleet.redis.keys())
    assert any(b"unacked" in key for key in keys)
    worker.go()
    assert fleet.is_whole(run)
    fleet.ended(fleet.submit("out"))
    keys |= set(fleet.redis.keys())
    assert [key for key in keys - theirs if not key.startswith(b"importer:")] == []
    assert fleet.redis.pubsub_channels() == []
    assert lists(fleet) == before


def test_another_applications_worker_can_start_a_run_from_its_task(fleet, shop):
    for number, queue in enumerate(QUEUES):
        shop.send_task("shop.invoice", [number], queue=queue)
    shop.send_task("shop.load", queue="imports")
    worker = fleet.worker()
    with Path("shop.log").open("w") as log:
        command = [sys.executable, "-c", SHOP, fleet.server.url()]
        other = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        done = Path("invoices")
        wait_for(lambda: done.exists() and sorted(done.read_text().split()) == list("01239"))
    finally:
        other.kill()
        other.wait()
    assert Path("facts").read_text() == "['succeeded', [['shop.invoice', False]], 1, 'shop']\n"
    assert "unregistered" not in Path("shop.log").read_text() + worker.err


def test_a_run_that_the_first_release_left_half_done_finishes(fleet, shop, monkeypatch):
    """Its chord is in the shared list, with one job lost and one held by a dead worker."""
    run = fleet.submit()
    fleet.redis.flushdb()
    frozen = json.loads((ROOT / "tests/frozen/payload-1.json").read_text().replace("RUN", run))
    shop.send_task("shop.invoice", [1], queue="imports")
    monkeypatch.setattr(app, "QUEUE_PREFIX", "")
    with Client() as client:
        tasks = Tasks(client.stores, client.sender)
        for name, message in frozen[:2]:
            getattr(tasks, name.partition(".")[2])(client.stores.get(), payload.read(message))
    _, held, lost, *waiting = fleet.redis.lrange("imports", 0, -1)[::-1]
    assert len(waiting) == 3
    for raw in held, lost:
        fleet.redis.lrem("imports", 1, raw)
    fleet.redis.hset("importer:unacked", "tag", json.dumps([json.loads(held), "", "imports"]))
    fleet.redis.zadd("importer:unacked_index", {"tag": 1})
    fleet.redis.rename(f"importer:dispatched:{run}", f"importer:sent:{run}")
    namesake = {"headers": {"task": "importer.chunk"}, "body": base64.b64encode(b"[[1]]").decode()}
    fleet.redis.lpush("imports", b"\xff\xfe", json.dumps(namesake), *map(str, range(450)))
    fleet.redis.set("high", "no list")
    theirs = [raw for raw in fleet.redis.lrange("imports", 0, -1) if raw not in waiting]
    fleet.worker()
    assert fleet.is_whole(run)
    assert fleet.redis.lrange("imports", 0, -1) == theirs
    assert fleet.redis.get("high") == b"no list"
    assert fleet.redis.keys("importer:unacked*") == []
