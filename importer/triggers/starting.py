"""Starting a pipeline's runs with nobody at a terminal."""

import logging
import threading
from collections.abc import Callable

from importer.api.client import Client
from importer.api.follow import outcome
from importer.api.start import start_pipeline
from importer.api.submit import OnRecord, RunHandle
from importer.ledger import Store, leases, runs
from importer.model import Summary
from importer.runner.finalize import finalize_others
from importer.settings.pipelines import Pipeline
from importer.storage import Pinned

log = logging.getLogger("importer")
OnSummary = Callable[[Summary], None]
POLL = 0.5


class DeclinedError(Exception):
    """An `on_record` raises it when no run is called for after all."""


class Starter:
    """Executes local runs, and leaves queued ones to the workers."""

    def __init__(self, client: Client, on_summary: OnSummary) -> None:
        self.client, self.on_summary = client, on_summary
        self.stop = threading.Event()

    def store(self, pipeline: Pipeline | None = None) -> Store:
        """Where a pipeline's runs are recorded, and its state too. By default, the default."""
        if pipeline and pipeline.export:
            store = self.client.export_store()
        else:
            store = self.client.stores.get(pipeline.database if pipeline else None)
        store.allow_creation()
        return store

    def record(
        self, pipeline: Pipeline, on_record: OnRecord, only: Pinned | None = None
    ) -> RunHandle | None:
        """None if `on_record` declines."""
        try:
            return start_pipeline(self.client, pipeline, only=only, on_record=on_record)
        except DeclinedError:
            return None

    def execute(self, pipeline: Pipeline, handle: RunHandle) -> None:
        about = {"pipeline": pipeline.name, "run": handle.run_id}
        with handle.store.session() as ledger:
            run = runs.get(ledger, handle.run_id)
        log.info("%s %s.", "Resuming" if handle.joined else "Starting", run.source, extra=about)
        handle.detach = bool(run.queued)
        summary = outcome(self.client, handle)
        level = logging.WARNING if summary.exit_code else logging.INFO
        words = filter(None, [f"The run is {summary.status}.", summary.error])
        log.log(level, "%s", " ".join(words), extra=about)
        self.on_summary(summary)

    def resume(self, pipeline: Pipeline, wait: bool = False) -> None:
        """Finish the local runs whose process has died. With `wait`, wait for the live ones too."""
        store = self.store(pipeline)
        while not self.stop.is_set():
            with store.session() as ledger:
                local = [run for run in runs.under_way(ledger, pipeline.name) if not run.queued]
            dead = [run for run in local if not leases.held(run)]
            if unfinished := [run for run in dead if run.active]:
                self.execute(pipeline, RunHandle(store, unfinished[0].id, joined=True))
                continue
            if dead:
                finalize_others(store)
            if not (wait and any(run.active for run in local)):
                return
            self.stop.wait(POLL)
