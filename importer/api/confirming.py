"""Refusing a command that was decided on figures which no longer hold."""

from collections.abc import Sequence

from importer.errors import ImporterError
from importer.ledger import Ledger, jobs, runs, summaries
from importer.ledger.runs import Run
from importer.model import FailedJob, Summary
from importer.settings.config import Queues


class StaleError(ImporterError):
    """A run or a failed job has changed since it was shown, so nothing was done."""


def figures(summary: Summary) -> str:
    """What a held run would do, or else what a run has done."""
    preview = summary.preview if summary.status == "held" else None
    rows = preview.rows if preview else summary.rows
    counts = f"{rows.inserted:,} inserted, {rows.updated:,} updated, {rows.deleted:,} deleted."
    return f"{counts} {summary.error}" if preview else counts


def check_revision(ledger: Ledger, run_id: str, expect: str | None) -> None:
    """Call it in the transaction that acts. It locks the run."""
    if expect is None:
        return
    run = runs.get(ledger, run_id, lock=True)
    (summary,) = summaries.summarise(ledger, [run])
    if summary.revision != expect:
        error = StaleError(
            f"Run {run.id} has changed since those figures were shown, so nothing was done."
            f" It is now {run.status}, at revision {summary.revision}: {figures(summary)}"
        )
        error.summary = summary
        raise error


def lock_failed(ledger: Ledger, queues: Queues, run_id: str, seen: Sequence[FailedJob]) -> Run:
    """Lock the run, and refuse if one of its jobs here has been retried or forgotten meanwhile."""
    run = runs.get(ledger, run_id, lock=True)
    attempts = {job.id: len(job.attempts) for job in jobs.failed(ledger, queues, run_id)}
    for job in seen:
        if job.run == run_id and attempts.get(job.id) != len(job.attempts):
            raise StaleError(
                f"Job {job.id} has been retried or forgotten since it was listed, so nothing was"
                " done. See `importer failed list`."
            )
    return run
