"""Runs: what was asked for, and how far it has come."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import DecodeError, Struct
from msgspec.structs import replace

from importer import signals
from importer.errors import ImporterError, UsageError, describe
from importer.ledger import scopes, targets
from importer.ledger.store import Ledger
from importer.model import ACTIVE, Preview, RejectGroup, Status
from importer.settings.config import Retries, Timeouts
from importer.settings.export import Export
from importer.settings.hooks import Hook
from importer.settings.options import Options
from importer.settings.values import dump, load
from importer.storage import Pinned

IS_ACTIVE = f"status IN {ACTIVE}"
TURNS_A_SECOND = 1_000_000
"""A turn is at least the time at which it was given, in these units."""
SIGNED = ("id", "kind", "target", "table_name", "scope", "mode", "pipeline", "fingerprint")
"""The columns that a signature covers, so that signed text is of no use to another run."""


class UntrustedError(ImporterError):
    """What the ledger holds of a run may not be what importer stored."""

    unsigned = False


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
    signals.emit("run.recording")
    values = {
        name: getattr(run, name) for name in STORED if name not in ("created_at", "lease_until")
    }
    signed = [values[name] for name in SIGNED]
    values |= {"report": dump(run.report), "spec": _signed(ledger, "spec", spec, signed)}
    ledger.execute(
        f"INSERT INTO {{runs}} (created_at, lease_until, {', '.join(values)})"
        f" VALUES ({{now}}, {{now}} + ?{', ?' * len(values)})",
        spec.timeouts.io.amount,
        *values.values(),
    )


def change(ledger: Ledger, run_id: str, *, stamp: Sequence[str] = (), **values: object) -> None:
    """Set columns to values, and those in `stamp` to the present time."""
    if plan := values.get("plan"):
        signed, stored = _stored(ledger, run_id, "spec")
        _check(ledger, "spec", stored, signed)
        values["plan"] = _signed(ledger, "plan", plan, signed)
    sets = [f"{name} = ?" for name in values] + [f"{name} = {{now}}" for name in stamp]
    given = (dump(value) if isinstance(value, Struct) else value for value in values.values())
    ledger.execute(f"UPDATE {{runs}} SET {', '.join(sets)} WHERE id = ?", *given, run_id)


def end(ledger: Ledger, run_id: str, status: Status, **values: object) -> None:
    """Give the run its last status. From here its hooks and its cleanup are owed."""
    signals.emit("run.ending")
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


def put_spec(ledger: Ledger, run: Run, spec: Spec) -> None:
    """The signed columns are written too, as the stored ones may have been edited."""
    signed = {name: getattr(run, name) for name in SIGNED}
    change(ledger, run.id, spec=_signed(ledger, "spec", spec, list(signed.values())), **signed)


def encrypted(ledger: Ledger, hook: Hook) -> Hook:
    """The hook as it is stored. Whoever knows a webhook's URL can post to it."""
    if not hook.webhook or re.fullmatch(r"\$\{\w+\}", hook.webhook):
        return hook
    label = f"https://{str(hook).removeprefix('webhook ')}/"
    return replace(hook, webhook=ledger.signer.encrypt(hook.webhook, label))


def _without_secrets(ledger: Ledger, spec: Spec) -> Spec:
    hooks = {
        name: tuple(encrypted(ledger, hook) for hook in getattr(spec.options, name))
        for name in ("then", "catch", "finally_", "failed")
    }
    export = spec.export
    if export and export.query:  # A pipeline's ${NAME} has been expanded in it.
        export = replace(export, query=ledger.signer.encrypt(export.query, "a query "))
    return replace(spec, options=replace(spec.options, **hooks), export=export)


def _signed(ledger: Ledger, column: str, value: object, signed: Sequence[object]) -> str:
    value = _without_secrets(ledger, value) if isinstance(value, Spec) else value
    return ledger.signer.sign(ledger.storable(dump(value)), [column, *map(ledger.storable, signed)])


def _stored(ledger: Ledger, run_id: str, column: str) -> tuple[list[object], Any]:
    sql = f"SELECT {', '.join(SIGNED)}, {column} FROM {{runs}} WHERE id = ?"
    for *signed, stored in ledger.query(sql, run_id):
        return signed, stored
    raise UsageError(f"There is no run {run_id} in {ledger.db.name}.")


def _check(ledger: Ledger, column: str, stored: object, signed: Sequence[object]) -> None:
    verdict, run_id = ledger.signer.verify(stored, [column, *signed]), signed[0]
    if verdict == "unsigned" and column == "spec":
        error = UntrustedError(
            f"Run {run_id} has no signature: importer 0.1.0 stored it, or someone has edited the"
            " ledger. It goes on only when a person checks what it does, and then uses"
            " `importer resume` or `importer approve`."
        )
        error.unsigned = True
        raise error
    if verdict != "valid":
        raise UntrustedError(
            f"The signature of run {run_id} does not match: it was recorded with another key, or"
            " someone has edited the ledger. Give every machine and user the same IMPORTER_SECRET."
            " To go on without it, check what the run does, and resume or approve it with --trust."
        )


def _verified(ledger: Ledger, run_id: str, column: str) -> Any:
    signed, stored = _stored(ledger, run_id, column)
    if stored is not None:
        _check(ledger, column, stored, signed)
    return stored


def verify(ledger: Ledger, run_id: str, plan: bool) -> None:
    for column in ("spec", "plan") if plan else ("spec",):
        _verified(ledger, run_id, column)


def spec(ledger: Ledger, run_id: str) -> Spec:
    """The settings to act on. Raises UntrustedError unless their signature is valid."""
    found = load(_verified(ledger, run_id, "spec"), Spec)
    return replace(found, files=tuple(file.with_timeout(ledger.db.timeout) for file in found.files))


def plan(ledger: Ledger, run_id: str) -> str | None:
    """The plan to act on. Raises UntrustedError unless its signature is valid."""
    found: str | None = _verified(ledger, run_id, "plan")
    return found


def spool(ledger: Ledger, run_id: str) -> str | None:
    """The run's spool folder. If that cannot be verified, where this process would put it."""
    try:
        return spec(ledger, run_id).spool
    except UntrustedError:
        own = re.fullmatch("[0-9a-f]{12}", str(run_id))
        return f"{ledger.signer.config.spool}/{run_id}" if own else None


def readable_spec(ledger: Ledger, run_id: str) -> Spec | None:
    """As `unverified_spec`, but None where they are damaged."""
    try:
        return load(_stored(ledger, run_id, "spec")[1], Spec)
    except (DecodeError, TypeError, UsageError):
        return None


def unverified_spec(ledger: Ledger, run_id: str) -> Spec:
    """For showing a run, and for rules about rows. Never use a hook, a path or a query from it."""
    if found := readable_spec(ledger, run_id):
        return found
    raise UntrustedError(f"The settings of run {run_id} are damaged. Start a new run.")


def unverified_plan(ledger: Ledger, run_id: str) -> str | None:
    """For the names and types of columns. Never use a path or SQL from it."""
    found: str | None = _stored(ledger, run_id, "plan")[1]
    return found
