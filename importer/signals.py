"""Named points in a run's life, at which a test can pause a process or make it fail.

Each is one of Python's audit events, so it costs nothing while nobody listens.
"""

import sys
from typing import Literal

Signal = Literal[
    "run.recording",
    "plan.starting",
    "plan.scanning",
    "plan.saving",
    "chunk.starting",
    "chunk.reading",
    "chunk.committing",
    "finish.starting",
    "finish.retrying",
    "finish.ending",
    "index.building",
    "run.ending",
    "run.cancelled",
    "hook.starting",
    "cleanup.starting",
    "export.writing",
    "message.settling",
]
EVENT = "importer.signal"


def emit(signal: Signal, chunk: int | None = None) -> None:
    sys.audit(EVENT, signal, chunk)
