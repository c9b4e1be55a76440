"""The commands that start pipelines by themselves."""

import logging
import os
import signal
from datetime import datetime
from itertools import islice
from time import time
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from importer.cli import logs, render, streams, text
from importer.cli.root import Call, command, say
from importer.errors import UsageError
from importer.model import Summary
from importer.settings import pipelines

if TYPE_CHECKING:
    from importer.triggers.daemon import Daemon

log = logging.getLogger("importer")


def _serve(call: Call, kind: "type[Daemon]", once: bool) -> int:
    codes = {0}

    def show(summary: Summary) -> None:
        codes.add(summary.exit_code)
        streams.ignore_errors("stdout")
        summary = replace(summary, link=None)  # This output usually ends in a log.
        if not call.emit(summary) and once:
            click.echo("\n".join(render.lines(summary)))

    streams.ignore_errors("stderr")
    logs.configure(daemon=not once)
    daemon = kind(call.client, show)
    signal.signal(signal.SIGTERM, lambda *_: daemon.stop.set())
    if not daemon.serve(once):
        log.warning("Runs were still going at the shutdown timeout. The next start resumes them.")
        os._exit(0)
    if not once:
        return 0
    return 1 if daemon.had_errors or 1 in codes else max(codes)


@command()
@click.option("--once", is_flag=True, help="Start what is due, finish local runs, and exit.")
@click.option("--list", "listing", is_flag=True, help="Show when each pipeline is next due.")
def scheduler(call: Call, once: bool, listing: bool) -> int:
    """Start pipelines when their `schedule` is due."""
    from importer.triggers.scheduler import Scheduler

    if once and listing:
        raise UsageError("Give either --once or --list.")
    return _list(call) if listing else _serve(call, Scheduler, once)


def _list(call: Call) -> int:
    from importer.triggers import slots

    config = call.client.config
    valid, broken = pipelines.read_all(config)
    for problem in broken.values():
        say(f"Warning: {problem}")
    rows = []
    for one in (one for one in valid if one.schedule):
        zone, coming = slots.zone(config, one), islice(slots.after(config, one, time()), 3)
        first, *later = (datetime.fromtimestamp(slot, zone).isoformat() for slot in coming)
        row = {"pipeline": one.name, "schedule": one.schedule, "timezone": zone.key, "next": first}
        call.emit({**row, "later": later})
        rows.append(list(row.values()))
    if not call.json:
        header = ["pipeline", "schedule", "timezone", "next"]
        click.echo(text.table(header, rows) if rows else "No pipeline has a schedule.")
    return 0


@command()
@click.option("--once", is_flag=True, help="Take all that is waiting, finish local runs, and exit.")
def watch(call: Call, once: bool) -> int:
    """Start pipelines when their `trigger` sees a new file."""
    from importer.triggers.watcher import Watcher

    return _serve(call, Watcher, once)
