"""Looking at the databases, the broker and the pipelines, and judging them by the limits."""

import time
from collections import Counter
from contextlib import closing

from importer.api.client import Client
from importer.destinations import public_url
from importer.errors import ImporterError
from importer.executors.celery.broker import Broker, QueueState
from importer.ledger import Ledger, Store, kv, leases, stats, summaries
from importer.ledger.runs import Run
from importer.monitoring.health import Check, DaemonState, Health, PipelineState, Problem, span
from importer.settings import pipelines
from importer.settings.pipelines import Pipeline
from importer.triggers.daemon import HEARTBEAT
from importer.triggers.slots import next_slot

DAY = 86400
DAEMONS: tuple[tuple[Check, str, str], ...] = (
    ("scheduler", "schedule", "scheduler"),
    ("watcher", "trigger", "watch"),
)
"""Each one's role, the pipeline key that needs it, and its command."""


def check(client: Client) -> Health:
    """What is unreachable is a problem, not an error."""
    return Inspection(client).run()


def _public(source: str) -> str:
    return public_url(source) if "://" in source and "@" in source else source


class Inspection:
    def __init__(self, client: Client) -> None:
        self.config, self.stores, self.limits = client.config, client.stores, client.config.monitor
        self.health, self.client = Health(), client
        self.silences: dict[str, float] = {}
        self.runs: Counter[str] = Counter()

    def add_problem(self, check: Check, reason: str, **about: str | None) -> None:
        self.health.problems.append(Problem(check, reason, **about))

    def run(self) -> Health:
        health, (valid, broken) = self.health, pipelines.read_all(self.config)
        for store in self.stores.known():
            self.database(store)
        rate = self.limits.max_failures
        if health.failures > round(rate.amount * rate.period, 6):
            self.add_problem(
                "failures",
                f"Failures in the last {span(rate.period)}: {health.failures},"
                f" above max_failures {rate}."
                " See `importer failed list` and `importer runs --status failed`.",
            )
        if self.config.broker:
            self.broker()
        if health.databases[self.stores.get().name]:
            self.daemons(valid)
        states = [*map(self.pipeline, valid), *(self.broken(*one) for one in broken.items())]
        health.pipelines = sorted(states, key=lambda state: state.name)
        health.runs, health.healthy = dict(self.runs), not health.problems
        return health

    def database(self, store: Store) -> None:
        try:
            if store.exists():
                with store.session() as ledger:
                    self.ledger(ledger)
                    if store is self.stores.get():
                        self.silences = kv.ages(ledger, "alive")
            self.health.databases.setdefault(store.name, True)
        except ImporterError as error:
            self.health.databases[store.name] = False
            self.add_problem("database", f"A database cannot be read. {error}")

    def ledger(self, ledger: Ledger) -> None:
        now = stats.now(ledger)
        self.health.failed_jobs += stats.failed_jobs(ledger)
        self.health.failures += stats.failures(ledger, now - self.limits.max_failures.period)
        self.runs.update(stats.ended(ledger, now - DAY))
        for run in stats.open_runs(ledger):
            self.runs[run.status] += 1
            self.open_run(run)

    def open_run(self, run: Run) -> None:
        name, about = f"Run {run.id} of {run.table_name}", {"pipeline": run.pipeline, "run": run.id}
        if run.status == "held":
            advice = f"`importer approve {run.id}` or `importer cancel {run.id}` decides."
            self.add_problem("held", f"{name} is held by a guard. {advice}", **about)
        elif not leases.alive(run):
            died = f"its process has died. `importer resume {run.id}` finishes it"
            why = "no worker is running it" if run.queued else died
            self.add_problem("stuck", f"{name} is stuck: {why}.", **about)

    def broker(self) -> None:
        health = self.health
        try:
            with closing(Broker(self.config)) as broker:
                health.queues, health.workers = broker.queues(), broker.workers()
            health.broker = True
        except ImporterError as error:
            health.broker = False
            self.add_problem("broker", str(error))
            return
        if not health.workers:
            self.add_problem("workers", "No worker is alive. Start one with `importer worker`.")
        for queue in health.queues:
            self.queue(queue)

    def queue(self, queue: QueueState) -> None:
        most, longest = self.limits.max_queued, self.limits.max_wait
        name = f"{'paused ' * queue.paused}queue {queue.name}"
        if queue.length and self.health.workers and not queue.workers:
            self.add_problem("workers", f"No worker serves the {name}, and jobs are waiting in it.")
        if queue.length > most:
            reason = f"The {name} has a length of {queue.length:,}, above max_queued {most:,}."
            self.add_problem("queue_length", reason)
        if queue.wait > longest.amount:
            reason = f"The oldest job in the {name} has waited {span(queue.wait)}"
            self.add_problem("queue_wait", f"{reason}, above max_wait {longest}.")

    def daemons(self, valid: list[Pipeline]) -> None:
        """Going by their heartbeats, not their processes, lets cron run them with --once."""
        patience = max(self.limits.max_wait.amount, 3 * HEARTBEAT)
        for role, key, command in DAEMONS:
            if not any(getattr(pipeline, key) for pipeline in valid):
                continue
            silent = float(self.silences[role]) if role in self.silences else None
            alive = silent is not None and silent <= patience
            self.health.daemons.append(DaemonState(role, alive, silent))
            if not alive:
                since = "never run" if silent is None else f"been silent for {span(silent)}"
                reason = f"The {role} has {since}, so no {key} fires. Start `importer {command}`."
                self.add_problem(role, reason)

    def broken(self, name: str, error: str) -> PipelineState:
        self.add_problem("pipeline", f"The pipeline {name} is broken. {error}", pipeline=name)
        return PipelineState(name, error=error)

    def pipeline(self, pipeline: Pipeline) -> PipelineState:
        export, trigger, every = pipeline.export, pipeline.trigger, pipeline.expect_every
        try:
            target = self.stores.get(pipeline.database)
            store = self.client.export_store() if export else target
            slot = next_slot(self.config, pipeline)
            state = PipelineState(
                pipeline.name,
                (export.table or "query") if export else _public(pipeline.source),
                pipeline.schedule,
                ("sqs" if trigger.sqs else "poll") if trigger else None,
                str(every) if every else None,
                slot.isoformat() if slot else None,
            )
            if self.health.databases.get(store.name, True):
                self.feed(pipeline, store, state)
            else:
                state.error = f"Its database, {store.name}, cannot be read."
        except ImporterError as error:
            return self.broken(pipeline.name, str(error))
        return state

    def feed(self, pipeline: Pipeline, store: Store, state: PipelineState) -> None:
        """The same file again does not count. A new pipeline has one period to get its first."""
        name, every, fed = pipeline.name, pipeline.expect_every, None
        if store.exists():
            with store.session() as ledger:
                if last := stats.last_run(ledger, name):
                    (state.last,) = summaries.summarise(ledger, [last])
                    fed = every and stats.delivered_since(ledger, name, last.now - every.amount)
        if every and fed is None and (path := pipelines.files(self.config).get(name)):
            fed = time.time() - path.stat().st_mtime <= every.amount
        state.late = fed is False
        if state.late:
            what = "no export has been written" if pipeline.export else "no new file has come"
            reason = f"The feed {name} is late: {what} within expect_every {every}."
            self.add_problem("late", reason, pipeline=name)
