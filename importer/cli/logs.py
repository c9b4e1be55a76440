"""Log lines on standard error: plain for a command, JSON for a daemon."""

import json
import logging
from datetime import UTC, datetime

import click

from importer.cli.text import plain

FIELDS = ("run", "chunk", "job", "attempt", "seconds", "pipeline")


class Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(f"Warning: {record.getMessage()}")


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
        }
        named = {name: getattr(record, name, None) for name in FIELDS}
        return json.dumps(
            line | {name: value for name, value in named.items() if value is not None}
        )


class _Stderr(logging.Handler):
    """Looks standard error up for each line, as progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(self.format(record), err=True)


def configure(daemon: bool = False) -> None:
    handler = _Stderr()
    handler.setFormatter(Json() if daemon else Plain())
    logging.basicConfig(
        handlers=[handler], level=logging.WARNING if daemon else logging.CRITICAL, force=True
    )
    logging.getLogger("importer").setLevel(logging.INFO if daemon else logging.WARNING)
    logging.captureWarnings(daemon)
