"""Letting a held run go ahead, taking a run back, and asking why a row is as it is."""

from collections.abc import Sequence

from importer.api.confirming import check_revision
from importer.api.steering import Steering
from importer.api.submit import Ticket, enter, new_id
from importer.api.vouching import vouch
from importer.errors import ImporterError, UsageError
from importer.ledger import Ledger, holders, jobs, owners, records, runs, specs, transitions
from importer.ledger.runs import Report, Run
from importer.ledger.specs import Spec
from importer.model import Change, Summary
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


class Safety(Steering):
    def approve(
        self,
        run: str,
        *,
        expect: str | None = None,
        trust: bool = False,
        queued: bool | None = None,
        detach: bool = False,
    ) -> Summary:
        """Let a held run go ahead. It compares afresh, and is held again by any new breach.

        `expect` is the `revision` of the summary that was reviewed: any other is refused.
        `trust` vouches for a run whose signature cannot be verified.
        """
        store, found = self.find(run)
        holder = None if self.queue_for(found, queued, detach) else holders.new()
        with store.session() as ledger, ledger.transaction():
            owners.next_turn(ledger, found.target)
            found = runs.get(ledger, found.id, lock=True)
            if found.status == "overtaken":
                raise ImporterError(f"Run {found.id} can no longer go ahead. {found.error}")
            if found.status != "held" or not found.report.preview:
                raise UsageError(f"Run {found.id} is not held: it is {found.status}.")
            check_revision(ledger, found, expect)
            vouch(ledger, self.config, found, trust)
            found.report.approved = {one.guard: one.rows for one in found.report.preview.breaches}
            jobs.revive(ledger, found.id)
            transitions.reopen(ledger, found, holder)
        return self.wait_for(store, Ticket(found.id, holder), detach)

    def undo(
        self,
        run: str,
        *,
        dry_run: bool = False,
        cascade: bool = False,
        expect: str | None = None,
        queued: bool | None = None,
        detach: bool = False,
    ) -> Summary:
        """Put back what a run changed. Rows that have changed since stay, and count as rejected."""
        store, found = self.find(run)
        with store.session() as ledger:
            # After an undo's dry run or its crash, `last` still means the run to take back.
            if found.kind == "undo" and (found.status != "succeeded" or _left_rows(found)):
                found = runs.get(ledger, specs.unverified_spec(ledger, found.id).undoes or "")
            if why := why_not_undone(ledger, found):
                raise ImporterError(f"Run {found.id} cannot be undone: {why}.")
            rate_limit = specs.unverified_spec(ledger, found.id).options.rate_limit
            run_id, config, on_queue = new_id(), self.config, self.queue_for(found, queued, detach)
            spec = Spec(
                options=Options(dry_run=dry_run, cascade=cascade, rate_limit=rate_limit),
                spool=f"{config.spool}/{run_id}",
                timeouts=config.timeouts,
                retries=config.retries,
                undoes=found.id,
            )
            undoing = Run(
                id=run_id,
                kind="undo",
                target=found.target,
                table_name=found.table_name,
                scope=found.scope,
                mode="undo",
                source=f"undo of run {found.id}",
                fingerprint=None if dry_run else f"undo {found.id}",
                queued=int(on_queue),
                report=Report(),
            )
            with ledger.transaction():
                if expect is not None:
                    owners.next_turn(ledger, found.target)
                    check_revision(ledger, runs.get(ledger, found.id, lock=True), expect)
                ticket = enter(ledger, undoing, spec)
        return self.wait_for(store, ticket, detach)

    def history(self, table: str, key: Sequence[object]) -> list[Change]:
        """Each recorded change to one row, oldest first. `key` has a value for each key column."""
        from importer.load.history import history

        given = [key] if isinstance(key, str) else list(map(str, key))
        for store in self.stores.with_ledgers():
            with store.session() as ledger:
                if (found := history(ledger, table, given)) is not None:
                    return found
        raise UsageError(f"No recorded run has loaded {table} by a key.")
