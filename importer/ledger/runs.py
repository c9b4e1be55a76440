"""Runs: what was asked for, and how far it has come."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from importer.errors import UsageError, describe
from importer.ledger import scopes, targets
from importer.ledger.store import Ledger
from importer.model import ACTIVE, Preview, RejectGroup, Status
from importer.settings.config import Retries, Timeouts
from importer.settings.export import Export
from importer.settings.options import Options
from importer.settings.values import dump, load
from importer.storage import Pinned

IS_ACTIVE = f"status IN {ACTIVE}"
TURNS_A_SECOND = 1_000_000
"""A turn is at least the time at which it was given, in these units."""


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
    breach_rows: dict[str, list[int]] = {}
    """For each guard that last held the run, a sample of its rows' hashes."""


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

    def follows(self, other: "Run") -> bool:
        """Each target counts its own turns, so runs of two targets are ordered by time."""
        if self.target == other.target:
            return self.turn > other.turn
        mine, theirs = ((max(r.turn, r.created_at * TURNS_A_SECOND), r.id) for r in (self, other))
        return mine > theirs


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


def rivals(ledger: Ledger, run: Run, condition: str, *params: object) -> list[Run]:
    """The other runs that meet a condition, of any table that shares rows with this run's."""
    names = targets.related(ledger, run.target)
    where = f"WHERE target IN ({', '.join('?' * len(names))}) AND id <> ? AND turn > 0"
    return select(ledger, f"{where} AND ({condition}) ORDER BY turn", *names, run.id, *params)


def overlapping(ledger: Ledger, run: Run, others: Sequence[Run]) -> list[Run]:
    """Those of its rivals that may touch the run's rows, so that their order matters."""
    others = [other for other in others if not run.mode == other.mode == "append"]
    apart = scopes.disjoint(ledger.db, run.table_name, run.scope, [one.scope for one in others])
    return [other for other in others if other.scope not in apart]


def after(ledger: Ledger, run: Run, condition: str) -> list[Run]:
    """Its rivals with a later turn."""
    since = f"({condition}) AND (turn > ? OR target <> ?)"
    return [one for one in rivals(ledger, run, since, run.turn, run.target) if one.follows(run)]


def later(ledger: Ledger, run: Run) -> list[Run]:
    """The runs after this one that may have written rows of its scope."""
    return overlapping(ledger, run, after(ledger, run, "planned = 1"))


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
    found = load(ledger.value("SELECT spec FROM {runs} WHERE id = ?", run_id), Spec)
    return replace(found, files=tuple(file.with_timeout(ledger.db.timeout) for file in found.files))


def plan(ledger: Ledger, run_id: str) -> str | None:
    found: str | None = ledger.value("SELECT plan FROM {runs} WHERE id = ?", run_id)
    return found
