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

from typing import Literal

from msgspec import Struct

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


class TableColumn(Struct, frozen=True, omit_defaults=True):
    name: str
    type: ColumnType
    declared: str = ""
    """The type as the database spells it."""
    nullable: bool = True
    has_default: bool = False
    generated: bool = False
    """The database fills it (serial, identity), so it is written only when `key` names it."""
    computed: bool = False
    """The database derives it from other columns, so it is never written."""
