"""Putting a run in the ledger, or finding that it is there already."""

import hashlib
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from importer.api import sources
from importer.errors import UsageError
from importer.ledger import Ledger, Store, chunks, holders, owners, runs
from importer.ledger.runs import IS_ACTIVE, Report, Run, Spec
from importer.settings.config import anchored
from importer.settings.options import Options
from importer.settings.values import dump
from importer.storage import Spool

HOW_NOT_WHAT = {"chunk_rows": 1, "workers": None, "fail_fast": False, "rejects": None}
"""Options that leave the result as it is, so two runs that differ only in them are the same."""


@dataclass
class Ticket:
    """A run to follow. With a `holder`, this process is the one to carry it out."""

    run_id: str
    holder: str | None = None


def new_id() -> str:
    return secrets.token_hex(6)


def submit(store: Store, source: sources.Source, options: Options) -> Ticket:
    config, run_id = store.config, new_id()
    table = options.table or sources.table_name(source)
    if table.rpartition(".")[2].lower().startswith("_importer"):
        raise UsageError("Tables named _importer… are the ledger's own. Choose another --table.")
    folder = f"{config.spool}/{run_id}"
    spool, ticket = Spool(folder), None
    try:
        files = sources.pin(source, spool)
        if options.rejects:
            options = replace(options, rejects=anchored(options.rejects, Path()))
            if sources.among(options.rejects or "", files):
                raise UsageError("--rejects names the source itself, which it would overwrite.")
        # An append must know its file again even when that has been copied or fetched anew.
        by_content = options.mode == "append" or files[0].uri.startswith(folder)
        same = [sources.identity(files, by_content), replace(options, table=None, **HOW_NOT_WHAT)]
        spec = Spec(
            options=options,
            files=tuple(files),
            spool=folder,
            timeouts=config.timeouts,
            retries=config.retries,
        )
        with store.session() as ledger:
            run = Run(
                id=run_id,
                target=ledger.db.resolve(table),
                table_name=table,
                scope=dump({name.lower(): str(value) for name, value in options.scope.items()}),
                mode=options.mode,
                source=sources.shown(source),
                fingerprint=None
                if options.dry_run
                else hashlib.sha256(dump(same).encode()).hexdigest(),
                report=Report(),
            )
            ticket = enter(ledger, run, spec)
    finally:
        if not ticket or (ticket.run_id != run_id and not ticket.holder):
            spool.remove()
    return ticket


def enter(ledger: Ledger, run: Run, spec: Spec) -> Ticket:
    """Add the run, unless the same one is under way or unfinished."""
    run.holder = None if run.queued else holders.new()
    with ledger.transaction():
        if not spec.options.dry_run:
            run.turn = owners.next_turn(ledger, run.target)
        twin = _twin(ledger, run)
        if twin is None:
            runs.add(ledger, run, spec)
            return Ticket(run.id, run.holder)
        # Taking over from another machine is safe, and saves waiting to see whether it lives.
        if (
            twin.active
            and holders.alive(twin)
            and (twin.queued or holders.nearby(twin.holder or ""))
        ):
            return Ticket(twin.id)
        abandoned = runs.spec(ledger, twin.id).spool
        reopen(ledger, twin, run.holder, turn=run.turn, spec=spec)
    Spool(abandoned).remove()
    return Ticket(twin.id, run.holder)


def _twin(ledger: Ledger, run: Run) -> Run | None:
    """The run of the same file and options that this one should join or resume."""
    where = "WHERE target = ? AND fingerprint = ? ORDER BY turn DESC LIMIT 1"
    twin = next(iter(runs.select(ledger, where, run.target, run.fingerprint)), None)
    if twin is None or (
        twin.planned and not twin.queued and not ledger.db.describe(run.table_name)
    ):
        return None
    newer = runs.select(
        ledger,
        f"WHERE target = ? AND turn > ? AND (planned = 1 OR {IS_ACTIVE})",
        run.target,
        twin.turn,
    )
    newer = [other for other in newer if other.overlaps(twin)]
    if run.mode == "append":
        unfinished = twin.active or (
            twin.planned and twin.status != "succeeded" and _has_work(ledger, twin)
        )
        return (
            twin if unfinished and not any(o.mode in ("sync", "replace") for o in newer) else None
        )
    # After A, B and A again, the table must end with A.
    return twin if twin.active and not twin.halt and not newer else None


def _has_work(ledger: Ledger, run: Run) -> bool:
    parts = chunks.totals(ledger, [run.id])[run.id][1]
    return parts.done < parts.total


def reopen(ledger: Ledger, run: Run, holder: str | None, **values: Any) -> None:
    """Send a stopped run back to the start. It will compare afresh, and keep its done chunks."""
    runs.change(
        ledger,
        run.id,
        status="queued",
        queued=int(holder is None),
        halt=None,
        error=None,
        error_kind=None,
        ended_at=None,
        **values,
    )
    holders.appoint(ledger, run.id, holder, ledger.db.timeout)
