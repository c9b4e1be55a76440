"""The export command."""

from typing import Any

import click

from importer.api.exports import export_settings
from importer.cli.flags import flags, given
from importer.cli.root import Call, command
from importer.cli.runs import run_and_show
from importer.errors import UsageError
from importer.settings.export import ExportOptions
from importer.settings.options import Options, RunOptions


@flags(ExportOptions)
@flags(RunOptions)
@command()
@click.argument("names", nargs=-1, metavar="[TABLE] DEST")
def export(
    call: Call, names: tuple[str, ...], queued: bool | None, detach: bool | None, **values: Any
) -> int:
    """Write a table or a query to CSV, Parquet, JSON Lines or xlsx.

    DEST is a path, s3://bucket/key, or - for standard output.
    """
    if len(names) != (1 if values["query"] else 2):
        raise UsageError("Give a table and a destination, or --query SQL and a destination.")
    places = dict(zip(("to", "table"), reversed(names), strict=False))
    wanted = export_settings(given(ExportOptions, values) | places)
    options = Options(queued=queued, detach=bool(detach))
    return run_and_show(call, lambda client: client.export(wanted, options))
