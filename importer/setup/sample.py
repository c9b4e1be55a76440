"""What a first run would make of a file: the planner's own scan, against an empty database."""

from contextlib import closing
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from importer import formats, storage
from importer.columns import Column
from importer.columns.types import parse_type
from importer.errors import UsageError
from importer.ledger import Store
from importer.ledger.runs import Run
from importer.ledger.stored import Report
from importer.load.plan.scan import Scanner
from importer.runner.lease import Lease
from importer.schema import ColumnType
from importer.settings.config import SQLITE, Config
from importer.settings.options import Options

NAMING = ("text", "integer", "uuid")
"""The kinds of column that are taken for a key without being told."""


@dataclass
class Sample:
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    unique: bool
    """Each row has a key of its own."""
    rows: int
    notes: list[str]


def _scan(store: Store, layout: formats.Layout, options: Options) -> Sample:
    run = Run(id="", target="", table_name="sample", mode="", source="", report=Report())
    lease = Lease(store, "", "")
    with store.session() as ledger, closing(Scanner(lease, ledger, options, layout, run)) as scan:
        found, file = scan.first(), scan.file
        unique = bool(found.plan.key) and not (file.keyless or file.has_repeats())
        return Sample(found.plan.columns, found.plan.key, unique, found.read, found.notes)


def _without_usual_key(store: Store, layout: formats.Layout, options: Options, why: str) -> Sample:
    """Only the first column is tried, as any other is too likely to be unique by chance."""
    keyless = _scan(store, layout, replace(options, mode="append"))
    first = keyless.columns[0]
    if keyless.rows and first.type.kind in NAMING:
        keyed = _scan(store, layout, replace(options, key=[first.name]))
        if keyed.unique:
            keyed.notes.append(
                f"The key {first.name} is a guess: it comes first, and is unique in this file."
                " Check that it always will be."
            )
            return keyed
    keyless.notes += [why, "With no key, the pipeline appends: each run adds every row again."]
    return keyless


def scan_sample(source: str, options: Options, timeout: float) -> Sample:
    files = storage.find(source, timeout)
    with (
        TemporaryDirectory(prefix="importer-") as scratch,
        Store(Config(), f"{SQLITE}{scratch}/none.db", create=False) as store,
    ):
        layout = formats.prepare(files, options, storage.Spool(scratch, timeout))
        try:
            sample = _scan(store, layout, options)
        except UsageError as error:
            if options.key:
                raise
            return _without_usual_key(store, layout, options, str(error))
    if options.key and not sample.unique:
        sample.notes.append("In this file the key repeats or is missing. A key's last row wins.")
    return sample


def spelling(type: ColumnType) -> str | None:
    """The type as `--type` takes it. None for one that only a file's own schema can give."""
    text: str = type.kind
    if type.length:
        text += f"({type.length})"
    elif type.whole_digits is not None and type.scale is not None:
        text += f"({type.whole_digits + type.scale},{type.scale})"
    known = type.kind != "other" and parse_type(text) == replace(type, significant=None)
    return text if known else None
