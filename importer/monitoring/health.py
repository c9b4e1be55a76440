"""What one look finds. `monitor --json` prints exactly these fields."""

from typing import Literal

from msgspec import Struct

from importer.executors.celery.broker import QueueState, WorkerState
from importer.model import Summary

Check = Literal[
    "database",
    "broker",
    "workers",
    "queue_length",
    "queue_wait",
    "failures",
    "scheduler",
    "watcher",
    "stuck",
    "held",
    "pipeline",
    "late",
]


class Problem(Struct):
    check: Check
    reason: str
    pipeline: str | None = None
    run: str | None = None


class PipelineState(Struct):
    name: str
    source: str = ""
    schedule: str | None = None
    trigger: Literal["sqs", "poll"] | None = None
    expect_every: str | None = None
    next: str | None = None
    """When it is next due, in ISO 8601."""
    last: Summary | None = None
    late: bool = False
    error: str | None = None
    """Why its file or its database cannot be read."""


class DaemonState(Struct):
    name: str
    alive: bool
    silent: float | None
    """Seconds since its last heartbeat. None if it has never given one."""


class Health(Struct):
    healthy: bool = True
    problems: list[Problem] = []
    databases: dict[str, bool] = {}
    """Whether each answers."""
    broker: bool | None = None
    """Whether it answers. None if none is set."""
    queues: list[QueueState] = []
    workers: list[WorkerState] = []
    daemons: list[DaemonState] = []
    """The scheduler and the watcher, where some pipeline needs them."""
    pipelines: list[PipelineState] = []
    runs: dict[str, int] = {}
    """By status: those that are under way or held, and those that ended in the last day."""
    failed_jobs: int = 0
    failures: int = 0
    """Within the period of `max_failures`."""


def span(seconds: float) -> str:
    """A length of time, in the unit that suits it."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.{int(seconds < 10)}f} s"
