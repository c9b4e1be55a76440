"""The commands that approve, undo and explain."""

from typing import Any

import click

from importer.api.client import Client
from importer.api.confirming import figures
from importer.cli import text
from importer.cli.root import Call, command, say
from importer.cli.runs import confirm_unsigned, queue_options, run_and_show, trust_option
from importer.model import Summary

expect_option = click.option(
    "--expect", metavar="REVISION", help="Refuse unless the run is still at this revision."
)


@command()
@click.argument("run")
@expect_option
@trust_option
@queue_options
def approve(call: Call, run: str, expect: str | None, **how: Any) -> int:
    """Let a run that a guard holds go ahead."""
    confirm_unsigned(call, run, how["trust"])

    def go_ahead(client: Client) -> Summary:
        held = client.status(run)
        wanted = held.revision if expect is None else expect
        if held.status == "held" and wanted == held.revision:
            say(f"Approving run {held.run}: {figures(held)}")
        return client.approve(held.run, expect=wanted, **how)

    return run_and_show(call, go_ahead)


@command()
@click.argument("run")
@click.option("--dry-run", is_flag=True, help="Show what would change; change nothing.")
@click.option("--cascade", is_flag=True, help="Let its deletes reach into other tables.")
@expect_option
@queue_options
def undo(call: Call, run: str, **how: Any) -> int:
    """Put back what a run changed. Rows that have changed since are kept."""
    return run_and_show(call, lambda client: client.undo(run, **how))


@command()
@click.argument("table")
@click.argument("key", nargs=-1, required=True)
def history(call: Call, table: str, key: tuple[str, ...]) -> None:
    """Show each recorded change to one row."""
    changes = call.client().history(table, key)
    if call.emit(*changes):
        return
    for change in changes:
        line = f", line {change.line}" if change.line else ""
        click.echo(
            text.plain(f"{change.at}  {change.action} by run {change.run}\n  {change.file}{line}")
        )
        for name in change.new or change.old:
            values = (side[name] for side in (change.old, change.new) if name in side)
            shown = " -> ".join(
                "NULL" if value is None else text.cell(value, 200) for value in values
            )
            click.echo(f"    {text.cell(name)}: {shown}")
    if not changes:
        click.echo("No recorded run has changed that row.")
