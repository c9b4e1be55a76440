"""A pipeline's rules for single columns."""

from typing import Literal

from msgspec import field

from importer.settings.values import Section


class Lookup(Section, frozen=True):
    """Stores the `take` of the one row of `table` whose `match` equals the file's cell."""

    table: str
    match: str
    take: str = "id"


class Rule(Section, frozen=True, omit_defaults=True):
    from_: str | None = field(default=None, name="from")
    type: str | None = None
    expr: str | None = None
    check: str | None = None
    lookup: Lookup | None = None
    default: str | int | bool | None = None
    """For a new row, where the cell is empty or the file lacks the column."""
    empty: Literal["keep"] | None = None

    def __post_init__(self) -> None:
        if self.expr and self.lookup:
            raise ValueError("A column has either an expr or a lookup")
