"""Everything that can be asked of importer."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, Self

from importer import storage
from importer.api import control, follow, queries, sources
from importer.api.connections import Connections
from importer.api.exports import submit_export
from importer.api.follow import OnProgress
from importer.api.sources import Source
from importer.api.start import start
from importer.api.submit import RunHandle
from importer.api.undo import submit_undo
from importer.errors import UsageError
from importer.ledger import Ledger, Store, specs, summaries
from importer.ledger.runs import Run
from importer.model import Change, FailedJob, Reject, Status, Summary
from importer.settings import validation
from importer.settings.config import Config, load_config
from importer.settings.export import Export
from importer.settings.options import Options
from importer.settings.values import Duration


class Client:
    """`database` is a URL, or a name from the config. `watcher` hears of a run's progress.

    A `run` argument is an id, the start of one, or "last". A method that waits for a run raises
    if the run fails, and the error has its `summary`.
    """

    def __init__(
        self,
        database: str | None = None,
        config: Config | str | os.PathLike[str] | None = None,
        watcher: OnProgress | None = None,
    ) -> None:
        self.config = config if isinstance(config, Config) else load_config(config)
        self.connections = Connections(self.config, database)
        self.stores = self.connections.stores
        self.on_progress = watcher

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.connections.close()

    def _wait_for(self, handle: RunHandle) -> Summary:
        return follow.wait_for(self.connections, handle, self.on_progress)

    def run(self, source: Source, values: Mapping[str, Any]) -> Summary:
        """Import a source or run a pipeline, with options as a pipeline's file would give them.

        For a pipeline, the option `source` is loaded in place of its own.
        """
        return self._wait_for(start(self.connections, source, values))

    def export(self, export: Export, options: Options | None = None) -> Summary:
        """Write a table or a query to a file, and wait unless the options say to detach."""
        return self._wait_for(submit_export(self.connections, export, options or Options()))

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
        options = Options(dry_run=dry_run, cascade=cascade, queued=queued, detach=detach)
        return self._wait_for(submit_undo(self.connections, run, options, expect))

    def approve(
        self,
        run: str,
        *,
        expect: str | None = None,
        trust: bool = False,
        queued: bool | None = None,
        detach: bool = False,
    ) -> Summary:
        """Let a held run go ahead. It compares again, and is held again by any new breach.

        `expect` is the `revision` of the summary that was reviewed: any other is refused.
        `trust` accepts a run whose signature cannot be verified.
        """
        how = Options(queued=queued, detach=detach)
        return self._wait_for(control.approve(self.connections, run, how, expect, trust))

    def resume(
        self,
        run: str,
        *,
        force: bool = False,
        trust: bool = False,
        expect: str | None = None,
        queued: bool | None = None,
        detach: bool = False,
    ) -> Summary:
        """Finish a stopped, crashed or partial run. `force` lets it follow a newer one.

        `trust` accepts a run whose signature cannot be verified.
        """
        how = Options(queued=queued, detach=detach)
        return self._wait_for(control.resume(self.connections, run, how, expect, trust, force))

    def cancel(self, run: str, *, expect: str | None = None) -> Summary:
        """Stop a run, and wait until it has. The chunks that are done stay."""
        return self.status(control.cancel(self.connections, run, expect))

    def find(self, run: str) -> tuple[Store, Run]:
        """The run with this id or this start of one, or the `last`, in whichever database."""
        return queries.find(self.connections, run)

    @contextmanager
    def opened(self, run: str) -> Iterator[tuple[Ledger, Run]]:
        store, found = self.find(run)
        with store.session() as ledger:
            yield ledger, found

    def runs(
        self,
        *,
        pipeline: str | None = None,
        table: str | None = None,
        status: Status | None = None,
        limit: int = 50,
    ) -> list[Summary]:
        """Newest first."""
        return queries.recent(self.connections, pipeline, table, status, limit)

    def status(self, run: str = "last") -> Summary:
        with self.opened(run) as (ledger, found):
            return summaries.summarise(ledger, [found])[0]

    def wait(self, run: str = "last") -> Summary:
        """Watch a run until it ends or its process dies, taking no part in it."""
        return follow.observe(*self.find(run), self.on_progress)

    def history(self, table: str, key: Sequence[object]) -> list[Change]:
        """Each recorded change to one row, oldest first. `key` has a value for each key column."""
        return queries.history(self.stores, table, key)

    def failed(
        self, ids: Sequence[str] = (), *, run: str | None = None, queue: str | None = None
    ) -> list[FailedJob]:
        """The jobs that are out of attempts, oldest first."""
        return queries.failed_jobs(self.connections, ids, run, queue)

    def retry(
        self, failed: Sequence[FailedJob], *, queued: bool | None = None, detach: bool = False
    ) -> list[Summary]:
        """Try these jobs again, and give the summary of each run that they belong to."""
        handles = control.retry(self.connections, failed, Options(queued=queued, detach=detach))
        return [follow.outcome(self.connections, handle, self.on_progress) for handle in handles]

    def forget(self, failed: Sequence[FailedJob]) -> None:
        """Take jobs off the list. Their rows stay unloaded, and `resume` can still load them."""
        control.forget(self.connections, failed)

    def prune(
        self, older_than: Duration | None = None, *, unfinished: bool = False
    ) -> dict[str, int]:
        """Delete old runs and forget old failed jobs, by `keep` unless an age is given."""
        return control.prune(self.stores, older_than, unfinished)

    def rejects(self, run: str = "last") -> Iterator[Reject]:
        """The run's rejected rows, in line order."""
        from importer.load.write import rejects

        with self.opened(run) as (ledger, found):
            for frame in rejects.frames(ledger, found.id):
                for line, column, reason, *cells, _ in frame.iter_rows():
                    yield Reject(line, column, reason, cells)

    def write_rejects(self, run: str, stream: BinaryIO) -> None:
        """Write them as a CSV file that can be fixed and loaded."""
        from importer.load.write import rejects

        with self.opened(run) as (ledger, found):
            rejects.write(ledger, found.id, stream)

    def save_rejects(self, run: str, path: str) -> None:
        validation.check_location(path, "rejects")
        store, found = self.find(run)
        store.refuse_overwrite(path)
        with store.session() as ledger:
            if sources.among(path, specs.unverified_spec(ledger, found.id).files):
                raise UsageError(f"{path} is the run's own source. Choose another name.")
        with storage.creating(path, self.config.timeouts.io.amount) as stream:
            self.write_rejects(found.id, stream)
