"""Log lines on standard error: plain for a command, JSON for a daemon."""

import json
import logging
from datetime import UTC, datetime

import click

from importer.cli.text import plain

FIELDS = ("run", "chunk", "job", "attempt", "seconds", "pipeline")


def _json(record: logging.LogRecord) -> str:
    line = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "pid": record.process,
        "message": record.getMessage(),
    }
    named = {name: getattr(record, name, None) for name in FIELDS}
    return json.dumps(line | {name: value for name, value in named.items() if value is not None})


def configure(daemon: bool = False) -> None:
    class Stderr(logging.Handler):
        """Looks standard error up for each line, as progress bars replace it."""

        def emit(self, record: logging.LogRecord) -> None:
            line = _json(record) if daemon else plain(f"Warning: {record.getMessage()}")
            click.echo(line, err=True)

    level = logging.WARNING if daemon else logging.CRITICAL
    logging.basicConfig(handlers=[Stderr()], level=level, force=True)
    logging.getLogger("importer").setLevel(logging.INFO if daemon else logging.WARNING)
    logging.captureWarnings(daemon)
