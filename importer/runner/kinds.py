"""What the runner needs of each kind of run, and the table of kinds."""

from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Protocol

from importer.ledger import Ledger, Store, specs
from importer.ledger.chunks import Chunk
from importer.ledger.records import Changes, Rejects
from importer.ledger.runs import Run
from importer.ledger.specs import Spec
from importer.model import RowCounts, Status, Summary
from importer.runner.lease import Lease
from importer.runner.slicing import Pace

KINDS = {
    "import": "importer.load.kind:Load",
    "undo": "importer.undo.kind:Undo",
    "export": "importer.export.kind:ExportRun",
}
"""Each is imported when it is first needed, as the libraries behind it are slow to load."""


@dataclass
class Outcome:
    """What one slice of a chunk came to."""

    counts: RowCounts
    rejects: list[Rejects] = field(default_factory=list)
    changes: list[Changes] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)
    """The GROUP of each rejected row of a repeated key."""
    size: int = 0
    """Roughly the bytes that its rows took in memory."""


class ChunkWriter(Protocol):
    """A chunk that has been read. Its rows are written in slices, each in one transaction."""

    size: int

    def fit(self, start: int, stop: int) -> int:
        """An earlier stop, where the slice would be too large."""

    def write(self, ledger: Ledger, start: int, stop: int) -> Outcome: ...


class RunKind(Protocol):
    """One run, as one process sees it. A kind with no chunks needs only `plan`."""

    run: Run
    spec: Spec

    def __init__(self, run: Run, spec: Spec) -> None:
        self.run, self.spec = run, spec

    def check(self, ledger: Ledger) -> bool:
        """Before the run takes its turn. False if it has been halted, with nothing to do."""
        return True

    def plan(self, lease: Lease, ledger: Ledger) -> None:
        """Leave the run running, with its chunks in the ledger, or else end it."""

    def finish(self, lease: Lease, ledger: Ledger) -> None:
        """The writes that come after the chunks."""
        return

    def conclude(
        self, ledger: Ledger, status: Status, why: str | None
    ) -> tuple[Status, str | None]:
        """The run's last status and its reason, given the runner's. It may add to the notes."""
        return status, why

    def finalize(self, ledger: Ledger) -> None:
        """Once the run has ended, before its hooks."""
        return

    def for_hook(self, summary: Summary, store: Store, sql: bool) -> tuple[Summary, Store]:
        """What a hook is told, and the database in which its SQL runs."""
        return summary, store


class ChunkedKind(RunKind, Protocol):
    def open(self, ledger: Ledger) -> None:
        """Read the plan, once for all the chunks."""

    def read(self, ledger: Ledger, chunk: Chunk) -> ChunkWriter: ...

    def pace(self, chunk: Chunk) -> Pace: ...

    def keeps_work(self, counts: RowCounts) -> bool:
        """Whether some rows of a chunk that ends with these counts may get a second try."""
        return False

    def check_rejects(self, ledger: Ledger) -> None:
        """In the transaction of a slice that has rejected rows. It may halt the run."""
        return


def of(ledger: Ledger, run: Run) -> RunKind:
    kind: RunKind = resolve_name(KINDS[run.kind])(run, specs.spec(ledger, run.id))
    return kind
