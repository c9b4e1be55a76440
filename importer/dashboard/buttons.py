"""The buttons. A GET asks whether to go ahead, and a POST calls the Client's own method.

Each form carries the revision of what it showed. If that is out of date, the page asks again.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from hashlib import sha256

from flask import abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from importer.api.client import Client
from importer.api.confirming import StaleError
from importer.api.detail import detail
from importer.dashboard.pages import by_cause
from importer.errors import describe
from importer.model import FailedJob, Summary

log = logging.getLogger("importer")
PATIENCE = 3
"""The most seconds that a request waits to hear that its work has begun."""


def _revision(jobs: Sequence[FailedJob]) -> str:
    return sha256(repr(sorted((job.id, len(job.attempts)) for job in jobs)).encode()).hexdigest()


class Buttons:
    def __init__(self, client: Client) -> None:
        self.client = client

    def _begin(self, work: Callable[[Client], Summary]) -> str | None:
        """Leave the work to a thread. Gives the id of its run, or raises if it is refused."""
        begun: Future[str] = Future()

        def watch(summary: Summary) -> None:
            with suppress(InvalidStateError):
                begun.set_result(summary.run)

        def execute() -> None:
            try:
                with Client(self.client.stores.only, self.client.config, watch) as client:
                    watch(work(client))
            except Exception as error:
                log.warning("%s", describe(error))
                with suppress(InvalidStateError):
                    begun.set_exception(error)

        threading.Thread(target=execute, daemon=True).start()
        try:
            return begun.result(PATIENCE)
        except TimeoutError:
            return None

    def act(self, run: str, action: str) -> ResponseReturnValue:
        found = self.client.find(run)[1]
        if request.method != "POST":
            return render_template("confirm.html", action=action, run=self.client.status(found.id))
        log.info("Asked to %s.", action, extra={"run": found.id})
        options: dict[str, object] = {"expect": request.form.get("expect", "")}
        options |= {} if action == "cancel" else {"detach": bool(found.queued)}
        try:
            shown = self._begin(lambda client: getattr(client, action)(found.id, **options))
        except StaleError as error:
            now = detail(self.client, error.summary.run if error.summary else found.id)
            if action not in now.actions:
                raise
            return render_template("confirm.html", action=action, run=now.summary, stale=True), 409
        return redirect(url_for("run", run=shown or found.id), 303)

    def retry(self) -> ResponseReturnValue:
        """One `job`, or those of one `cause`, which `run` may narrow."""
        asked = request.args
        jobs = self.client.failed(asked.getlist("job"), run=asked.get("run"))
        if "job" not in asked:
            jobs = by_cause(jobs).get(asked.get("cause", ""), [])
        if not jobs:
            abort(404, "Those jobs are no longer listed as failed.")
        revision = _revision(jobs)
        stale = request.method == "POST" and request.form.get("expect") != revision
        if stale or request.method != "POST":
            page = render_template(
                "confirm.html", action="retry", jobs=jobs, revision=revision, stale=stale
            )
            return page, 409 if stale else 200
        runs = [self.client.find(run)[1] for run in {job.run for job in jobs}]
        for run in runs:
            log.info("Asked to retry.", extra={"run": run.id})
        detach = all(run.queued for run in runs)
        self._begin(lambda client: client.retry(jobs, detach=detach)[0])
        return redirect(url_for("run", run=runs[0].id) if len(runs) == 1 else url_for("front"), 303)
