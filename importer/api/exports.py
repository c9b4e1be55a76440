"""Submitting an export."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from importer.api.submit import OnRecord, RunHandle, new_id, submit, use_queue
from importer.destinations.address import identity
from importer.errors import UsageError
from importer.export import endpoints
from importer.ledger.runs import Run
from importer.ledger.stored import Report
from importer.settings import validation
from importer.settings.config import anchored
from importer.settings.export import STDOUT, STDOUT_NAMES, Export
from importer.settings.options import Options
from importer.settings.pipelines import Pipeline
from importer.settings.timing import zone
from importer.settings.values import checked

if TYPE_CHECKING:
    from importer.api.client import Client


def export_settings(values: Mapping[str, Any]) -> Export:
    """An export from flags or from Python's keywords."""
    validation.check_values(values, "export")
    export = checked(values, Export, "export")
    validation.check_link(values, "export")
    return export


def _place(to: str, timezone: str) -> str:
    if to in STDOUT_NAMES:
        return STDOUT
    if "{date}" in to:
        now = datetime.now(zone(timezone))
        to = to.replace("{date}", now.date().isoformat())
    return anchored(to, Path()) + "/" * (to.endswith("/") and "://" not in to)


def submit_export(
    client: "Client",
    export: Export,
    options: Options,
    pipeline: Pipeline | None = None,
    on_record: OnRecord | None = None,
) -> RunHandle:
    config, defaults = client.config, asdict(Options())
    given = (name for name, value in asdict(options).items() if value != defaults[name])
    validation.check_export(given, "export")
    named = client.stores.only or export.database or (pipeline.database if pipeline else None)
    source = client.stores.get(named)
    store = client.export_store(source)
    database = named if named in config.databases else identity(source.url)
    export = replace(
        export,
        to=_place(export.to, options.timezone or config.timezone),
        format=export.format or options.format,
        database=None if store is source else database,
    )
    endpoints.check_place(export, source, store)
    if endpoints.is_stream(export):
        if options.queued or options.detach:
            raise UsageError("A worker cannot write to this process's output. Name a file.")
        options = replace(options, queued=False)
    options = replace(options, queued=use_queue(client, options))
    if not (options.queued or pipeline):  # A mistyped URL is not worth a run and its retries.
        source.connect().close()
    request = Run(
        id=(run_id := new_id()),
        kind="export",
        target=f"export {pipeline.name if pipeline else run_id}",
        table_name=export.table or "query",
        mode=export.chosen_format(),
        source=source.name,
        pipeline=pipeline.name if pipeline else None,
        report=Report(),
    )
    return submit(store, request, options, on_record, export=export)
