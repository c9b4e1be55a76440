"""Exports. Their runs are kept in the default database, so the one they read may be read-only."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict, replace

from importer.api.base import Base
from importer.api.submit import Ticket, enter, new_id
from importer.destinations.address import identity
from importer.errors import ImporterError, UsageError
from importer.export import endpoints
from importer.ledger import Ledger, Store, holders, runs, specs, transitions
from importer.ledger.runs import Report, Run
from importer.ledger.specs import Spec
from importer.model import Summary
from importer.settings import validation
from importer.settings.config import anchored
from importer.settings.export import STDOUT, STDOUT_NAMES, Export
from importer.settings.options import Options
from importer.settings.pipelines import Pipeline
from importer.settings.timing import zone
from importer.settings.values import checked

T = TypeVar("T")


def export_settings(values: Mapping[str, Any]) -> Export:
    """An export from flags or from Python's keywords."""
    validation.check_values(values, "export")
    export = checked(values, Export, "export")
    validation.check_link(values, "export")
    return export


class Exports(Base):
    @cached_property
    def _homes(self) -> dict[str, Store]:
        return {}

    def __exit__(self, *error: object) -> None:
        for home in self._homes.values():
            home.close()
        super().__exit__(*error)

    def home(self, source: Store) -> Store:
        """The default database, with settings that know the source: its password stays here."""
        if source.url == self.config.url():
            return source
        if source.url not in self._homes:
            databases = {"(exported)": source.url, **self.config.databases}
            config = replace(self.config, databases=databases)
            self._homes[source.url] = Store(config, create=False)
        return self._homes[source.url]

    def export(
        self, export: Export, options: Options | None = None, pipeline: Pipeline | None = None
    ) -> Summary:
        """Write a table or a query to a file, and wait unless the options say to detach."""
        options = options or Options()
        return self.wait_for(*self.submit_export(export, options, pipeline), options.detach)

    def submit_export(
        self, export: Export, options: Options, pipeline: Pipeline | None = None
    ) -> tuple[Store, Ticket]:
        """Record the run, for `wait_for`."""
        defaults = asdict(Options())
        given = (name for name, value in asdict(options).items() if value != defaults[name])
        validation.check_export(given, "export")
        named = self.stores.only or export.database or (pipeline.database if pipeline else None)
        source = self.stores.get(named)
        home = self.home(source)
        database = named if named in self.config.databases else identity(source.url)
        export = replace(
            export,
            to=self._place(export.to, options),
            format=export.format or options.format,
            database=None if home is source else database,
        )
        endpoints.check_place(export, source, home)
        if endpoints.is_stream(export):
            if options.queued or options.detach:
                raise UsageError("A worker cannot write to this process's output. Name a file.")
            options = replace(options, queued=False)
        options = replace(options, queued=self.use_queue(options.queued, options.detach))
        if not (options.queued or pipeline):  # A mistyped URL is not worth a run and its retries.
            source.connect().close()
        config = self.config
        run = Run(
            id=(run_id := new_id()),
            kind="export",
            target=f"export {pipeline.name if pipeline else run_id}",
            table_name=export.table or "query",
            mode=export.chosen_format(),
            source=source.name,
            pipeline=pipeline.name if pipeline else None,
            queued=int(bool(options.queued)),
            report=Report(),
        )
        spec = Spec(
            options=options,
            spool=f"{config.spool}/{run_id}",
            timeouts=config.timeouts,
            retries=config.retries,
            export=export,
        )
        home.allow_creation()
        with home.session() as ledger:
            if pipeline:  # Its exports take turns.
                return home, enter(ledger, run, spec)
            run.holder = None if run.queued else holders.new()
            transitions.add(ledger, run, spec)
        return home, Ticket(run.id, run.holder)

    def _place(self, to: str, options: Options) -> str:
        if to in STDOUT_NAMES:
            return STDOUT
        if "{date}" in to:
            now = datetime.now(zone(options.timezone or self.config.timezone))
            to = to.replace("{date}", now.date().isoformat())
        return anchored(to, Path()) + "/" * (to.endswith("/") and "://" not in to)

    def wait_for(self, store: Store, ticket: Ticket, detach: bool = False) -> Summary:
        summary = super().wait_for(store, ticket, detach)
        if summary.kind != "export":
            return summary
        export = None
        with store.session() as ledger, suppress(specs.UntrustedError):
            export = specs.spec(ledger, summary.run).export
        return (
            endpoints.with_link(summary, export, self.config.timeouts.io.amount)
            if export
            else summary
        )

    def of_exports(self, look: Callable[[Ledger, str], list[T]]) -> list[T]:
        """Narrowed to one database, a client also looks where its exports are recorded.

        `look` is given that ledger, and the `source` of those exports.
        """
        source = self.stores.get()
        with suppress(ImporterError):  # The default database may be out of reach.
            if (home := self.home(source)) is not source and home.exists():
                with home.session() as ledger:
                    return look(ledger, source.name)
        return []

    def find(self, run: str) -> tuple[Store, Run]:
        def look(ledger: Ledger, source: str) -> list[Run]:
            if run == "last":
                return runs.recent(ledger, 1, kind="export", source=source)
            return [r for r in runs.find(ledger, run) if (r.kind, r.source) == ("export", source)]

        if not (exports := self.of_exports(look)):
            return super().find(run)
        source = self.stores.get()
        found = [(self.home(source), one) for one in exports]
        for store in self.stores.with_ledgers():
            with store.session() as ledger:
                found += [(store, one) for one in runs.find(ledger, run)]
        if run != "last" and len({one.id for _, one in found}) > 1:
            raise UsageError(f"Several runs start with {run}. Give more of the id.")
        return max(found, key=lambda pair: pair[1].created_at)
