"""Health as Prometheus text. All are gauges: the ledger is pruned, so it holds no true totals."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, get_args

from msgspec.structs import asdict
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from importer.model import Status
from importer.monitoring.health import Check, Health


def _gauge(name: str, about: str, labels: str, values: Mapping[Any, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"importer_{name}", about, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [key], float(value))
    return family


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


class Gauges(Collector):
    def __init__(self, health: Health) -> None:
        self.health = health

    def collect(self) -> Iterator[GaugeMetricFamily]:
        health = self.health
        checks = [problem.check for problem in health.problems]
        problems = {check: checks.count(check) for check in get_args(Check)}
        runs = {status: health.runs.get(status, 0) for status in get_args(Status)}
        daemons = {daemon.name: daemon.alive for daemon in health.daemons}
        yield _gauge("healthy", "1 if `monitor` would exit with 0.", "", {(): health.healthy})
        yield _gauge("problems", "What `monitor` would report.", "check", problems)
        yield _gauge("database_up", "1 if it answers.", "database", health.databases)
        yield _gauge("daemon_up", "1 if the scheduler or watcher lives.", "daemon", daemons)
        yield _gauge("runs", "Runs that are open, or ended in the last day.", "status", runs)
        yield _gauge("failed_jobs", "Jobs that are out of attempts.", "", {(): health.failed_jobs})
        yield _gauge("failures", "Within the period of max_failures.", "", {(): health.failures})
        yield from self._pipelines()
        if health.broker is not None:
            yield _gauge("broker_up", "1 if it answers.", "", {(): health.broker})
        if health.broker:
            yield from self._queues()

    def _queues(self) -> Iterator[GaugeMetricFamily]:
        queues, workers = self.health.queues, self.health.workers
        for name, field, about in (
            ("length", "length", "Jobs that are waiting."),
            ("wait_seconds", "wait", "How long the oldest job has waited."),
            ("paused", "paused", "1 if it is paused."),
            ("workers", "workers", "Live workers that serve it."),
        ):
            values = {queue.name: getattr(queue, field) for queue in queues}
            yield _gauge(f"queue_{name}", about, "queue", values)
        yield _gauge("workers", "Live workers.", "", {(): len(workers)})
        busy = sum(worker.busy for worker in workers)
        states = {"busy": busy, "idle": max(0, sum(one.processes for one in workers) - busy)}
        yield _gauge("worker_processes", "The processes of all live workers.", "state", states)

    def _pipelines(self) -> Iterator[GaugeMetricFamily]:
        states = self.health.pipelines
        last = {state.name: state.last for state in states if state.last}
        late = {state.name: state.late for state in states}
        due = {state.name: _seconds(state.next) for state in states if state.next}
        began = {name: _seconds(run.created) for name, run in last.items()}
        took = {name: run.seconds for name, run in last.items()}
        for name, about, values in (
            ("late", "1 if no new file has come within expect_every.", late),
            ("next_run_timestamp_seconds", "When it is next due.", due),
            ("last_run_timestamp_seconds", "When its last run was asked for.", began),
            ("last_run_duration_seconds", "How long its last run took.", took),
        ):
            yield _gauge(f"pipeline_{name}", about, "pipeline", values)
        status = {(name, run.status): 1 for name, run in last.items()}
        yield _gauge("pipeline_last_run_status", "Always 1.", "pipeline status", status)
        rows = {
            (name, outcome): count
            for name, run in last.items()
            for outcome, count in asdict(run.rows).items()
        }
        yield _gauge("pipeline_last_run_rows", "Its last run's counts.", "pipeline outcome", rows)


def text(health: Health) -> bytes:
    return generate_latest(Gauges(health))
