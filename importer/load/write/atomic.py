"""Replacing all the rows of a table that has no key, inside an atomic run's one transaction."""

from collections.abc import Iterator
from contextlib import contextmanager

from importer.destinations import writer_of
from importer.errors import ImporterError
from importer.ledger import Ledger, chunks
from importer.load.context import RunContext
from importer.load.write import cascades
from importer.settings.values import Limit


@contextmanager
def replacing(ledger: Ledger, context: RunContext, number: int) -> Iterator[None]:
    """Around the chunks, if the run clears its scope. The deletes are counted in chunk `number`."""
    if not context.clears:
        yield
        return
    run, options, table = context.run, context.spec.options, context.rows(ledger)
    if not options.cascade:
        if table.cascades():
            table.lock_parents(None, table.cascades())
        cascades.refuse_other_tables(table, None)
    cleared = table.count()  # A delete's own count leaves out the rows that it cascades to.
    writer_of(table).clear()
    yield
    counts = chunks.counts(ledger, run.id)
    if counts.rejected and not counts.inserted:
        raise ImporterError("The database refused every row, so nothing was replaced.")
    limit, lost = options.max_deleted, cleared - counts.inserted
    if lost > max(Limit(limit).of(cleared), run.report.approved.get("max_deleted", 0)):
        raise ImporterError(
            f"The database refused so many rows that the table would shrink by {lost:,} of"
            f" {cleared:,}, and max_deleted is {limit}. Nothing was replaced."
        )
    chunks.add_deleted(ledger, run.id, number, cleared)
