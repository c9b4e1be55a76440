"""Crashes, rivals, cancellations and failed chunks, in real processes."""

import signal
from pathlib import Path

import pytest

from tests.support.servers import wait_for

ROWS = [(f"k{n:02}", n) for n in range(20)]
RUN = ("run", "items.csv", "--chunk-rows", 4, "--workers", 1, "--json")
THIRD_CHUNK = "chunk.starting:3"
POINTS = {
    "planning": "plan.scanning:2",
    "after creating the table": "plan.saving:1",
    "loading": "chunk.committing:3",
    "building the key": "run.ending:1",
}


@pytest.fixture(autouse=True)
def items(file):
    file("retries: {tries: 3, backoff: [10ms]}", name="config.yaml")
    file("sku,qty", *(f"{sku},{qty + 100}" for sku, qty in ROWS), name="newer.csv")
    return file("sku,qty", *(f"{sku},{qty}" for sku, qty in ROWS))


def has_key(db):
    with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
        db.sql("INSERT INTO items VALUES ('k00', 1)")
    return True


@pytest.mark.parametrize("mode", ["upsert", "append"])
@pytest.mark.parametrize("point", POINTS)
def test_the_same_command_finishes_a_killed_run(db, cli, point, mode):
    cli(*RUN, "--mode", mode, faults=f"{POINTS[point]}:kill", code=-9)
    assert cli(*RUN, "--mode", mode).rows == {"read": 20, "inserted": 20}
    assert db.rows("items") == ROWS
    assert db.count("_importer_runs") == 1
    assert mode == "append" or has_key(db)


def test_a_resume_puts_right_what_changed_while_it_stood_still(db, cli):
    cli(*RUN, faults=f"{THIRD_CHUNK}:kill", code=-9)
    assert "has died" in cli("status").out
    db.sql("UPDATE items SET qty = 99 WHERE sku = 'k01'", "INSERT INTO items VALUES ('k19', 5)")
    assert cli("resume", "last", "--json").rows == {"read": 20, "inserted": 19, "updated": 1}
    assert db.rows("items") == ROWS


def test_an_append_from_standard_input_resumes(db, cli, items):
    command = ("run", "-", "--table", "items", "--mode", "append", *RUN[2:])
    cli(*command, stdin=items.read_bytes(), faults=f"{THIRD_CHUNK}:kill", code=-9)
    cli(*command, stdin=items.read_bytes())
    assert db.rows("items") == ROWS
    assert not list(Path(".importer/spool").iterdir())


def test_a_newer_run_overtakes_a_dead_one(db, cli):
    cli(*RUN, faults=f"{THIRD_CHUNK}:kill", code=-9)
    cli("run", "newer.csv", "--table", "items")
    old = cli("runs", "--json").json[1]
    assert old["status"] == "overtaken"
    assert "--force" in cli("resume", old["run"], code=1).err
    assert db.count("items", "qty >= 100") == 20
    assert has_key(db)
    cli("resume", old["run"][:6], "--force")
    assert db.rows("items") == ROWS


def test_two_runs_take_turns(db, cli):
    first = cli.start(*RUN, faults=f"{THIRD_CHUNK}:pause").paused()
    second = cli.start("run", "newer.csv", "--table", "items", "--json")
    wait_for(lambda: "Waiting for run" in second.err)
    assert db.count("items") == 8
    assert first.go().ends().rows == {"read": 20, "inserted": 20}
    assert second.ends().rows == {"read": 20, "updated": 20}


def test_runs_started_together_do_not_mix(db, cli):
    both = [
        cli.start("run", name, "--table", "items", "--chunk-rows", 2)
        for name in ("items.csv", "newer.csv")
    ]
    for one in both:
        one.ends()
    assert (db.count("items"), db.count("items", "qty >= 100")) in [(20, 0), (20, 20)]


def test_the_same_command_twice_is_one_run_and_outlives_the_first(db, cli):
    first = cli.start(*RUN, "--mode", "append", faults=f"{THIRD_CHUNK}:pause").paused()
    second = cli.start(*RUN, "--mode", "append")
    wait_for(lambda: "Loading" in second.err)
    first.signal(signal.SIGKILL)
    assert second.ends().rows == {"read": 20, "inserted": 20}
    assert db.rows("items") == ROWS


