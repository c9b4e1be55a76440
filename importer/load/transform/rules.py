"""What a pipeline's `columns` ask of the reader, and which columns the run then makes itself."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from importer.columns import Column, Use, match
from importer.columns.types import new_type, parse_type
from importer.destinations import Connection, catalog_of
from importer.errors import UsageError, nearest
from importer.formats import Layout
from importer.load.modes import MODES
from importer.load.spec import Derived, Rewrite
from importer.load.transform.conditions import reads, where_sources
from importer.load.transform.expressions import Expression, computed_column
from importer.load.transform.expressions.functions import CHOICES
from importer.load.transform.expressions.typecheck import operand_kind, results
from importer.load.transform.headers import Headers
from importer.load.transform.rewriting import check_pattern
from importer.schema import ColumnType, Kind, Table, TableColumn
from importer.settings.columns import Lookup
from importer.settings.options import Options, names

USUAL_KEYS = ("id", "sku", "uuid", "code")
_RESULT_TYPES: dict[Kind | None, ColumnType] = {"decimal": ColumnType("decimal", significant=15)}
_CELLS = ("column", "written")


class Rules:
    """Turns `columns` into reading options, and into the columns that the reader should see."""

    def __init__(
        self,
        db: Connection,
        options: Options,
        layout: Layout,
        table: Table | None,
        dropped: Collection[int] = (),
    ) -> None:
        """`layout` is the source as its transform leaves it, but for the `dropped` positions."""
        self.db, self.table = db, table
        known = table.names if table else ()
        self.rules = {match(name, known) or name: rule for name, rule in options.columns.items()}
        self.exprs = {
            n: Expression(r.expr, f"columns.{n}.expr") for n, r in self.rules.items() if r.expr
        }
        self.checks = {
            n: Expression(r.check, f"columns.{n}.check") for n, r in self.rules.items() if r.check
        }
        self.conditions = {
            name: Expression(sql, name)
            for name, sql in {"where": options.where, "delete_when": options.delete_when}.items()
            if sql
        }
        for name, one in self.conditions.items():
            if not one.names:
                raise UsageError(f"{name}: {one.sql!r} reads no column.")
        read = [name for one in (*self.exprs.values(), *self._tests) for name in one.names]
        self.headers = headers = Headers(layout, options, self.rules, known, read, dropped)
        self.absent = {
            name
            for name, rule in self.rules.items()
            if rule.default is not None and not rule.expr and not headers.get(name)
        }
        """The columns that the file lacks, and for which a default stands in."""
        self.checks = {name: one for name, one in self.checks.items() if name not in self.absent}
        present = {name: rule for name, rule in self.rules.items() if name not in self.absent}
        for name in present:
            if name not in self.exprs:
                headers.source_of(name)
        self.rewrites = tuple(
            self._rewrite(name, options) for name, r in present.items() if r.map or r.extract
        )
        types = {n: r.type for n, r in present.items() if r.type and not (r.expr or r.lookup)}
        self.others = {n: self._other(n, r.lookup) for n, r in present.items() if r.lookup}
        self.inputs = {
            name: ColumnType(other.column(lookup.match).type.kind)
            for name, (other, lookup) in self.others.items()
        }
        """Columns that are read as another type than the table's, or that the table lacks."""
        if table is None:
            types = {name: type.kind for name, type in self.inputs.items()} | types
        self.reading = replace(options, rename=headers.rename, type=types | options.type)

        self.reads: set[str] = set()
        made: list[str] = []
        from_file: set[str] = set()
        for name, one in [*self.exprs.items(), *(("", one) for one in self._tests)]:
            for wanted in one.names:
                own = wanted in headers.names and wanted not in made
                if above := None if own else match(wanted, made):
                    self.reads.add(above)
                else:
                    from_file.add(headers.read_by(one.origin, wanted))
            made += [name] if name in self.exprs else []
        self.reads |= from_file
        self.only_read = self._action_columns(options, from_file) | headers.ignored
        """The columns that the run never writes: the ignored, and those that only mark deletes."""
        fixed = {column.name: column.type for column in self.as_read() or ()} | self.inputs
        fixed = {name: type for name, type in fixed.items() if name not in self.exprs}
        self.uses = self._uses(fixed, from_file - set(fixed))
        """What the expressions need of each column that has no type from a table."""

    @property
    def _tests(self) -> list[Expression]:
        """The expressions that are true or false."""
        return [*self.checks.values(), *self.conditions.values()]

    def _rewrite(self, name: str, options: Options) -> Rewrite:
        rule, source = self.rules[name], self.headers.source_of(name)
        if rule.extract:
            check_pattern(rule.extract, f"columns.{name}.extract")
        position = self.headers.names.index(source)
        return Rewrite(source, position, rule.extract, rule.map, options.null)

    def _action_columns(self, options: Options, read: set[str]) -> set[str]:
        """Those that the table lacks, and that only `delete_when` reads."""
        header, in_file = self.headers.header, self.headers.names
        others = [*self.exprs.values(), *(t for t in self._tests if t.origin != "delete_when")]
        wanted = [
            *(name for one in others for name in one.names),
            *self.rules,
            *(names(options.key) or USUAL_KEYS),
            *names(options.update),
            *options.scope,
            *options.max_jump,
            *filter(None, [options.newer]),
        ]
        by_header = dict(zip(header, in_file, strict=True))
        used = {match(n, in_file) or by_header.get(match(n, header) or "\0") for n in wanted}
        return read - used - set(self.table.names if self.table else ())

    def _uses(self, fixed: Mapping[str, ColumnType], untyped: Collection[str]) -> dict[str, Use]:
        given = {match(n, untyped): parse_type(type) for n, type in self.reading.type.items()}
        types = {**fixed, **{name: type for name, type in given.items() if name}}
        columns = {name: computed_column(name, type) for name, type in types.items()}
        needs: dict[str, set[Use]] = {name: set() for name in untyped}
        stored: dict[str, Use] = {}
        made: set[str] = set()
        steps = [(name, one, self._wanted(name)) for name, one in self.exprs.items()]
        for name, one, wanted in [*steps, *(("", one, None) for one in self._tests)]:
            tree, checker = one.typed(columns, wanted, [*untyped, *made])
            for read, use in checker.uses:
                if read not in made:
                    needs[read].add(use)
            stored |= {read: use for read, use in checker.stored_as if read not in made}
            if not name:
                continue
            made.add(name)
            columns.pop(name, None)
            if tree.type and (wanted or tree.op not in CHOICES):
                columns[name] = computed_column(name, tree.type)
        uses: dict[str, Use] = {}
        for name, found in needs.items():
            loaded = name not in self.exprs and (self.table is None or self.reading.evolve)
            loaded = loaded and name not in self.only_read
            if required := sorted(found - {"any", "text"}):
                uses[name] = required[-1]
            elif name in stored:
                uses[name] = "any" if "text" in found else stored[name]
            else:
                uses[name] = "text" if found == {"text"} and not loaded else "any"
        return uses

    def _declared(self, name: str) -> ColumnType | None:
        """The type that a derived column has from the table, or from its rule."""
        if self.table and name in self.table.names:
            return self.table.column(name).type
        return parse_type(given) if (given := self.rules[name].type) else None

    def _wanted(self, name: str) -> Kind | None:
        return operand_kind(declared) if (declared := self._declared(name)) else None

    def _other(self, name: str, lookup: Lookup) -> tuple[Table, Lookup]:
        other = catalog_of(self.db).describe(lookup.table)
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

    def _derived(self, columns: dict[str, Column]) -> Iterator[Derived]:
        """Each derived column in turn. It joins `columns` when the next one is asked for."""
        keys = names(self.reading.key) or (() if MODES[self.reading.mode].appends else USUAL_KEYS)
        for name, rule in self.rules.items():
            sources: list[Column] = []
            if name in self.others:
                other, lookup = self.others[name]
                made = Derived(name, other.column(lookup.take).type, lookup=lookup, other=other)
            elif name in self.exprs:
                tree, _ = self.exprs[name].typed(columns, self._wanted(name))
                made = Derived(
                    name, _RESULT_TYPES.get(tree.kind) or new_type(tree.kind or "text"), rule.expr
                )
                cells = [columns[one.text] for one in results(tree) if one.op in _CELLS]
                if tree.kind == "decimal" and cells and self.table is None and match(name, keys):
                    made = replace(made, type=ColumnType("text"))  # 2.10 is not 2.1.
                if tree.kind == "text" and not self._declared(name):
                    sources = cells
            else:
                continue
            type = self._declared(name) or made.type
            if made.type.kind == "float" and type.kind in ("integer", "decimal"):
                raise UsageError(f"columns.{name} would pass through a float, which is not exact.")
            yield replace(made, type=type)
            column = computed_column(name, type)
            for source in (one for one in sources if one.doubt):
                column = replace(column, content=source.content, doubt=source.doubt)
            columns[name] = column

    def split(self, columns: Sequence[Column]) -> tuple[tuple[Derived, ...], tuple[str, ...]]:
        """The derived columns, and the file's columns that are read but not loaded as they are."""
        scope = {column.name: column for column in columns}
        derived = tuple(self._derived(scope))
        if self.table is None or self.reading.evolve:
            return derived, tuple(name for name in scope if name in self.only_read)
        known = self.table.names
        for name in self.rules:
            if name not in known and not match(name, self.reads):
                raise UsageError(
                    f"`columns` names {name}, which {self.table.name} lacks; --evolve adds"
                    f" it.{nearest(name, set(known) - set(scope))}"
                )
        return derived, tuple(name for name in scope if name not in known or name in self.only_read)

    def verify(self, columns: Sequence[Column]) -> None:
        """Refuse an expression that the columns' final types do not suit."""
        scope = {column.name: column for column in columns}
        for one in self._derived(scope):
            if one.expr:
                self.exprs[one.name].verify(scope, operand_kind(one.type))
        for name, check in self.checks.items():
            check.verify(scope, None)
            if check.typed(scope, None)[0].kind != "boolean":
                raise UsageError(f"columns.{name}.check must be true or false, as {name} > 0 is.")
        for name, condition in self.conditions.items():
            seen = self._before_lookups(condition, columns) if name == "where" else scope
            condition.verify(seen, None)
            if condition.typed(seen, None)[0].kind != "boolean":
                raise UsageError(
                    f"{name} must be true or false, as kind = 'A' is. It is {condition.sql!r}."
                )

    def _before_lookups(self, where: Expression, columns: Sequence[Column]) -> dict[str, Column]:
        """The columns as `where` sees them."""
        cells = {column.name: column for column in columns}
        scope = dict(cells)
        derived = list(self._derived(scope))
        for one in where_sources(where.sql, derived, cells)[1]:
            above = [other.name for other in derived[: derived.index(one)] if other.lookup]
            if late := set(above).intersection(reads(one.expr or "", scope)):
                raise UsageError(
                    f"where needs {one.name}, which is computed from the look-up of {min(late)},"
                    " and look-ups come after where. Let it read the file's own columns."
                )
        return scope | {name: cells[name] for name in self.others if name in cells}
