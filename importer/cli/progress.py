"""Progress on standard error: bars on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from importer.api.follow import OnProgress
from importer.cli import streams
from importer.cli.root import say
from importer.model import Summary

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

STAGES = {"queued": "Waiting", "planning": "Planning", "running": "Loading"}
MEASURED = ("Planning", "Loading", "Exporting")
LINE_EVERY = 5.0


def stage(summary: Summary) -> str:
    if summary.kind == "export" and summary.status != "queued":
        return "Exporting"
    last = summary.status == "running" and summary.progress == 1
    return "Finishing" if last else STAGES[summary.status]


class Lines:
    def __init__(self) -> None:
        self.stage, self.at = "", 0.0

    def __call__(self, summary: Summary) -> None:
        if not summary.active:
            return
        if stage(summary) != self.stage or time.monotonic() - self.at > LINE_EVERY:
            self.stage, self.at = stage(summary), time.monotonic()
            detail = f"{summary.progress:.0%}"
            if summary.status == "running":
                detail = f"{summary.rows.processed:,} of {summary.rows.read:,} rows"
            elif summary.status == "queued":
                detail = " ".join(summary.notes[-1:]) or "queued"
            elif summary.kind == "export":
                detail = f"{summary.scanned:,} rows"
            say(f"{self.stage} (run {summary.run}): {detail}")


class Bars:
    """Nothing is drawn, and rich is not loaded, for a run that is over at once."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.bars: Progress | None = None
        self.tasks: dict[str, tuple[TaskID, float, int]] = {}

    def _open(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        return progress.Progress(
            progress.TextColumn("{task.description:<9}"),
            progress.BarColumn(bar_width=None),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[rows]}"),
            progress.TextColumn("{task.fields[speed]}"),
            progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            console=Console(stderr=True),
            expand=True,
            transient=True,
            redirect_stdout=False,  # An export may be writing there.
        )

    def __call__(self, summary: Summary) -> None:
        if not summary.active:
            return
        bars = self.bars = self.bars or self.stack.enter_context(self._open())
        name, now = stage(summary), time.monotonic()
        rows = summary.rows.processed if summary.status == "running" else summary.scanned
        if name not in self.tasks:
            read = f"{summary.rows.read:,} rows" * bool(summary.rows.read)
            for task, _, _ in self.tasks.values():
                bars.update(task, total=1, completed=1, rows=read)
            total = 1 if name in MEASURED else None
            self.tasks[name] = bars.add_task(name, total=total, rows="", speed=""), now, rows
        task, since, first = self.tasks[name]
        if name in MEASURED:
            speed = f"{(rows - first) / (now - since):,.0f} rows/s" if rows > first else ""
            bars.update(task, completed=summary.progress, rows=f"{rows:,} rows", speed=speed)


@contextmanager
def showing() -> Iterator[OnProgress]:
    """Neither progress nor the summary that follows can fail the command."""
    streams.ignore_errors("stderr")
    with ExitStack() as stack:
        # Only afterwards: an export that cannot write its rows there must fail.
        stack.callback(streams.ignore_errors, "stdout")
        yield Bars(stack) if sys.stderr.isatty() else Lines()
