"""Submitting an undo."""

from msgspec.structs import replace

from importer.api.confirming import check_revision
from importer.api.connections import Connections
from importer.api.queries import find
from importer.api.submit import Request, RunHandle, new_id, submit, use_queue
from importer.errors import ImporterError
from importer.ledger import Ledger, records, runs, specs
from importer.ledger.runs import Run
from importer.settings.options import Options


def _left_rows(undo: Run | None) -> bool:
    return bool(undo and undo.report.rejects)


def why_not_undone(ledger: Ledger, run: Run) -> str | None:
    if run.kind != "import":
        return f"it is an {run.kind}"
    if run.active:
        return f"it has not ended; `importer cancel {run.id}` ends it"
    if run.status == "undone" and not _left_rows(records.last_undo(ledger, run.id)):
        return "it is undone already"
    if not run.planned:
        return "it wrote nothing"
    if not run.report.key:
        return "its rows have no key to find them by"
    return (
        None if specs.unverified_spec(ledger, run.id).options.record else "it ran with --no-record"
    )


def submit_undo(
    connections: Connections, reference: str, options: Options, expect: str | None
) -> RunHandle:
    store, found = find(connections, reference)
    with store.session() as ledger:
        # After an undo's dry run or its crash, `last` still means the run to take back.
        if found.kind == "undo" and (found.status != "succeeded" or _left_rows(found)):
            found = runs.get(ledger, specs.unverified_spec(ledger, found.id).undoes or "")
        if why := why_not_undone(ledger, found):
            raise ImporterError(f"Run {found.id} cannot be undone: {why}.")
        rate_limit = specs.unverified_spec(ledger, found.id).options.rate_limit
    request = Request(
        id=new_id(),
        kind="undo",
        target=found.target,
        table_name=found.table_name,
        scope=found.scope,
        mode="undo",
        source=f"undo of run {found.id}",
        fingerprint=f"undo {found.id}",
    )

    def check(ledger: Ledger, undo_id: str) -> None:
        check_revision(ledger, found.id, expect)

    options = replace(options, queued=use_queue(connections, options, found), rate_limit=rate_limit)
    return submit(store, request, options, check, undoes=found.id)
