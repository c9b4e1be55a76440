"""The buttons. A GET asks whether to go ahead, and a POST calls the Client's own method."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from flask import abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from importer.api.client import Client
from importer.api.detail import locate
from importer.dashboard.pages import by_cause
from importer.errors import describe
from importer.model import Summary

log = logging.getLogger("importer")
PATIENCE = 3
"""The most seconds that a request waits to hear that its work has begun."""


class Buttons:
    def __init__(self, client: Client) -> None:
        self.client = client

    def _begin(self, work: Callable[[Client], Summary]) -> str | None:
        """Leave the work to a thread. Gives the id of its run, or raises if it is refused."""
        begun: Future[str] = Future()

        def watch(summary: Summary) -> None:
            with suppress(InvalidStateError):
                begun.set_result(summary.run)

        def carry_out() -> None:
            try:
                with Client(self.client.stores.only, self.client.config, watch) as client:
                    watch(work(client))
            except Exception as error:
                log.warning("%s", describe(error))
                with suppress(InvalidStateError):
                    begun.set_exception(error)

        threading.Thread(target=carry_out, daemon=True).start()
        try:
            return begun.result(PATIENCE)
        except TimeoutError:
            return None

    def act(self, run: str, action: str) -> ResponseReturnValue:
        found = locate(self.client, run)[1]
        if request.method != "POST":
            return render_template("confirm.html", action=action, run=self.client.status(found.id))
        log.info("Asked to %s.", action, extra={"run": found.id})
        options = {} if action == "cancel" else {"detach": bool(found.queued)}
        shown = self._begin(lambda client: getattr(client, action)(found.id, **options))
        return redirect(url_for("run", run=shown or found.id), 303)

    def retry(self) -> ResponseReturnValue:
        """One `job`, or those of one `cause`, which `run` may narrow."""
        asked = request.args
        jobs = self.client.failed(asked.getlist("job"), run=asked.get("run"))
        if "job" not in asked:
            jobs = by_cause(jobs).get(asked.get("cause", ""), [])
        if not jobs:
            abort(404, "Those jobs are no longer listed as failed.")
        if request.method != "POST":
            return render_template("confirm.html", action="retry", jobs=jobs)
        runs = [locate(self.client, run)[1] for run in {job.run for job in jobs}]
        for run in runs:
            log.info("Asked to retry.", extra={"run": run.id})
        detach = all(run.queued for run in runs)
        self._begin(lambda client: client.retry(jobs, detach=detach)[0])
        return redirect(url_for("run", run=runs[0].id) if len(runs) == 1 else url_for("front"), 303)
