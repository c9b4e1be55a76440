"""Finding runs, failed jobs and a row's history, in whichever database has them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from importer.errors import ImporterError, UsageError
from importer.ledger import Ledger, Store, jobs, runs, summaries
from importer.ledger.runs import Run
from importer.ledger.stores import Stores
from importer.model import Change, FailedJob, Status, Summary

if TYPE_CHECKING:
    from importer.api.client import Client

T = TypeVar("T")


def _exports(client: "Client", look: Callable[[Ledger, str], list[T]]) -> list[T]:
    """Narrowed to one database, a client also looks where its exports are recorded.

    `look` is given that ledger, and the `source` of those exports.
    """
    source = client.stores.get()
    with suppress(ImporterError):  # The default database may be unreachable.
        if (store := client.export_store()) is not source and store.exists():
            with store.session() as ledger:
                return look(ledger, source.name)
    return []


def matching(stores: Stores, reference: str) -> list[tuple[Store, Run]]:
    found = []
    for store in stores.with_ledgers():
        with store.session() as ledger:
            if whole := reference.isalnum() and runs.by_id(ledger, reference):
                return [(store, whole)]  # One look at an index.
            found += [(store, run) for run in runs.find(ledger, reference)]
    return found


def find(client: "Client", run: str) -> tuple[Store, Run]:
    """The run with this id or this start of one, or the `last`, in whichever database."""

    def look(ledger: Ledger, source: str) -> list[Run]:
        if run == "last":
            return runs.recent(ledger, 1, kind="export", source=source)
        return [r for r in runs.find(ledger, run) if (r.kind, r.source) == ("export", source)]

    found = [(client.export_store(), one) for one in _exports(client, look)]
    found += matching(client.stores, run)
    if not found:
        which = "are no runs" if run == "last" else f"is no run {run!r}"
        raise UsageError(f"There {which} in {client.stores.get().name}.")
    if run != "last" and len({one.id for _, one in found}) > 1:
        raise UsageError(f"Several runs start with {run}. Give more of the id.")
    return max(found, key=lambda pair: pair[1].created_at)


def recent(
    client: "Client",
    *,
    pipeline: str | None = None,
    table: str | None = None,
    status: Status | None = None,
    limit: int = 50,
) -> list[Summary]:
    """Newest first."""

    def look(ledger: Ledger, **equal: str | None) -> list[tuple[float, Summary]]:
        some = runs.recent(ledger, limit, pipeline=pipeline, status=status, **equal)
        times = (run.created_at for run in some)
        return list(zip(times, summaries.summarise(ledger, some), strict=True))

    exports = {"kind": "export", "table_name": table}
    found = _exports(client, lambda ledger, source: look(ledger, source=source, **exports))
    for store in client.stores.with_ledgers():
        with store.session() as ledger:
            found += look(ledger, target=table and ledger.catalog.resolve(table))
            found += look(ledger, **exports) if table else []
    newest = sorted(found, key=lambda pair: -pair[0])
    return list({summary.run: summary for _, summary in newest}.values())[:limit]


def failed_jobs(
    client: "Client", ids: Sequence[str] = (), *, run: str | None = None, queue: str | None = None
) -> list[FailedJob]:
    """The jobs that are out of attempts, oldest first."""
    run_id = find(client, run)[1].id if run else None
    found: dict[str, FailedJob] = {}
    for store in client.stores.with_ledgers():
        with store.session() as ledger:
            found |= {job.id: job for job in jobs.failed(ledger, client.config.queues, run_id)}
    if unknown := [name for name in ids if name not in found]:
        raise UsageError(f"There is no failed job {unknown[0]!r}. See `importer failed list`.")
    return [
        job for job in found.values() if queue in (None, job.queue) and (not ids or job.id in ids)
    ]


def history(client: "Client", table: str, key: Sequence[object]) -> list[Change]:
    """Each recorded change to one row, oldest first. `key` has a value for each key column."""
    from importer.load.history import history

    given = [key] if isinstance(key, str) else list(map(str, key))
    for store in client.stores.with_ledgers():
        with store.session() as ledger:
            if (found := history(ledger, table, given)) is not None:
                return found
    raise UsageError(f"No recorded run has loaded {table} by a key.")
