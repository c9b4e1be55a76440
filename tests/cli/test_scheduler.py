"""Schedules. The clock is injected, or the schedule has one slot that has just come."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest

from importer import Client
from importer.settings.config import Config
from importer.settings.pipelines import Pipeline
from importer.triggers import slots
from importer.triggers.scheduler import Scheduler
from tests.support.command import ROOT
from tests.support.servers import wait_for


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def just_now():
    return f"{datetime.now(UTC):%M %H %d %m} *"


def pipeline(name="items", **keys):
    Path("pipelines").mkdir(exist_ok=True)
    Path("items.csv").write_text("sku,qty\na,1\nb,2\nc,3\n")
    usual = {} if "export" in keys else {"source": "../items.csv"}
    Path(f"pipelines/{name}.yaml").write_text(json.dumps(usual | keys))


def once(time):
    """The runs that a new scheduler starts at this time in UTC."""
    started = []
    with Client() as client:
        scheduler = Scheduler(client, started.append, lambda: at(time))
        scheduler.serve(once=True)
    assert not scheduler.had_errors
    return [summary.status for summary in started]


@pytest.mark.parametrize(
    ("schedule", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-27T12:00", ["03-28 01:00", "03-29 00:30"]),
        ("30 2 * * *", "2027-10-30T12:00", ["10-31 00:30", "11-01 01:30"]),
        ("30 2 * * *", "2027-10-31T01:10", ["11-01 01:30"]),
        ("0,30 2 * * *", "2027-03-27T12:00", ["03-28 01:00", "03-29 00:00"]),
        ("30 * * * *", "2027-10-31T00:00", ["10-31 00:30", "10-31 01:30", "10-31 02:30"]),
    ],
)
def test_slots_across_clock_changes(schedule, start, expected):
    config, one = (
        Config(timezone="Europe/Berlin"),
        Pipeline(name="p", source="x", schedule=schedule),
    )
    found = list(islice(slots.after(config, one, at(start)), len(expected)))
    assert [f"{datetime.fromtimestamp(slot, UTC):%m-%d %H:%M}" for slot in found] == expected
    assert slots.next_slot(config, one, at(start)).timestamp() == found[0]


def test_a_repeated_hour_and_downtime_each_give_one_run(db):
    pipeline(schedule="30 2 * * *", timezone="Europe/Berlin")
    assert once("2027-10-30T12:00") == []  # It is new, and has missed nothing.
    assert once("2027-10-31T00:29:59") == []
    assert once("2027-10-31T00:30") == ["succeeded"]
    assert once("2027-10-31T01:30") == []
    assert once("2027-11-09T15:00") == ["succeeded"]
    assert once("2027-11-09T15:01") == once("2027-11-05T01:30") == []
    pipeline(schedule="0 9 * * *")
    assert once("2027-11-09T15:02") == []


def test_schedulers_share_each_slot_of_imports_and_exports(db):
    Client().run(ROOT / "sample_data/prices.csv", {})
    pipeline(schedule="@hourly")
    pipeline("out", schedule="@hourly", export={"table": "prices", "to": "../out.csv"})
    for hour in range(3):
        with ThreadPoolExecutor(3) as pool:
            started = pool.map(once, [f"2027-05-01T0{hour}:00:20"] * 3)
        assert [status for some in started for status in some] == ["succeeded"] * 2
    assert db.count("_importer_runs") == 7


def test_a_slot_waits_for_the_run_before_it(cli, sqlite):
    pipeline(schedule="@hourly")
    run = cli.start("run", "items", faults="finish.starting:1:pause").paused()
    assert once("2027-05-01T03:00") == []
    run.go().ends()
    assert once("2027-05-01T03:20") == ["succeeded"]


def test_it_prunes_once_a_day(sqlite, file):
    Path("config.yaml").write_text("keep: {runs: 0s}")
    for time, left in [("01T00", 0), ("01T23", 1), ("02T00", 0)]:
        Client().run(file("id", "1"), {})
        once(f"2027-05-{time}:00")
        assert sqlite.count("_importer_runs") == left


@pytest.mark.parametrize("where", ["run.recording:1", "chunk.committing:2"])
def test_a_kill_neither_loses_nor_doubles_a_slot(cli, sqlite, where):
    pipeline(schedule=just_now(), mode="append", chunk_rows=1)
    cli("scheduler", "--once", faults=f"{where}:kill", code=-9)
    assert cli("scheduler", "--once", "--json").summary["status"] == "succeeded"
    assert (sqlite.count("items"), sqlite.count("_importer_runs")) == (3, 1)


def test_slow_and_broken_pipelines_delay_no_other_and_sigterm_drains(cli, postgres):
    cli.env["IMPORTER_DATABASE"] = postgres.url
    wait = {"command": ["sh", "-c", "touch ../paused; until [ -e ../go ]; do sleep 0.05; done"]}
    pipeline("a-slow", schedule=just_now(), table="slow", then=[wait])
    pipeline("b-broken", schedule="61 * * * *")
    scheduler = cli.start("scheduler").paused()
    pipeline("c-quick", schedule=just_now(), then=[{"command": ["touch", "../quick"]}])
    wait_for(Path("quick").exists)
    scheduler.process.send_signal(signal.SIGTERM)
    assert "b-broken.yaml: schedule: Bad minute" in scheduler.go().ends().err
    assert postgres.count("_importer_runs", "status = 'succeeded' AND owed = 0") == 2
    assert postgres.count("_importer_marks", "kind = 'alive' AND name = 'scheduler'") == 1


def test_two_scheduler_processes_queue_one_run(fleet):
    fleet.pipeline(schedule=just_now())
    both = [fleet.cli.start("scheduler", "--once", "--json") for _ in range(2)]
    (summary,) = [line for one in both for line in one.ends().json]
    fleet.worker()
    assert fleet.is_whole(summary["run"])


def test_the_shipped_pipelines_run_or_say_what_they_need(cli):
    for folder in ("pipelines", "sample_data"):
        shutil.copytree(ROOT / folder, folder)
    listed = cli("scheduler", "--list", "--json").json
    assert [one["pipeline"] for one in listed] == ["nightly-prices", "prices-export"]
    cli("run", "nightly-prices")
    cli("run", "prices-export")
    assert "SUPPLIER_BUCKET" in cli("watch", "--once", code=1).err
