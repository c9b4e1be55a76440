"""A column's `lookup`, with its names resolved against the database and the file."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from importer.columns import Column, match
from importer.columns.names import new_names
from importer.destinations import Connection, catalog_of
from importer.errors import UsageError, nearest
from importer.load.spec import Derived
from importer.load.transform.expressions import Expression, computed_column
from importer.load.transform.expressions.typecheck import operand_kind
from importer.schema import ColumnType, Kind, Table
from importer.settings.columns import Rule

TEXT = ColumnType("text")


class LookupRule:
    def __init__(self, db: Connection, name: str, rule: Rule, target: Table) -> None:
        """`target` is the table being loaded. A new one has no columns."""
        assert rule.lookup
        self.name, self.origin, self.given = name, f"columns.{name}.lookup", rule.lookup
        catalog, wanted = catalog_of(db), rule.lookup.table
        self.own = catalog.resolve(wanted) == target.sql
        table = target if self.own else catalog.describe(wanted, views=True)
        if table is None:
            raise UsageError(f"{self.origin}: there is no table {wanted}.")
        self.table = table
        cell = [name, *filter(None, [rule.from_])]
        pairs = rule.lookup.match
        self.pairs = {
            its: name if match(ours, cell) else ours
            for its, ours in ({pairs: name} if isinstance(pairs, str) else pairs).items()
        }
        """Each of its columns, as the user spelt it, with the one of ours that it must equal."""
        self.reads_cell = name in self.pairs.values()
        if not self.reads_cell and (rule.from_ or rule.expr or rule.map or rule.extract):
            raise UsageError(
                f"{self.origin}.match never uses {name}'s own value. Name {name} among its columns."
            )
        self.alias = new_names([rule.from_])[0] if rule.from_ and rule.lookup.values else None
        self.values = {
            self._column(its, table.names): Expression(str(sql), f"{self.origin}.values.{its}")
            for its, sql in ({} if self.own else rule.lookup.values).items()
        }
        if not self.own:
            for its in (*self.pairs, rule.lookup.take):
                self._column(its, table.names)

    def _column(self, wanted: str, names: Collection[str]) -> str:
        if found := match(wanted, names):
            return found
        raise UsageError(
            f"{self.origin}: {self.table.name} has no column {wanted!r}.{nearest(wanted, names)}"
        )

    def type_of(self, its: str) -> ColumnType:
        """Text, for a column that the run has yet to add."""
        found = match(its, self.table.names)
        return self.table.column(found).type if found else TEXT

    @property
    def inputs(self) -> dict[str, ColumnType]:
        """The type that suits each of our columns."""
        return {ours: ColumnType(self.type_of(its).kind) for its, ours in self.pairs.items()}

    @property
    def read_by_values(self) -> list[tuple[str, str]]:
        """Each name in `values` but for the cell's alias, after the setting that has it."""
        names = ((one.origin, name) for one in self.values.values() for name in one.names)
        return [(origin, n) for origin, n in names if not (self.alias and match(n, [self.alias]))]

    def kind_of(self, its: str) -> Kind | None:
        return operand_kind(self.type_of(its))

    def with_alias(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        if not self.alias:
            return dict(columns)
        cell = columns.get(self.name) or computed_column(self.name, self.inputs[self.name])
        return {**columns, self.alias: replace(cell, name=self.alias)}

    def derived(self, columns: Mapping[str, Column], others: Sequence[str]) -> Derived:
        """`others` are the columns that the run fills without the file's."""
        known = list(dict.fromkeys([*self.table.names, *([*columns, *others] if self.own else ())]))
        take = self._column(self.given.take, known)
        added = take not in self.table.names and take in columns
        lookup = replace(
            self.given,
            match={self._column(its, known): ours for its, ours in self.pairs.items()},
            take=take,
            values={its: one.sql for its, one in self.values.items()},
        )
        type = columns[take].type if added else self.type_of(take)
        other = None if self.own else self.table
        return Derived(self.name, type, lookup=lookup, other=other, alias=self.alias)
