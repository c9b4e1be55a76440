"""Everything that can be asked of importer."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import asdict, replace

from importer import storage
from importer.api import rejects as rejects_file
from importer.api import snapshots, sources
from importer.api.confirming import check_revision
from importer.api.exports import Exports
from importer.api.follow import POLL, end_halted
from importer.api.safety import Safety
from importer.api.sources import Source, among
from importer.api.submit import submit
from importer.errors import SourceMissingError, UsageError, nearest
from importer.ledger import Ledger, Store, holders, runs, specs, summaries, transitions
from importer.model import Reject, Status, Summary
from importer.settings import pipelines, validation
from importer.settings.config import anchored
from importer.settings.options import Options
from importer.settings.pipelines import Pipeline
from importer.settings.values import checked


class Client(Safety, Exports):
    """`database` is a URL, or a name from the config. `watcher` hears of a run's progress.

    A `run` argument is an id, the start of one, or "last". A method that waits for a run raises
    if the run fails, and the error has its `summary`.
    """

    def run(self, source: Source, values: Mapping[str, Any]) -> Summary:
        """Import a source or run a pipeline, with options as a pipeline's file would give them.

        For a pipeline, the option `source` is loaded in place of its own.
        """
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        validation.check_values({"source": name}, "run")
        validation.check_values(values, "run")
        flags = dict(values)
        other = flags.pop("source", None)
        if name and (path := pipelines.locate(self.config, name)):
            pipeline = pipelines.read(path, flags)
            self._check_workers(pipeline, flags)
            if other is not None:
                return self._run_on(pipeline, other, flags)
            return self.start(pipeline, mark=not flags.keys() & {"table", "scope"})
        if name and re.fullmatch(r"\w[\w-]*", name) and not Path(name).exists():
            hint = nearest(name, pipelines.files(self.config))
            raise SourceMissingError(f"There is no file or pipeline {name}.{hint}")
        if other is not None:
            raise UsageError("--source replaces a pipeline's source, so it needs a pipeline.")
        flags = pipelines.with_hooks_at(flags, Path())
        store = self.stores.get()
        with sources.opened(source) as source:
            rules: dict[str, Any] = {}
            if any(run_ids := rejects_file.named_runs(source, self.config.timeouts.io.amount)):
                store, rules = rejects_file.inherited(self.stores, run_ids, flags)
            options = checked(pipelines.overridden(rules, flags), Options, "run")
            validation.check_load(options, flags, "run")
            self._check_workers(options, flags)
            if options.cleanup != "keep" and (name is None or isinstance(source, sources.Stream)):
                raise UsageError("cleanup has no effect, as this source is not a file.")
            return self._load(store, source, options)

    def _check_workers(self, options: Options, flags: Mapping[str, Any]) -> None:
        """A pipeline's own `workers` may be meant for the machines that have no broker."""
        if self.config.broker and options.queued is None and "workers" in flags:
            validation.check_load(replace(options, queued=True), ["workers"], "run")

    def _run_on(self, pipeline: Pipeline, source: Source, flags: Mapping[str, Any]) -> Summary:
        """Load another source under a pipeline's rules."""
        if pipeline.export:
            raise UsageError(f"{pipeline.name} is an export, so it takes no --source.")
        if flags.get("cleanup", "keep") != "keep":
            raise UsageError("cleanup has no effect, as a --source is never cleaned up.")
        table = pipeline.table or sources.table_name(pipeline.source, pipeline.name)
        missing = flags.get("missing_source", "fail")
        pipeline = replace(
            pipeline, table=table, cleanup="keep", missing_source=missing, trigger=None
        )
        with sources.opened(source) as source:
            if run_ids := rejects_file.named_runs(source, self.config.timeouts.io.amount):
                rejects_file.check_target(self.stores, run_ids, pipeline, flags)
                defaults = asdict(Options())
                reset = [name for name in rejects_file.FILE_SHAPE if name not in flags]
                # The pipeline's own rejects file is the likeliest source, and must not be replaced.
                if pipeline.rejects == anchored(sources.shown(source), Path()):
                    reset += ["rejects"] * ("rejects" not in flags)
                pipeline = replace(pipeline, **{name: defaults[name] for name in reset})
            elif pipeline.snapshots and isinstance(source, str | Path):
                place = anchored(os.fspath(source), Path())
                return self.start(replace(pipeline, source=place), mark=False)
            return self.load(source, pipeline.options, pipeline)

    def load(self, source: Source, options: Options, pipeline: Pipeline | None = None) -> Summary:
        """Import a source, and wait for the end unless the options say to detach."""
        store = self.stores.get(pipeline.database if pipeline else None)
        return self._load(store, source, options, pipeline.name if pipeline else None)

    def _load(
        self, store: Store, source: Source, options: Options, pipeline: str | None = None
    ) -> Summary:
        ticket = submit(store, source, self.placed(options), pipeline)
        return self.wait_for(store, ticket, options.detach)

    def placed(self, options: Options) -> Options:
        """The options, with `queued` settled."""
        return replace(options, queued=self.use_queue(options.queued, options.detach))

    def start(self, pipeline: Pipeline, mark: bool = True) -> Summary:
        """Run a pipeline. With `mark`, a snapshot that it loads counts as the pipeline's last."""
        if pipeline.export:
            return self.export(pipeline.export, pipeline.options, pipeline)
        if not pipeline.snapshots:
            return self.load(pipeline.source, pipeline.options, pipeline)
        store = self.stores.get(pipeline.database)
        ticket = snapshots.submit_newest(store, pipeline, self.placed(pipeline.options), mark=mark)
        return self.wait_for(store, ticket, pipeline.detach)

    def runs(
        self,
        *,
        pipeline: str | None = None,
        table: str | None = None,
        status: Status | None = None,
        limit: int = 50,
    ) -> list[Summary]:
        """Newest first."""

        def look(ledger: Ledger, **equal: str | None) -> list[tuple[float, Summary]]:
            some = runs.recent(ledger, limit, pipeline=pipeline, status=status, **equal)
            times = (run.created_at for run in some)
            return list(zip(times, summaries.summarise(ledger, some), strict=True))

        exports = {"kind": "export", "table_name": table}
        found = self.of_exports(lambda ledger, source: look(ledger, source=source, **exports))
        for store in self.stores.with_ledgers():
            with store.session() as ledger:
                found += look(ledger, target=table and ledger.db.resolve(table))
                found += look(ledger, **exports) if table else []
        newest = sorted(found, key=lambda pair: -pair[0])
        return list({summary.run: summary for _, summary in newest}.values())[:limit]

    def status(self, run: str = "last") -> Summary:
        with self.opened(run) as (ledger, found):
            return summaries.summarise(ledger, [found])[0]

    def options(self, run: str = "last") -> Options:
        """Those that the run began with."""
        with self.opened(run) as (ledger, found):
            return specs.unverified_spec(ledger, found.id).options

    def wait(self, run: str = "last") -> Summary:
        """Watch a run until it ends or its process dies, taking no part in it."""
        store, found = self.find(run)
        while True:
            with store.session() as ledger:
                found = runs.get(ledger, found.id)
                summary = summaries.summarise(ledger, [found])[0]
            if self.watcher:
                self.watcher(summary)
            if not found.active or not (found.queued or holders.held(found)):
                return summary
            time.sleep(POLL)

    def cancel(self, run: str, *, expect: str | None = None) -> Summary:
        """Stop a run, and wait until it has. The chunks that are done stay."""
        store, found = self.find(run)
        if not (found.active or found.status in ("held", "cancelled")):
            raise UsageError(f"Run {found.id} has ended already: it is {found.status}.")
        with store.session() as ledger, ledger.transaction():
            check_revision(ledger, runs.get(ledger, found.id, lock=True), expect)
            transitions.halt(ledger, found.id, "cancelled")
        while True:
            with store.session() as ledger:
                found = runs.get(ledger, found.id)
            if not found.halt:
                break
            end_halted(store, found.id)
            time.sleep(POLL / 4)
        if found.finalizing and self.config.broker:
            self.send(store, found.id)
        return self.status(found.id)

    def rejects(self, run: str = "last") -> Iterator[Reject]:
        """The run's rejected rows, in line order."""
        from importer.load.write import rejects

        with self.opened(run) as (ledger, found):
            for frame in rejects.frames(ledger, found.id):
                for line, column, reason, *cells, _ in frame.iter_rows():
                    yield Reject(line, column, reason, cells)

    def write_rejects(self, run: str, stream: BinaryIO) -> None:
        """Write them as a CSV file that can be mended and loaded."""
        from importer.load.write import rejects

        with self.opened(run) as (ledger, found):
            rejects.write(ledger, found.id, stream)

    def save_rejects(self, run: str, path: str) -> None:
        validation.check_location(path, "rejects")
        store, found = self.find(run)
        store.spare(path)
        with store.session() as ledger:
            if among(path, specs.unverified_spec(ledger, found.id).files):
                raise UsageError(f"{path} is the run's own source. Choose another name.")
        with storage.creating(path, self.config.timeouts.io.amount) as stream:
            self.write_rejects(found.id, stream)
