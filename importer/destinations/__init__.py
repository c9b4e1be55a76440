"""Databases. Each adapter hides its SQL and its driver, and sorts the driver's errors."""

from importlib import import_module

from importer.destinations.address import public_url
from importer.destinations.database import Database
from importer.errors import UsageError

__all__ = ["Database", "adapter", "public_url"]

ADAPTERS = {
    "sqlite": "sqlite",
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
}


def adapter(url: str) -> type[Database]:
    scheme = url.partition("://")[0].partition("+")[0].lower()
    if scheme not in ADAPTERS:
        raise UsageError(
            f"Cannot load into {public_url(url)}. A database's URL starts with "
            + "sqlite://, postgresql:// or mysql://."
        )
    found: type[Database] = import_module(f"{__name__}.{ADAPTERS[scheme]}.connection").Connection
    return found
