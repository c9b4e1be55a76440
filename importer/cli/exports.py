"""The export command."""

from typing import Any

import click

from importer.api.exports import export_settings
from importer.cli.flags import flags, given
from importer.cli.root import Call, command
from importer.cli.runs import attend
from importer.errors import UsageError
from importer.settings.export import ExportOptions
from importer.settings.options import Options


@flags(ExportOptions)
@command()
@click.argument("names", nargs=-1, metavar="[TABLE] DEST")
@click.option("--queued/--local", default=None, help="Default: queued, once a broker is set.")
@click.option("--detach", is_flag=True, help="Queue the export, print its id and return.")
def export(
    call: Call, names: tuple[str, ...], queued: bool | None, detach: bool, **values: Any
) -> int:
    """Write a table or a query to CSV, Parquet, JSON Lines or xlsx.

    DEST is a path, s3://bucket/key, or - for standard output.
    """
    if len(names) != (1 if values["query"] else 2):
        raise UsageError("Give a table and a destination, or --query SQL and a destination.")
    places = dict(zip(("to", "table"), reversed(names), strict=False))
    wanted = export_settings(given(ExportOptions, values) | places)
    options = Options(queued=queued, detach=detach)
    return attend(call, lambda client: client.export(wanted, options))
