"""Everything that can be asked of one database."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, Self

from importer.api.follow import POLL, Watcher, follow
from importer.api.sources import Source, among
from importer.api.submit import Ticket, reopen, submit
from importer.errors import ImporterError, UsageError
from importer.ledger import Ledger, Store, holders, owners, runs, summaries
from importer.ledger.runs import Run
from importer.model import Reject, Status, Summary
from importer.settings.config import Config, load_config
from importer.settings.options import Options
from importer.steps.lease import Lease


class Client:
    """`database` is a URL, or a name from the config. `watcher` hears of a run's progress.

    A `run` argument is an id, the start of one, or "last".
    """

    def __init__(
        self,
        database: str | None = None,
        config: Config | str | os.PathLike[str] | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        self.config = config if isinstance(config, Config) else load_config(config)
        self.store = Store(self.config, database, create=False)
        self.watcher = watcher

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.store.close()

    @contextmanager
    def _find(self, run: str) -> Iterator[tuple[Ledger, Run]]:
        if not self.store.exists():
            raise UsageError(f"There are no runs in {self.store.name} yet.")
        with self.store.session() as ledger:
            yield ledger, runs.find(ledger, run)

    def load(self, source: Source, options: Options) -> Summary:
        """Import a source, and wait for the end. A run that fails raises, with its `summary`."""
        self.store.allow_creation()
        return follow(self.store, submit(self.store, source, options), self.watcher)

    def runs(
        self,
        *,
        pipeline: str | None = None,
        table: str | None = None,
        status: Status | None = None,
        limit: int = 50,
    ) -> list[Summary]:
        """Newest first."""
        if not self.store.exists():
            return []
        with self.store.session() as ledger:
            target = table and ledger.db.resolve(table)
            found = runs.recent(ledger, limit, pipeline=pipeline, target=target, status=status)
            return summaries.summarise(ledger, found)

    def status(self, run: str = "last") -> Summary:
        with self._find(run) as (ledger, found):
            return summaries.summarise(ledger, [found])[0]

    def wait(self, run: str = "last") -> Summary:
        """Watch a run until it ends or its process dies, taking no part in it."""
        while True:
            with self._find(run) as (ledger, found):
                run, summary = found.id, summaries.summarise(ledger, [found])[0]
            if self.watcher:
                self.watcher(summary)
            if not found.active or not (found.queued or holders.held(found)):
                return summary
            time.sleep(POLL)

    def cancel(self, run: str) -> Summary:
        """Stop a run, and wait until it has. The chunks that are done stay."""
        from importer.steps.finish import finish

        with self._find(run) as (ledger, found):
            if not (found.active or found.status in ("held", "cancelled")):
                raise UsageError(f"Run {found.id} has ended already: it is {found.status}.")
            runs.halt(ledger, found.id, "cancelled")
        while (summary := self.status(found.id)).active or summary.status == "held":
            if lease := Lease.take(self.store, found.id):
                with lease:
                    finish(lease)
            else:
                time.sleep(POLL / 4)
        return summary

    def resume(self, run: str, *, force: bool = False) -> Summary:
        """Finish a stopped, crashed or partial run. `force` lets it follow a newer one."""
        with self._find(run) as (ledger, found), ledger.transaction():
            turn = owners.next_turn(ledger, found.target)
            found = runs.get(ledger, found.id, lock=True)
            if found.status in ("held", "planned", "undone"):
                advice = f" `importer approve {found.id}` lets it go ahead." * (
                    found.status == "held"
                )
                raise UsageError(
                    f"Run {found.id} is {found.status}, and cannot be resumed.{advice}"
                )
            ticket = Ticket(found.id)
            if found.status != "succeeded" and not (found.active and holders.alive(found)):
                if not force and (found.status == "overtaken" or runs.later(ledger, found)):
                    raise ImporterError(
                        f"A newer run has taken {found.table_name} since run {found.id} stopped."
                        " Resuming would put old data over new; --force does it anyway."
                    )
                ticket.holder = holders.new()
                reopen(ledger, found, ticket.holder, turn=turn if force else found.turn)
        return follow(self.store, ticket, self.watcher)

    def rejects(self, run: str = "last") -> Iterator[Reject]:
        """The run's rejected rows, in line order."""
        from importer.steps import rejects

        with self._find(run) as (ledger, found):
            for frame in rejects.frames(ledger, found.id):
                for line, column, reason, *cells, _ in frame.iter_rows():
                    yield Reject(line, column, reason, cells)

    def write_rejects(self, run: str, stream: BinaryIO) -> None:
        """Write them as a CSV file that can be mended and loaded."""
        from importer.steps import rejects

        with self._find(run) as (ledger, found):
            rejects.write(ledger, found.id, stream)

    def is_source(self, run: str, path: str) -> bool:
        with self._find(run) as (ledger, found):
            return among(path, runs.spec(ledger, found.id).files)
