"""Every change to a run's state, by name. docs/architecture.md has the diagram."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from importer import signals
from importer.errors import describe
from importer.ledger import leases, runs, specs
from importer.ledger.runs import COLUMNS, IS_ACTIVE, Run
from importer.ledger.specs import SIGNED, Spec
from importer.ledger.store import Ledger
from importer.ledger.stored import Report
from importer.model import Status
from importer.settings.values import dump


def _update(ledger: Ledger, run_id: str, *, now: Sequence[str] = (), **values: object) -> None:
    """Set columns to values, and those in `now` to the present time."""
    if plan := values.get("plan"):
        values["plan"] = specs.signed_plan(ledger, run_id, plan)
    sets = [f"{name} = ?" for name in values] + [f"{name} = {{now}}" for name in now]
    given = (dump(value) if isinstance(value, Struct) else value for value in values.values())
    ledger.execute(f"UPDATE {{runs}} SET {', '.join(sets)} WHERE id = ?", *given, run_id)


def add(ledger: Ledger, run: Run, spec: Spec) -> None:
    signals.emit("run.recording")
    values = {column: getattr(run, name) for name, column in COLUMNS.items()}
    del values["created_at"], values["lease_until"]
    values |= {"report": dump(run.report), "spec": specs.signed_spec(ledger, run, spec)}
    ledger.execute(
        f"INSERT INTO {{runs}} (created_at, lease_until, {', '.join(values)})"
        f" VALUES ({{now}}, {{now}} + ?{', ?' * len(values)})",
        spec.timeouts.io.amount,
        *values.values(),
    )


def start_planning(ledger: Ledger, run: Run) -> None:
    _update(ledger, run.id, now=["started_at"], status="planning", epoch=run.epoch)


def start_running(ledger: Ledger, run: Run, plan: Struct) -> None:
    """Its chunks are in the ledger, so from here on it may have written."""
    _update(ledger, run.id, status="running", planned=1, plan=plan, report=run.report, progress=0)


def requeue(ledger: Ledger, run_id: str) -> None:
    _update(ledger, run_id, status="queued")


def reopen(ledger: Ledger, run: Run, holder: str | None, keep_halt: bool = False) -> None:
    """Send a stopped run back to the start, with this turn and report. Its done chunks stay.

    With no `holder`, it goes to the workers.
    """
    halt, error = (run.halt, run.error) if keep_halt and run.halt else (None, None)
    values = {"turn": run.turn, "report": run.report, "halt": halt, "error": error}
    values |= {"queued": int(holder is None), "owed": 0, "error_kind": None, "ended_at": None}
    _update(ledger, run.id, now=(), status="queued", **values)
    leases.appoint(ledger, run.id, holder, ledger.db.timeout)


def halt(ledger: Ledger, run_id: str, status: Status, error: BaseException | None = None) -> None:
    """Tell a run to end in this status. Only the first request counts."""
    ledger.execute(
        f"UPDATE {{runs}} SET halt = ?, error = ?, error_kind = ?"
        f" WHERE id = ? AND halt IS NULL AND ({IS_ACTIVE} OR status = 'held')",
        status,
        describe(error) if error else None,
        type(error).__name__ if error else None,
        run_id,
    )


def end(ledger: Ledger, run_id: str, status: Status, **values: object) -> None:
    """Give the run its last status. It is finalizing until its hooks and its cleanup have run."""
    signals.emit("run.ending")
    _update(ledger, run_id, now=["ended_at"], status=status, owed=1, halt=None, **values)


def overtake(ledger: Ledger, run: Run, why: str) -> None:
    """For a run that has ended and waits for a person. A held one gets its hooks again."""
    finalizing = run.finalizing or run.status == "held"
    _update(ledger, run.id, status="overtaken", owed=int(finalizing), error=why)


def mark_undone(ledger: Ledger, run_id: str) -> None:
    _update(ledger, run_id, status="undone", error=None)


def finalize_again(ledger: Ledger, run_id: str, holder: str | None) -> None:
    _update(ledger, run_id, owed=1, queued=int(holder is None))
    leases.appoint(ledger, run_id, holder, ledger.db.timeout)


def mark_finalized(ledger: Ledger, run_id: str, report: Report) -> None:
    _update(ledger, run_id, owed=0, report=report)


def dequeue(ledger: Ledger, run_id: str) -> None:
    """Leave the run to a person: no worker is sent its jobs any more."""
    _update(ledger, run_id, queued=0)


def add_notes(ledger: Ledger, run_id: str, *notes: str) -> None:
    with ledger.transaction():
        report = runs.get(ledger, run_id, lock=True).report
        new = [note for note in notes if note not in report.notes]
        _update(ledger, run_id, report=replace(report, notes=report.notes + new))


def show_wait(ledger: Ledger, run_id: str, text: str | None) -> None:
    """Put what an active run is waiting for in its summary."""
    sql = f"UPDATE {{runs}} SET error = ? WHERE id = ? AND halt IS NULL AND {IS_ACTIVE}"
    ledger.execute(sql, text, run_id)


def replace_spec(ledger: Ledger, run: Run, spec: Spec) -> None:
    """The signed columns are written too, as the stored ones may have been edited."""
    signed = {name: getattr(run, name) for name in SIGNED}
    _update(ledger, run.id, spec=specs.signed_spec(ledger, run, spec), **signed)


def replace_plan(ledger: Ledger, run_id: str, plan: object) -> None:
    _update(ledger, run_id, plan=plan)
