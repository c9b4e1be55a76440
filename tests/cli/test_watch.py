"""Triggers: events from moto's own notifications and in AWS's documented shapes, and polling."""

import json
import os
import signal
from pathlib import Path
from urllib.parse import quote_plus

import pytest

from importer import Client, InputError, UsageError
from importer.settings import pipelines
from importer.settings.values import Duration
from importer.triggers import handle_event, sqs
from importer.triggers.watcher import Watcher
from tests.support.aws import aws, moto_server  # noqa: F401
from tests.support.servers import wait_for

# ruff: noqa: F811
KEY = "in/März list + 100%25 é.csv"
A, B = "sku,qty\na,1\n", "sku,qty\na,2\n"


def pipeline(name="items", **keys):
    Path("pipelines").mkdir(exist_ok=True)
    Path(f"pipelines/{name}.yaml").write_text(json.dumps(keys))


def once(had_errors=False):
    started = []
    with Client() as client:
        watcher = Watcher(client, started.append)
        watcher.serve(once=True)
    assert watcher.had_errors == had_errors
    return [summary.status for summary in started]


def direct(aws, key, name="ObjectCreated:Put"):
    about = {"key": quote_plus(key, safe="/"), "eTag": "0", "sequencer": "0055AED6DCD90281E5"}
    s3 = {"bucket": {"name": aws.bucket}, "object": about}
    return {"Records": [{"eventSource": "aws:s3", "eventName": name, "s3": s3}]}


def bridged(aws, key):
    detail = {"bucket": {"name": aws.bucket}, "object": {"key": key, "etag": "0"}}
    return {"source": "aws.s3", "detail-type": "Object Created", "detail": detail}


SHAPES = {
    "direct": direct,
    "sns": lambda *at: {"Type": "Notification", "Message": json.dumps(direct(*at))},
    "sns-lambda": lambda *at: {"Records": [{"Sns": {"Message": json.dumps(direct(*at))}}]},
    "sqs-lambda": lambda *at: {"Records": [{"body": json.dumps(direct(*at))}]},
    "eventbridge": bridged,
    "eventbridge-encoded": lambda aws, key: bridged(aws, quote_plus(key, safe="/")),
}


def test_notifications_start_one_run_for_each_change(aws, postgres, monkeypatch):
    monkeypatch.setenv("IMPORTER_DATABASE", postgres.url)
    queue = aws.queue()
    pipeline(source=aws.url("in/*.csv"), trigger={"sqs": queue})
    for body, runs, qty in [(A, 1, 1), (A, 0, 1), (B, 1, 2), (A, 1, 1)]:
        aws.put(KEY, body)
        assert once() == ["succeeded"] * runs
        assert (postgres.rows("items"), aws.messages(queue)) == ([("a", qty)], 0)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_lambda_takes_each_shape_of_event_once(aws, sqlite, shape):
    pipeline(source=aws.url("in/*.csv"), mode="append")
    aws.put(KEY, A)
    for runs in (1, 0):
        assert len(handle_event(SHAPES[shape](aws, KEY), "items")) == runs
    assert sqlite.rows("items") == [("a", 1)]


def test_a_lambda_loads_the_rest_of_a_batch_with_noise_and_a_refused_file(aws, sqlite, caplog):
    pipeline(source=aws.url("in/*.csv"))
    aws.put("in/a.csv", A)
    aws.put("in/b.csv", B)
    bodies = ["?", *(json.dumps(direct(aws, key)) for key in ("in/a.csv", "in/b.csv"))]
    batch = {"Records": [{"messageId": f"m{n}", "body": body} for n, body in enumerate(bodies)]}
    with aws.refusing("HeadObject", 403, "403", "a.csv"), pytest.raises(InputError, match="IAM"):
        handle_event(batch, "items")
    assert sqlite.rows("items") == [("a", 2)]
    assert "Dropped message m0" in caplog.text


