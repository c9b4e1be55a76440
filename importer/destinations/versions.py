"""What a database that stamps each row with its transaction can say without sending the rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import polars as pl


class XminHorizon(NamedTuple):
    identity: str
    """Changes with anything that could alter a row's values or address and leave its stamp."""
    horizon: int
    """Every transaction before this one has ended."""


class Versions(ABC):
    @abstractmethod
    def era(self) -> XminHorizon | None:
        """None where this table's stamps prove nothing."""

    @abstractmethod
    def triggered(self) -> bool:
        """Whether a trigger could change rows inside the transaction that writes them."""

    @abstractmethod
    def moment(self) -> AbstractContextManager[None]:
        """A transaction in which every read sees the same rows."""

    @abstractmethod
    def touched(self, known: int | Sequence[str]) -> Iterator[tuple[int, pl.Series]]:
        """Part by part: how many rows are within the scope, and the addresses of those not known.

        A row is known if it was written before a horizon, or by one of some transactions.
        """
