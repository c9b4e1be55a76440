"""The order in which rows that refer to each other can be deleted: children first."""

from collections import defaultdict

import polars as pl

from importer.destinations import references
from importer.destinations.rows import INDEX, TableRows, numbered

CHILD = "\0child"


def levels(rows: TableRows, frame: pl.DataFrame) -> list[pl.DataFrame]:
    """The rows, in groups of which none has a child in its own or a later group.

    Rows in a cycle have no such place, and come last with their ancestors.
    """
    if not rows.table.self_foreign_keys or frame.height < 2:
        return [frame]
    places = numbered(frame.select(rows.key)).rename({INDEX: CHILD})
    edges = pl.concat(
        references.children(rows, frame, link) for link in rows.table.self_foreign_keys
    )
    edges = edges.join(places, on=rows.key).filter(pl.col(INDEX) != pl.col(CHILD))
    parents, children = defaultdict(list), [0] * frame.height
    for parent, child in edges.select(INDEX, CHILD).iter_rows():
        parents[child].append(parent)
        children[parent] += 1
    found, level = [], [place for place, count in enumerate(children) if not count]
    while level:
        found.append(sorted(level))
        level = []
        for parent in (parent for child in found[-1] for parent in parents[child]):
            children[parent] -= 1
            if not children[parent]:
                level.append(parent)
    found.append([place for place, count in enumerate(children) if count])
    return [frame[level] for level in found if level]