@pytest.mark.parametrize("one_pass", [False, True])
def test_a_queue_that_never_falls_silent_does_not_hold_files_back(
    aws, sqlite, monkeypatch, one_pass
):
    pipeline(source=aws.url("in/*.csv"), trigger={"sqs": aws.queue()})
    for number in range(45 * one_pass):  # A backlog that outlasts the time for gathering.
        aws.put(f"earlier/{number}", "")
    aws.put(KEY, A)
    receive, now, started = sqs.Queue.receive, 0, []

    def amid_uploads(queue, patient):
        nonlocal now
        now += 10
        if now < 600:
            aws.put(f"elsewhere/{now}", "")
        return receive(queue, patient=False)

    monkeypatch.setattr(sqs.Queue, "receive", amid_uploads)
    with Client() as client:
        watcher = Watcher(client, started.append, lambda: now)
        if one_pass:
            watcher.serve(once=True)
        else:
            watcher.read()
            for _ in range(2):
                watcher.tick()
                watcher.wait()
    assert sqlite.rows("items") == [("a", 1)]
    assert now < 600


def test_messages_in_hand_stay_hidden_even_if_one_has_gone(aws):
    url = aws.queue(notified=False, visibility=0)
    for number in range(12):
        aws.sqs.send_message(QueueUrl=url, MessageBody=str(number))
    queue, held = sqs.Queue(url, 30), []
    while len(held) < 12:
        held += queue.receive(patient=False)
        for message in held:
            message.renew_at = 0
        held[0].receipt = "expired"
        queue.renew()
    waiting = aws.sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"]
    assert [one["MessageId"] for one in waiting] == [held[0].id]


def test_pipelines_share_a_queue_with_noise_on_it(aws, sqlite, caplog):
    queue = aws.queue()
    trigger, archive = {"sqs": queue}, {"archive": aws.url("in/done")}
    pipeline("first", source=aws.url("in/**/*.csv"), trigger=trigger, cleanup=archive)
    pipeline("second", source=aws.url("two/*.csv"), trigger=trigger)
    pipeline("third", source=aws.url("two/*.csv"), trigger=trigger)
    pipeline("broken", source=aws.url("kept/*.csv"), trigger=trigger, tabel="t")
    noise = ["?", "[]", "null", '{"Records": [{}]}', json.dumps(direct(aws, "in/gone.csv"))]
    for body in noise:
        aws.sqs.send_message(QueueUrl=queue, MessageBody=body)
    for key in ("in/a.csv", "in/a.txt", "in/done/old.csv", "two/b.csv", "out.csv", "kept/c.csv"):
        aws.put(key, A)
    assert once(had_errors=True) == ["succeeded"] * 3
    assert {"first", "second", "third"} <= sqlite.tables()
    assert caplog.text.count("not an S3 event") == 4
    assert once(had_errors=True) == []
    assert aws.messages(queue) == 1  # It waits for the broken pipeline to be fixed.


@pytest.mark.parametrize("broken", ["", "sorce: s3://bucket/kept/*.csv"])
def test_an_event_waits_for_a_pipeline_whose_source_is_unknown(aws, sqlite, broken):
    queue = aws.queue(visibility=0)
    pipeline("sound", source=aws.url("in/*.csv"), trigger={"sqs": queue})
    Path("pipelines/items.yaml").write_text(broken)
    aws.put("kept/a.csv", A)
    assert once(had_errors=True) == []
    pipeline(source=aws.url("kept/*.csv"), trigger={"sqs": queue})
    assert (once(), sqlite.rows("items")) == (["succeeded"], [("a", 1)])


@pytest.mark.parametrize("where", ["run.recording:1", "message.settling:1", "chunk.committing:2"])
def test_a_killed_watcher_neither_loses_nor_doubles_a_file(aws, cli, sqlite, where):
    queue = aws.queue(visibility=0)
    pipeline(source=aws.url("in/*.csv"), trigger={"sqs": queue}, mode="append", chunk_rows=1)
    aws.put(KEY, A + "b,2\n")
    cli("watch", "--once", faults=f"{where}:kill", code=-9)
    assert once() == ["succeeded"]
    assert (sqlite.count("items"), sqlite.count("_importer_runs")) == (2, 1)
    assert aws.messages(queue) == 0


