"""Undo in a table that keeps versions: remove those that the run added, and reopen the others."""

import polars as pl

from importer.destinations import rows_of
from importer.destinations.rows import INDEX
from importer.errors import RefusedError
from importer.load.frames import REASON, any_differs, old
from importer.load.versions import VersionWriter
from importer.load.write.delete import bisect, delete


class VersionReverter:
    """Its frames have the values to restore, and the open row's as their `old`."""

    def __init__(self, versions: VersionWriter, cascade: bool) -> None:
        self.versions, self.rows, self.cascade = versions, versions.rows, cascade
        self.start, self.end = versions.period.start, versions.period.end

    def reopens(self, action: str, frame: pl.DataFrame) -> pl.Series:
        """The rows that go back to an earlier version. The others go back to the run's own."""
        if action == "delete" or self.start not in frame:
            return pl.repeat(False, frame.height, eager=True)
        earlier = ~self.versions.is_moment(self.start)
        if action == "update":
            earlier &= self.versions.is_moment(old(self.start))
        return frame.select(earlier).to_series()

    def superseded(self, keys: pl.DataFrame) -> pl.Series:
        """Whether each key has had a version opened or closed since the run."""
        rows, times = self.rows, [self.start, self.end]
        with rows.any_join_method():
            found = rows_of(rows.db, rows.table, rows.key, {}).fetch(keys, times)
        later = found.filter(pl.any_horizontal(map(self.versions.is_later, times)))[INDEX]
        return pl.int_range(keys.height, dtype=pl.UInt32, eager=True).is_in(later.implode())

    def edited(self, action: str, frame: pl.DataFrame, simulated: bool) -> pl.Series:
        """Whether the version to reopen is gone, or what was carried over from it has changed."""
        plan, table, edited = self.versions.plan, self.rows.table, self.reopens(action, frame)
        if not edited.any():
            return edited
        places = edited.arg_true()
        if simulated:  # The steps before this one may have closed it again.
            edited = pl.repeat(False, frame.height, eager=True)
        own = {*plan.key, *plan.updated, *table.set_by_insert_trigger, *table.set_by_update_trigger}
        names = [
            n for n in self.versions.carried if n not in own and not table.column(n).auto_updated
        ]
        closed = self.versions.closed(frame[places])
        places = places.gather(closed[INDEX])
        both = closed.with_columns(frame[old(name)].gather(places) for name in names)
        changed = any_differs(table, names if action == "update" else [])
        return edited.scatter(places, both.with_columns(changed.alias(REASON))[REASON])

    def _reopen(self, frame: pl.DataFrame, action: str) -> int:
        if action == "update":
            refused = delete(self.versions.writer, frame, self.cascade)[REASON].drop_nulls()
            if len(refused):
                raise RefusedError(refused[0])
        return self.versions.reopen(frame)

    def reopen(self, action: str, frame: pl.DataFrame) -> pl.DataFrame:
        """Gives the rows as `bisect` does."""
        return bisect(self.rows, frame, lambda some: self._reopen(some, action))
