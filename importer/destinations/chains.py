"""Following ON UPDATE actions from table to table."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple, TypeVar

T = TypeVar("T", bound=Hashable)


class Link(NamedTuple):
    """One column of a foreign key whose ON UPDATE action changes the child's rows."""

    target: str
    column: str
    blanks: bool
    """SET NULL or SET DEFAULT, as opposed to CASCADE."""


def blanking(table: T, links_to: Callable[[T], Iterable[tuple[T, Link]]]) -> tuple[str, ...]:
    """The table's columns whose update ends in blanked rows, after any number of cascades.

    `links_to` gives the links that end at a table, each with the table that it starts from.
    """
    links: dict[T, list[tuple[T, Link]]] = {}
    waiting = [table]
    while waiting:
        if (parent := waiting.pop()) not in links:
            links[parent] = list(links_to(parent))
            waiting += [child for child, link in links[parent] if not link.blanks]
    found: set[tuple[T, str]] = set()
    while more := {
        (parent, link.target)
        for parent, some in links.items()
        for child, link in some
        if link.blanks or (child, link.column) in found
    }.difference(found):
        found |= more
    return tuple(sorted(column for parent, column in found if parent == table))
