"""What the chunks of one run share."""

from dataclasses import dataclass, field
from typing import Self

import msgspec
import polars as pl

from importer import formats, signals, storage
from importer.destinations import writer_of
from importer.destinations.rows import TableRows
from importer.destinations.writer import RowWriter
from importer.ledger import Ledger, specs
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.load.modes import MODES, Mode
from importer.load.spec import Coordinates, Plan
from importer.load.transform.function import Transform
from importer.load.versions import VersionWriter
from importer.runner.slicing import Pace


@dataclass
class RunContext:
    run: Run
    spec: Spec
    plan: Plan
    _paces: dict[str, Pace] = field(default_factory=dict)

    def pace(self, kind: str) -> Pace:
        return self._paces.setdefault(kind, Pace())

    @classmethod
    def load(cls, ledger: Ledger, run: Run, spec: Spec) -> Self:
        plan = specs.plan(ledger, run.id, Plan)
        layout = plan.layout and plan.layout.with_timeout(ledger.db.timeout)
        return cls(run, spec, msgspec.structs.replace(plan, layout=layout))

    @property
    def mode(self) -> Mode:
        return MODES[self.spec.options.mode]

    @property
    def clears(self) -> bool:
        """With no key, all rows within the scope are replaced by the file's."""
        return self.plan.deletes and not self.plan.key

    def rows(self, ledger: Ledger) -> TableRows:
        return self.plan.rows(ledger.db, self.plan.table)

    def writer(self, rows: TableRows) -> RowWriter | VersionWriter:
        """Every write of a run's rows goes through this."""
        return VersionWriter(rows, self.plan) if self.plan.period else writer_of(rows)

    def read(self, coordinates: Coordinates, rows: pl.Series | None) -> formats.Batch:
        signals.emit("chunk.reading")
        assert self.plan.layout
        # The chunk itself may read a spooled or a cached copy.
        storage.check(*(self.spec.files[part] for part in {s.part for s in coordinates.spans}))
        if not self.spec.options.transform:
            return formats.read(self.plan.layout, coordinates.spans, rows)
        # The function gets the rows that it got from the planner, so its results can be compared.
        transform = Transform(self.spec.options, self.plan.layout)
        batch = transform.apply(formats.read(self.plan.layout, coordinates.spans))
        transform.verify(batch, coordinates.transform_digest, self.run.id)
        return batch.take(rows)
