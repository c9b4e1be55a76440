"""A dry run: what a plan would do."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import polars as pl

from importer.destinations import rows_of
from importer.destinations.rows import INSIDE
from importer.errors import UsageError
from importer.ledger import records
from importer.ledger.chunks import Chunk
from importer.load.context import RunContext
from importer.load.frames import (
    ACTION,
    GROUP,
    MORE,
    REJECTED,
    differing,
    differs,
    has_repeats,
    old,
    unpack,
)
from importer.load.plan.approval import RowSamples
from importer.load.plan.mapping import named
from importer.load.spec import Plan
from importer.load.write.changelog import change
from importer.load.write.chunk import LoadChunk
from importer.model import Breach, Change, Preview, RowCounts
from importer.prefetch import mapped
from importer.runner.kinds import Outcome
from importer.runner.lease import Lease
from importer.schema import Table
from importer.settings.values import Limit

SAMPLES = 5


def samples(plan: Plan, action: str, frame: pl.DataFrame, names: Sequence[str]) -> list[Change]:
    """The first few rows, updates with only the columns that differ."""
    found = []
    for row in frame.head(SAMPLES).iter_slices(1):
        shown = [
            n for n in names if action != "update" or row.select(differs(plan.table, n)).item()
        ]
        found.append(change(plan, action, row.row(0, named=True), shown))
    return found


def jump_limits(context: RunContext) -> dict[str, Limit]:
    plan, limits = context.plan, {}
    for wanted, limit in context.spec.options.max_jump.items():
        name = named("max-jump", wanted, plan.loaded, {c.header: c.name for c in plan.columns})
        if plan.table.column(name).type.kind not in ("integer", "decimal", "float"):
            raise UsageError(f"--max-jump needs a column of numbers, and {name} is not one.")
        if name not in plan.compared:
            raise UsageError(f"--max-jump names {name}, which this run never updates.")
        limits[name] = Limit(limit)
    return limits


def _jumps(updates: pl.DataFrame, name: str, limit: Limit) -> pl.DataFrame:
    before, after = (pl.col(n).cast(pl.Float64, strict=False) for n in (old(name), name))
    allowed = before.abs() * limit.amount if limit.unit else pl.lit(limit.amount)
    # The margin keeps a move of exactly the limit, such as 0.20 to 0.30, from counting.
    return updates.filter((after - before).abs() > allowed * (1 + 1e-12))


class DryRun:
    """Takes chunks through everything but the writing."""

    def __init__(
        self, lease: Lease, context: RunContext, before: Table, chunks: Sequence[Chunk]
    ) -> None:
        self.lease, self.context, self.before, self.chunks = lease, context, before, chunks
        self.affected = RowSamples()
        self.preview = Preview(RowCounts(), {}, [], [])
        self.limits = jump_limits(context)
        self.refused = Counter[int]()
        self.simulated: pl.DataFrame | None = None
        self.jumps = {
            name: Breach(f"max_jump {name}", str(limit), 0, 0, [])
            for name, limit in self.limits.items()
        }

    def _examine(self, chunk: Chunk) -> tuple[Outcome, pl.DataFrame]:
        self.lease.check()
        plan = self.context.plan
        with self.lease.store.session() as ledger:
            rows = rows_of(ledger.db, self.before, plan.key, plan.scope)
            load = LoadChunk(
                self.context, chunk, rows, lambda number: self.chunks[number].coordinates
            )
            frame, errors = load.source.slice(chunk.position, load.size)
            # The planner has not seen the rows outside the scope, and one of them may have the key.
            trust = set(plan.scope) <= set(plan.key) and not has_repeats(frame)
            classify = partial(load.classifier.classify, trust=trust)
            with ledger.transaction(write=False):
                load.classifier.simulated = self.simulated
                outcome = load.run(frame, errors, classify, self.refused)
                if not has_repeats(frame):
                    return outcome, load.result
                self._simulate(load.result, outcome)
                # What is shown of a repeated key is its winning row, against the table as it is.
                load.classifier.simulated = None
                return outcome, classify(frame.filter(self.context.mode.winner))

    def _simulate(self, result: pl.DataFrame, outcome: Outcome) -> None:
        """Keep what this chunk would write, for the keys that come again in later ones."""
        self.refused.update(outcome.refused)
        last = result.filter(~REJECTED).drop_nulls(GROUP).unique(GROUP, keep="last")
        values = (pl.col(name).alias(old(name)) for name in self.context.plan.compared)
        now = last.select(GROUP, pl.lit(True).alias(INSIDE), *values)
        both = now if self.simulated is None else pl.concat([self.simulated, now])
        ended = result.filter(~pl.col(MORE))
        self.simulated = both.unique(GROUP, keep="last").join(ended, on=GROUP, how="anti")

    def _note(self, frame: pl.DataFrame) -> None:
        plan, preview = self.context.plan, self.preview
        updates, inserts = (frame.filter(pl.col(ACTION) == way) for way in ("update", "insert"))
        for name, count in differing(plan.table, updates, plan.compared).items():
            preview.columns[name] = preview.columns.get(name, 0) + count
        for name, breach in self.jumps.items():
            jumped = _jumps(updates, name, self.limits[name])
            breach.rows, breach.of = breach.rows + jumped.height, breach.of + updates.height
            breach.examples = breach.examples or samples(plan, "update", jumped, [name])
            self.affected.add(breach.guard, jumped, [*plan.key, old(name)])
        self.affected.add("max_changed", updates, plan.key)
        for action, some in (("update", updates), ("insert", inserts)):
            if not self.examples(action):
                preview.samples += samples(plan, action, some, plan.compared or plan.loaded)

    def examples(self, action: str) -> list[Change]:
        return [sample for sample in self.preview.samples if sample.action == action]

    def run(self, keep_rejects: bool) -> None:
        preview, plan = self.preview, self.context.plan
        if keep_rejects:
            with self.lease.store.session() as ledger:
                records.clear_rejects(ledger, self.context.run.id)
        waiting = []
        for chunk in self.chunks:
            if chunk.kind == "delete":
                gone = unpack(chunk.work or b"")
                preview.rows.deleted += gone.height
                self.affected.add("max_deleted", gone, plan.key)
                preview.samples += (
                    [] if self.examples("delete") else samples(plan, "delete", gone, [])
                )
            elif chunk.state == "done":
                preview.rows += chunk.counts
            else:
                waiting.append(chunk)
        examined = map(self._examine, waiting) if plan.ordered else mapped(self._examine, waiting)
        for chunk, (outcome, frame) in zip(waiting, examined, strict=True):
            preview.rows += chunk.counts + outcome.counts
            self._note(frame)
            if keep_rejects and outcome.rejects:
                with self.lease.store.session() as ledger:
                    records.add_rejects(ledger, self.context.run.id, chunk.number, outcome.rejects)
