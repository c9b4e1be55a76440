"""What earlier releases stored still opens whole.

Each dump has the ledger of one format version, after the sample and a sync of its second night.

`0.1.0/` has what that release left in each database and in Redis: a finished sync (`prices`), a
held one (`stock`), an upsert (`products`) and an append (`events`) that were killed after two
chunks, and a queued run (`items`) whose worker was. The folder reads `/srv/feeds` in them, and a
file's time and inode read `version of NAME`.
"""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec.structs import asdict

import importer
from tests.support.command import ROOT
from tests.support.fleet import Fleet
from tests.support.servers import wait_for

FROZEN = ROOT / "tests/frozen"
RELEASED = FROZEN / "0.1.0"


@pytest.mark.parametrize("dump", sorted(FROZEN.glob("ledger-*.sql")), ids=lambda path: path.stem)
def test_a_frozen_ledger_shows_its_runs_and_can_undo_them(sqlite, dump):
    with sqlite.connect() as connection:
        connection.executescript(dump.read_text())
    with importer.Client() as client:
        second, first = client.runs()
        assert (first.rows.inserted, second.status, second.rows.deleted) == (12, "succeeded", 1)
        assert [row.line for row in client.rejects(second.run)] == [6, 11, 14]
        update = client.history("prices", ["KT-2002"])[-1]
        assert (update.old["price"], update.new["price"]) == ("4.99", "5.49")
        undone = client.undo(second.run).rows
        assert (undone.inserted, undone.updated, undone.deleted, undone.rejected) == (1, 3, 1, 0)
        assert sqlite.rows("prices WHERE sku = 'KT-2002'", "price") == [(Decimal("4.99"),)]
        assert client.undo(first.run).rows.deleted == 12


@pytest.fixture
def released(db, tmp_path):
    """The runs that 0.1.0 left, by table, with their files in this test's folder."""
    shutil.copytree(RELEASED / "feeds", tmp_path, dirs_exist_ok=True)
    dump = (RELEASED / f"{db.kind}.sql").read_text().replace("/srv/feeds", str(tmp_path))
    for path in tmp_path.glob("*.csv"):
        stat = path.stat()
        dump = dump.replace(f"version of {path.name}", f"{stat.st_mtime_ns}:{stat.st_ino}")
    db.sql(*dump.replace("`frozen`", f"`{db.url.rpartition('/')[2]}`").split(";\n")[:-1])
    db.sql("UPDATE _importer_runs SET lease_until = 0", "UPDATE _importer_chunks SET due_at = 0")
    return dict(db.sql("SELECT table_name, id FROM _importer_runs"))


@pytest.fixture
def client(released):
    with importer.Client() as client:
        yield client


def counts(summary):
    return {name: count for name, count in asdict(summary.rows).items() if count}


def test_every_released_run_opens(released, client):
    assert {run.table: (run.status, run.chunks.done) for run in client.runs()} == {
        "prices": ("succeeded", 2),
        "stock": ("held", 0),
        "products": ("running", 2),
        "events": ("running", 2),
        "items": ("running", 2),
    }
    prices = client.status(released["prices"])
    assert counts(prices) == {
        "read": 5,
        "inserted": 2,
        "updated": 1,
        "unchanged": 1,
        "rejected": 1,
        "deleted": 1,
    }
    assert [(one.column, one.line) for one in prices.rejects] == [("price", 4)]
    assert [row.cells[0] for row in client.rejects(prices.run)] == ["d"]
    (update,), (delete,) = client.history("prices", ["b"]), client.history("prices", ["c"])
    assert (update.old["name"], update.new["name"], update.line) == ("Bel", "Bell", 3)
    assert (delete.action, delete.old["note"]) == ("delete", "back")


def test_a_released_run_is_undone_exactly(db, released, client):
    undone = client.undo(released["prices"]).rows
    assert (undone.inserted, undone.updated, undone.deleted, undone.rejected) == (1, 1, 2, 0)
    assert db.rows("prices") == [
        ("a", "Anvil", Decimal("1.5"), "2025-12-24", None),
        ("b", "Bel", 2, "2025-01-31", "kept"),
        ("c", "Cog", Decimal("3.25"), None, "back"),
        ("d", "Drum", 4, None, None),
    ]