def test_a_running_watcher_feeds_the_workers(aws, fleet):
    fleet.pipeline(source=aws.url("in/*.csv"), trigger={"sqs": aws.queue()})
    watcher = fleet.cli.start("watch", "--json")
    aws.put(KEY, Path("items.csv").read_text())
    fleet.worker()
    assert fleet.is_whole(wait_for(lambda: watcher.json)[0]["run"])
    watcher.process.send_signal(signal.SIGTERM)
    watcher.ends()
    assert fleet.db.count("_importer_marks", "kind = 'alive' AND name = 'watcher'") == 1


def test_polling_a_prefix(aws, sqlite):
    pipeline(source=aws.url("in/"), trigger={"poll": "1h"})
    assert once() == []
    aws.put(KEY, A)
    assert (once(), once()) == (["succeeded"], [])


def test_a_growing_file_waits(sqlite, file):
    pipeline(source="../in/*.csv", trigger={"poll": "30s"})
    started, now = [], 0
    with Client() as client:
        watcher = Watcher(client, started.append, lambda: now)
        watcher.read()
        for lines, runs in [(["a,1"], 0), (["a,1", "b,2"], 0), (None, 1), (None, 1)]:
            if lines:
                file("sku,qty", *lines, name="in/x.csv")
            now += 30
            watcher.tick()
            watcher.wait()
            assert len(started) == runs
    assert sqlite.count("items") == 2


def test_old_files_never_overwrite_new_ones(db, file):
    def arrive(name, qty, time):
        os.utime(file("sku,qty", f"a,{qty}", name=f"in/{name}.csv"), (time, time))

    pipeline(source="../in/*.csv", trigger={"poll": "10ms"}, mode="sync", snapshots=True)
    arrive("z", 1, 1000)
    arrive("y", 2, 2000)
    assert once() == ["succeeded"] * 2
    for name, qty, time, runs in [("y", 3, 1500, 0), ("x", 4, 1900, 0), ("y", 2, 3000, 0)]:
        arrive(name, qty, time)
        assert (len(once()), db.rows("items")) == (runs, [("a", 2)])
    arrive("z", 1, 4000)
    assert (once(), db.rows("items")) == (["succeeded"], [("a", 1)])


@pytest.mark.parametrize("pruned", [False, True])
def test_a_failed_file_runs_again_only_when_sent_again(sqlite, file, pruned):
    def send(time):
        os.utime(file(name="in/empty.csv"), (time, time))
        os.utime(file("sku,qty", "a,1", name="in/good.csv"), (time + 1, time + 1))

    pipeline(source="../in/*.csv", trigger={"poll": "10ms"}, mode="append")
    send(1)
    assert once() == ["failed", "succeeded"]
    if pruned:
        with Client() as client:
            assert client.prune(Duration("0s"))["runs"] == 2
    assert once() == []
    send(10)
    assert once() == ["failed"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"trigger": {"poll": "1s"}, "mode": "sync"}, "snapshots: true"),
        ({"trigger": {"pol": "1s"}}, "Did you mean 'poll'"),
        ({"trigger": {"settle": "1s"}}, "exactly one of"),
        ({"trigger": {"sqs": "${URL}"}}, "needs a source on S3"),
        ({"trigger": {"poll": "1s"}, "cleanup": {"archive": "."}}, "archive holds the source"),
        ({"schedule": "0 0 30 2 *"}, "schedule: Bad day-of-month"),
        ({"schedule": "@daily", "timezone": "Mars/Base"}, "no zone 'Mars/Base'"),
    ],
)
def test_mistakes_are_found_before_any_work(keys, message):
    pipeline(source="in/*.csv", **keys)
    with pytest.raises(UsageError, match=rf"items\.yaml.*{message}"):
        pipelines.read(Path("pipelines/items.yaml"))
