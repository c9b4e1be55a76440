"""The commands that start, control and show runs."""

import shlex
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from itertools import islice
from typing import Any, get_args

import click

from importer.api.confirming import figures
from importer.api.exports import export_settings
from importer.api.follow import Interrupted
from importer.cli import progress, render, streams, text
from importer.cli.flags import flags, given
from importer.cli.root import Call, command, say
from importer.destinations import public_url
from importer.errors import ImporterError, UsageError
from importer.ledger import trust as untrusted
from importer.model import Status, Summary
from importer.settings.export import STDOUT, ExportOptions
from importer.settings.options import Options, RunOptions

SHOWN_REJECTS = 50


def _where(call: Call) -> str:
    """The flags that take a suggested command to the same database, without any password."""
    database = call.database
    if database and "://" in database and public_url(database) != database:
        database = "URL"
    flags = {"--config": call.config, "--db": database}
    return "".join(f" {flag} {shlex.quote(value)}" for flag, value in flags.items() if value)


def show(call: Call, summary: Summary) -> None:
    call.show(summary, *render.lines(summary, _where(call)))
    if summary.error:
        say(f"Error: {summary.error}" if summary.exit_code == 1 else summary.error)


def _aside(summary: Summary) -> AbstractContextManager[object]:
    """An export's summary must not follow its rows."""
    return redirect_stdout(sys.stderr if summary.file == STDOUT else sys.stdout)


def run_and_show(call: Call, action: Callable[[], Summary]) -> int:
    """Do something that executes a run, with progress, and show how it ended."""
    try:
        with progress.showing() as call.client.on_progress:
            summary = action()
    except Interrupted as interruption:
        summary = interruption.summary
    except ImporterError as error:
        if error.summary and (call.json or error.summary.rows.read):
            with _aside(error.summary):
                call.show(error.summary, *render.lines(error.summary, _where(call)))
        raise
    with _aside(summary):
        show(call, summary)
    return summary.exit_code


def queue_options(function: Any) -> Any:
    """The flags that say where a stopped run goes on."""
    function = click.option("--detach", is_flag=True, help="Queue it and return.")(function)
    return click.option("--queued/--local", default=None, help="Default: where it began.")(function)


expect_option = click.option(
    "--expect", metavar="REVISION", help="Refuse unless the run is still at this revision."
)
trust_option = click.option(
    "--trust", is_flag=True, help="Accept a run whose signature cannot be verified."
)


def confirm_unsigned(call: Call, run: str, trust: bool) -> None:
    """At a terminal, ask before signing a run. Elsewhere the command itself is the answer."""
    if trust or not sys.stdin.isatty():
        return
    with call.client.opened(run) as (ledger, found):
        error, notes = untrusted.problem(ledger, found), untrusted.notes(ledger, found)
    if error and error.unsigned and notes:
        say("\n".join(dict.fromkeys([str(error), *notes])))
        if not click.confirm("Go on?", err=True):
            raise ImporterError("Nothing was done.")


@flags(Options)
@command()
@click.argument("what", metavar="SOURCE")
@click.option("--source", metavar="FILE", help="Load this under the pipeline's rules. It is kept.")
def run(call: Call, what: str, **values: Any) -> int:
    """Import a file, a glob, or - for standard input; or run a pipeline."""
    return run_and_show(call, lambda: call.client.run(what, given(Options, values)))


@flags(ExportOptions)
@flags(RunOptions)
@command()
@click.argument("names", nargs=-1, metavar="[TABLE] DEST")
def export(call: Call, names: tuple[str, ...], **values: Any) -> int:
    """Write a table or a query to CSV, Parquet, JSON Lines or xlsx.

    DEST is a path, s3://bucket/key, or - for standard output.
    """
    if len(names) != (1 if values["query"] else 2):
        raise UsageError("Give a table and a destination, or --query SQL and a destination.")
    places = dict(zip(("to", "table"), reversed(names), strict=False))
    options = Options(queued=values.pop("queued"), detach=bool(values.pop("detach")))
    wanted = export_settings(given(ExportOptions, values) | places)
    return run_and_show(call, lambda: call.client.export(wanted, options))


