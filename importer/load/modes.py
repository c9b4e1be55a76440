"""What each mode does with a row whose key exists, and with the rows of a repeated key."""

from collections.abc import Sequence
from typing import Protocol

import polars as pl

from importer.load.frames import AT, MORE, RANK, REJECTED, action
from importer.settings.modes import APPENDING, DELETING, ModeName


class Mode(Protocol):
    """The defaults are those of an upsert. An action's name is that of its count."""

    name: ModeName
    needs_key: bool = True
    last_wins: bool = True
    """A key's later row updates its earlier ones. Otherwise each row is tried as an insert."""
    winner: pl.Expr = ~pl.col(MORE)
    """The row that stands for a repeated key, unless it is rejected."""
    losers: pl.Expr = ~REJECTED & (pl.col(AT) < pl.col(AT).filter(~REJECTED).last())
    """Among the rows of one key, once they are applied: those that count as `duplicate`."""
    duplicate: str = "superseded"
    untouched: str = "unchanged"
    """The action of a row whose key exists, and that needs no write."""

    @property
    def appends(self) -> bool:
        return self.name in APPENDING

    @property
    def deletes(self) -> bool:
        return self.name in DELETING

    def compared(self, names: Sequence[str]) -> Sequence[str]:
        """Of the columns that the options let an existing row change in, those that it does."""
        return names

    def on_existing(self, changed: pl.Expr) -> pl.Expr:
        """The action of a row whose key exists."""
        return pl.when(changed).then(action("update")).otherwise(action(self.untouched))


class Upsert(Mode):
    name = "upsert"


class Insert(Mode):
    """New keys only. A key's first row that the table takes wins."""

    name, last_wins = "insert", False
    winner = pl.col(RANK) == 0
    losers = pl.col(AT) > pl.col(AT).filter(~REJECTED).first()
    duplicate = untouched = "skipped"

    def compared(self, names: Sequence[str]) -> Sequence[str]:
        return ()

    def on_existing(self, changed: pl.Expr) -> pl.Expr:
        return action("skipped")


class Sync(Mode):
    name = "sync"


class Append(Mode):
    name, needs_key = "append", False


class Replace(Mode):
    """With a key it is a sync. With none it clears the scope, and inserts every row."""

    name, needs_key = "replace", False


MODES: dict[str, Mode] = {
    mode.name: mode for mode in (Upsert(), Insert(), Sync(), Append(), Replace())
}
