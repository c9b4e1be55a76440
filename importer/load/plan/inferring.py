"""Inferring the columns' types from the cells that the rules leave, in the rows that they keep."""

from collections.abc import Collection, Sequence

import polars as pl

from importer.columns import Column, TypeInference
from importer.formats import Batch
from importer.load.transform import conditions
from importer.load.transform.rewriting import rewritten, with_extracts
from importer.load.transform.rules import Rules
from importer.load.transform.working import WorkingRows


class Inferring:
    """The columns that `where` reads are typed on all rows, and say which count for the others."""

    def __init__(
        self, rules: Rules, leave_out: Collection[str], settled: Sequence[Column] = ()
    ) -> None:
        """`settled` are the columns that `where` reads, if an earlier pass has typed them."""
        self.rules, self._settled = rules, tuple(settled)
        self.types = TypeInference(
            with_extracts(rules.headers.layout, rules.rewrites),
            rules.reading,
            rules.as_read(),
            leave_out=leave_out,
            uses=rules.uses,
            unread=rules.headers.unread,
            constants={one.position: one.map.values() for one in rules.rewrites if one.map},
        )
        self.rows = 0
        """How many rows `where` has kept."""
        self._deciding: Collection[str] = ()
        self._used: list[tuple[Column, ...]] = []
        if where := rules.reading.where:
            derived, _ = rules.split(self.types.provisional())
            self._deciding, _ = conditions.where_sources(where, derived, self.types.names)

    @property
    def deciding(self) -> tuple[Column, ...]:
        return tuple(one for one in self.types.provisional() if one.name in self._deciding)

    @property
    def misled(self) -> bool:
        """Later rows changed how `where` reads its cells, so it may have kept the wrong rows."""
        return bool(self._used) and set(self._used) != {self.deciding}

    def add(self, batch: Batch) -> pl.DataFrame:
        """Gives the cells of the rows that count."""
        cells = rewritten(batch, self.rules.rewrites).batch
        if not (where := self.rules.reading.where):
            self.types.add(cells)
            self.rows += len(batch)
            return cells.cells
        self.types.add(cells, self._deciding)
        self._used.append(columns := self._settled or self.deciding)
        by_name = {one.name: one for one in (*self.types.provisional(), *columns)}
        derived, _ = self.rules.split(list(by_name.values()))
        work = WorkingRows.of(batch, columns, self.rules.rewrites)
        kept = ~conditions.skipped_rows(work, where, derived)[0]
        self.types.add(cells, set(self.types.names).difference(self._deciding), kept)
        self.rows += int(kept.sum())
        return cells.cells.filter(kept)
