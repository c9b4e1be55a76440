"""The plan of a load: all that its chunks need to know."""

from collections.abc import Sequence

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from importer.columns import Column
from importer.destinations import Connection, rows_of
from importer.destinations.rows import TableRows
from importer.formats import Layout, Span
from importer.schema import ColumnType, Table
from importer.settings.columns import Lookup


class Coordinates(Struct, frozen=True):
    """Where a chunk's rows are."""

    spans: tuple[Span, ...]
    clean: tuple[str, ...] = ()
    """Columns whose cells the planner found to need no conversion."""
    errors_digest: int = 0
    """A digest of the rows that it found bad, which a look-up could make differ later."""
    transform_digest: int = 0
    """A digest of what the `transform` made of the rows."""

    @property
    def rows(self) -> int:
        return sum(span.rows for span in self.spans)


class Rewrite(Struct, frozen=True, omit_defaults=True):
    """A column whose cells get other text before they are typed."""

    name: str
    position: int
    extract: str | None = None
    map: dict[str, str] | None = None
    nulls: tuple[str, ...] = ()


class Derived(Struct, frozen=True, omit_defaults=True):
    """A column whose value is computed, or looked up by the file's cell."""

    name: str
    type: ColumnType
    expr: str | None = None
    lookup: Lookup | None = None
    other: Table | None = None
    """The table of the lookup, unless that is the one being loaded."""
    alias: str | None = None
    """Another name by which the lookup's `values` may read the cell."""
    timestamps: tuple[str, ...] = ()
    """The columns that a row which the lookup creates gets the time in."""

    @property
    def pairs(self) -> dict[str, str]:
        """Each column that the lookup matches, with the one of ours that it must equal."""
        match = self.lookup.match if self.lookup else {}
        return {match: self.name} if isinstance(match, str) else match

    @property
    def creates(self) -> bool:
        return bool(self.lookup and self.lookup.missing == "create")

    @property
    def in_own_table(self) -> bool:
        return bool(self.lookup and not self.other)


class Period(Struct, frozen=True):
    """The columns that say when a version of a row held. An open version has no `end`."""

    start: str
    end: str
    moment: str = ""
    """When the run's versions start, and those before them end, as canonical text."""


class Plan(Struct, frozen=True, kw_only=True):
    """All that a chunk cannot see alone."""

    layout: Layout | None
    columns: tuple[Column, ...]
    rewrites: tuple[Rewrite, ...] = ()
    derived: tuple[Derived, ...] = ()
    checks: dict[str, str] = {}
    unloaded: tuple[str, ...] = ()
    """Columns that only expressions use."""
    table: Table
    """With the columns that the run adds."""
    key: tuple[str, ...]
    """Empty where rows are only inserted."""
    scope: dict[str, str]
    compared: tuple[str, ...]
    """The columns in which an existing row is brought up to date."""
    touch: str | None = None
    created: tuple[str, ...] = ()
    soft_delete: str | None = None
    period: Period | None = None
    """Set where the table keeps versions."""
    salt: str = ""
    blob_size: int | None = None
    oversized: bool = False
    """Some record is so large that a process works on only one chunk at a time."""
    deletes: bool = False
    """The mode asks for deletes, and the file is whole enough to be trusted with them."""
    atomic: bool = False
    cascade: bool = False
    ordered: bool = False
    """Rows can affect each other, so all are applied in file order, one chunk at a time."""
    where: str | None = None
    delete_when: str | None = None
    newer: str | None = None
    keep: tuple[str, ...] = ()
    """The columns in which an empty cell leaves the stored value."""
    defaults: dict[str, str] = {}
    """What a new row gets where it has no value, as canonical text."""
    pending: bool = False
    """Some row looks up a value that the run itself may have to write first."""

    def rows(self, db: Connection, table: Table) -> TableRows:
        """The rows that the run sees: of a table with versions, only the open ones."""
        rows = rows_of(db, table, self.key, self.scope)
        if self.period:
            rows.only = f"{rows.column_sql(self.period.end)} IS NULL"
            rows.by_index = True
        return rows

    @property
    def depends_on_stored(self) -> bool:
        """Some rule looks at the stored row, so each row of a repeated key counts."""
        return bool(self.delete_when or self.newer or self.keep or self.defaults)

    @property
    def deferred(self) -> list[Derived]:
        """The lookups that are settled only when their rows are written."""
        return [one for one in self.derived if one.creates or one.in_own_table]

    def with_lookups_in_order(self) -> "Plan":
        """For repeated keys: no row may be passed over that could create what it looks up."""
        exclusive = (*self.table.exclusive, *(one.name for one in self.deferred))
        return replace(self, table=replace(self.table, exclusive=exclusive))

    @property
    def loaded(self) -> tuple[str, ...]:
        """The columns that every row has a value for."""
        return tuple(dict.fromkeys(filter(None, [*self.given, *self.scope, self.soft_delete])))

    @property
    def given(self) -> list[str]:
        """Those of them that come from the file."""
        return given_columns(self.columns, self.derived, self.unloaded)

    @property
    def updated(self) -> list[str]:
        """The columns that an update may write."""
        return [*self.compared, *self.stamped]

    @property
    def stamped(self) -> list[str]:
        """The columns that a changed row gets the time in."""
        return list(filter(None, [self.touch, self.period.start if self.period else None]))

    @property
    def live_mark(self) -> str | None:
        """What the soft-delete column holds while a row is there."""
        boolean = self.soft_delete and self.table.column(self.soft_delete).type.kind == "boolean"
        return "false" if boolean else None

    @property
    def is_live(self) -> pl.Expr:
        if not self.soft_delete:
            return pl.lit(True)
        return pl.col(self.soft_delete).is_null() | pl.col(self.soft_delete).eq_missing(
            self.live_mark
        )

    @property
    def timestamps(self) -> tuple[str, ...]:
        """The columns that a new row gets the time in."""
        return tuple(dict.fromkeys([*self.created, *self.stamped]))

    @property
    def order_dependent(self) -> set[str]:
        return self.table.order_dependent(self.key) & set(self.loaded)

    @property
    def interacts(self) -> bool:
        return bool(self.order_dependent or self.table.triggers or self.pending)

    @property
    def set_by_triggers(self) -> list[str]:
        """The columns that the run leaves alone, but that its updates may change by a trigger."""
        others = (self.table.column(name) for name in self.table.set_by_update_trigger)
        own = *self.key, *self.updated
        return [c.name for c in others if not (c.name in own or c.auto_updated or c.computed)]

    @property
    def retries_refused(self) -> bool:
        """A row that the run deletes may be all that stands in the way of one that it loads."""
        return bool(self.deletes and self.key and self.interacts)


def given_columns(
    columns: Sequence[Column], derived: Sequence[Derived], unloaded: Sequence[str]
) -> list[str]:
    names = dict.fromkeys([*(column.name for column in columns), *(one.name for one in derived)])
    return [name for name in names if name not in unloaded]
