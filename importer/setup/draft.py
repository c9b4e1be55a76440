"""Drafting a pipeline against a table that exists. It only reads the database."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import replace

from importer import formats, storage
from importer.columns import canonical, match
from importer.columns.names import new_names
from importer.destinations import Connection
from importer.errors import DatabaseError, InputError, nearest
from importer.load.plan import mapping
from importer.load.plan.inferring import Inferring
from importer.load.spec import Plan
from importer.load.transform.headers import Headers
from importer.load.transform.rules import Rules
from importer.schema import Table, TableColumn
from importer.settings.columns import Rule
from importer.settings.options import Options, names
from importer.setup.lookups import Guess, parents

WITH_DIGITS = ("integer", "decimal", "float", "date", "time", "timestamp", "timestamptz")
UPDATE_WORDS = {"updated", "modified", "changed"}
YES_AND_NO = {
    **dict.fromkeys(["j", "ja", "o", "oui", "s", "si", "sí", "sim", "tak", "x"], "true"),
    **dict.fromkeys(["n", "nein", "nee", "nej", "non", "no", "não", "nie"], "false"),
}


@dataclass
class Draft:
    table: Table
    key: tuple[str, ...] = ()
    touch: str | None = None
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)
    """As they stand under `columns`."""
    reasons: dict[str, str] = field(default_factory=dict)
    """What each of those rules is guessed from."""
    loaded: list[str] = field(default_factory=list)
    needed: list[TableColumn] = field(default_factory=list)
    """The NOT NULL columns for which the file has no value, in some rows or in all."""
    unused: list[str] = field(default_factory=list)
    """The headers that fill no column."""
    notes: list[str] = field(default_factory=list)


def _first_cells(layout: formats.Layout, options: Options) -> list[pl.Series]:
    """The sound rows of the first chunk, by position, with null for an empty cell."""
    for _, batch in formats.scan(layout, options.chunk_rows):
        sound = batch.cells.filter(batch.all_shape_errors()["reason"].is_null())
        filled = pl.when(~pl.all().is_in(["", *options.null])).then(pl.all())
        return sound.select(filled).get_columns()
    return [pl.Series(dtype=pl.String) for _ in layout.header]


def _lacks_digits(cells: pl.Series) -> bool:
    return bool(cells.count()) and not cells.str.contains(r"\d").any()


class Drafter:
    def __init__(
        self, db: Connection, table: Table, layout: formats.Layout, options: Options
    ) -> None:
        self.db, self.table, self.layout, self.options = db, table, layout, options
        self.draft, self.parents = Draft(table), parents(db, table)
        self.cells = _first_cells(layout, options)
        self.names = Headers(layout, options, {}, table.names, (), ()).names
        self.positions = {name: n for n, name in enumerate(self.names) if name in table.names}
        """Where the file has each of the table's columns."""

    def _header(self, position: int) -> str:
        """By its snake_case name where it repeats, is blank, or would be read as a variable."""
        headers = self.layout.header
        header = headers[position]
        plain = header.strip() and headers.count(header) == 1 and "${" not in header
        return header if plain else new_names(headers)[position]

    def _free_positions(self) -> list[int]:
        return [
            n
            for n, header in enumerate(self.layout.header)
            if n not in self.positions.values() and not match(header, self.options.rename)
        ]

    def _open_pairs(self) -> Iterator[tuple[TableColumn, int]]:
        """Each column that the file could still fill, with each position that fills none."""
        headers, free = self.layout.header, self._free_positions()
        distinct = [n for n in free if headers[n].strip() and headers.count(headers[n]) == 1]
        for column in self.table.columns:
            if not (column.name in self.positions or column.generated or column.computed):
                yield from ((column, n) for n in distinct)

    def _assign(self, name: str, position: int, reason: str) -> None:
        if name not in self.positions and position not in self.positions.values():
            self.positions[name] = position
            self.draft.rules[name] = {"from": self._header(position)}
            self.draft.reasons[name] = reason

    def _loaded(self) -> dict[str, pl.Series]:
        return {name: self.cells[position] for name, position in self.positions.items()}

    def _guess_by_names(self) -> None:
        close = []
        for column, position in self._open_pairs():
            name, header, cells = column.name.lower(), self.names[position], self.cells[position]
            if column.name in self.parents:
                name = re.sub(r"(?<=.)_?id$", "", name)
            elif column.type.kind in WITH_DIGITS and _lacks_digits(cells):
                continue
            if nearest(header, [name]):
                close.append((-SequenceMatcher(None, header, name).ratio(), position, column.name))
        for _, position, name in sorted(close):
            self._assign(name, position, "The names are alike.")

    def _guess_by_values(self) -> None:
        """Small numbers are in most tables by chance, so only text counts."""
        for column, position in self._open_pairs():
            cells, parent = self.cells[position], self.parents.get(column.name)
            if parent and column.name not in self.positions and cells.str.contains(r"\pL").any():
                with suppress(DatabaseError):  # The role need not be able to read every parent.
                    guess = parent.guess(cells, self._loaded())
                    if guess.found * 2 > guess.checked:
                        self._assign(column.name, position, "The values are alike.")

    def _add_lookups(self) -> None:
        for name, cells in self._loaded().items():
            if not (parent := self.parents.get(name)):
                continue
            is_text = self.table.column(name).type.kind == "text"
            if name not in self.draft.rules and not is_text and parent.fits(cells):
                continue
            guess = parent.guess(cells, self._loaded())
            if guess.column != parent.target:
                lookup = {"table": parent.table.name, "match": guess.column, "take": parent.target}
                self.draft.rules.setdefault(name, {})["lookup"] = lookup
                self.draft.reasons[name] = _evidence(guess, parent.table.name, parent.is_self)
            elif not parent.fits(cells):
                self.draft.notes.append(
                    f"{name} needs a `lookup`: its cells are not values of"
                    f" {parent.table.name}.{parent.target}, and no other column there suits."
                )

    def _add_maps(self) -> None:
        """For the booleans that the file writes in another language."""
        for name, cells in self._loaded().items():
            type, words = self.table.column(name).type, cells.drop_nulls().unique().sort()
            if type.kind != "boolean" or not canonical(words, type).has_nulls():
                continue
            if words.str.to_lowercase().is_in(list(YES_AND_NO)).all():
                pairs = {word: YES_AND_NO[word.lower()] for word in words}
                self.draft.rules.setdefault(name, {})["map"] = pairs
                self.draft.reasons[name] = "Any other text rejects its row."
            else:
                self.draft.notes.append(f"{name} may need a `map`: not every cell is a boolean.")

    def _key(self) -> tuple[str, ...]:
        """The unique index that suits the file best, and is the least the database's own."""
        loaded = self._loaded()

        def drawbacks(index: tuple[str, ...]) -> tuple[bool, ...]:
            cells = pl.DataFrame({name: loaded[name] for name in index})
            return (
                cells.drop_nulls().n_unique() < cells.height,
                any(self.table.column(name).generated for name in index),
                any(name in self.draft.rules for name in index),
            )

        usable = [
            index
            for index in self.table.unique
            if all(name in loaded and not self.table.column(name).computed for name in index)
        ]
        if not usable:
            indexes = " or ".join(", ".join(index) for index in self.table.unique)
            self.draft.notes.append(
                f"The file lacks a key of {self.table.name} ({indexes or 'no unique index'}),"
                " so the pipeline appends: each run adds every row again."
            )
            return ()
        key = min(usable, key=drawbacks)
        if drawbacks(key)[0]:
            self.draft.notes.append("In this file the key repeats or is missing.")
        return key

    def _plan(self, key: tuple[str, ...]) -> Plan:
        """What a run would make of the draft, so that init refuses whatever that would."""
        columns = msgspec.convert(self.draft.rules, dict[str, Rule])
        options = replace(self.options, key=key, mode="upsert" if key else "append")
        # `cascade` is no flag of init's, so its refusal is left to the run.
        options = replace(options, columns=columns, cascade=True)
        rules = Rules(self.db, options, self.layout, self.table)
        inferring = Inferring(rules, mapping.left_out(self.table, options))
        for _, batch in formats.scan(self.layout, options.chunk_rows):
            inferring.add(batch)
        read, _ = inferring.types.settle(key)
        return mapping.draft(self.db, self.table, self.layout, read, rules)

    def _is_needed(self, column: TableColumn, plan: Plan) -> bool:
        filled = (*plan.key, *plan.created, *self.table.set_by_insert_trigger)
        if column.nullable or column.generated or column.computed or column.name in filled:
            return False
        if column.name in self.positions:
            return self.cells[self.positions[column.name]].has_nulls()
        return not column.has_default

    def finish(self) -> Draft:
        draft, table = self.draft, self.table
        self._guess_by_names()
        self._guess_by_values()
        if not (self.positions or self.options.evolve):
            raise InputError(
                f"No header of the file ({', '.join(self.layout.header[:8])}) is like a column of"
                f" {table.name} ({', '.join(table.names[:8])}). --rename OLD=NEW maps one."
            )
        self._add_lookups()
        self._add_maps()
        plan = self._plan(names(self.options.key) or self._key())
        draft.key, draft.loaded = plan.key, list(plan.given)
        draft.needed = [column for column in table.columns if self._is_needed(column, plan)]
        if not self.options.evolve:
            draft.unused = [self._header(position) for position in self._free_positions()]
        for name in plan.created if plan.key else ():
            if UPDATE_WORDS & set(name.lower().split("_")) and not table.column(name).auto_updated:
                draft.touch = draft.touch or name
        return draft


def _evidence(guess: Guess, table: str, is_self: bool) -> str:
    where = f"{table}.{guess.column}{' or in the file' * is_self}"
    text = f"Of {guess.checked} values, {guess.found} name one row in {where}."
    if guess.found < guess.checked:
        text += " The others reject their rows, unless you add `ignore_case` or `missing`."
    return text


def draft_pipeline(
    db: Connection, table: Table, source: str, options: Options, timeout: float
) -> Draft:
    files = storage.find(source, timeout)
    with TemporaryDirectory(prefix="importer-") as scratch:
        layout = formats.prepare(files, options, storage.Spool(scratch, timeout))
        return Drafter(db, table, layout, options).finish()
