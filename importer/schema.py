"""What a destination table looks like, in terms that all databases share.

Between file and database each value travels as *canonical text* in a polars String column, so no
value passes through a narrower type, and one comparison serves every type and database:

| Kind        | Canonical text                                                            |
|-------------|---------------------------------------------------------------------------|
| boolean     | `true`, `false`                                                           |
| integer     | `-42`: no plus sign, no leading zero, no `-0`                             |
| decimal     | `-0.50`: as an integer, then the file's own decimal places; no exponent   |
| float       | what polars prints for the Float64 (`1.5`, `1e+30`, `NaN`, `inf`)         |
| date        | `2026-03-04`                                                              |
| time        | `10:00:00`, `10:00:00.25`: no trailing zero in the fraction               |
| timestamp   | `2026-03-04 10:00:00.25`                                                  |
| timestamptz | `2026-03-04 10:00:00.25+00:00`: always in UTC                             |
| uuid        | lower case, with hyphens                                                  |
| binary      | lower-case hexadecimal                                                    |
| text, json  | the text itself                                                           |
| other       | the text itself, which the database parses (arrays, intervals, addresses) |

Two values are equal when their texts are, except that a decimal's trailing zeros do not count.
"""

import re
from collections.abc import Container, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Kind = Literal[
    "boolean",
    "integer",
    "decimal",
    "float",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "uuid",
    "binary",
    "text",
    "json",
    "other",
]
NUMBER_PREFIX = "\x02"
"""Stands before a number that a SQLite column of no type holds, so that undo can store it so."""
MISTYPED_PREFIX = "\0"
"""Stands before a SQLite value that its column's canonical text cannot tell, such as a blob among
text. The SQL literal follows."""
Event = Literal["insert", "update"]
EVENTS: tuple[Event, ...] = ("insert", "update")


class ColumnType(Struct, frozen=True, omit_defaults=True):
    """The values that a column holds exactly. A limit of None means that there is none."""

    kind: Kind
    bits: int = 64
    """The width of an integer or a float."""
    unsigned: bool = False
    whole_digits: int | None = None
    """A decimal's digits before the point."""
    scale: int | None = None
    """The places after the point of a decimal, or of a time's seconds."""
    significant: int | None = None
    """A decimal's significant digits, where the database keeps it as a float."""
    length: int | None = None
    """Characters of text."""
    size: int | None = None
    """Bytes of text or binary."""
    choices: tuple[str, ...] | None = None
    """An enum's labels."""
    keeps_spelling: bool = False
    """The table may spell a value otherwise, as SQLite allows. Its text is then kept as it is."""


class TableColumn(Struct, frozen=True, omit_defaults=True):
    name: str
    type: ColumnType
    declared: str = ""
    """The type as the database spells it."""
    nullable: bool = True
    has_default: bool = False
    constant: str | None = None
    """Its default, where that is a plain value."""
    generated: bool = False
    """The database fills it (serial, identity), so it is written only when `key` names it."""
    computed: bool = False
    """The database derives it from other columns, so it is never written."""
    parsed: bool = False
    """The database normalizes what it is given (jsonb, arrays), so only it knows canonical text."""
    inexact_collation: bool = False
    """Two different texts may be equal here, as under a case-insensitive collation."""
    auto_updated: bool = False
    """The database, or a trigger, sets it to the time whenever an update leaves it out."""
    sequence: str | None = None
    """The sequence that fills it, where writing an id does not move that by itself."""


def constant(sql: str | None) -> str | None:
    """The value of an SQL literal; None for any other expression."""
    found = re.fullmatch(r"(?is)(?:'((?:[^']|'')*)'|(-?[\d.]+|true|false))(?:::[\w ]+)?", sql or "")
    return found and (found[2] or found[1].replace("''", "'"))


def with_auto_updated(
    columns: Iterable[TableColumn], assigned: Container[str]
) -> tuple[TableColumn, ...]:
    """The columns, of which update triggers may assign some."""
    return tuple(
        replace(column, auto_updated=True)
        if column.name in assigned and column.type.kind in ("date", "timestamp", "timestamptz")
        else column
        for column in columns
    )


class Reference(Struct, frozen=True):
    """A foreign key: `columns` on its own side, `targets` on the side that it refers to."""

    table: str
    """The other table's name, quoted for SQL."""
    columns: tuple[str, ...]
    targets: tuple[str, ...]
    on_delete_cascade: bool = False
    """ON DELETE CASCADE."""


class Table(Struct, frozen=True, omit_defaults=True):
    name: str
    """The name that messages use."""
    sql: str
    """The full name, quoted for SQL. It also identifies the table in the ledger."""
    columns: tuple[TableColumn, ...]
    unique: tuple[tuple[str, ...], ...] = ()
    """The primary key and the unique indexes that could serve as a run's key."""
    exclusive: tuple[str, ...] = ()
    """Columns under any other rule that compares rows, such as a partial index."""
    self_references: tuple[str, ...] = ()
    """Columns on either end of a foreign key from this table to itself."""
    self_foreign_keys: tuple[Reference, ...] = ()
    """Those foreign keys."""
    triggers: tuple[Event, ...] = ()
    set_by_insert_trigger: tuple[str, ...] = ()
    """Columns that a trigger may assign when a row is inserted."""
    set_by_update_trigger: tuple[str, ...] = ()
    """Columns that a trigger may assign when a row is updated."""
    referrers: tuple[Reference, ...] = ()
    """The foreign keys that end here."""
    cascades: tuple[Reference, ...] = ()
    """The foreign keys through which a delete here changes rows of their tables."""
    hidden_references: str | None = None
    """Why there may be more of them than the role can see."""
    set_null_on_update: tuple[str, ...] = ()
    """Columns whose update sets referring rows to NULL, directly or through cascades."""
    update_cascades: tuple[Reference, ...] = ()
    """The foreign keys through which an update here changes rows of their tables."""
    maybe_set_null_on_update: tuple[str, ...] = ()
    """Columns of which the role cannot see whether they are such."""
    parents: tuple[Reference, ...] = ()
    checks: tuple[str, ...] = ()
    """The SQL of its check constraints."""
    unsupported_reason: str | None = None
    """Why no run can keep its promises in this table, and how to fix that."""
    has_row_address: bool = False
    """Rows have a physical address, which finds them faster than the key does."""
    estimate: int = 0
    """Roughly how many rows there are."""

    def column(self, name: str) -> TableColumn:
        return next(column for column in self.columns if column.name == name)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def order_dependent(self, key: tuple[str, ...]) -> set[str]:
        """The columns in which one row's value can get a row with another key refused."""
        others = (index for index in self.unique if not key or not set(key) <= set(index))
        found = {*self.exclusive, *self.self_references}.union(*others)
        derived = any(column.computed and column.name in found for column in self.columns)
        return set(self.names) if derived else found
