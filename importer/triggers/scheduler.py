"""Starting each pipeline once in each of its slots."""

import logging
import time

from importer.api.client import Client
from importer.ledger import Ledger, kv, leases, runs
from importer.ledger.stored import SlotMark
from importer.settings.pipelines import Pipeline
from importer.settings.values import dump, load
from importer.triggers import slots
from importer.triggers.daemon import RECHECK, Clock, Daemon
from importer.triggers.starting import DeclinedError, OnSummary

log = logging.getLogger("importer")
GRACE = 300
"""A new or changed schedule has missed nothing, but it does take a slot this many seconds old."""
DAY = 86400


class Scheduler(Daemon):
    role, key = "scheduler", "schedule"

    def __init__(self, client: Client, on_summary: OnSummary, clock: Clock = time.time) -> None:
        super().__init__(client, on_summary, clock)
        self._next_check: dict[str, tuple[Pipeline, float]] = {}
        """Until when the ledger need not be asked about each pipeline."""

    def tick(self) -> None:
        for pipeline in self.pipelines:
            known, until = self._next_check.get(pipeline.name, (None, 0))
            if known != pipeline or self.clock() >= until:
                self.launch_for(pipeline, "run", self._start_if_due, pause=1)
        self.launch("prune", self._prune, pause=3600)

    def _mark(self, ledger: Ledger, pipeline: Pipeline, now: float) -> SlotMark:
        """Locks the pipeline's mark until the transaction ends."""
        schedule = f"{pipeline.schedule} {slots.zone(self.config, pipeline)}"
        stored = kv.get(ledger, "slot", pipeline.name, lock=True)
        mark = load(stored, SlotMark) if stored else SlotMark("", 0)
        if mark.schedule != schedule:
            mark = SlotMark(schedule, max(mark.until, now - GRACE))
            kv.put(ledger, "slot", pipeline.name, dump(mark))
        return mark

    def _start_if_due(self, pipeline: Pipeline) -> None:
        self.starter.resume(pipeline)
        now = self.clock()
        with self.starter.store(pipeline).session() as ledger, ledger.transaction():
            slot = slots.latest(self.config, pipeline, self._mark(ledger, pipeline, now).until, now)
            overlaps = _running(ledger, pipeline)
        if slot is None:
            coming = next(slots.after(self.config, pipeline, now), now + RECHECK)
            self._next_check[pipeline.name] = pipeline, min(coming, now + RECHECK)
            return

        def on_record(ledger: Ledger, run_id: str) -> None:
            mark = self._mark(ledger, pipeline, now)
            if mark.until >= slot or _running(ledger, pipeline):
                raise DeclinedError
            kv.put(ledger, "slot", pipeline.name, dump(SlotMark(mark.schedule, slot)))

        free = not (overlaps or self.stop.is_set())
        if free and (run := self.starter.record(pipeline, on_record)):
            self.starter.execute(pipeline, run)

    def _prune(self) -> None:
        now = self.clock()
        with self.starter.store().session() as ledger, ledger.transaction():
            if now - float(kv.get(ledger, "chore", "prune", lock=True) or 0) < DAY:
                return
            kv.put(ledger, "chore", "prune", str(now))
        if any((pruned := self.starter.client.prune()).values()):
            log.info("Pruned %(runs)s runs and %(failed_jobs)s failed jobs.", pruned)


def _running(ledger: Ledger, pipeline: Pipeline) -> bool:
    """A slot stays pending meanwhile, so the latest one runs when the way is clear."""
    return any(run.active or leases.held(run) for run in runs.under_way(ledger, pipeline.name))
