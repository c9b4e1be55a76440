"""What a run is, and what it reports."""

from hashlib import sha256
from typing import Literal, Self

from msgspec import Struct, json
from msgspec.structs import astuple

Status = Literal[
    "queued",
    "planning",
    "running",
    "held",
    "succeeded",
    "partial",
    "failed",
    "cancelled",
    "overtaken",
    "undone",
    "planned",
]
ACTIVE: tuple[Status, ...] = ("queued", "planning", "running")


class RowCounts(Struct):
    """`read` is always the sum of the seven counts after it."""

    read: int = 0
    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    superseded: int = 0
    skipped: int = 0
    rejected: int = 0
    unloaded: int = 0
    deleted: int = 0
    kept: int = 0
    """Rows that were to be deleted, and that the database refused to delete."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(int.__add__, astuple(self), astuple(other)))

    @property
    def changed(self) -> int:
        return self.inserted + self.updated + self.deleted

    @property
    def processed(self) -> int:
        unwritten = self.unchanged + self.superseded + self.skipped + self.rejected
        return self.inserted + self.updated + unwritten


class ChunkCounts(Struct):
    total: int = 0
    done: int = 0
    failed: int = 0


class Reject(Struct):
    line: int
    column: str | None
    reason: str
    cells: list[str | None]


class RejectGroup(Struct):
    """The rows that were rejected for one reason in one column, and the first of them."""

    column: str | None
    reason: str
    count: int
    line: int
    example: str | None


class Change(Struct):
    """One change to one row."""

    action: Literal["insert", "update", "delete"]
    key: dict[str, str | None]
    old: dict[str, str | None]
    new: dict[str, str | None]
    line: int | None = None
    file: str | None = None
    run: str | None = None
    at: str | None = None


class Breach(Struct):
    """A guard's limit, and how far the run would pass it."""

    guard: str
    limit: str
    rows: int
    of: int
    examples: list[Change]


class Preview(Struct):
    """What a dry run or a held run would do."""

    rows: RowCounts
    columns: dict[str, int]
    """How many rows would change in each column."""
    samples: list[Change]
    breaches: list[Breach]


class Attempt(Struct):
    """One failed try at a job."""

    worker: str
    at: str
    error: str
    error_kind: str


class FailedJob(Struct):
    """A job that is out of attempts."""

    id: str
    run: str
    kind: str
    number: int
    table: str
    queue: str
    error: str
    attempts: list[Attempt]


class HookStatus(Struct):
    """A hook that has run, or is about to."""

    event: str
    hook: str
    state: str


class Summary(Struct):
    """A run as it stands. `--json` prints exactly these fields."""

    run: str
    status: Status
    table: str
    key: list[str]
    rows: RowCounts
    chunks: ChunkCounts
    notes: list[str]
    seconds: float
    kind: str
    mode: str
    source: str
    database: str
    pipeline: str | None
    created: str
    """When the run was asked for, in ISO 8601."""
    progress: float
    """The share of the present stage that is done, from 0 to 1."""
    scanned: int
    """The rows that the planner has read so far."""
    error: str | None
    rejects: list[RejectGroup]
    preview: Preview | None
    job: FailedJob | None = None
    """For a `failed` hook, the job that failed."""
    file: str | None = None
    """Where an export writes. Its rows count as `inserted`, once the file is whole."""
    link: str | None = None
    """For an export to S3, a link that expires. Only its caller and its hooks get one."""
    revision: str = ""
    """Changes with the status or the figures, though not while the run is under way.

    Given as `expect`, it binds a command to this summary.
    """

    def __post_init__(self) -> None:
        shown = None if self.active else (self.status, self.rows, self.preview)
        self.revision = sha256(json.encode((self.run, shown))).hexdigest()[:12]

    @property
    def active(self) -> bool:
        return self.status in ACTIVE

    @property
    def exit_code(self) -> int:
        if self.active or self.status in ("succeeded", "planned", "undone"):
            return 3 if (self.rows.rejected or self.rows.kept) and not self.active else 0
        return {"held": 4, "cancelled": 130}.get(self.status, 1)
