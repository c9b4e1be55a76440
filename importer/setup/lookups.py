"""Guessing the look-up that turns a file's cells into the values of a foreign key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from importer.columns import canonical, match
from importer.destinations import Connection, catalog_of, rows_of
from importer.destinations.rows import INDEX
from importer.schema import Table

NAME_WORDS = ("name", "title", "label", "code", "slug", "sku", "email")
CHECKED_VALUES = 200
UNINDEXED_ROWS = 100_000
"""A larger table is searched only by its unique columns."""


@dataclass(frozen=True)
class Guess:
    column: str
    """The column of the parent table that the cells are values of."""
    found: int
    checked: int


@dataclass(frozen=True)
class Parent:
    """The table that a foreign key of one column refers to."""

    db: Connection
    table: Table
    target: str
    is_self: bool

    def _candidates(self) -> list[str]:
        """Its unique and name-like text columns, the likeliest first."""
        ranked = []
        for column in self.table.columns:
            words = column.name.lower().split("_")
            rank = next((n for n, word in enumerate(NAME_WORDS) if word in words), len(NAME_WORDS))
            unique = (column.name,) in self.table.unique
            named = rank < len(NAME_WORDS) and self.table.estimate <= UNINDEXED_ROWS
            if column.type.kind == "text" and column.name != self.target and (unique or named):
                ranked.append((not unique, rank, column.name))
        return [name for *_, name in sorted(ranked)]

    def _found(self, name: str, cells: pl.Series, loaded: Mapping[str, pl.Series]) -> int:
        """How many of the distinct cells name just one row."""
        values = canonical(cells, self.table.column(name).type).drop_nulls().unique().alias(name)
        if values.is_empty():
            return 0
        rows = rows_of(self.db, self.table, [name], {})
        with self.db.transaction(write=False), rows.any_join_method():
            matches = rows.fetch(values.to_frame(), [name])[INDEX]
        found = set(values.gather(matches.filter(matches.is_unique())))
        if self.is_self and name in loaded:
            own = loaded[name]
            found |= set(own.filter(own.is_unique() & own.is_in(values.implode())))
        return len(found)

    def fits(self, cells: pl.Series) -> bool:
        """Whether most of the cells have the form of the key itself."""
        values = canonical(cells.drop_nulls(), self.table.column(self.target).type)
        return values.null_count() * 2 <= len(values)

    def guess(self, cells: pl.Series, loaded: Mapping[str, pl.Series]) -> Guess:
        """The column with the most of the cells. `loaded` has the file's cells by column."""
        cells = cells.drop_nulls().unique(maintain_order=True).head(CHECKED_VALUES)
        others = self._candidates()
        names = [self.target, *others] if self.fits(cells) else [*others, self.target]
        guesses = (Guess(name, self._found(name, cells, loaded), len(cells)) for name in names)
        return max(guesses, key=lambda guess: guess.found)


def _name(db: Connection, sql: str) -> str:
    """A quoted name as a user would give it: without its schema, where that means the same."""
    parts = [
        part[1:-1].replace(part[0] * 2, part[0]) if part[0] in '"`' else part
        for part in re.findall(r'(?:"[^"]*")+|(?:`[^`]*`)+|[^.]+', sql)
    ]
    short, whole, catalog = parts[-1], ".".join(parts), catalog_of(db)
    return short if catalog.resolve(short) == catalog.resolve(whole) else whole


def parents(db: Connection, table: Table) -> dict[str, Parent]:
    """By the column that refers to each."""
    found = {}
    for link in table.parents:
        if len(link.columns) == 1 and (other := catalog_of(db).describe(_name(db, link.table))):
            column, target = match(link.columns[0], table.names), link.targets[0]
            if column and target and (target := match(target, other.names) or ""):
                found[column] = Parent(db, other, target, other.sql == table.sql)
    return found
