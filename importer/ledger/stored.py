"""The JSON in the ledger. These names and defaults are the format, so they never change.

Each `StoredX` has the fields of the working type `X`, which explains them. After a rename there,
write `new_name: T = field(name="old_name")` here. A new field needs a default. Settings and the
parts of a summary are stored as they are, as users know them by their keys.
"""

from typing import TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from importer.model import Preview, RejectGroup
from importer.settings.columns import Lookup
from importer.settings.config import Retries, Timeouts
from importer.settings.export import Export
from importer.settings.hooks import Hook
from importer.settings.options import Options
from importer.settings.values import dump, load

T = TypeVar("T")
VERSION = 2
"""Raise it for a field that older code must not ignore. That code then refuses the run."""


def convert(value: object, to: type[T]) -> T:
    """A working value as a stored one, or the other way."""
    return msgspec.convert(value, to, from_attributes=True)


def encode(value: object, stored: type[Struct]) -> str:
    found = convert(value, stored)
    return dump(replace(found, version=VERSION) if isinstance(found, Versioned) else found)


def decode(text: str, stored: type[Struct], working: type[T]) -> T:
    return convert(load(text, stored), working)


class _Stored(Struct, frozen=True, omit_defaults=True):
    pass


class Versioned(_Stored, frozen=True):
    """A spec or a plan. Their version also stands for the run's chunks and hook jobs."""

    version: int = 1


class StoredPinned(_Stored, frozen=True):
    uri: str
    size: int
    version: str
    modified: float = 0
    timeout: float = 30.0


class StoredSpec(Versioned, frozen=True, kw_only=True):
    options: Options
    files: tuple[StoredPinned, ...] = ()
    spool: str
    timeouts: Timeouts
    retries: Retries
    undoes: str | None = None
    export: Export | None = None


class StoredColumnType(_Stored, frozen=True):
    kind: str
    bits: int = 64
    unsigned: bool = False
    whole_digits: int | None = None
    scale: int | None = None
    significant: int | None = None
    length: int | None = None
    size: int | None = None
    choices: tuple[str, ...] | None = None
    keeps_spelling: bool = field(default=False, name="respelt")


class StoredTableColumn(_Stored, frozen=True):
    name: str
    type: StoredColumnType
    declared: str = ""
    nullable: bool = True
    has_default: bool = False
    constant: str | None = None
    generated: bool = False
    computed: bool = False
    parsed: bool = False
    inexact_collation: bool = field(default=False, name="loose")
    auto_updated: bool = field(default=False, name="restamped")
    sequence: str | None = None


class StoredReference(_Stored, frozen=True):
    table: str
    columns: tuple[str, ...]
    targets: tuple[str, ...]
    on_delete_cascade: bool = field(default=False, name="deletes")


class StoredTable(_Stored, frozen=True):
    name: str
    sql: str
    columns: tuple[StoredTableColumn, ...]
    unique: tuple[tuple[str, ...], ...] = ()
    exclusive: tuple[str, ...] = ()
    self_references: tuple[str, ...] = ()
    self_foreign_keys: tuple[StoredReference, ...] = field(default=(), name="tree")
    triggers: tuple[str, ...] = ()
    set_by_insert_trigger: tuple[str, ...] = field(default=(), name="rewritten")
    set_by_update_trigger: tuple[str, ...] = field(default=(), name="reassigned")
    referrers: tuple[StoredReference, ...] = ()
    cascades: tuple[StoredReference, ...] = ()
    hidden_references: str | None = field(default=None, name="unseen")
    set_null_on_update: tuple[str, ...] = field(default=(), name="fragile")
    update_cascades: tuple[StoredReference, ...] = field(default=(), name="followers")
    maybe_set_null_on_update: tuple[str, ...] = field(default=(), name="maybe_fragile")
    parents: tuple[StoredReference, ...] = ()
    checks: tuple[str, ...] = ()
    unsupported_reason: str | None = field(default=None, name="unfit")
    has_row_address: bool = field(default=False, name="addressed")
    estimate: int = 0


class StoredForm(_Stored, frozen=True):
    mark: str = "."
    currency: str = ""
    known_numeric: bool = field(default=False, name="loose")
    order: str | None = None
    date_format: str | None = None
    zone: str | None = None
    nulls: tuple[str, ...] = ()
    source: StoredColumnType | None = None
    respelt: bool = False


class StoredColumn(_Stored, frozen=True):
    name: str
    header: str
    position: int
    type: StoredColumnType
    new: bool = False
    widened: bool = False
    form: StoredForm = StoredForm()
    content: str = "words"
    doubt: str = ""


class StoredDialect(_Stored, frozen=True):
    delimiter: str = ","
    quote: str = '"'
    escape: str = ""


class StoredField(_Stored, frozen=True):
    header: str
    type: StoredColumnType | None = None
    numeric: bool = False
    hint: str = ""
    later_hints: tuple[tuple[int, str], ...] = ()