def test_a_released_rejects_file_is_read_as_its_source_was(db, released):
    """Only its header tells that `1.250` has no decimal point, and that the day comes first."""
    fixed = Path("fixed.csv")
    fixed.write_bytes((RELEASED / "prices.rejects.csv").read_bytes().replace(b"oops", b"1.250"))
    assert counts(importer.run(fixed, table="prices")) == {"read": 1, "updated": 1}
    assert db.rows("prices WHERE sku = 'd'") == [("d", "Drum", 1250, "2026-02-03", None)]
    assert db.count("prices") == 5


def test_a_released_held_sync_is_approved(db, released, client):
    (breach,) = client.status(released["stock"]).preview.breaches
    assert (breach.guard, breach.rows, breach.of) == ("max_deleted", 2, 4)
    summary = client.approve(released["stock"])
    assert counts(summary) == {"read": 3, "inserted": 1, "updated": 1, "unchanged": 1, "deleted": 2}
    assert db.rows("stock") == [("a", 10), ("b", 2), ("z", 26)]
    hooked = [json.loads(line)["status"] for line in Path("finally.jsonl").read_text().splitlines()]
    assert hooked == ["succeeded"]


def test_a_released_half_done_upsert_resumes_and_is_undone_whole(db, released, client):
    summary = client.resume(released["products"])
    assert counts(summary) == {
        "read": 12,
        "inserted": 4,
        "updated": 2,
        "superseded": 3,
        "rejected": 3,
    }
    assert [row.line for row in client.rejects(summary.run)] == [5, 9, 11]
    rows = ("p1", 2, 3), ("p2", 1, 7), ("p4", 1, 5), ("p5", 1, 6), ("p7", 1, 12), ("p8", 1, 11)
    assert db.rows("products") == [(*row, row[2] * 2) for row in rows]
    assert client.undo(summary.run).rows.rejected == 0
    assert db.rows("products") == [("p5", 2, 0, 0), ("p8", 2, 0, 0)]


@pytest.mark.parametrize("again", [False, True], ids=["resume", "same command"])
def test_a_released_half_done_append_adds_no_row_twice(db, released, client, again):
    if again:
        summary = importer.run("events.csv", mode="append", chunk_rows=2, max_rejected="100%")
    else:
        summary = client.resume(released["events"])
    assert (summary.run, counts(summary)) == (
        released["events"],
        {"read": 8, "inserted": 7, "rejected": 1},
    )
    assert db.rows("events") == [*(("in", n) for n in (1, 1, 3, 5, 5)), ("out", 2), ("out", 4)]


def test_a_released_queued_run_finishes_on_a_worker(db, released, cli, broker):
    run, source = released["items"], Path("items.csv").rename("kept")
    fleet = Fleet(cli, broker, db)  # It writes a file and a pipeline of its own.
    source.replace("items.csv")
    for line in (RELEASED / f"{db.kind}.redis.jsonl").read_text().splitlines():
        fleet.redis.execute_command(*json.loads(line))
    worker = fleet.worker()
    with importer.Client() as client:
        wait_for(lambda: client.status(run).status == "failed", "the worker's refusal")
        assert "has no signature" in client.status(run).error
        assert db.count("items") == 6
        client.resume(run, queued=True, detach=True)
        wait_for(lambda: db.count("_importer_runs", f"id = '{run}' AND ended_at > 0 AND owed = 0"))
        assert counts(client.status(run)) == {
            "read": 10,
            "inserted": 8,
            "updated": 1,
            "unchanged": 1,
        }
    assert db.rows("items") == [(f"k{n}", n) for n in range(10)]
    assert db.count("_importer_runs", f"id = '{run}' AND queued = 1")
    assert [(final["run"], final["status"]) for final in fleet.finals()] == [(run, "succeeded")]
    wait_for(lambda: not fleet.redis.exists("imports", "importer:unacked"), "the old messages")
    assert "Traceback" not in worker.err
