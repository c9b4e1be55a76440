"""Runs: what was asked for, and how far it has come."""

import json
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from importer.errors import UsageError, describe
from importer.ledger.store import Ledger
from importer.model import ACTIVE, Preview, RejectGroup, Status
from importer.settings.config import Retries, Timeouts
from importer.settings.export import Export
from importer.settings.options import Options
from importer.settings.values import dump, load
from importer.storage import Pinned

IS_ACTIVE = f"status IN {ACTIVE}"


class Spec(Struct, frozen=True, kw_only=True):
    """A run's frozen settings. Its jobs read these, never the files that they came from."""

    options: Options
    files: tuple[Pinned, ...] = ()
    spool: str
    timeouts: Timeouts
    retries: Retries
    undoes: str | None = None
    export: Export | None = None


class Report(Struct):
    """What a run has found out, for its summary."""

    key: list[str] = []
    read: int = 0
    notes: list[str] = []
    rejects: list[RejectGroup] = []
    preview: Preview | None = None
    approved: dict[str, int] = {}
    """For each guard, the breach that someone has accepted."""


class Run(Struct, kw_only=True):
    id: str
    kind: str = "import"
    target: str
    turn: int = 0
    table_name: str
    scope: str = "{}"
    mode: str
    source: str
    pipeline: str | None = None
    fingerprint: str | None = None
    """Equal for two runs of the same file, table and options."""
    queued: int = 0
    status: Status = "queued"
    halt: Status | None = None
    holder: str | None = None
    lease_until: float = 0
    epoch: int = 0
    planned: int = 0
    """Its chunks are in the ledger, so it may have written."""
    owed: int = 0
    progress: float = 0
    scanned: int = 0
    created_at: float = 0
    started_at: float | None = None
    ended_at: float | None = None
    error: str | None = None
    error_kind: str | None = None
    report: Report
    now: float = 0
    """The database's time when this row was read."""

    @property
    def active(self) -> bool:
        return self.status in ACTIVE

    def overlaps(self, other: "Run") -> bool:
        """Whether the two may touch the same rows, so that their order matters."""
        mine, theirs = json.loads(self.scope), json.loads(other.scope)
        apart = any(theirs.get(name, value) != value for name, value in mine.items())
        return not apart and not self.mode == other.mode == "append"


STORED = Run.__struct_fields__[:-1]


def select(ledger: Ledger, where: str, *params: object) -> list[Run]:
    found = []
    for row in ledger.query(f"SELECT {', '.join(STORED)}, {{now}} FROM {{runs}} {where}", *params):
        values: dict[str, Any] = dict(zip(Run.__struct_fields__, row, strict=True))
        values["report"] = load(values["report"], Report)
        found.append(Run(**values))
    return found


def get(ledger: Ledger, run_id: str, lock: bool = False) -> Run:
    if found := select(ledger, f"WHERE id = ? {'{lock}' if lock else ''}", run_id):
        return found[0]
    raise UsageError(f"There is no run {run_id} in {ledger.db.name}.")


def find(ledger: Ledger, reference: str) -> list[Run]:
    """The `last` run, or up to two whose ids start so."""
    if reference == "last":
        return recent(ledger, 1)
    if not reference.isalnum():
        return []
    return select(ledger, "WHERE id LIKE ? AND id >= ? LIMIT 2", reference + "%", reference)


def recent(ledger: Ledger, limit: int, **equal: str | None) -> list[Run]:
    given = {name: value for name, value in equal.items() if value}
    where = " AND ".join(f"{name} = ?" for name in given) or "1 = 1"
    order = "ORDER BY created_at DESC, turn DESC"
    return select(ledger, f"WHERE {where} {order} LIMIT {int(limit)}", *given.values())


def later(ledger: Ledger, run: Run) -> list[Run]:
    """The runs after this one that may have written rows of its scope."""
    where = "WHERE target = ? AND turn > ? AND planned = 1 ORDER BY turn"
    return [other for other in select(ledger, where, run.target, run.turn) if other.overlaps(run)]


def add(ledger: Ledger, run: Run, spec: Spec) -> None:
    values = {
        name: getattr(run, name) for name in STORED if name not in ("created_at", "lease_until")
    }
    values |= {"report": dump(run.report), "spec": dump(spec)}
    ledger.execute(
        f"INSERT INTO {{runs}} (created_at, lease_until, {', '.join(values)})"
        f" VALUES ({{now}}, {{now}} + ?{', ?' * len(values)})",
        spec.timeouts.io.amount,
        *values.values(),
    )


def change(ledger: Ledger, run_id: str, *, stamp: Sequence[str] = (), **values: object) -> None:
    """Set columns to values, and those in `stamp` to the present time."""
    sets = [f"{name} = ?" for name in values] + [f"{name} = {{now}}" for name in stamp]
    given = (dump(value) if isinstance(value, Struct) else value for value in values.values())
    ledger.execute(f"UPDATE {{runs}} SET {', '.join(sets)} WHERE id = ?", *given, run_id)


def end(ledger: Ledger, run_id: str, status: Status, **values: object) -> None:
    """Give the run its last status. From here its hooks and its cleanup are owed."""
    change(ledger, run_id, stamp=["ended_at"], status=status, owed=1, halt=None, **values)


def halt(ledger: Ledger, run_id: str, status: Status, error: BaseException | None = None) -> None:
    """Tell a run to end. The first word counts."""
    ledger.execute(
        f"UPDATE {{runs}} SET halt = ?, error = ?, error_kind = ?"
        f" WHERE id = ? AND halt IS NULL AND ({IS_ACTIVE} OR status = 'held')",
        status,
        describe(error) if error else None,
        type(error).__name__ if error else None,
        run_id,
    )


def spec(ledger: Ledger, run_id: str) -> Spec:
    return load(ledger.value("SELECT spec FROM {runs} WHERE id = ?", run_id), Spec)


def plan(ledger: Ledger, run_id: str) -> str | None:
    found: str | None = ledger.value("SELECT plan FROM {runs} WHERE id = ?", run_id)
    return found
