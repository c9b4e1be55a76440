"""What a database that records each row's transaction can say without sending the rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import polars as pl


class XminHorizon(NamedTuple):
    identity: str
    """Changes with anything that could alter a row's values or address and leave its `xmin`."""
    horizon: int
    """Every transaction before this one has ended."""


class RowVersions(ABC):
    @abstractmethod
    def horizon(self) -> XminHorizon | None:
        """None where this table's `xmin` proves nothing."""

    @abstractmethod
    def repeatable_read(self) -> AbstractContextManager[None]:
        """A transaction in which every read sees the same rows."""

    @abstractmethod
    def written_since(self, horizon: int) -> Iterator[tuple[int, pl.Series]]:
        """Part by part: how many rows the scope has, and the addresses of those written since."""
