"""A table's foreign keys, and where their ON UPDATE actions lead."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from importer.schema import Reference, Table

T = TypeVar("T", bound=Hashable)
PASSIVE_ACTIONS = ("NO ACTION", "RESTRICT")


class ForeignKey(NamedTuple):
    child: str
    parent: str
    columns: tuple[str, ...]
    targets: tuple[str, ...]
    on_delete: str
    on_update: str

    def from_child(self) -> Reference:
        return Reference(self.child, self.columns, self.targets, self.on_delete == "CASCADE")


def with_foreign_keys(table: Table, keys: Sequence[ForeignKey]) -> Table:
    """The keys name their tables in SQL, and this one as `Table.sql` does."""
    incoming = [key for key in keys if key.parent == table.sql]
    own = [key for key in incoming if key.child == table.sql]
    outgoing = [key for key in keys if key.child == table.sql and all(key.targets)]
    return replace(
        table,
        self_references=tuple(name for key in own for name in key.columns + key.targets),
        self_foreign_keys=tuple(key.from_child() for key in own),
        referrers=tuple(key.from_child() for key in incoming),
        cascades=tuple(k.from_child() for k in incoming if k.on_delete not in PASSIVE_ACTIONS),
        update_cascades=tuple(
            k.from_child() for k in incoming if k.on_update not in PASSIVE_ACTIONS
        ),
        parents=tuple(Reference(key.parent, key.columns, key.targets) for key in outgoing),
    )


class Link(NamedTuple):
    """One column of a foreign key whose ON UPDATE action changes the child's rows."""

    target: str
    column: str
    sets_null: bool
    """SET NULL or SET DEFAULT, as opposed to CASCADE."""


def set_null_columns(
    table: T, links_to: Callable[[T], Iterable[tuple[T, Link]]]
) -> tuple[str, ...]:
    """The table's columns whose update sets other rows to NULL, after any number of cascades.

    `links_to` gives the links that end at a table, each with the table that it starts from.
    """
    links: dict[T, list[tuple[T, Link]]] = {}
    waiting = [table]
    while waiting:
        if (parent := waiting.pop()) not in links:
            links[parent] = list(links_to(parent))
            waiting += [child for child, link in links[parent] if not link.sets_null]
    found: set[tuple[T, str]] = set()
    while more := {
        (parent, link.target)
        for parent, some in links.items()
        for child, link in some
        if link.sets_null or (child, link.column) in found
    }.difference(found):
        found |= more
    return tuple(sorted(column for parent, column in found if parent == table))
