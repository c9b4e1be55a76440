"""Calling one hook with a run's summary."""

import base64
import http.client
import os
import subprocess
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO

from importer import signals
from importer.errors import ImporterError, TimedOutError, TransientError, describe
from importer.ledger import Store
from importer.model import Summary
from importer.runner import user_code
from importer.settings import redaction, secret
from importer.settings.config import Timeouts, expand
from importer.settings.hooks import Hook
from importer.settings.values import dump

PASSING = (408, 425, 429)


def post(url: str, body: str, timeout: float, headers: dict[str, str] | None = None) -> None:
    """Errors name the host only, as the rest of a webhook's URL is often its secret."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ImporterError("A webhook's URL must start with http:// or https://.")
    login, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", **(headers or {})}
    if login:
        headers["Authorization"] = (
            "Basic " + base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        )
    # This opener follows no redirect, which would turn the POST into a GET and lose its body.
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler,
        urllib.request.HTTPHandler,
        urllib.request.HTTPSHandler,
    ):
        opener.add_handler(handler())
    try:
        request = urllib.request.Request(
            parts._replace(netloc=host).geturl(), body.encode(), headers
        )
        with opener.open(request, timeout=timeout) as response:
            status = response.status
    except OSError as error:
        raise TransientError(f"Cannot reach {host}: {getattr(error, 'reason', error)}.") from None
    except (ValueError, http.client.HTTPException):
        raise ImporterError("The webhook's URL, or its answer, is not valid HTTP.") from None
    if status >= 300:
        kind = TransientError if status >= 500 or status in PASSING else ImporterError
        raise kind(f"{host} answered with status {status}.")


@contextmanager
def _output(secrets: dict[str, str]) -> Iterator[IO[bytes] | int]:
    """Standard error, so that standard output holds only the result.

    A command may print its arguments. A pipe would wait for any process that it leaves running.
    """
    if not secrets:
        yield 2
        return
    with tempfile.TemporaryFile() as output:
        try:
            yield output
        finally:
            output.seek(0)
            text = redaction.redact(output.read().decode(errors="replace"), secrets)
            with open(2, "wb", closefd=False) as stderr:
                stderr.write(text.encode())


def _command(hook: Hook, summary: Summary, timeout: float, key: str | None) -> None:
    words = expand(list(hook.command or ()), "The hook")
    try:
        with _output(redaction.variables(hook.texts)) as output:
            code = subprocess.run(
                words,
                input=(dump(summary) + "\n").encode(),
                cwd=hook.folder,
                env={name: value for name, value in os.environ.items() if value.strip() != key},
                stdout=output,
                stderr=output,
                timeout=timeout,
            ).returncode
    except subprocess.TimeoutExpired:
        raise TimedOutError(f"It ran for more than {timeout:g} s.") from None
    if code:
        raise ImporterError(f"It exited with code {code}.")


def _python(hook: Hook, summary: Summary) -> None:
    try:
        with user_code.imported(hook.python or "", hook.folder) as function:
            function(summary)
    except ImporterError:
        raise
    except (Exception, SystemExit) as error:
        raise ImporterError(f"It raised {type(error).__name__}: {error}") from error


def call(hook: Hook, summary: Summary, store: Store, timeouts: Timeouts) -> None:
    """Its error is logged and stored, so no secret is left in it."""
    signals.emit("hook.starting")
    key = secret.find(store.config)
    try:
        if hook.sql:
            with closing(store.connect()) as db:
                db.script(expand(hook.sql, "The hook"))
        elif hook.webhook:
            url = expand(hook.webhook, "The hook")
            post(url, dump(summary), timeouts.io.amount, {"X-Importer-Run": summary.run})
        elif hook.command:
            _command(hook, summary, timeouts.job.amount, key.value if key else None)
        else:
            _python(hook, summary)
    except Exception as error:
        secrets = redaction.likely_secrets() if hook.python else redaction.variables(hook.texts)
        if key and hook.python:
            secrets["the key"] = key.value
        message = redaction.redact(describe(error), secrets, fragments=bool(hook.sql))
        if message == describe(error):
            raise
        kind = type(error) if isinstance(error, TransientError) else ImporterError
        raise kind(message) from None