def test_a_frozen_run_that_wakes_after_a_newer_one_writes_nothing(postgres, cli, file):
    file(f"database: {postgres.url}", "timeouts: {io: 2s}", name="config.yaml")
    old = cli.start(*RUN, faults="chunk.committing:3:freeze").paused()
    cli("run", "newer.csv", "--table", "items")
    old.signal(signal.SIGCONT)
    assert old.ends(1).summary["status"] == "overtaken"
    assert postgres.count("items", "qty >= 100") == postgres.count("items") == 20


def test_a_file_that_changes_fails_the_run(db, cli, items):
    run = cli.start(*RUN, faults=f"{THIRD_CHUNK}:pause").paused()
    items.write_text(items.read_text().replace("k19,19", "k19,77"))
    assert run.go().ends(1).summary["status"] == "failed"
    assert "changed during the run" in run.err
    assert db.rows("items") == ROWS[:8]


@pytest.mark.parametrize("how", ["cancel", "ctrl-c"])
def test_cancel_then_resume(db, cli, how):
    run = cli.start(*RUN, faults=f"{THIRD_CHUNK}:pause").paused()
    watcher = cli.start("status", "--watch", "--json")
    other = cli.start("cancel", "last") if how == "cancel" else run.signal(signal.SIGINT)
    wait_for(lambda: db.count("_importer_runs", "halt = 'cancelled'"))
    assert run.go().ends(130).rows == {"read": 20, "inserted": 8, "unloaded": 12}
    assert watcher.ends(130).summary["status"] == "cancelled"
    assert not other or other.ends()
    assert has_key(db)
    assert cli("resume", "last", "--json").rows == {"read": 20, "inserted": 20}
    assert db.rows("items") == ROWS


def test_a_failed_chunk_leaves_the_run_partial(db, cli):
    run = cli(*RUN, "--mode", "append", faults=f"{THIRD_CHUNK}:broken", code=1)
    assert run.summary["status"] == "partial"
    assert run.summary["chunks"] == {"total": 5, "done": 4, "failed": 1}
    assert "a scripted broken fault" in run.err
    assert cli(*RUN, "--mode", "append").summary["run"] == run.summary["run"]
    assert db.rows("items") == ROWS


def test_fail_fast_stops_at_the_first_failed_chunk(db, cli):
    run = cli(*RUN, "--fail-fast", faults=f"{THIRD_CHUNK}:broken", code=1)
    assert (run.summary["status"], run.rows["unloaded"]) == ("failed", 12)


def test_transient_errors_are_retried_up_to_the_limit(db, cli):
    assert cli(*RUN, faults=f"{THIRD_CHUNK}:flaky").rows == {"read": 20, "inserted": 20}
    run = cli(*RUN, "--table", "other", faults="chunk.starting:=1:flaky", code=1)
    assert run.summary["chunks"]["failed"] == 1
    assert db.count("_importer_attempts", f"run_id = '{run.summary['run']}'") == 3


def test_a_database_restart_is_survived(postgres_server, postgres, cli, file):
    file(f"database: {postgres.url}", "retries: {backoff: [1s]}", name="config.yaml")
    run = cli.start(*RUN, faults="chunk.committing:3:pause").paused()
    postgres_server.restart()
    assert run.go().ends().rows == {"read": 20, "inserted": 20}
    assert postgres.rows("items") == ROWS


def test_an_append_that_died_after_its_last_chunk_is_not_repeated(db, cli):
    cli(*RUN, "--mode", "append", faults="finish.ending:1:kill", code=-9)
    cli("run", "newer.csv", "--table", "items", "--mode", "append")
    cli(*RUN, "--mode", "append", "--max-rejected", 5)
    assert db.count("items") == 40


def test_a_run_that_wrote_nothing_overtakes_nothing(cli):
    cli(*RUN, faults=f"{THIRD_CHUNK}:kill", code=-9)
    crashed = cli("status", "--json").summary["run"]
    cli("run", "items.csv", "--key", "nope", code=2)
    assert cli("resume", crashed, "--json").rows == {"read": 20, "inserted": 20}


def test_ctrl_c_rolls_an_atomic_run_back(db, cli):
    run = cli.start(*RUN, "--atomic", faults=f"{THIRD_CHUNK}:pause run.cancelled:1:go").paused()
    run.signal(signal.SIGINT)
    assert run.ends(130).rows == {"read": 20, "unloaded": 20}
    assert db.count("items") == 0


def test_a_run_that_fails_for_a_passing_reason_ends(cli):
    assert "flaky" in cli(*RUN, faults="plan.starting:*:flaky", code=1).err
