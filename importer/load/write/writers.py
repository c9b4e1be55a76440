"""Where a slice's rows go: into the table, or in a dry run into a picture of it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Protocol

import polars as pl

from importer.destinations.rows import INSIDE
from importer.ledger import Ledger
from importer.ledger.records import Changes
from importer.load.frames import GROUP, MORE, REASON, REJECTED, has_repeats, old
from importer.load.transform import timestamps
from importer.load.write import changelog, creating, duplicates
from importer.load.write.delete import remove
from importer.load.write.pending import Foreseen, PendingClassifier
from importer.load.write.read import Reader
from importer.load.write.upsert import Upserter
from importer.model import RowCounts


class SliceWriter(Protocol):
    locks: bool
    foreseen: Foreseen | None

    def write(self, frame: pl.DataFrame, refused: Counter[int]) -> tuple[pl.DataFrame, RowCounts]:
        """Insert and update. It gives what `duplicates.resolve` does."""

    def delete(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Gives the rows that it tried, with a REASON on each that the database refused."""

    def savepoint(self) -> AbstractContextManager[object]: ...


class TableWriter:
    locks = True
    foreseen: Foreseen | None = None

    def __init__(self, ledger: Ledger, reader: Reader, classifier: PendingClassifier) -> None:
        self.ledger, self.reader, self.classifier = ledger, reader, classifier
        self.changes: list[Changes] = []
        """The record of what it has written, in that order."""

    def write(self, frame: pl.DataFrame, refused: Counter[int]) -> tuple[pl.DataFrame, RowCounts]:
        keys = self.classifier.keys_of(frame)
        recorder = changelog.Recorder(self.reader.context, self.reader.rows, keys)
        upserter = Upserter(self.classifier, recorder)
        if has_repeats(frame):
            upserter.plan = upserter.plan.with_lookups_in_order()
        apply: duplicates.Apply = upserter.write
        if any(one.creates for one in self.classifier.plan.derived):
            apply = creating.Creator(self.ledger, self.classifier, apply, self.changes).write
        result, counts = duplicates.resolve(self.reader, apply(frame), apply, refused)
        self.changes += recorder.changes(result)
        return result, counts

    def delete(self, frame: pl.DataFrame) -> pl.DataFrame:
        keys = self.classifier.keys_of(frame)
        tried, changes = remove(self.reader.context, self.reader.rows, keys)
        self.changes += changes
        return tried

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        recorded = len(self.changes)
        try:
            with self.reader.rows.db.savepoint():
                yield
        except Exception:
            del self.changes[recorded:]
            raise


class DryWriter:
    """Writes nothing. It tells the classifier what the rows of repeated keys would have left."""

    locks = False

    def __init__(
        self,
        reader: Reader,
        apply: duplicates.Apply,
        classifier: PendingClassifier,
        foreseen: Foreseen,
    ) -> None:
        self.reader, self.apply, self.classifier = reader, apply, classifier
        self.plan = classifier.plan
        self.foreseen: Foreseen | None = foreseen
        self._created = foreseen.created
        if any(one.creates for one in self.plan.derived):
            self.apply = partial(creating.foresee, classifier, apply, foreseen)

    def write(self, frame: pl.DataFrame, refused: Counter[int]) -> tuple[pl.DataFrame, RowCounts]:
        result, counts = duplicates.resolve(self.reader, self.apply(frame), self.apply, refused)
        self._remember(result.filter(~REJECTED), there=True)
        return result, counts

    def delete(self, frame: pl.DataFrame) -> pl.DataFrame:
        plan, simulated = self.plan, self.classifier.simulated
        left = frame.with_columns(pl.lit(None, pl.String).alias(name) for name in plan.compared)
        if plan.soft_delete:
            stored = (
                frame if simulated is None else frame.update(simulated, GROUP, include_nulls=True)
            )
            left = stored.with_columns(pl.col(old(name)).alias(name) for name in plan.compared)
            left = left.with_columns(timestamps.now(plan.table, [plan.soft_delete]))
        self._remember(left, there=True if plan.soft_delete else None)
        return frame.with_columns(pl.lit(None, pl.String).alias(REASON))

    def _remember(self, frame: pl.DataFrame, there: bool | None) -> None:
        if not has_repeats(frame):
            return
        values = (pl.col(name).alias(old(name)) for name in self.plan.compared)
        now = frame.drop_nulls(GROUP).select(
            GROUP, pl.lit(there, pl.Boolean).alias(INSIDE), *values
        )
        earlier = self.classifier.simulated
        both = now if earlier is None else pl.concat([earlier, now])
        self.classifier.simulated = both.unique(GROUP, keep="last")

    def forget_ended(self, frame: pl.DataFrame) -> pl.DataFrame | None:
        """What is left to remember after these rows: the keys that come again."""
        simulated = self.classifier.simulated
        if simulated is None:
            return None
        return simulated.join(frame.filter(~pl.col(MORE)), on=GROUP, how="anti")

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        before, created = self.classifier.simulated, dict(self._created)
        try:
            yield
        except Exception:
            self.classifier.simulated = before
            self._created.clear()
            self._created.update(created)
            raise
