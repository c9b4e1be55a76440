"""A dry run: what a plan would do."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from importer.destinations.rows import INSIDE
from importer.errors import UsageError
from importer.ledger import records
from importer.ledger.chunks import Chunk
from importer.load.context import RunContext
from importer.load.frames import (
    ACTION,
    AT,
    EXISTS,
    FOLDED,
    GROUP,
    MORE,
    WRITTEN,
    differing,
    differs,
    has_repeats,
    old,
    unpack,
)
from importer.load.plan.approval import RowSamples
from importer.load.plan.mapping import named
from importer.load.spec import Plan
from importer.load.write import fold
from importer.load.write.changelog import change
from importer.load.write.chunk import LoadChunk
from importer.load.write.creating import foreseen_notes
from importer.load.write.pending import Foreseen
from importer.load.write.row_rules import DELETED, REPEATED, deletes_again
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
        self.removed: list[pl.DataFrame] = []
        """The keys of the stored rows that delete rows would remove."""
        self.tree_writes: list[pl.DataFrame] = []
        """Where `delete_when` meets a tree: the keys, links and ACTION of each write, in order."""
        self.foreseen = Foreseen()
        self.done = False
        self.jumps = {
            name: Breach(f"max_jump {name}", str(limit), 0, 0, [])
            for name, limit in self.limits.items()
        }

    def _examine(self, chunk: Chunk) -> tuple[Outcome, pl.DataFrame, pl.DataFrame]:
        """Also gives the rows as they were applied, and one for each key, against the table."""
        self.lease.check()
        plan = self.context.plan
        with self.lease.store.session() as ledger:
            rows = plan.rows(ledger.db, self.before)
            load = LoadChunk(
                self.context, chunk, rows, lambda number: self.chunks[number].coordinates
            )
            writer, frame = (
                load.dry_writer(self.foreseen),
                load.source.slice(chunk.position, load.size)[0],
            )
            with ledger.transaction(write=False):
                load.classifier.simulated = self.simulated
                outcome = load.run(chunk.position, load.size, writer, self.refused)
                if not has_repeats(frame):
                    return outcome, load.result, load.result
                self.refused.update(outcome.refused)
                winners = self._winners(frame, load)
                self.simulated, load.classifier.simulated = writer.forget_ended(frame), None
                return outcome, load.result, writer.apply(winners)

    def _winners(self, frame: pl.DataFrame, load: LoadChunk) -> pl.DataFrame:
        """For each key that ends in this frame, a row with the values that it ends with."""
        plan, left = self.context.plan, load.classifier.simulated
        if not fold.is_needed(plan):
            return frame.filter(self.context.mode.winner)
        winners = load.result.filter(~REPEATED, WRITTEN, ~DELETED).select(frame.columns)
        if left is not None:
            values = (pl.col(old(name)).alias(name) for name in plan.compared)
            left = left.filter(INSIDE).select(GROUP, *values).filter(plan.is_live)
            last = frame.filter(~pl.col(MORE)).drop(plan.compared).join(left, on=GROUP)
            winners = pl.concat([winners, last.select(frame.columns)]).sort(AT)
        return winners.with_columns(pl.lit(True).alias(FOLDED))

    def _note_deletes(self, keys: pl.DataFrame) -> None:
        self.affected.add("max_deleted", keys, self.context.plan.key)
        if not self.examples("delete"):
            self.preview.samples += samples(self.context.plan, "delete", keys, [])

    def _note_delete_rows(self, applied: pl.DataFrame) -> None:
        plan = self.context.plan
        self.removed.append(applied.filter(DELETED, EXISTS).select(plan.key))
        self._note_deletes(self.removed[-1])
        if deletes_again(plan):
            links = (name for name in plan.table.self_references if name in plan.loaded)
            names = dict.fromkeys([*plan.key, *links, ACTION])
            self.tree_writes.append(applied.filter(WRITTEN).select(list(names)))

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

    def notes(self) -> list[str]:
        """What the look-ups would create."""
        with self.lease.store.session() as ledger:
            return foreseen_notes(self.context.plan, self.context.rows(ledger), self.foreseen)

    def removed_keys(self) -> pl.DataFrame:
        none = pl.DataFrame(schema=dict.fromkeys(self.context.plan.key, pl.String))
        return pl.concat([none, *self.removed]).unique(maintain_order=True)

    def examples(self, action: str) -> list[Change]:
        return [sample for sample in self.preview.samples if sample.action == action]

    def run(self) -> None:
        """Only the first call does anything."""
        if self.done:
            return
        preview, plan, self.done = self.preview, self.context.plan, True
        keep_rejects = not self.context.run.planned
        if keep_rejects:
            with self.lease.store.session() as ledger:
                records.clear_rejects(ledger, self.context.run.id)
        waiting = []
        for chunk in self.chunks:
            if chunk.kind == "delete":
                gone = unpack(chunk.work or b"")
                preview.rows.deleted += gone.height
                self._note_deletes(gone)
            elif chunk.state == "done":
                preview.rows += chunk.counts
            else:
                waiting.append(chunk)
        examined = map(self._examine, waiting) if plan.ordered else mapped(self._examine, waiting)
        for chunk, (outcome, applied, frame) in zip(waiting, examined, strict=True):
            preview.rows += chunk.counts + outcome.counts
            self._note(frame)
            if plan.delete_when:
                self._note_delete_rows(applied)
            if keep_rejects and outcome.rejects:
                with self.lease.store.session() as ledger:
                    records.add_rejects(ledger, self.context.run.id, chunk.number, outcome.rejects)
