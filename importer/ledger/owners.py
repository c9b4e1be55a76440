"""One writer to a table.

Every write transaction starts by checking, and holding, the table's owner row. Its `epoch` is a
fencing token: a process that wakes after losing the table finds it raised, and writes nothing. A
claim also takes their owners from the tables that share its rows, such as a partition's parent.
Transactions lock in one order: the turn, then the owner, then runs and chunks.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from importer import signals
from importer.errors import DisplacedError
from importer.ledger import leases, runs, targets, transitions
from importer.ledger.jobs import DIED
from importer.ledger.runs import IS_ACTIVE, TURNS_A_SECOND, Run
from importer.ledger.store import Ledger


def next_turn(ledger: Ledger, target: str) -> int:
    """Until the transaction ends, nobody else can start or resume a run for this table."""
    clock = f"round({{now}} * {TURNS_A_SECOND})"
    turn = f"CASE WHEN turn < {clock} THEN {clock} ELSE turn END + 1"
    while not ledger.execute(f"UPDATE {{turns}} SET turn = {turn} WHERE target = ?", target):
        ledger.insert_missing("INSERT INTO {turns} VALUES (?, 0, 0)", "target", target)
        ledger.insert_missing(
            "INSERT INTO {owners} (target, epoch) VALUES (?, 0)", "target", target
        )
    return int(ledger.value("SELECT turn FROM {turns} WHERE target = ?", target))


def owner(ledger: Ledger, target: str, lock: bool = False) -> str | None:
    sql = f"SELECT run_id FROM {{owners}} WHERE target = ? {'{lock}' if lock else ''}"
    found: str | None = ledger.value(sql, target)
    return found


def runs_ahead(ledger: Ledger, run: Run) -> list[Run]:
    """The active runs that have the table, or an earlier turn at it. A dry run has no turn."""
    others = runs.competing(ledger, run, IS_ACTIVE) if run.turn else []
    return [one for one in others if run.follows(one) or owner(ledger, one.target) == one.id]


def _blocks(other: Run, run: Run) -> bool:
    # When workers come back after an outage, they take up all queued runs again, in order.
    return bool(other.queued and run.queued) or leases.alive(other)


def must_wait(ledger: Ledger, run: Run) -> bool:
    return any(_blocks(other, run) for other in runs_ahead(ledger, run))


def claim(ledger: Ledger, run: Run, holder: str) -> bool:
    """Take the table for a run, and mark it as planning. False if another run comes first."""
    if must_wait(ledger, run):
        return False
    related = targets.related(ledger, run.target)
    for previous in filter(None, [owner(ledger, target) for target in related]):
        ledger.db.terminate_transactions(previous)
    with ledger.transaction():
        owning = {target: owner(ledger, target, lock=True) for target in related}
        others = runs_ahead(ledger, run)
        if any(_blocks(other, run) for other in others):
            return False
        current = runs.get(ledger, run.id, lock=True)
        if current.holder != holder or not current.active:
            raise DisplacedError(f"Another process has taken run {run.id} over.")
        if newer := runs.later(ledger, run):
            transitions.end(ledger, run.id, "overtaken", error=_overtaken_by(newer[0]))
            return False
        overlapping = runs.overlapping(ledger, run, others)
        for other in others:
            if not other.queued or other in overlapping:
                died = {"error": "Nothing was left to carry it on.", "error_kind": DIED}
                transitions.end(ledger, other.id, "failed", holder=None, **died)
            elif other.id in owning.values():  # Workers will plan it anew.
                transitions.requeue(ledger, other.id)
        for target in related:
            if owning[target]:
                ledger.execute("UPDATE {owners} SET run_id = NULL WHERE target = ?", target)
        sql = "UPDATE {owners} SET run_id = ?, epoch = epoch + 1 WHERE target = ?"
        ledger.execute(sql, run.id, run.target)
        run.epoch = ledger.value("SELECT epoch FROM {owners} WHERE target = ?", run.target)
        transitions.start_planning(ledger, run)
    return True


def _overtaken_by(run: Run) -> str:
    return f"The newer run {run.id} took the table."


def overtake(ledger: Ledger, run: Run) -> None:
    """End the earlier runs that wait for a person, now that this one has a plan."""
    waiting = "status IN ('held', 'partial') OR status = 'failed' AND error_kind = ?"
    earlier = [other for other in runs.competing(ledger, run, waiting, DIED) if run.follows(other)]
    for other in runs.overlapping(ledger, run, earlier):
        transitions.overtake(ledger, other, _overtaken_by(run))


@contextmanager
def writing(ledger: Ledger, run: Run, part: object = "", **how: Any) -> Iterator[None]:
    """A transaction during which the run is sure to own its table."""
    with ledger.transaction(tag=f"{run.id}:{part}:", **how):
        sql = "SELECT 1 FROM {owners} WHERE target = ? AND run_id = ? AND epoch = ? {share}"
        if not ledger.query(sql, run.target, run.id, run.epoch):
            raise DisplacedError(f"Run {run.id} no longer has the table {run.table_name}.")
        yield


def release(ledger: Ledger, run: Run) -> None:
    sql = "UPDATE {owners} SET run_id = NULL WHERE target = ? AND run_id = ?"
    ledger.execute(sql, run.target, run.id)


def defer_index(ledger: Ledger, target: str, key: tuple[str, ...] | None) -> None:
    sql = "UPDATE {owners} SET owed_key = ? WHERE target = ?"
    ledger.execute(sql, json.dumps(key) if key else None, target)


def build_deferred_index(ledger: Ledger, run: Run) -> None:
    """Give a new table the key that this run, or one that died, left for last."""
    deferred = ledger.value("SELECT owed_key FROM {owners} WHERE target = ?", run.target)
    if not deferred:
        return
    signals.emit("index.building")
    with writing(ledger, run, long=True):
        key, table = tuple(json.loads(deferred)), ledger.catalog.describe(run.table_name)
        if table and key not in table.unique and set(key) <= set(table.names):
            ledger.catalog.add_key(run.table_name, key)
        defer_index(ledger, run.target, None)
