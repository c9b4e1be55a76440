"""Everything that can be asked of importer."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO, Self

from msgspec.structs import replace

from importer import storage
from importer.api import control, follow, queries, sources
from importer.api.exports import submit_export
from importer.api.follow import OnProgress
from importer.api.sources import Source
from importer.api.start import start
from importer.api.undo import undo_run
from importer.errors import UsageError
from importer.ledger import Ledger, Store, specs, summaries
from importer.ledger.runs import Run
from importer.ledger.stores import Stores
from importer.model import Reject, Summary
from importer.settings import validation
from importer.settings.config import Config, load_config
from importer.settings.export import Export
from importer.settings.options import Options

if TYPE_CHECKING:
    from importer.executors.celery.sending import Sender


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
        self.stores, self.on_progress = Stores(self.config, database), watcher
        self._export_stores: dict[str, Store] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stores.close()
        for store in self._export_stores.values():
            store.close()
        if "sender" in vars(self):
            self.sender.close()

    @cached_property
    def sender(self) -> "Sender":
        from importer.executors.celery.sending import Sender

        return Sender(self.config)

    def export_store(self, source: Store | None = None) -> Store:
        """Where exports are recorded: the default database, so their source may be read-only.

        Its settings know the source, whose password thus stays in this process.
        """
        source = source or self.stores.get()
        if source.url == self.config.url():
            return source
        if source.url not in self._export_stores:
            databases = {"(exported)": source.url, **self.config.databases}
            config = replace(self.config, databases=databases)
            self._export_stores[source.url] = Store(config, create=False)
        return self._export_stores[source.url]

    def run(self, source: Source, values: Mapping[str, Any]) -> Summary:
        """Import a source or run a pipeline, with options as a pipeline's file would give them.

        For a pipeline, the option `source` is loaded in place of its own.
        """
        return follow.wait_for(self, start(self, source, values))

    def export(self, export: Export, options: Options | None = None) -> Summary:
        """Write a table or a query to a file, and wait unless the options say to detach."""
        return follow.wait_for(self, submit_export(self, export, options or Options()))

    # These take the client as their first argument, so they are methods like any other.
    undo = undo_run
    approve = control.approve
    resume = control.resume
    cancel = control.cancel
    retry = control.retry
    forget = control.forget
    prune = control.prune
    wait = follow.observe
    find = queries.find
    runs = queries.recent
    history = queries.history
    failed = queries.failed_jobs

    @contextmanager
    def opened(self, run: str) -> Iterator[tuple[Ledger, Run]]:
        store, found = self.find(run)
        with store.session() as ledger:
            yield ledger, found

    def status(self, run: str = "last") -> Summary:
        with self.opened(run) as (ledger, found):
            return summaries.summarise(ledger, [found])[0]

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
