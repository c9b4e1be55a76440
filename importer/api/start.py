"""From a pipeline, or from what was given to `run`, to a submitted run."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from importer.api import rejects as rejects_file
from importer.api import snapshots, sources
from importer.api.exports import submit_export
from importer.api.loads import submit_load
from importer.api.sources import Source
from importer.api.submit import OnRecord, RunHandle
from importer.errors import SourceMissingError, UsageError, nearest
from importer.settings import pipelines, validation
from importer.settings.columns import constants_as_text
from importer.settings.config import Config, anchored
from importer.settings.options import Options
from importer.settings.pipelines import Pipeline
from importer.settings.reading import FileShape
from importer.settings.values import checked
from importer.storage import Pinned

if TYPE_CHECKING:
    from importer.api.client import Client


def start_pipeline(
    client: "Client",
    pipeline: Pipeline,
    source: Source | None = None,
    *,
    only: Pinned | None = None,
    mark: bool = True,
    on_record: OnRecord | None = None,
) -> RunHandle:
    """`source` replaces the pipeline's own, and `only` is one file of that.

    With `mark`, the snapshot that it chooses counts as the pipeline's last.
    """
    if pipeline.export:
        return submit_export(client, pipeline.export, pipeline.options, pipeline, on_record)
    store = client.stores.get(pipeline.database)
    if source is None and pipeline.snapshots and not only:
        source, on_record = snapshots.choose_newest(store, pipeline, mark, on_record)
    source = pipeline.source if source is None else source
    return submit_load(client, store, source, pipeline.options, pipeline.name, only, on_record)


def start(client: "Client", source: Source, values: Mapping[str, Any]) -> RunHandle:
    """A source that names a pipeline starts that, and a rejects file brings its run's options."""
    config, stores = client.config, client.stores
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    validation.check_values({"source": name}, "run")
    validation.check_values(values, "run")
    flags = constants_as_text(values)
    other = flags.pop("source", None)
    if name and (path := pipelines.locate(config, name)):
        pipeline = pipelines.read(path, flags)
        _check_workers(config, pipeline, flags)
        if other is not None:
            return _start_on(client, pipeline, other, flags)
        return start_pipeline(client, pipeline, mark=not flags.keys() & {"table", "scope"})
    if name and re.fullmatch(r"\w[\w-]*", name) and not Path(name).exists():
        hint = nearest(name, pipelines.files(config))
        raise SourceMissingError(f"There is no file or pipeline {name}.{hint}")
    if other is not None:
        raise UsageError("--source replaces a pipeline's source, so it needs a pipeline.")
    flags = pipelines.with_hooks_at(flags, Path())
    store = stores.get()
    with sources.opened(source) as source:
        rules: dict[str, Any] = {}
        if any(run_ids := rejects_file.named_runs(source, config.timeouts.io.amount)):
            store, rules = rejects_file.inherited(stores, run_ids, flags)
        options = checked(pipelines.overridden(rules, flags), Options, "run")
        validation.check_load(options, flags, "run")
        _check_workers(config, options, flags)
        if options.cleanup != "keep" and (name is None or isinstance(source, sources.Stream)):
            raise UsageError("cleanup has no effect, as this source is not a file.")
        return submit_load(client, store, source, options)


def _check_workers(config: Config, options: Options, flags: Mapping[str, Any]) -> None:
    """A pipeline's own `workers` may be meant for the machines that have no broker."""
    if config.broker and options.queued is None and "workers" in flags:
        validation.check_load(replace(options, queued=True), ["workers"], "run")


def _start_on(
    client: "Client", pipeline: Pipeline, source: Source, flags: Mapping[str, Any]
) -> RunHandle:
    """Load another source under a pipeline's rules."""
    if pipeline.export:
        raise UsageError(f"{pipeline.name} is an export, so it takes no --source.")
    if flags.get("cleanup", "keep") != "keep":
        raise UsageError("cleanup has no effect, as a --source is never cleaned up.")
    table = pipeline.table or sources.table_name(pipeline.source, pipeline.name)
    missing = flags.get("missing_source", "fail")
    pipeline = replace(pipeline, table=table, cleanup="keep", missing_source=missing, trigger=None)
    with sources.opened(source) as source:
        if run_ids := rejects_file.named_runs(source, client.config.timeouts.io.amount):
            rejects_file.check_target(client.stores, run_ids, pipeline, flags)
            defaults = asdict(Options())
            reset = [name for name in FileShape.__struct_fields__ if name not in flags]
            # The pipeline's own rejects file is the likeliest source, and must not be replaced.
            if pipeline.rejects == anchored(sources.shown(source), Path()):
                reset += ["rejects"] * ("rejects" not in flags)
            pipeline = replace(pipeline, **{name: defaults[name] for name in reset})
        elif pipeline.snapshots and isinstance(source, str | Path):
            place = anchored(os.fspath(source), Path())
            return start_pipeline(client, replace(pipeline, source=place), mark=False)
        return start_pipeline(client, pipeline, source)
