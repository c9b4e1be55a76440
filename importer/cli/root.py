"""The command group, and what all its commands share."""

import atexit
import functools
import gc
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click

from importer.api.client import Client
from importer.cli import logs
from importer.cli.text import plain
from importer.errors import describe
from importer.settings.validation import MAY_BE_EMPTY
from importer.settings.values import dump
from importer.version import __version__

SHARED_FLAGS = (
    click.Option(["--database", "--db", "database"], metavar="URL|NAME", help="The database."),
    click.Option(["--config"], metavar="FILE", help="Default: ./config.yaml, if it is there."),
    click.Option(["--json"], is_flag=True, help="Print JSON, one object a line."),
    click.Option(["--debug"], is_flag=True, help="Show a traceback with an error."),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, "--version", message="importer %(version)s")
def main() -> None:
    """Load large CSV and Parquet files into a database: exact, crash-safe and fast.

    Start with: importer run prices.csv
    """
    # polars reads this as it loads. Sharing freed memory between threads lowers the peak.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,muzzy_decay_ms:0,dirty_decay_ms:200")
    # Imports make many objects and little garbage. Frozen, they are not searched at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@dataclass
class Call:
    """The flags that every command takes."""

    database: str | None
    config: str | None
    json: bool
    debug: bool

    @functools.cached_property
    def client(self) -> Client:
        return click.get_current_context().with_resource(Client(self.database, self.config))

    def emit(self, *items: object) -> bool:
        """Under --json, print the items one a line, and say so."""
        for item in items if self.json else ():
            # Escaped to ASCII, no text from a file can control a terminal.
            click.echo(dump(item, ascii=True))
        return self.json

    def show(self, item: object, *lines: str) -> None:
        """Print the item under --json, and else the lines."""
        if not self.emit(item):
            click.echo("\n".join(lines))


def say(message: str) -> None:
    click.echo(plain(message), err=True)


class StrictCommand(click.Command):
    """Left to itself, click keeps the last value of a repeated flag, and takes an empty one."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        for option in (one for one in order if isinstance(one, click.Option)):
            flag, value = option.opts[0], values[option.name or ""]
            if option.is_flag:
                if opposite := flag in args and set(option.secondary_opts) & set(args):
                    ctx.fail(f"Give either {flag} or {opposite.pop()}.")
            elif order.count(option) > 1 and not option.multiple:
                ctx.fail(f"{flag} takes one value, and is given more than once.")
            elif "" in (value if option.multiple else [value]) and option.name not in MAY_BE_EMPTY:
                ctx.fail(f"{flag} is empty. Give it a value, or leave it out.")
        return super().parse_args(ctx, args)


def command(
    group: click.Group = main, name: str | None = None
) -> Callable[[Callable[..., int | None]], click.Command]:
    """A command whose function takes a Call first, and may return an exit code."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def invoke(**values: Any) -> None:
            call = Call(*(values.pop(flag.name or "") for flag in SHARED_FLAGS))
            logs.configure()
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            try:
                code = function(call, **values)
            except KeyboardInterrupt:
                say("Interrupted.")
                os._exit(130)  # Threads may be in the middle of a chunk, which is safe to cut.
            except (BrokenPipeError, click.ClickException):
                raise
            except Exception as error:
                if call.debug:
                    raise
                say(f"Error: {describe(error)}")
                code = getattr(error, "exit_code", 1)
            sys.exit(code or 0)

        made = group.command(name, cls=StrictCommand)(invoke)
        made.params += SHARED_FLAGS
        return made

    return decorate
