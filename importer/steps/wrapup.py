"""What an ended run owes. It stays owed in the ledger until some process has done it all."""

from importer import storage
from importer.errors import describe
from importer.ledger import Store, runs
from importer.steps import rejects
from importer.steps.lease import Lease

RESUMABLE = ("held", "partial", "failed", "cancelled")


def wrap_up(lease: Lease) -> None:
    with lease.store.session() as ledger:
        run = runs.get(ledger, lease.run_id)
        if run.active or not run.owed:
            return
        spec = runs.spec(ledger, run.id)
        if spec.options.rejects and run.kind == "import" and runs.plan(ledger, run.id):
            try:
                with storage.creating(spec.options.rejects) as stream:
                    rejects.write(ledger, run.id, stream)
            except OSError as error:
                run.report.notes.append(
                    f"The rejects file was not written: {describe(error)}"
                    f" `importer rejects {run.id} FILE` writes it."
                )
        # Standard input and Python's tables cannot be read again, so their copy waits for a resume.
        resumable = run.status in RESUMABLE and (run.planned or run.status != "failed")
        storage.Spool(f"{spec.spool}/read" if resumable else spec.spool).remove()
        runs.change(ledger, run.id, owed=0, report=run.report)


def wrap_up_others(store: Store) -> None:
    """Pay what runs that died or were overtaken still owe."""
    with store.session() as ledger:
        owing = runs.select(ledger, "WHERE owed = 1")
    for run in owing:
        if lease := Lease.take(store, run.id):
            with lease:
                wrap_up(lease)