class StoredPart(_Stored, frozen=True):
    name: str
    file: StoredPinned
    format: str
    width: int
    order: tuple[int, ...]
    dialect: StoredDialect = StoredDialect()
    start: int = 0
    first_line: int = 1
    constants: tuple[str | None, ...] = ()
    rows: int = 0
    trailing: int = 0
    quotes_trusted: bool = False


class StoredLayout(_Stored, frozen=True):
    fields: tuple[StoredField, ...]
    parts: tuple[StoredPart, ...]
    files: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    is_rejects_file: bool = field(default=False, name="mended")
    pad_short_rows: bool = False


class StoredDerived(_Stored, frozen=True):
    name: str
    type: StoredColumnType
    expr: str | None = None
    lookup: Lookup | None = None
    other: StoredTable | None = None
    alias: str | None = None
    timestamps: tuple[str, ...] = ()


class StoredRewrite(_Stored, frozen=True):
    name: str
    position: int
    extract: str | None = None
    map: dict[str, str] | None = None
    nulls: tuple[str, ...] = ()


class StoredPeriod(_Stored, frozen=True):
    start: str
    end: str
    moment: str = ""


class StoredPlan(Versioned, frozen=True, kw_only=True):
    layout: StoredLayout | None
    columns: tuple[StoredColumn, ...]
    rewrites: tuple[StoredRewrite, ...] = ()
    derived: tuple[StoredDerived, ...] = ()
    checks: dict[str, str] = {}
    unloaded: tuple[str, ...] = ()
    table: StoredTable
    key: tuple[str, ...]
    scope: dict[str, str]
    compared: tuple[str, ...]
    touch: str | None = None
    created: tuple[str, ...] = ()
    soft_delete: str | None = None
    period: StoredPeriod | None = None
    salt: str = ""
    blob_size: int | None = None
    oversized: bool = False
    deletes: bool = False
    atomic: bool = False
    cascade: bool = False
    ordered: bool = False
    where: str | None = None
    delete_when: str | None = None
    newer: str | None = None
    keep: tuple[str, ...] = ()
    defaults: dict[str, str] = {}
    pending: bool = False


class StoredSpan(_Stored, frozen=True):
    part: int
    first_row: int
    rows: int
    first_line: int
    start: int
    stop: int
    checksum: int
    plain: bool = False
    footer_rows: int = field(default=0, name="closing")
    odd: tuple[tuple[int, int, int], ...] = ()
    counts: tuple[int, ...] = ()
    comments: tuple[int, ...] = ()
    second_table_rows: int = field(default=0, name="foreign")


class StoredCoordinates(_Stored, frozen=True):
    spans: tuple[StoredSpan, ...]
    clean: tuple[str, ...] = ()
    errors_digest: int = field(default=0, name="faults")
    transform_digest: int = 0


class StoredSeen(_Stored, frozen=True):
    file: StoredPinned
    content: str
    run: str


class StoredCacheManifest(_Stored, frozen=True):
    salt: str
    since: float
    meaning: str = ""
    seals: list[tuple[int, int]] = []
    horizon: int = 0


# These are nothing but records, so they have no working type.


class Report(Struct):
    """What a run has found out, for its summary."""

    key: list[str] = []
    read: int = 0
    notes: list[str] = []
    rejects: list[RejectGroup] = []
    preview: Preview | None = None
    approved: dict[str, int] = {}
    """For each guard, the breach that someone has accepted."""
    breach_rows: dict[str, list[int]] = {}
    """For each guard that last held the run, a sample of its rows' hashes."""


class ByteRange(Struct):
    """Bytes of a file or, if it is compressed or not CSV, of the copy that is read."""

    start: int
    stop: int
    checksum: int


class Position(Struct, omit_defaults=True):
    """What one pipeline, or the runs by hand, have appended of one file."""

    pipeline: str | None
    size: int
    run: str | None
    """The run whose chunks are not among the `ranges` yet."""
    part: int
    sample: str = ""
    """Where a copy is read, a digest of both ends of the file itself."""
    grown: bool = False
    ranges: list[ByteRange] = []
    gaps: bool = False
    """A run stopped with rows missing between the ranges."""
    last_row: tuple[str, int, int] | None = None
    """The run, chunk and row of the last record, while that may have been cut short."""


class HookJob(Struct):
    """With no `hook`, the cleanup."""

    ending: float
    """A run that is resumed ends again, and gets its hooks again."""
    event: str
    hook: Hook | None = None
    job: int | None = None
    """For the event `failed`, the number of the job that failed."""

    def __str__(self) -> str:
        return f"The {self.event} hook ({self.hook})" if self.hook else "The cleanup"


class SlotMark(Struct):
    """No slot up to this time is pending."""

    schedule: str
    until: float
