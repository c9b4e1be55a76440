"""Crashes during syncs, atomic runs and undos, locally and on the queue."""

import threading
from pathlib import Path

import pytest

import importer
from tests.support.fleet import ROWS

NEW = [(sku, qty + 100) for sku, qty in ROWS[:12]] + [("z", 0)]
SYNC = (
    "run",
    "new.csv",
    "--table",
    "items",
    "--mode",
    "sync",
    "--chunk-rows",
    4,
    "--workers",
    1,
    "--json",
)
LIMITLESS = ("--max-deleted", "100%")
COUNTS = {"read": 13, "inserted": 1, "updated": 12, "deleted": 8}
NTH_CHUNK = "chunk.committing"


@pytest.fixture(autouse=True)
def new(file):
    return file("sku,qty", *(f"{sku},{qty}" for sku, qty in NEW), name="new.csv")


@pytest.fixture
def loaded(db, file):
    importer.run(file("sku,qty", *(f"{sku},{qty}" for sku, qty in ROWS)))


@pytest.mark.parametrize("chunk", [2, 6])
@pytest.mark.parametrize("atomic", [(), ("--atomic",)])
def test_a_killed_sync_and_a_killed_undo(db, cli, loaded, atomic, chunk):
    cli(*SYNC, *LIMITLESS, *atomic, faults=f"{NTH_CHUNK}:{chunk}:kill", code=-9)
    assert (db.rows("items") == ROWS) == bool(atomic)
    done = cli(*SYNC, *LIMITLESS, *atomic)
    assert (done.rows, db.rows("items")) == (COUNTS, NEW)
    cli("undo", done.summary["run"], faults=f"{NTH_CHUNK}:{chunk}:kill", code=-9)
    assert cli("undo", done.summary["run"], "--json").rows == {
        "read": 20,
        "inserted": 8,
        "updated": 12,
        "deleted": 1,
    }
    assert db.rows("items") == ROWS


def test_a_failed_chunk_deletes_nothing_and_a_partial_run_can_be_undone(db, cli, loaded):
    partial = cli(*SYNC, *LIMITLESS, faults="chunk.starting:=1:broken", code=1)
    assert "Nothing was deleted" in partial.summary["notes"][-1]
    assert db.count("items") == 21
    cli("undo", "last")
    assert db.rows("items") == ROWS


def test_a_reader_sees_an_atomic_run_whole_or_not_at_all(db, cli, loaded):
    seen, over = [], threading.Event()

    def poll():
        while not over.wait(0.002):
            seen.append(db.rows("items"))

    reader = threading.Thread(target=poll)
    reader.start()
    try:
        run = cli.start(*SYNC, *LIMITLESS, "--atomic", faults=f"{NTH_CHUNK}:6:pause").paused()
        assert db.rows("items") == ROWS
        run.go().ends()
    finally:
        over.set()
        reader.join()
    assert seen
    assert all(rows in (ROWS, NEW) for rows in seen)
    assert db.rows("items") == NEW


def test_hold_approve_and_undo_on_the_queue(fleet):
    fleet.pipeline(
        "sync",
        source="../new.csv",
        table="items",
        mode="sync",
        atomic=True,
        catch=[{"command": ["touch", "../caught"]}],
    )
    fleet.worker()
    fleet.cli("run", "items")
    assert "qty in 12 rows" in fleet.cli("run", "sync", "--dry-run").out
    assert not Path("caught").exists()
    assert "importer approve" in fleet.cli("run", "sync", code=4).out
    assert Path("caught").exists()
    assert fleet.cli("approve", "last", "--json").rows == COUNTS
    assert "qty: 1 -> 101" in fleet.cli("history", "items", "k01").out
    fleet.cli("undo", "last")
    assert fleet.db.rows("items") == ROWS
    assert fleet.db.count("_importer_runs", "queued = 0") == 0
