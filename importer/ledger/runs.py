"""Runs: what was asked for, and how far it has come."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, field

from importer.errors import UsageError
from importer.ledger import scopes, targets
from importer.ledger.store import Ledger
from importer.ledger.stored import Report
from importer.model import ACTIVE, Status
from importer.settings.modes import APPENDING
from importer.settings.values import load

IS_ACTIVE = f"status IN {ACTIVE}"
TURNS_A_SECOND = 1_000_000
"""A turn is at least the time at which it was given, in these units."""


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
    finalizing: int = field(default=0, name="owed")
    """It has ended, and its hooks or its cleanup have yet to run."""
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

    def follows(self, other: "Run") -> bool:
        """Each target counts its own turns, so runs of two targets are ordered by time."""
        if self.target == other.target:
            return self.turn > other.turn
        mine, theirs = ((max(r.turn, r.created_at * TURNS_A_SECOND), r.id) for r in (self, other))
        return mine > theirs


COLUMNS = dict(zip(Run.__struct_fields__[:-1], Run.__struct_encode_fields__, strict=False))
"""The column of each field that is stored."""


def select(ledger: Ledger, where: str, *params: object) -> list[Run]:
    """For the ledger's own modules. All other code asks by one of the names below."""
    found, columns = [], ", ".join(COLUMNS.values())
    for row in ledger.query(f"SELECT {columns}, {{now}} FROM {{runs}} {where}", *params):
        values: dict[str, Any] = dict(zip(Run.__struct_fields__, row, strict=True))
        values["report"] = load(values["report"], Report)
        found.append(Run(**values))
    return found


def first(ledger: Ledger, where: str, *params: object) -> Run | None:
    return next(iter(select(ledger, where, *params)), None)


def by_id(ledger: Ledger, run_id: str, lock: bool = False) -> Run | None:
    return first(ledger, f"WHERE id = ? {'{lock}' if lock else ''}", run_id)


def get(ledger: Ledger, run_id: str, lock: bool = False) -> Run:
    if found := by_id(ledger, run_id, lock):
        return found
    raise UsageError(f"There is no run {run_id} in {ledger.db.name}.")


def latest_with(ledger: Ledger, target: str, fingerprint: str | None) -> Run | None:
    where = "WHERE target = ? AND fingerprint = ? ORDER BY turn DESC LIMIT 1"
    return first(ledger, where, target, fingerprint)


def active_undo(ledger: Ledger, run: Run) -> Run | None:
    where = f"WHERE target = ? AND fingerprint = ? AND {IS_ACTIVE}"
    return first(ledger, where, run.target, f"undo {run.id}")


def queued(ledger: Ledger) -> list[Run]:
    """The active runs that workers carry out, in turn."""
    return select(ledger, f"WHERE {IS_ACTIVE} AND queued = 1 ORDER BY turn")


def finalizing(ledger: Ledger, queued: bool) -> list[Run]:
    return select(ledger, "WHERE owed = 1 AND queued = ?", int(queued))


def unfinished(ledger: Ledger) -> list[Run]:
    return select(ledger, f"WHERE {IS_ACTIVE} OR status = 'held' OR owed = 1")


def under_way(ledger: Ledger, pipeline: str) -> list[Run]:
    """A pipeline's runs that are active or finalizing, oldest first."""
    where = f"WHERE pipeline = ? AND ({IS_ACTIVE} OR owed = 1) ORDER BY turn"
    return select(ledger, where, pipeline)


def writers(ledger: Ledger, target: str) -> list[Run]:
    """The runs that may have written a table, oldest first."""
    return select(ledger, "WHERE target = ? AND planned = 1 ORDER BY started_at", target)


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


def competing(ledger: Ledger, run: Run, condition: str, *params: object) -> list[Run]:
    """The other runs that meet a condition, of any table that shares rows with this run's."""
    names = targets.related(ledger, run.target)
    where = f"WHERE target IN ({', '.join('?' * len(names))}) AND id <> ? AND turn > 0"
    return select(ledger, f"{where} AND ({condition}) ORDER BY turn", *names, run.id, *params)


def overlapping(ledger: Ledger, run: Run, others: Sequence[Run]) -> list[Run]:
    """Those of the competing runs that may touch the run's rows, so that their order matters."""
    others = [other for other in others if not (run.mode in APPENDING and other.mode in APPENDING)]
    apart = scopes.disjoint(ledger.db, run.table_name, run.scope, [one.scope for one in others])
    return [other for other in others if other.scope not in apart]


def after(ledger: Ledger, run: Run, or_active: bool = False) -> list[Run]:
    """The competing runs with a later turn that may have written."""
    wrote = f"planned = 1 OR {IS_ACTIVE}" if or_active else "planned = 1"
    since = f"({wrote}) AND (turn > ? OR target <> ?)"
    return [one for one in competing(ledger, run, since, run.turn, run.target) if one.follows(run)]


def later(ledger: Ledger, run: Run) -> list[Run]:
    """The runs after this one that may have written rows of its scope."""
    return overlapping(ledger, run, after(ledger, run))
