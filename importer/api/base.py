"""What all of a Client's methods share: settings, databases, the broker, and finding a run."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self

from importer.api.follow import Watcher, follow
from importer.api.submit import Ticket
from importer.errors import TransientError, UsageError
from importer.ledger import Ledger, Store, runs, summaries
from importer.ledger.runs import Run
from importer.ledger.stores import Stores
from importer.model import Summary
from importer.settings.config import Config, load_config

if TYPE_CHECKING:
    from importer.executors.celery.sending import Sender

log = logging.getLogger("importer")


class Base:
    def __init__(
        self,
        database: str | None = None,
        config: Config | str | os.PathLike[str] | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        self.config = config if isinstance(config, Config) else load_config(config)
        self.stores = Stores(self.config, database)
        self.watcher = watcher

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stores.close()
        if "sender" in vars(self):
            self.sender.close()

    @cached_property
    def sender(self) -> "Sender":
        from importer.executors.celery.sending import Sender

        return Sender(self.config)

    def find(self, run: str) -> tuple[Store, Run]:
        """The run with this id or this start of one, or the `last`, in whichever database."""
        found = []
        for store in self.stores.with_ledgers():
            with store.session() as ledger:
                found += [(store, one) for one in runs.find(ledger, run)]
        if not found:
            which = "are no runs" if run == "last" else f"is no run {run!r}"
            raise UsageError(f"There {which} in {self.stores.get().name}.")
        if run != "last" and len({one.id for _, one in found}) > 1:
            raise UsageError(f"Several runs start with {run}. Give more of the id.")
        return max(found, key=lambda pair: pair[1].created_at)

    @contextmanager
    def opened(self, run: str) -> Iterator[tuple[Ledger, Run]]:
        store, found = self.find(run)
        with store.session() as ledger:
            yield ledger, found

    def use_queue(self, queued: bool | None, detach: bool = False) -> bool:
        """Settle where a run goes. A broker that is out of reach is an error before any record."""
        if queued is False or (queued is None and not self.config.broker and not detach):
            if detach:
                raise UsageError("--detach leaves the run to a worker, so it cannot be --local.")
            return False
        self.sender.broker.paused()
        return True

    def send(self, store: Store, run_id: str) -> None:
        """Hand a run to the workers, once its ledger rows have committed."""
        with store.session() as ledger:
            run = runs.get(ledger, run_id)
        if not run.queued:
            return
        try:
            queue = self.sender.queue(run)
            if run.active and not self.sender.broker.workers(queue):
                log.warning(
                    "No worker serves the queue %s, so run %s stays queued."
                    " Start one with `importer worker`.",
                    queue,
                    run.id,
                )
            elif queue in self.sender.broker.paused():
                log.warning("The queue %s is paused. See `importer queue resume`.", queue)
            self.sender.step(run)
        except TransientError as error:
            log.warning("%s Run %s is recorded, and a worker will take it up.", error, run.id)

    def wait_for(self, store: Store, ticket: Ticket, detach: bool = False) -> Summary:
        if not (ticket.holder or ticket.joined):
            self.send(store, ticket.run_id)
        if detach:
            with store.session() as ledger:
                return summaries.summary(ledger, ticket.run_id)
        warned = not self.config.broker or bool(ticket.holder)

        def watch(summary: Summary) -> None:
            nonlocal warned
            if (
                not warned
                and summary.status == "queued"
                and self.sender.broker.get(f"stranger:{summary.run}")
            ):
                warned = True
                log.warning(
                    "A worker does not have %s in its settings, and left the run to others.",
                    store.name,
                )
            if self.watcher:
                self.watcher(summary)

        return follow(store, ticket, self.watcher if warned else watch)
