"""A table or a query as it stood at one moment, read in pages of a few megabytes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from importer.errors import DatabaseError, UsageError
from importer.schema import ColumnType

if TYPE_CHECKING:
    import polars as pl

PART_BYTES = 8 << 20

Columns = list[tuple[str, ColumnType]]


class Page(NamedTuple):
    rows: "pl.DataFrame"
    """Canonical text, in the order of the columns. Its names mean nothing."""
    progress: float
    """How much of the whole has been read with it; 0 where that is not known."""


Pages = Generator[Page, None, None]


class Snapshot(ABC):
    """It has its connection to itself, and can change nothing in the database."""

    strictly_typed = True
    """Each value is of its column's type."""
    notes: tuple[str, ...] = ()
    """For the summary."""

    @abstractmethod
    def of_table(self, name: str) -> AbstractContextManager[Columns]:
        """Hold a table or a view for `pages`."""

    @abstractmethod
    def of_query(self, sql: str) -> AbstractContextManager[Columns]:
        """Hold the result of one statement, which has no closing semicolon, for `pages`."""

    @abstractmethod
    def pages(self) -> Pages:
        """The rows, in the query's order. Each call starts again from the first."""


def strip_semicolon(query: str) -> str:
    return re.sub(r";(\s|;|--[^\n'\"]*(\n|\Z))*\Z", "", query)


@contextmanager
def preparing_query() -> Iterator[None]:
    try:
        yield
    except DatabaseError as error:
        raise UsageError(
            f"{str(error).rstrip('.')}. The query must be one valid SELECT that only reads."
        ) from error


def no_table(name: str, database: str) -> UsageError:
    return UsageError(f"There is no table {name} in {database}.")
