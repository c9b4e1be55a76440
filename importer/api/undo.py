"""Submitting an undo."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from importer.api.confirming import check_revision
from importer.api.follow import wait_for
from importer.api.submit import new_id, submit, use_queue
from importer.errors import ImporterError
from importer.ledger import Ledger, records, runs, specs
from importer.ledger.runs import Run
from importer.ledger.stored import Report
from importer.model import Summary
from importer.settings.options import Options

if TYPE_CHECKING:
    from importer.api.client import Client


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
    recorded = specs.unverified_spec(ledger, run.id).options.record
    return None if recorded else "it ran with --no-record"


def undo_run(
    client: "Client",
    run: str,
    *,
    dry_run: bool = False,
    cascade: bool = False,
    expect: str | None = None,
    queued: bool | None = None,
    detach: bool = False,
) -> Summary:
    """Put back what a run changed. Rows that have changed since stay, and count as rejected."""
    options = Options(dry_run=dry_run, cascade=cascade, queued=queued, detach=detach)
    store, found = client.find(run)
    with store.session() as ledger:
        # After an undo's dry run or its crash, `last` still means the run to take back.
        if found.kind == "undo" and (found.status != "succeeded" or _left_rows(found)):
            found = runs.get(ledger, specs.unverified_spec(ledger, found.id).undoes or "")
        if why := why_not_undone(ledger, found):
            raise ImporterError(f"Run {found.id} cannot be undone: {why}.")
        rate_limit = specs.unverified_spec(ledger, found.id).options.rate_limit
    request = Run(
        id=new_id(),
        kind="undo",
        target=found.target,
        table_name=found.table_name,
        scope=found.scope,
        mode="undo",
        source=f"undo of run {found.id}",
        fingerprint=f"undo {found.id}",
        report=Report(),
    )

    def check(ledger: Ledger, undo_id: str) -> None:
        check_revision(ledger, found.id, expect)

    options = replace(options, queued=use_queue(client, options, found), rate_limit=rate_limit)
    return wait_for(client, submit(store, request, options, check, undoes=found.id))
