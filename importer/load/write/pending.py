"""Classifying rows that have placeholders."""

from dataclasses import dataclass, field

import polars as pl

from importer.columns import canonical
from importer.columns.cells import keep
from importer.load.spec import Derived
from importer.load.transform import lookups
from importer.load.transform.lookups import MATCHES, VALUE
from importer.load.transform.placeholders import (
    has_placeholders,
    hidden,
    is_placeholder,
    wanted_values,
)
from importer.load.write.classify import Classifier

Found = dict[str, pl.DataFrame]


@dataclass
class Foreseen:
    """In a dry run: what the rows so far would have left for each deferred lookup to find."""

    created: Found = field(default_factory=dict)
    written: Found = field(default_factory=dict)


class PendingClassifier(Classifier):
    """It gives a placeholder its value as soon as the looked-up table has one."""

    def resolved(self, frame: pl.DataFrame) -> pl.DataFrame:
        for one in self.plan.deferred:
            if one.creates and (waiting := frame.filter(is_placeholder(one.name))).height:
                frame = frame.with_columns(self._found(one, waiting))
        return frame

    def _found(self, one: Derived, waiting: pl.DataFrame) -> pl.Expr:
        # Under `empty: keep`, a later row may have taken over the first one's placeholder.
        first = waiting.unique(one.name, keep="first")
        found = lookups.find(self.rows, one, wanted_values(one, first))
        values = canonical(keep(found[VALUE], found[MATCHES] == 1), one.type)
        return pl.col(one.name).replace(first[one.name], values.fill_null(first[one.name]))

    def keys_of(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The frame, with keys that the database can be asked for."""
        if not any(one.name in self.plan.key for one in self.plan.deferred):
            return frame
        return hidden(self.plan, self.resolved(frame), self.plan.key)

    def with_stored(self, frame: pl.DataFrame, trust: bool, lock: bool) -> pl.DataFrame:
        if not has_placeholders(self.plan, frame):
            return super().with_stored(frame, trust, lock)
        frame = self.resolved(frame)
        stored = super().with_stored(hidden(self.plan, frame, self.plan.key), trust, lock)
        return stored.with_columns(frame[name] for name in self.plan.key)