@command()
@click.option("--pipeline", metavar="NAME", help="Only this pipeline's runs.")
@click.option("--table", metavar="NAME", help="Only this table's runs.")
@click.option("--status", type=click.Choice(get_args(Status)), help="Only runs in this state.")
@click.option("--limit", default=50, type=click.IntRange(1), metavar="N", help="Default: 50.")
def runs(call: Call, **filters: Any) -> None:
    """List runs, newest first."""
    found = call.client.runs(**filters)
    if call.emit(*found):
        return
    rows = []
    for one in found:
        started, table = one.created[:16].replace("T", " "), text.cell(one.table, 16)
        rows.append([one.run, started, one.status, table, one.rows.read, one.rows.rejected])
    header = ["run", "started (UTC)", "status", "table", "read", "rejected"]
    click.echo(text.table(header, rows) if found else "No runs.")


@command()
@click.argument("run", default="last")
@click.option("--watch", is_flag=True, help="Follow it to its end, and exit as it does.")
def status(call: Call, run: str, watch: bool) -> int:
    """Show a run."""
    if not watch:
        show(call, call.client.status(run))
        return 0
    with progress.showing() as call.client.on_progress:
        summary = call.client.wait(run)
    show(call, summary)
    return 1 if summary.active else summary.exit_code


@command()
@click.argument("run")
def cancel(call: Call, run: str) -> None:
    """Stop a run. The chunks that are done stay, and `resume` does the rest."""
    show(call, call.client.cancel(run))


@command()
@click.argument("run")
@click.option("--force", is_flag=True, help="Go on even though a newer run has taken the table.")
@trust_option
@queue_options
def resume(call: Call, run: str, **how: Any) -> int:
    """Finish a stopped, crashed or partial run."""
    confirm_unsigned(call, run, how["trust"])
    return run_and_show(call, lambda: call.client.resume(run, **how))


@command()
@click.argument("run")
@expect_option
@trust_option
@queue_options
def approve(call: Call, run: str, expect: str | None, **how: Any) -> int:
    """Let a run that a guard holds go ahead."""
    confirm_unsigned(call, run, how["trust"])
    held = call.client.status(run)
    wanted = held.revision if expect is None else expect
    if held.status == "held" and wanted == held.revision:
        streams.ignore_errors("stderr")
        say(f"Approving run {held.run}: {figures(held)}")
    return run_and_show(call, lambda: call.client.approve(held.run, expect=wanted, **how))


@command()
@click.argument("run")
@click.option("--dry-run", is_flag=True, help="Show what would change; change nothing.")
@click.option("--cascade", is_flag=True, help="Let its deletes reach into other tables.")
@expect_option
@queue_options
def undo(call: Call, run: str, **how: Any) -> int:
    """Put back what a run changed. Rows that have changed since are kept."""
    return run_and_show(call, lambda: call.client.undo(run, **how))


@command()
@click.argument("table")
@click.argument("key", nargs=-1, required=True)
def history(call: Call, table: str, key: tuple[str, ...]) -> None:
    """Show each recorded change to one row."""
    changes = call.client.history(table, key)
    if call.emit(*changes):
        return
    for change in changes:
        line = f", line {change.line}" if change.line else ""
        heading = f"{change.at}  {change.action} by run {change.run}\n  {change.file}{line}"
        click.echo(text.plain(heading))
        for name in change.new or change.old:
            values = (side[name] for side in (change.old, change.new) if name in side)
            shown = ("NULL" if value is None else text.cell(value, 200) for value in values)
            click.echo(f"    {text.cell(name)}: {' -> '.join(shown)}")
    if not changes:
        click.echo("No recorded run has changed that row.")


@command()
@click.argument("run", default="last")
@click.argument("file", required=False)
def rejects(call: Call, run: str, file: str | None) -> None:
    """Show a run's rejected rows, or write them to a CSV file to fix and run again."""
    if file is None and "." in run:
        run, file = "last", run
    client = call.client
    summary = client.status(run)
    rejected = summary.rows.rejected or sum(group.count for group in summary.rejects)
    total = text.counted(rejected, "rejected row")
    if file and file != "-":
        client.save_rejects(summary.run, file)
        again = f"importer run {shlex.quote(file)}{_where(call)}"
        say(f"Wrote {total} to {file}. Once they are fixed: {again}")
    elif call.json:
        for row in client.rejects(summary.run):
            call.emit(row)
    elif file or not sys.stdout.isatty():
        client.write_rejects(summary.run, sys.stdout.buffer)
    else:
        first = list(islice(client.rejects(summary.run), SHOWN_REJECTS))
        rows = (
            [row.line, row.column, row.reason, text.cell(",".join(v or "" for v in row.cells), 24)]
            for row in first
        )
        header = ["line", "column", "reason", "row"]
        click.echo(text.table(header, rows) if first else "No rejects.")
        if len(first) == SHOWN_REJECTS:
            say(f"These are the first of {total}. For all: importer rejects {summary.run} FILE")
