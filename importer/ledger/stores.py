"""The databases that one set of settings knows. Each has a ledger of its own."""

import logging
from contextlib import suppress

from importer.errors import ImporterError, UsageError
from importer.ledger.store import Store
from importer.settings import pipelines
from importer.settings.config import Config

log = logging.getLogger("importer")


class Stores:
    """`only` narrows them to one database, given by URL or by name."""

    def __init__(self, config: Config, only: str | None = None) -> None:
        self.config, self.only = config, only
        self._open: dict[str, Store] = {}

    def get(self, database: str | None = None) -> Store:
        url = self.config.url(self.only or database)
        if url not in self._open:
            self._open[url] = Store(self.config, url, create=False)
        return self._open[url]

    def known(self) -> list[Store]:
        """The default one, then the named ones and those of the pipelines."""
        found = [self.get()]
        if not self.only:
            named = [pipeline.database for pipeline in pipelines.read_all(self.config)[0]]
            for database in [*self.config.databases, *named]:
                with suppress(UsageError):  # Its variable is not set on this machine.
                    found.append(self.get(database))
        return list(dict.fromkeys(found))

    def with_ledgers(self) -> list[Store]:
        """Only the default database has to be within reach."""
        found = []
        for store in self.known():
            try:
                found += [store] if store.exists() else []
            except ImporterError as error:
                if store is self.get():
                    raise
                log.warning("Runs in %s are left out. %s", store.name, error)
        return found

    def close(self) -> None:
        for store in self._open.values():
            store.close()
