"""The pages that only look."""

import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import chain
from typing import BinaryIO

from flask import Response, abort, render_template

from importer.api.client import Client
from importer.api.detail import detail
from importer.errors import ImporterError
from importer.model import FailedJob, Summary
from importer.monitoring import metrics
from importer.monitoring.checks import check

RECENT = 15
PLOTTED = 30


def by_cause(jobs: Iterable[FailedJob]) -> dict[str, list[FailedJob]]:
    """The commonest first, each under a name that fits in a URL."""
    causes = defaultdict(list)
    for job in jobs:
        causes[sha256(job.error.encode()).hexdigest()[:16]].append(job)
    return dict(sorted(causes.items(), key=lambda cause: -len(cause[1])))


def _pieces(write: Callable[[BinaryIO], None]) -> Generator[bytes, None, None]:
    """What a function writes, as it writes it. Closing this breaks its pipe, and so ends it."""
    outlet, inlet = os.pipe()

    def produce() -> None:
        with os.fdopen(inlet, "wb") as stream:
            write(stream)

    with ThreadPoolExecutor(1) as pool, os.fdopen(outlet, "rb") as source:
        writing = pool.submit(produce)
        yield from iter(partial(source.read, 1 << 16), b"")
        writing.result()


class Pages:
    def __init__(self, client: Client) -> None:
        self.client = client

    def front(self) -> str:
        health, recent = check(self.client), list[Summary]()
        with suppress(ImporterError):  # It is among the problems.
            if health.databases[self.client.stores.get().name]:
                recent = self.client.runs(limit=RECENT)
        return render_template("front.html", health=health, runs=recent)

    def run(self, run: str) -> str:
        found = detail(self.client, run)
        return render_template(
            "run.html", detail=found, run=found.summary, causes=by_cause(found.failed)
        )

    def rejects(self, run: str) -> Response:
        run = self.client.find(run)[1].id
        pieces = _pieces(partial(self.client.write_rejects, run))
        # A refusal comes before the first piece, while it can still be the answer.
        response = Response(chain([next(pieces)], pieces), mimetype="text/csv")
        response.call_on_close(pieces.close)
        response.headers.set("Content-Disposition", "attachment", filename=f"rejects-{run}.csv")
        return response

    def pipeline(self, name: str) -> str:
        health = check(self.client)
        state = next((one for one in health.pipelines if one.name == name), None)
        runs = self.client.runs(pipeline=name, limit=PLOTTED) if name.isprintable() else []
        if not (state or runs):
            abort(404, f"There is no pipeline {name}.")
        own = [problem for problem in health.problems if problem.pipeline == name]
        return render_template("pipeline.html", name=name, state=state, problems=own, runs=runs)

    def failed(self) -> str:
        return render_template("failed.html", causes=by_cause(self.client.failed()))

    def metrics(self) -> Response:
        text = metrics.text(check(self.client))
        return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")

    def healthz(self) -> Response:
        """Restarting the dashboard fixes no database, so this says only that it answers."""
        return Response("ok\n", mimetype="text/plain")
