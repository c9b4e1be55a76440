"""Putting the pages, the buttons and the gate together, and serving them."""

import logging
import socket
from collections.abc import Callable

from flask import Flask, Response, render_template, request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from importer.api.client import Client
from importer.dashboard import gate, plots, wording
from importer.dashboard.buttons import Buttons
from importer.dashboard.pages import Pages
from importer.errors import ImporterError, TransientError, UsageError, describe

log = logging.getLogger("importer")
THREADS = 8


def _error_page(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        status, title, reason = error.code or 500, error.name, error.description
    elif not isinstance(error, ImporterError):
        log.error("%s", describe(error))
        status, title, reason = 500, "Something went wrong", "The dashboard's log has the error."
    elif request.method == "POST" and not isinstance(error, TransientError):
        status, title, reason = 409, "That was not done", str(error)
    elif isinstance(error, UsageError):
        status, title, reason = 404, "Not found", str(error)
    else:
        status, title, reason = 503, "Unreachable", str(error)
    return render_template("error.html", title=title, reason=reason), status


def create_app(client: Client, door: gate.Gate) -> Flask:
    app = Flask(__name__)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True, "finalize": wording.masked}
    app.jinja_env.filters.update(wording.filters(client.config))
    app.jinja_env.globals.update(plot=plots.plot, chunk_map=plots.chunk_map)
    app.before_request(door.refuse)
    app.after_request(gate.harden)
    app.register_error_handler(Exception, _error_page)
    pages, buttons = Pages(client), Buttons(client)
    views: dict[str, Callable[..., str | Response]] = {
        "/": pages.front,
        "/runs/<run>": pages.run,
        "/runs/<run>/rejects.csv": pages.rejects,
        "/pipelines/<name>": pages.pipeline,
        "/failed": pages.failed,
        "/metrics": pages.metrics,
        "/healthz": pages.healthz,
    }
    for rule, view in views.items():
        app.get(rule)(view)
    both = ["GET", "POST"]
    app.route("/runs/<run>/<any(cancel, resume, approve, undo):action>", methods=both)(buttons.act)
    app.route("/failed/retry", methods=both)(buttons.retry)
    return app


def listen(client: Client, door: gate.Gate, port: int) -> tuple[str, Callable[[], None]]:
    """Take the port. Gives the page's URL, and a function that serves until it is interrupted."""
    six = ":" in door.address
    family = socket.AF_INET6 if six else socket.AF_INET
    try:
        listener = socket.create_server((door.address, port), family=family)
    except OSError as error:
        reason = error.strerror or error
        raise UsageError(f"Cannot listen on {door.address}, port {port}: {reason}.") from None
    server = create_server(
        create_app(client, door),
        sockets=[listener],
        threads=THREADS,
        ident="importer",
        max_request_body_size=1 << 16,
    )
    host = f"[{door.address}]" if six else door.address
    return f"http://{host}:{listener.getsockname()[1]}/", server.run
