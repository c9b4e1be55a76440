"""A column of the file, as it is loaded."""

from typing import Literal

from msgspec import Struct

from importer.schema import ColumnType

Mark = Literal[".", ","]
Order = Literal["dmy", "mdy"]
Use = Literal["number", "date", "boolean", "text", "any"]
"""What expressions need a column to be."""
Content = Literal["words", "empty", "codes", "mixed", "ambiguous"]
"""What a text column holds. `codes` are digits; `mixed` has numbers, dates or times among it."""


class Form(Struct, frozen=True, omit_defaults=True):
    """How a column's values are written."""

    mark: Mark = "."
    currency: str = ""
    known_numeric: bool = False
    """The cells are known to be numbers, so `0042` and `1E3` are not codes."""
    order: Order | None = None
    date_format: str | None = None
    zone: str | None = None
    nulls: tuple[str, ...] = ()
    source: ColumnType | None = None
    """The type that the file itself declares."""
    respelt: bool = False
    """The reader wrote the file's numbers with a decimal comma, which text must not keep."""


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    header: str
    position: int
    type: ColumnType
    new: bool = False
    """The table does not have it yet."""
    widened: bool = False
    """The table's column must be altered to `type`."""
    form: Form = Form()
    content: Content = "words"
    """Set only where expressions read a column that was inferred to be text."""
    doubt: str = ""
    """Why such a column is not one of numbers or dates."""

    @property
    def hint(self) -> str:
        """What a few of its cells might not show, for a rejects file to carry."""
        if self.type.kind in ("integer", "decimal", "float") and self.form.mark == ",":
            return "comma"
        return self.form.order or ""
