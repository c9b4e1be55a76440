"""What a pipeline's `columns` ask of the reader, and which columns the run then makes itself."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from importer.columns import Column, match
from importer.columns.names import new_names
from importer.columns.types import parse_type
from importer.destinations import Database
from importer.errors import InputError, UsageError, nearest
from importer.schema import ColumnType, Table, TableColumn
from importer.settings.columns import Lookup
from importer.settings.options import Options
from importer.steps.expressions import Expression


class Derived(Struct, frozen=True, omit_defaults=True):
    """A column whose value is computed, or looked up by the file's cell."""

    name: str
    type: ColumnType
    expr: str | None = None
    lookup: Lookup | None = None
    other: Table | None = None
    """The table of the lookup."""


class Rules:
    """Turns `columns` into reading options, and into the columns that the reader should see."""

    def __init__(
        self, db: Database, options: Options, header: Sequence[str], table: Table | None
    ) -> None:
        self.db, self.table = db, table
        known = table.names if table else ()
        self.rules = {match(name, known) or name: rule for name, rule in options.columns.items()}
        self.exprs = {
            n: Expression(r.expr, f"columns.{n}.expr") for n, r in self.rules.items() if r.expr
        }
        self.checks = {
            n: Expression(r.check, f"columns.{n}.check") for n, r in self.rules.items() if r.check
        }
        rename = {r.from_: name for name, r in self.rules.items() if r.from_} | options.rename
        spelt = new_names([rename.get(match(one, rename) or "\0", one) for one in header])
        self.reads = {
            name for one in (*self.exprs.values(), *self.checks.values()) for name in one.names
        }
        needed = {
            name for name in self.reads if name not in self.exprs or name in self.exprs[name].names
        }
        for name in sorted(needed | {name for name in self.rules if name not in self.exprs}):
            wanted = (rule.from_ if (rule := self.rules.get(name)) else None) or name
            if not match(name, spelt):
                raise InputError(
                    f"`columns` needs {wanted!r}, which the file lacks."
                    + (nearest(wanted, header) or f" Its headers are {', '.join(header)}.")
                )
        types = {n: r.type for n, r in self.rules.items() if r.type and not (r.expr or r.lookup)}
        self.others = {n: self._other(n, r.lookup) for n, r in self.rules.items() if r.lookup}
        self.inputs: dict[str, ColumnType] = {}
        """Columns that are read as another type than the table's, or that the table lacks."""
        for name in needed | set(self.others):
            if name in self.others:
                other, lookup = self.others[name]
                self.inputs[name] = ColumnType(other.column(lookup.match).type.kind)
            elif name not in known or name in self.exprs:
                numeric = any(
                    one.counts_with(name) for one in (*self.exprs.values(), *self.checks.values())
                )
                given = options.type.get(name) or types.get(name)
                if table or numeric or given or name in self.exprs:
                    self.inputs[name] = parse_type(given or ("decimal" if numeric else "text"))
        if table is None:
            types = {name: type.kind for name, type in self.inputs.items()} | types
        self.reading = replace(options, rename=rename, type=types | options.type)

    def _other(self, name: str, lookup: Lookup) -> tuple[Table, Lookup]:
        other = self.db.describe(lookup.table)
        if other is None:
            raise UsageError(f"columns.{name}.lookup: there is no table {lookup.table}.")
        found = [match(wanted, other.names) for wanted in (lookup.match, lookup.take)]
        for wanted, column in zip((lookup.match, lookup.take), found, strict=True):
            if column is None:
                raise UsageError(
                    f"columns.{name}.lookup: {other.name} has no column"
                    f" {wanted!r}.{nearest(wanted, other.names)}"
                )
        return other, Lookup(lookup.table, *map(str, found))

    def as_read(self) -> list[TableColumn] | None:
        """The table's columns as the reader should take them."""
        if self.table is None:
            return None
        columns = {column.name: column for column in self.table.columns}
        return list(
            (columns | {n: TableColumn(n, type) for n, type in self.inputs.items()}).values()
        )

    def split(self, columns: Sequence[Column]) -> tuple[tuple[Derived, ...], tuple[str, ...]]:
        """The derived columns, and the file's columns that are read but not loaded as they are."""
        types = {column.name: column.type for column in columns}
        known, derived = self.table.names if self.table else (), []
        for name, rule in self.rules.items():
            if (
                self.table
                and name not in known
                and name not in self.reads
                and not self.reading.evolve
            ):
                raise UsageError(
                    f"`columns` names {name}, which {self.table.name} lacks; --evolve adds"
                    f" it.{nearest(name, known)}"
                )
            if name in self.others:
                other, lookup = self.others[name]
                made = Derived(name, other.column(lookup.take).type, lookup=lookup, other=other)
            elif name in self.exprs:
                made = Derived(name, self.exprs[name].result_type(types), rule.expr)
            else:
                continue
            natural, type = made.type, parse_type(rule.type) if rule.type else made.type
            if self.table and name in known:
                type = self.table.column(name).type
            if natural.kind == "float" and type.kind in ("integer", "decimal"):
                raise UsageError(f"columns.{name} would pass through a float, which is not exact.")
            types[name] = type
            derived.append(replace(made, type=type))
        for name, check in self.checks.items():
            if check.result_type(types).kind != "boolean":
                raise UsageError(f"columns.{name}.check must be true or false, as {name} > 0 is.")
        spare = [
            name for name in types if self.table and name not in known and not self.reading.evolve
        ]
        return tuple(derived), tuple(spare)
