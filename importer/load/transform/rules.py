"""What a pipeline's `columns` ask of the reader, and which columns the run then makes itself."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from importer.columns import Column, Use, match
from importer.columns.types import new_type, parse_type
from importer.destinations import Connection
from importer.errors import UsageError, nearest
from importer.formats import Layout
from importer.load.modes import MODES
from importer.load.spec import Derived, Rewrite
from importer.load.transform.conditions import reads, where_sources
from importer.load.transform.expressions import Expression, computed_column
from importer.load.transform.expressions.functions import CHOICES
from importer.load.transform.expressions.typecheck import operand_kind, results
from importer.load.transform.headers import Headers
from importer.load.transform.lookup_rules import LookupRule
from importer.load.transform.rewriting import check_pattern
from importer.schema import ColumnType, Kind, Table, TableColumn
from importer.settings.options import Options, names

USUAL_KEYS = ("id", "sku", "uuid", "code")
_RESULT_TYPES: dict[Kind | None, ColumnType] = {"decimal": ColumnType("decimal", significant=15)}
_CELLS = ("column", "written")


def _as_type(made: Derived, declared: ColumnType | None) -> Derived:
    type = declared or made.type
    if made.type.kind == "float" and type.kind in ("integer", "decimal"):
        raise UsageError(f"columns.{made.name} would pass through a float, which is not exact.")
    return replace(made, type=type)


class Rules:
    """Turns `columns` into reading options, and into the columns that the reader should see."""

    def __init__(
        self,
        db: Connection,
        options: Options,
        layout: Layout,
        before: Table,
        dropped: Collection[int] = (),
    ) -> None:
        """`layout` is the source as its transform leaves it, but for the `dropped` positions.

        A new table has no columns `before`.
        """
        self.table = table = before if before.columns else None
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
        self.lookups = {n: LookupRule(db, n, r, before) for n, r in self.rules.items() if r.lookup}
        for lookup in self.lookups.values():
            read += [*lookup.pairs.values(), *(name for _, name in lookup.read_by_values)]
        cellless = {*self.exprs, *(n for n, one in self.lookups.items() if not one.reads_cell)}
        self.headers = headers = Headers(layout, options, self.rules, known, read, dropped)
        self.absent = {
            name
            for name, rule in self.rules.items()
            if rule.default is not None and name not in cellless and not headers.get(name)
        }
        """The columns that the file lacks, and for which a default stands in."""
        self.checks = {name: one for name, one in self.checks.items() if name not in self.absent}
        present = {name: rule for name, rule in self.rules.items() if name not in self.absent}
        for name in present:
            if name not in cellless:
                headers.source_of(name)
        self.rewrites = tuple(
            self._rewrite(name, options) for name, r in present.items() if r.map or r.extract
        )
        types = {n: r.type for n, r in present.items() if r.type and not (r.expr or r.lookup)}
        self.lookups = {name: one for name, one in self.lookups.items() if name in present}
        self.inputs = {n: one.inputs[n] for n, one in self.lookups.items() if one.reads_cell}
        """Columns that are read as another type than the table's, or that the table lacks."""
        self.reads: set[str] = set()
        from_file = self._resolve_names(options)
        self.reads |= from_file
        for lookup in self.lookups.values():
            for ours, type in lookup.inputs.items():
                if ours in from_file and ours not in (*known, *types):
                    self.inputs.setdefault(ours, type)
        if table is None:
            types = {n: type.kind for n, type in self.inputs.items() if n not in self.exprs} | types
        self.reading = replace(options, rename=headers.rename, type=types | options.type)
        self.only_read = self._action_columns(options, from_file) | headers.ignored
        """The columns that the run never writes: the ignored, and those that only mark deletes."""
        fixed = {column.name: column.type for column in self.as_read() or ()} | self.inputs
        fixed = {name: type for name, type in fixed.items() if name not in self.exprs}
        for name, lookup in self.lookups.items():
            if not lookup.reads_cell:
                fixed[name] = lookup.type_of(lookup.given.take)
        self.uses = self._uses(fixed, from_file - set(fixed))
        """What the expressions need of each column that has no type from a table."""

    def _resolve_names(self, options: Options) -> set[str]:
        """Gives the file's columns that the rules read. The computed ones join `reads`."""
        headers, made, from_file = self.headers, list[str](), set[str]()

        def read(origin: str, wanted: str) -> str:
            own = wanted in headers.names and wanted not in made
            if above := None if own else match(wanted, made):
                self.reads.add(above)
                return above
            from_file.add(found := headers.read_by(origin, wanted))
            return found

        for name in self.rules:
            if expr := self.exprs.get(name):
                for wanted in expr.names:
                    read(expr.origin, wanted)
                made.append(name)
            if lookup := self.lookups.get(name):
                for its, ours in lookup.pairs.items():
                    scoped = match(ours, options.scope) and not headers.get(ours)
                    if ours != name and not scoped:
                        lookup.pairs[its] = read(f"{lookup.origin}.match", ours)
                for origin, wanted in lookup.read_by_values:
                    read(origin, wanted)
                made += [] if lookup.reads_cell else [name]
        for test in self._tests:
            for wanted in test.names:
                read(test.origin, wanted)
        return from_file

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
            *(ours for one in self.lookups.values() for ours in one.pairs.values()),
            *(name for one in self.lookups.values() for _, name in one.read_by_values),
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
        steps += [("", one, None) for one in self._tests]
        for lookup in self.lookups.values():
            columns = lookup.with_alias(columns)
            steps += [("", one, lookup.kind_of(its)) for its, one in lookup.values.items()]
        for name, one, wanted in steps:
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

    def _expr_type(self, name: str) -> ColumnType | None:
        """The type that an expression's result must have. A lookup may come after it."""
        return self.inputs[name] if name in self.lookups else self._declared(name)

    def _wanted(self, name: str) -> Kind | None:
        return operand_kind(declared) if (declared := self._expr_type(name)) else None

    def as_read(self) -> list[TableColumn] | None:
        """The table's columns as the reader should take them."""
        if self.table is None:
            return None
        columns = {column.name: column for column in self.table.columns}
        return list(
            (columns | {n: TableColumn(n, type) for n, type in self.inputs.items()}).values()
        )

    def _computed(self, name: str, columns: Mapping[str, Column]) -> tuple[Derived, list[Column]]:
        """An expression's column, and the cells whose text it may pass on."""
        keys = names(self.reading.key) or (() if MODES[self.reading.mode].appends else USUAL_KEYS)
        tree, _ = self.exprs[name].typed(columns, self._wanted(name))
        type = _RESULT_TYPES.get(tree.kind) or new_type(tree.kind or "text")
        cells = [columns[one.text] for one in results(tree) if one.op in _CELLS]
        if tree.kind == "decimal" and cells and self.table is None and match(name, keys):
            type = ColumnType("text")  # 2.10 is not 2.1.
        passed_on = cells if tree.kind == "text" and not self._expr_type(name) else []
        return _as_type(Derived(name, type, self.exprs[name].sql), self._expr_type(name)), passed_on

    def _derived(self, columns: dict[str, Column]) -> Iterator[Derived]:
        """Each derived column in turn. It joins `columns` when the next one is asked for."""
        for name in self.rules:
            if name in self.exprs:
                made, sources = self._computed(name, columns)
                yield made
                column = computed_column(name, made.type)
                for source in (one for one in sources if one.doubt):
                    column = replace(column, content=source.content, doubt=source.doubt)
                columns[name] = column
            if name in self.lookups:
                made = self.lookups[name].derived(columns, [*self.reading.scope, *self.exprs])
                yield (made := _as_type(made, self._declared(name)))
                columns[name] = computed_column(name, made.type)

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
                continue
            lookup = self.lookups[one.name]
            for its, value in lookup.values.items():
                value.verify(lookup.with_alias(scope), lookup.kind_of(its))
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
        cells |= {one.name: computed_column(one.name, one.type) for one in derived if one.expr}
        for name in (name for name in self.lookups if name not in cells):
            if name in reads(where.sql, scope):
                raise UsageError(f"where needs {name}, and look-ups come after where.")
        return scope | {name: cells[name] for name in self.lookups if name in cells}
