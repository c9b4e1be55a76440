"""What the scheduler and the watcher share: threads, a heartbeat, and an orderly end."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ClassVar

from importer.api.client import Client
from importer.errors import UsageError, describe
from importer.ledger import kv, leases
from importer.settings import pipelines
from importer.settings.config import read_yaml
from importer.settings.pipelines import Pipeline
from importer.triggers.starting import OnSummary, Starter

log = logging.getLogger("importer")
Clock = Callable[[], float]
TICK = 0.25
REREAD = 5
HEARTBEAT = 10
RECHECK = 30
"""Seconds between looks for runs whose process has died, and before a failed task's next try."""


class Daemon(ABC):
    """Each task has a thread of its own, so a slow or broken pipeline delays no other."""

    role: ClassVar[str]
    key: ClassVar[str]
    """The key that makes a pipeline this daemon's business."""

    def __init__(self, client: Client, on_summary: OnSummary, clock: Clock = time.time) -> None:
        self.config, self.clock = client.config, clock
        self.starter = Starter(client, on_summary)
        self.stop = self.starter.stop
        self.pipelines: list[Pipeline] = []
        self.broken: dict[str, str] = {}
        self.had_errors = False
        """Something went wrong that no run's summary tells."""
        self._threads: dict[str, threading.Thread] = {}
        self._due: dict[str, float] = {}

    def read(self) -> None:
        """Read the pipelines as their files now stand."""
        valid, broken = pipelines.read_all(self.config)
        ours, known = [pipeline for pipeline in valid if getattr(pipeline, self.key)], self.broken
        self.pipelines, self.broken = ours, broken
        for name, problem in broken.items():
            if known.get(name) != problem and self._may_be_ours(name):
                self.on_error(name, problem)

    def _may_be_ours(self, name: str) -> bool:
        with suppress(UsageError, KeyError):
            keys = read_yaml(pipelines.files(self.config)[name]).keys() & {"schedule", "trigger"}
            return self.key in keys or not keys
        return True

    def on_error(self, pipeline: str | None, problem: object) -> None:
        self.had_errors = True
        log.error("%s", problem, extra={"pipeline": pipeline})

    def launch(
        self, name: str, task: Callable[[], object], pause: float = 0, pipeline: str | None = None
    ) -> None:
        """Start a task, unless it is still running or began less than `pause` ago."""

        def guarded() -> None:
            try:
                task()
            except Exception as error:
                self._due[name] = max(self._due[name], self.clock() + RECHECK)
                self.on_error(pipeline, describe(error))

        running = name in self._threads and self._threads[name].is_alive()
        if not (running or self.stop.is_set() or self.clock() < self._due.get(name, 0)):
            self._due[name] = self.clock() + pause
            self._threads[name] = threading.Thread(target=guarded, daemon=True)
            self._threads[name].start()

    def launch_for(
        self, pipeline: Pipeline, what: str, task: Callable[[Pipeline], object], pause: float = 0
    ) -> None:
        self.launch(f"{what} {pipeline.name}", partial(task, pipeline), pause, pipeline.name)

    def busy(self, what: str = "") -> bool:
        return any(one.is_alive() for name, one in self._threads.items() if name.startswith(what))

    def _beat(self) -> None:
        with self.starter.store().session() as ledger:
            kv.put(ledger, "alive", self.role, leases.host_and_pid(leases.new()))

    def keep_alive(self) -> None:
        """Launch what must go on for as long as the process does."""
        self.launch("heartbeat", self._beat, HEARTBEAT)

    def wait(self, what: str = "") -> None:
        """Until these tasks have ended or, once told to stop, until the shutdown timeout."""
        patience = self.config.timeouts.shutdown.amount
        while self.busy(what) and patience > 0:
            self.keep_alive()
            time.sleep(TICK / 10)
            patience -= TICK / 10 * self.stop.is_set()

    @abstractmethod
    def tick(self) -> None:
        """Launch whatever is due."""

    def once(self) -> None:
        """Launch all that is waiting."""
        self.tick()

    def serve(self, once: bool = False) -> bool:
        """Work until told to stop. False if local runs were still going at the shutdown timeout."""
        self.read()
        if not self.pipelines:
            log.warning("No pipeline in %s has a %s.", self.config.pipelines, self.key)
        self.keep_alive()
        if once:
            self.once()
        while not (once or self.stop.is_set()):
            self.keep_alive()
            self.launch("reading", self.read, REREAD)
            self.tick()
            time.sleep(TICK)
        self.wait("" if once else "run ")
        return not self.busy("run ")
