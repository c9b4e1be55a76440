"""What to load and how to run it, each option declared once: flag, pipeline key and keyword."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, defstruct, field
from msgspec.structs import fields

from importer.settings.columns import Rule
from importer.settings.hooks import Archive, Hook
from importer.settings.modes import APPENDING, UPDATING, ModeName
from importer.settings.reading import ReadOptions
from importer.settings.values import Limit, Rate, Section

Names = str | Sequence[str]
"""Column names: a list, or one text with commas between them."""


def names(value: Names) -> tuple[str, ...]:
    parts = value.split(",") if isinstance(value, str) else value
    return tuple(name.strip() for name in parts if name.strip())


class LoadOptions(ReadOptions, frozen=True, kw_only=True):
    """What to load. These decide the result, so in this order they make up a run's fingerprint."""

    table: Annotated[
        str | None, Meta(description="The table to load. Default: the file's name.", title="NAME")
    ] = None
    key: Annotated[
        Names, Meta(description="The columns that identify a row.", title="COL[,COL]")
    ] = ()
    mode: Annotated[
        ModeName,
        Meta(description="upsert (default); insert new keys; sync also deletes; append; replace."),
    ] = "upsert"
    scope: Annotated[
        dict[str, str | int],
        Meta(description="Fill this column, and touch no row outside it.", title="COL=VALUE"),
    ] = {}  # noqa: RUF012
    update: Annotated[
        Names, Meta(description="Existing rows change in these columns only.", title="COL[,COL]")
    ] = ()
    touch: Annotated[
        str | None, Meta(description="Stamp this column on new and changed rows.", title="COL")
    ] = None
    created: Annotated[
        str | None, Meta(description="Stamp this column on new rows.", title="COL")
    ] = None
    soft_delete: Annotated[
        str | None, Meta(description="Stamp this column instead of deleting.", title="COL")
    ] = None
    cascade: Annotated[bool, Meta(description="Let deletes reach into other tables.")] = False
    atomic: Annotated[bool, Meta(description="Apply the whole file in one transaction.")] = False
    max_deleted: Annotated[
        str | int,
        Meta(description="Hold a run that deletes more. Default: 20%.", title="N|P%"),
    ] = "20%"
    max_changed: Annotated[
        str | int | None, Meta(description="Hold a run that updates more.", title="N|P%")
    ] = None
    max_rejected: Annotated[
        str | int | None, Meta(description="Hold a run that rejects more.", title="N|P%")
    ] = None
    max_jump: Annotated[
        dict[str, str], Meta(description="Hold a run that moves a number more.", title="COL=P%")
    ] = {}  # noqa: RUF012
    record: Annotated[
        bool,
        Meta(
            description="Keep what undo and history need (default).", extra={"off": "--no-record"}
        ),
    ] = True
    pad_short_rows: Annotated[
        bool, Meta(description="Let a row with too few cells erase stored values.")
    ] = False
    columns: dict[str, Rule] = {}  # noqa: RUF012
    where: Annotated[
        str | None, Meta(description="Skip the rows that do not meet this.", title="CONDITION")
    ] = None
    delete_when: Annotated[
        str | None, Meta(description="A row that meets this deletes its key.", title="CONDITION")
    ] = None
    newer: Annotated[
        str | None, Meta(description="Skip a row that is older than the stored one.", title="COL")
    ] = None
    versions: Annotated[
        dict[str, str],
        Meta(
            description="Keep each row's history, with its period in these columns.",
            title="FROM,TO",
            extra={"keys": ("from", "to")},
        ),
    ] = {}  # noqa: RUF012
    ignore: Annotated[
        Names, Meta(description="Leave these columns out, with no note.", title="COL[,COL]")
    ] = ()
    transform: Annotated[
        str | None,
        Meta(description="A Python function that changes the cells first.", title="MODULE:FUNC"),
    ] = None
    transform_folder: str = "."
    """Where its module is looked for. It is the pipeline's folder, and no user gives it."""

    def __post_init__(self) -> None:
        if self.transform and not re.fullmatch(r"[\w.]+:[\w.]+", self.transform):
            raise ValueError(f"transform takes module:function, not {self.transform!r}")
        limits = [self.max_deleted, self.max_changed, self.max_rejected, *self.max_jump.values()]
        for limit in limits:
            if limit is not None:
                Limit(limit)
        if self.mode in APPENDING and (self.update or self.soft_delete):
            raise ValueError("update and soft_delete need a key, and append has none")
        if self.mode not in UPDATING and (self.update or self.soft_delete):
            raise ValueError(f"update and soft_delete have no effect in mode {self.mode}")
        if self.versions:
            self._check_versions()

    def _check_versions(self) -> None:
        columns = {name.casefold() for name in self.versions.values()}
        if set(self.versions) != {"from", "to"} or len(columns) != 2:
            raise ValueError("versions takes two columns, as {from: valid_from, to: valid_to}")
        if self.mode not in ("upsert", "sync"):
            raise ValueError(f"versions needs mode upsert or sync, not {self.mode}")
        if self.soft_delete or self.cascade:
            other = "soft_delete" if self.soft_delete else "cascade"
            raise ValueError(f"{other} has no effect with versions, which closes rows instead")


class RunOptions(Section, frozen=True, kw_only=True):
    """How to run anything, be it a load or an export."""

    queued: Annotated[
        bool | None,
        Meta(description="Use the queue (default once a broker is set).", extra={"off": "--local"}),
    ] = None
    detach: Annotated[bool, Meta(description="Queue the run, print its id and return.")] = False
    then: tuple[Hook, ...] = ()
    catch: tuple[Hook, ...] = ()
    finally_: tuple[Hook, ...] = field(default=(), name="finally")
    failed: tuple[Hook, ...] = ()


if TYPE_CHECKING:

    class _Both(LoadOptions, RunOptions, frozen=True, kw_only=True): ...

else:  # A Struct can inherit fields from only one base.
    _run_fields = [
        (f.name, f.type, field(default=f.default, name=f.encode_name)) for f in fields(RunOptions)
    ]
    _Both = defstruct("_Both", _run_fields, bases=(LoadOptions,), kw_only=True)


class Options(_Both, frozen=True, kw_only=True):
    """LoadOptions and RunOptions as one flat set, with the ways to run that only a load has."""

    chunk_rows: Annotated[
        int, Meta(ge=1, description="Rows in one transaction. Default: 100000.", title="N")
    ] = 100_000
    workers: Annotated[
        Annotated[int, Meta(ge=1, le=64)] | None,
        Meta(description="Threads that load a local run.", title="N"),
    ] = None
    rate_limit: Annotated[
        str | None, Meta(description="Rows written, over all workers.", title="N/s")
    ] = None
    fail_fast: Annotated[
        bool,
        Meta(description="Stop at the first failed chunk.", extra={"off": "--allow-failures"}),
    ] = False
    dry_run: Annotated[bool, Meta(description="Show what would change; change nothing.")] = False
    rejects: Annotated[
        str | None, Meta(description="Write rejected rows to this CSV file.", title="FILE")
    ] = None
    missing_source: Literal["fail", "skip"] = "fail"
    cleanup: Literal["keep", "delete"] | Archive = "keep"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rate_limit is not None and not Rate(self.rate_limit).amount:
            raise ValueError("rate_limit must be above zero")

    @property
    def hooks(self) -> dict[str, tuple[Hook, ...]]:
        """By event."""
        return {
            "failed": self.failed,
            "then": self.then,
            "catch": self.catch,
            "finally": self.finally_,
        }
