"""Starting pipelines for the files that arrive, as a queue reports them or a look finds them."""

from __future__ import annotations

import logging
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from importer import storage
from importer.api import sources
from importer.api.client import Client
from importer.errors import ImporterError, SourceMissingError
from importer.runner import cleanup
from importer.settings.config import expand
from importer.settings.pipelines import Pipeline
from importer.storage import Pinned, writers
from importer.triggers import arrivals, events
from importer.triggers.daemon import RECHECK, Clock, Daemon
from importer.triggers.starting import OnSummary

if TYPE_CHECKING:
    from importer.triggers.sqs import Message, Queue

log = logging.getLogger("importer")
SETTLE = 5
GATHER = 30
"""Messages are gathered, to be put in order, until the queue is empty or for so many seconds."""


@dataclass
class Delivery:
    """One pipeline's share in a message."""

    notice: events.Notification
    queue: Queue
    message: Message
    acked: bool = False

    def ack(self, done: bool = True) -> None:
        if not self.acked:
            self.acked = True
            self.queue.ack(self.message, done)


class Watcher(Daemon):
    role, key = "watcher", "trigger"

    def __init__(self, client: Client, on_summary: OnSummary, clock: Clock = time.time) -> None:
        super().__init__(client, on_summary, clock)
        self._queues: dict[str, Queue] = {}
        self._inboxes: dict[str, deque[list[Delivery]]] = defaultdict(deque)
        self._first_seen: dict[str, dict[Pinned, float | None]] = {}
        """Since when each polled file has been as it is. None once it has been dealt with."""

    def read(self) -> None:
        super().read()
        for name in self._inboxes.keys() - {pipeline.name for pipeline in self._notified()}:
            for delivery in self._collect(name):
                delivery.ack(done=False)

    def _notified(self) -> list[Pipeline]:
        return [one for one in self.pipelines if one.trigger and one.trigger.sqs]

    def tick(self) -> None:
        self._listen(once=False)
        for pipeline in self.pipelines:
            assert pipeline.trigger
            if pipeline.trigger.poll:
                self.launch_for(pipeline, "run", self._poll, pipeline.trigger.poll.amount)
            elif self._inboxes[pipeline.name]:
                self.launch_for(pipeline, "run", self._deliver)
            else:
                self.launch_for(pipeline, "run abandoned", self.starter.resume, RECHECK)

    def once(self) -> None:
        notified = self._notified()
        for pipeline in (one for one in self.pipelines if one not in notified):
            self.launch_for(pipeline, "run", self._poll_twice)
        self._listen(once=True)
        self.wait("receive ")
        for pipeline in notified:
            self.launch_for(pipeline, "run", self._deliver)

    def keep_alive(self) -> None:
        super().keep_alive()
        for url, queue in self._queues.items():
            self.launch(f"renew {url}", queue.renew, pause=2)

    def _url(self, pipeline: Pipeline) -> str | None:
        assert pipeline.trigger
        url: str | None = expand(pipeline.trigger.sqs, f"The trigger of {pipeline.name}")
        return url

    def _listen(self, once: bool) -> None:
        """Launch one receiver for each queue, however many pipelines share it."""
        for pipeline in self.pipelines:
            try:
                url = self._url(pipeline)
            except ImporterError:
                self.launch_for(pipeline, "check", self._url, pause=float("inf"))
                continue
            if url:
                from importer.triggers.sqs import Queue  # boto3 is slow to import.

                queue = self._queues.setdefault(url, Queue(url, self.config.timeouts.io.amount))
                self.launch(f"receive {url}", partial(self._receive, queue, once))

    def _receive(self, queue: Queue, once: bool) -> None:
        """Gather what is waiting. With `once`, go on for as long as older messages still come."""
        gathered: dict[str, list[Delivery]] = defaultdict(list)
        seen: set[str] = set()
        began, until, backlog = time.time(), self.clock() + GATHER, once
        try:
            while not self.stop.is_set() and (backlog or self.clock() < until):
                messages = queue.receive(patient=not (seen or once))
                for message in messages:
                    self._route(queue, message, gathered)
                if not {message.id for message in messages} - seen:
                    break
                backlog = once and any(one.sent < began for one in messages if one.id not in seen)
                seen.update(message.id for message in messages)
        finally:
            for name, deliveries in gathered.items():
                self._inboxes[name].append(deliveries)

    def _route(self, queue: Queue, message: Message, gathered: dict[str, list[Delivery]]) -> None:
        notices = events.in_message(message.body, message.id)
        valid, broken = self.pipelines, self.broken  # Another thread may replace them.
        for pipeline in valid:
            for notice in notices:
                if arrivals.wants_any(self.config, pipeline, notice) and self._on(pipeline, queue):
                    queue.share(message)
                    gathered[pipeline.name].append(Delivery(notice, queue, message))
        wanted = (arrivals.might_want(self.config, name, n) for name in broken for n in notices)
        queue.ack(message, done=not any(wanted))

    def _on(self, pipeline: Pipeline, queue: Queue) -> bool:
        try:
            return self._url(pipeline) == queue.url
        except ImporterError:
            return False

    def _collect(self, name: str) -> list[Delivery]:
        inbox = self._inboxes[name]
        return [delivery for _ in range(len(inbox)) for delivery in inbox.popleft()]

    def _deliver(self, pipeline: Pipeline) -> None:
        deliveries = self._collect(pipeline.name)
        notices = [(delivery.notice, delivery.ack) for delivery in deliveries]
        try:
            self.starter.resume(pipeline)
            on_error = partial(self.on_error, pipeline.name)
            arrivals.take_notified(self.starter, pipeline, notices, on_error)
        finally:
            for delivery in deliveries:
                delivery.ack(done=False)

    def _poll(self, pipeline: Pipeline) -> float:
        """Load the files that are whole. Gives the seconds that the others need, at most."""
        assert pipeline.trigger
        assert pipeline.trigger.poll
        self.starter.resume(pipeline)
        if pipeline.archive:
            with self.starter.store(pipeline).session() as ledger:
                for problem in cleanup.late_writes(ledger, pipeline.name):
                    self.on_error(pipeline.name, problem)
        settle = pipeline.trigger.settle
        quiet = settle.amount if settle else min(SETTLE, pipeline.trigger.poll.amount)
        quiet *= not storage.is_remote(pipeline.source)  # An object appears only when whole.
        files = []
        with suppress(SourceMissingError):
            files = storage.find(pipeline.source, self.config.timeouts.io.amount)
        now, before = self.clock(), self._first_seen.get(pipeline.name, {})
        first_seen = self._first_seen[pipeline.name] = {
            file: before.get(file, now)
            for file in files
            if arrivals.wants(self.config, pipeline, file.uri)
        }
        needed = 0.0
        writing = writers.find(file.uri for file, since in first_seen.items() if since is not None)
        for file in sorted(first_seen, key=sources.oldest_first):
            if (since := first_seen[file]) is None or self.stop.is_set():
                continue
            if file.uri in writing:
                if since == now:
                    message = "Waiting for %s, which is still being written."
                    log.info(message, file.uri, extra={"pipeline": pipeline.name})
                needed = quiet
            elif now - since >= quiet:
                with arrivals.isolated(partial(self.on_error, pipeline.name)):
                    arrivals.take(self.starter, pipeline, file)
                    first_seen[file] = None
            elif not arrivals.is_known(self.starter, pipeline, file):
                needed = quiet
        return needed

    def _poll_twice(self, pipeline: Pipeline) -> None:
        if (needed := self._poll(pipeline)) and not self.stop.wait(needed):
            self._poll(pipeline)
