"""What a Client keeps open: its databases and its broker."""

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from importer.ledger import Store
from importer.ledger.stores import Stores
from importer.settings.config import Config

if TYPE_CHECKING:
    from importer.executors.celery.sending import Sender


class Connections:
    def __init__(self, config: Config, database: str | None) -> None:
        self.config, self.stores = config, Stores(config, database)
        self._export_stores: dict[str, Store] = {}

    @cached_property
    def sender(self) -> "Sender":
        from importer.executors.celery.sending import Sender

        return Sender(self.config)

    def export_store(self, source: Store | None = None) -> Store:
        """Where exports are recorded: the default database, so their source may be read-only.

        Its settings know the source, whose password thus stays in this process.
        """
        source = source or self.stores.get()
        if source.url == self.config.url():
            return source
        if source.url not in self._export_stores:
            databases = {"(exported)": source.url, **self.config.databases}
            config = replace(self.config, databases=databases)
            self._export_stores[source.url] = Store(config, create=False)
        return self._export_stores[source.url]

    def close(self) -> None:
        self.stores.close()
        for store in self._export_stores.values():
            store.close()
        if "sender" in vars(self):
            self.sender.close()
