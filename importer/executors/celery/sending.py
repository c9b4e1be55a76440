"""Sending whatever a run needs next. The ledger says what that is, so sending twice is harmless."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from msgspec.structs import asdict

from importer.executors.celery.broker import Broker
from importer.executors.celery.payload import Payload
from importer.ledger import Ledger, chunks, specs
from importer.ledger.chunks import Chunk
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.ledger.stored import StoredCoordinates
from importer.runner.jobs import next_jobs
from importer.settings.config import Config
from importer.settings.values import load

ADVANCE, CHUNK, WRAP_UP = "importer.advance", "importer.chunk", "importer.wrap_up"
PATH_BYTES = 100
SENT_SECONDS = 1800
"""For this long, a run's messages are trusted to be in a queue that is not empty."""


def _payload(run: Run, spec: Spec, chunk: Chunk) -> Payload:
    if not (spec.files and (spans := load(chunk.coordinates, StoredCoordinates).spans)):
        return Payload(run=run.id, chunk=chunk.number)
    path, rows = spec.files[spans[0].part].uri, sum(span.rows for span in spans)
    while len(json.dumps(path)) > PATH_BYTES:
        path = path[max(1, len(path) - PATH_BYTES) :]
    first_row = spans[0].first_row
    return Payload(run=run.id, chunk=chunk.number, path=path, first_row=first_row, rows=rows)


class Sender:
    def __init__(self, config: Config) -> None:
        self.config, self.broker = config, Broker(config)

    @cached_property
    def app(self) -> Any:
        from importer.executors.celery import app

        return app.create(self.config)

    def close(self) -> None:
        self.broker.close()
        if "app" in vars(self):
            self.app.close()

    def queue(self, run: Run) -> str:
        """Hooks have a queue of their own, as long as some worker serves it."""
        queues = self.config.queues
        if not run.active and self.broker.workers(queues.hooks):
            return queues.hooks
        return queues.of(run.kind)

    @contextmanager
    def _sending(self, run: Run) -> Iterator[None]:
        from kombu.exceptions import OperationalError

        with self.broker.reporting(OperationalError):
            yield
        self.broker.put(f"dispatched:{run.id}", seconds=SENT_SECONDS)

    def _job(self, name: str, payload: Payload, queue: str) -> Any:
        return self.app.signature(name, [asdict(payload)], immutable=True, queue=queue)

    def step(self, run: Run) -> None:
        """The job that plans or finishes the run or, once it has ended, calls its hooks."""
        job = self._job(ADVANCE if run.active else WRAP_UP, Payload(run=run.id), self.queue(run))
        with self._sending(run):
            job.apply_async(ignore_result=True)

    def chord(self, ledger: Ledger, run: Run, numbers: list[int]) -> None:
        from celery import chord

        queue, spec, wanted = self.queue(run), specs.spec(ledger, run.id), set(numbers)
        header = [
            self._job(CHUNK, _payload(run, spec, chunk), queue)
            for chunk in chunks.of_run(ledger, run.id)
            if chunk.number in wanted
        ]
        # A job that is lost skips the body and fires the errback, so both finish the run.
        body, errback = (self._job(ADVANCE, Payload(run=run.id), queue) for _ in range(2))
        with self._sending(run):
            chord(header, body.on_error(errback), app=self.app).apply_async()

    def enqueue_next(self, ledger: Ledger, run: Run) -> None:
        if not (due := next_jobs(ledger, run)):
            if run.status == "queued":  # So that a reconciler sends it once its turn has come.
                self.broker.drop(f"dispatched:{run.id}")
        elif due.kind == "chunk":
            self.chord(ledger, run, due.chunks)
        else:
            self.step(run)
