"""What becomes of a run whose signature is missing or wrong."""

import shlex
import socket
from collections.abc import Iterator

from msgspec import DecodeError
from msgspec.structs import replace

from importer.ledger import leases, owners, runs, specs, transitions
from importer.ledger.runs import Run
from importer.ledger.specs import Spec, UntrustedError
from importer.ledger.store import Ledger
from importer.ledger.stored import StoredPinned, StoredPlan, StoredTable, convert
from importer.settings.hooks import Archive, Hook

LISTED_FILES = 10


def problem(ledger: Ledger, run: Run) -> UntrustedError | None:
    """Why this process may not act on the run, if it may not."""
    try:
        specs.verified(ledger, run.id, "spec")
        if run.status not in ("succeeded", "undone"):
            specs.verified(ledger, run.id, "plan")
    except UntrustedError as error:
        return error
    return None


def admit(ledger: Ledger, run: Run) -> bool:
    """Whether a process may take up a run that nobody holds. If not, it is left for a person.

    It fails rather than waits, so that whoever follows it is told, and its table is free.
    """
    if not problem(ledger, run):
        return True
    if run.active or run.halt or run.queued:
        with ledger.transaction():
            owners.owner(ledger, run.target, lock=True)
            current = runs.get(ledger, run.id, lock=True)
            if current.holder == run.holder and (error := problem(ledger, current)):
                _stop(ledger, current, error)
    return False


def _stop(ledger: Ledger, run: Run, error: UntrustedError) -> None:
    if run.halt == "cancelled":
        transitions.end(ledger, run.id, "cancelled", holder=None)
    elif run.active or run.halt:
        why = f"A process on {socket.gethostname()} refused the run. {error}"
        kind = type(error).__name__
        transitions.end(ledger, run.id, "failed", holder=None, queued=0, error=why, error_kind=kind)
    else:  # Workers would be sent its hooks again and again.
        note = f"A worker on {socket.gethostname()} did not call its hooks."
        transitions.add_notes(ledger, run.id, note)
        transitions.dequeue(ledger, run.id)
    owners.release(ledger, run)


def _describe(hook: Hook) -> str:
    if hook.command:
        return f"command {shlex.join(hook.command)}, in {hook.folder}"
    if hook.sql:
        return f"sql {hook.sql}"
    return f"{hook}, from {hook.folder}" if hook.python else str(hook)


def effects(spec: Spec) -> Iterator[str]:
    """All that a run would do outside its table, for the person who is to vouch for it."""
    options = spec.options
    if spec.files:
        more = len(spec.files) - LISTED_FILES
        names = ", ".join(file.uri for file in spec.files[:LISTED_FILES])
        yield f"It reads {names}{f' and {more:,} more' * (more > 0)}."
    if export := spec.export:
        database = export.database or "the default database"
        yield f"It writes {export.to}, from {export.table or export.query} in {database}."
    if options.transform:
        yield f"Its transform is: python {options.transform}, from {options.transform_folder}"
    if options.rejects:
        yield f"It writes its rejects to {options.rejects}."
    if isinstance(options.cleanup, Archive):
        yield f"It moves its source to {options.cleanup.archive}."
    elif options.cleanup == "delete":
        yield "It deletes its source."
    for event, hooks in options.hooks.items():
        yield from (f"Its {event} hook is: {_describe(hook)}" for hook in hooks)
    yield f"It removes its spool, {spec.spool}."


def notes(ledger: Ledger, run: Run) -> list[str]:
    """For the summary of a run that has something left to do."""
    if run.status in ("succeeded", "planned", "undone") and not run.finalizing:
        return []
    if leases.held(run) or not (error := problem(ledger, run)):
        return []
    why = [] if str(error) in (run.error or "") else [str(error)]
    spec = specs.readable_spec(ledger, run.id)
    return [*why, *(effects(spec) if spec else ())]


def sign(ledger: Ledger, run: Run, spec: Spec) -> None:
    """Store these settings as the run's own, with this process's signature."""
    transitions.replace_spec(ledger, run, spec)
    if run.status != "succeeded" and problem(ledger, run):
        transitions.replace_plan(ledger, run.id, _rebuilt_plan(ledger, run, spec))


def _rebuilt_plan(ledger: Ledger, run: Run, spec: Spec) -> StoredPlan | None:
    """Nobody reviews a plan, so its SQL is taken from the database and its paths from `spec`."""
    if not run.planned or not (table := _table(ledger, run.table_name)):
        return None
    try:
        plan = specs.unverified_plan(ledger, run.id, StoredPlan)
        if (layout := plan.layout) and layout.parts:
            pairs = zip(layout.parts, spec.files, strict=True)
            parts = tuple(replace(part, file=convert(file, StoredPinned)) for part, file in pairs)
            layout = replace(layout, parts=parts)
    except (DecodeError, ValueError, TypeError):
        raise UntrustedError(
            f"The plan of run {run.id} is damaged, so it cannot go on."
            f" `importer cancel {run.id}` ends it, and `importer undo {run.id}` takes it back."
        ) from None
    derived = tuple(
        replace(
            one,
            other=_table(ledger, one.lookup.table, views=True)
            if one.lookup and one.other
            else None,
        )
        for one in plan.derived
    )
    return replace(plan, table=table, layout=layout, derived=derived)


def _table(ledger: Ledger, name: str, views: bool = False) -> StoredTable | None:
    table = ledger.catalog.describe(name, views)
    return convert(table, StoredTable) if table else None
