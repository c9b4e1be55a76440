"""Starting a pipeline's runs with nobody at a terminal."""

import logging
import threading
from collections.abc import Callable

from msgspec.structs import replace

from importer.api.client import Client
from importer.api.submit import Claim, Ticket, claiming, submit
from importer.ledger import Store, holders, runs
from importer.model import Summary
from importer.settings.pipelines import Pipeline
from importer.storage import Pinned

log = logging.getLogger("importer")
Report = Callable[[Summary], None]
POLL = 0.5


class DeclinedError(Exception):
    """A claim raises it when no run is called for after all."""


class Starter:
    """Carries local runs out, and leaves queued ones to the workers."""

    def __init__(self, client: Client, report: Report) -> None:
        self.client, self.report = client, report
        self._exports = Store(client.config)  # The default database, whatever --database says.
        self.stop = threading.Event()

    def close(self) -> None:
        self._exports.close()

    def store(self, pipeline: Pipeline | None = None) -> Store:
        """Where a pipeline's runs are recorded, and so its marks too. By default, the default."""
        if pipeline and pipeline.export:
            return self._exports
        store = self.client.stores.get(pipeline.database if pipeline else None)
        store.allow_creation()
        return store

    def record(
        self, pipeline: Pipeline, claim: Claim, only: Pinned | None = None
    ) -> tuple[Store, Ticket] | None:
        """Put a run in the ledger together with its claim, or neither."""
        client, options = self.client, pipeline.options
        try:
            with claiming(claim):
                if pipeline.export:
                    return client.submit_export(pipeline.export, options, pipeline)
                store = self.store(pipeline)
                options = replace(options, queued=client.use_queue(options.queued, options.detach))
                return store, submit(store, pipeline.source, options, pipeline.name, only)
        except DeclinedError:
            return None

    def carry_out(self, pipeline: Pipeline, store: Store, ticket: Ticket) -> None:
        about = {"pipeline": pipeline.name, "run": ticket.run_id}
        with store.session() as ledger:
            run = runs.get(ledger, ticket.run_id)
        log.info("%s %s.", "Taking up" if ticket.joined else "Starting", run.source, extra=about)
        summary = self.client.outcome(store, ticket, detach=bool(run.queued))
        level = logging.WARNING if summary.exit_code else logging.INFO
        words = filter(None, [f"The run is {summary.status}.", summary.error])
        log.log(level, "%s", " ".join(words), extra=about)
        self.report(summary)

    def resume(self, pipeline: Pipeline, wait: bool = False) -> None:
        """Finish the local runs whose process has died. With `wait`, outlast the live ones too."""
        store = self.store(pipeline)
        while not self.stop.is_set():
            with store.session() as ledger:
                local = [run for run in runs.under_way(ledger, pipeline.name) if not run.queued]
            dead = [run for run in local if not holders.held(run)]
            if unfinished := [run for run in dead if run.active]:
                self.carry_out(pipeline, store, Ticket(unfinished[0].id, joined=True))
                continue
            if dead:
                from importer.runner.finalize import finalize_others

                finalize_others(store)
            if not (wait and any(run.active for run in local)):
                return
            self.stop.wait(POLL)
