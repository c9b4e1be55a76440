"""An export's two ends: the database that it reads, and the place that it writes."""

from pathlib import Path

from msgspec.structs import replace

from importer import storage
from importer.destinations.address import identity
from importer.errors import UsageError
from importer.ledger import Store
from importer.ledger.stores import Stores
from importer.model import Summary
from importer.settings.export import STDOUT, Export
from importer.settings.values import Duration


def source(home: Store, export: Export) -> Store:
    """The database to read, among this process's own settings. `home` has the ledger."""
    config, wanted = home.config, export.database
    if wanted is None:
        return home
    if wanted in config.databases:
        return Store(config, wanted, create=False)
    for store in Stores(config).known():
        if identity(store.url) == wanted:
            return store
    raise UsageError(
        f"The database {wanted.partition('#')[0]} is not in the settings of the process that took"
        " this export, and no password is stored. Name it under `databases` there, or use --local."
    )


def is_stream(export: Export) -> bool:
    """Whether what has been written cannot be taken back, as in a pipe."""
    path = Path(export.to)
    return export.to == STDOUT or (
        not storage.is_remote(export.to) and path.exists() and not path.is_file()
    )


def check_place(export: Export, *stores: Store) -> None:
    path = Path(export.to)
    if export.to.endswith("/") or (export.to != STDOUT and path.is_dir()):
        raise UsageError(f"{export.to} is a folder. Name the file to write.")
    for store in stores:
        store.refuse_overwrite(export.to)


def with_link(summary: Summary, export: Export, timeout: float) -> Summary:
    """A link lets anyone read the file, so it is made when it is needed and kept nowhere."""
    if summary.status != "succeeded" or not storage.is_remote(export.to):
        return summary
    seconds = int(Duration(export.link_expires).amount)
    return replace(summary, link=storage.link(export.to, seconds, timeout))
