"""Loading a corrected rejects file: which run wrote it, and the options that it inherits."""

import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any, BinaryIO, NamedTuple

import msgspec

from importer import storage
from importer.api import queries, sources
from importer.errors import ImporterError, InputError, UsageError
from importer.ledger import Store, specs
from importer.ledger.runs import Run
from importer.ledger.stores import Stores
from importer.settings.options import LoadOptions, Options
from importer.settings.reading import FileShape

INHERITED = {*LoadOptions.__struct_fields__, "chunk_rows", "rate_limit", "fail_fast"}
"""What was loaded, and at what pace."""
INHERITED -= {*FileShape.__struct_fields__, "max_rejected"}  # These fit only the whole file.
WORKBOOK_PARTS = 30


class Origin(NamedTuple):
    """The run that wrote a rejects file."""

    store: Store
    run: Run
    options: Options
    verified: bool
    """Its signature is valid, so the code that its options name may run."""


def _heads(stream: BinaryIO) -> Iterator[bytes]:
    """The start of a file's text, which a spreadsheet may have saved as a workbook."""
    head = stream.read(sources.HEAD_BYTES)
    stream.seek(0)
    # Whatever is wrong with the file, its run will say.
    with suppress(OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        if head.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(stream) as archive:
                for member in archive.infolist()[:WORKBOOK_PARTS]:
                    with archive.open(member) as part:
                        yield part.read(sources.HEAD_BYTES)
        elif head.startswith(b"\x1f\x8b"):
            yield gzip.GzipFile(fileobj=stream).read(sources.HEAD_BYTES)
        elif head.startswith(b"\x28\xb5\x2f\xfd"):
            import pyarrow

            yield pyarrow.CompressedInputStream(io.BytesIO(head), "zstd").read(1 << 16)
        elif not head.startswith(b"PAR1"):
            yield head.replace(b"\0", b"")  # So that UTF-16 reads as ASCII.


def _named_run(stream: BinaryIO) -> str | None:
    for head in _heads(stream):
        if b"_reason" in head:
            from importer.formats import rejects  # polars is slow to import.

            if (run_id := rejects.named_run(head)) is not None:
                return run_id
    return None


def named_runs(source: sources.Source, timeout: float) -> list[str]:
    """The run that each rejects file of a source names, or "". Empty for any other source."""
    if isinstance(source, sources.Stream):
        run_id = _named_run(io.BytesIO(source.head))
        return [] if run_id is None else [run_id]
    found = []
    if isinstance(source, str | os.PathLike):
        with suppress(InputError, UsageError):  # Its run will say so, and call the hooks.
            for file in storage.find(os.fspath(source), timeout):
                with storage.open_pinned(file) as stream:
                    if (run_id := _named_run(stream)) is None:
                        break
                found.append(run_id)
    return list(dict.fromkeys(found))


def _find(stores: Stores, run_id: str) -> Origin | None:
    for store, run in queries.matching(stores, run_id):
        with store.session() as ledger:
            with suppress(specs.UntrustedError):
                return Origin(store, run, specs.spec(ledger, run.id).options, True)
            return Origin(store, run, specs.unverified_spec(ledger, run.id).options, False)
    return None


def find_origin(stores: Stores, run_id: str) -> Origin | None:
    """With --database the rows go there, wherever their run is recorded."""
    found = _find(stores, run_id)
    if not found and stores.only:
        with closing(Stores(stores.config)) as others, suppress(ImporterError):
            found = _find(others, run_id)
    return found


def _rules(origin: Origin, flags: Mapping[str, Any]) -> dict[str, Any]:
    if origin.options.transform and not origin.verified and "transform" not in flags:
        raise UsageError(
            f"This rejects file needs the transform of run {origin.run.id}, which is code, and that"
            " run's signature cannot be verified here. Give the file to its pipeline with"
            " `importer run PIPELINE --source FILE`, or name the function with --transform."
        )
    stored = msgspec.to_builtins(origin.options)
    values = {name: value for name, value in stored.items() if name in INHERITED}
    # A few rows may not show the key that the whole file did.
    if origin.run.report.key and not (values.get("key") or flags.keys() & {"table", "scope"}):
        values["key"] = origin.run.report.key
    return values | {"table": origin.run.table_name}


def inherited(
    stores: Stores, run_ids: list[str], flags: Mapping[str, Any]
) -> tuple[Store, dict[str, Any]]:
    """The database and the options of the runs that a source's rejects files name."""
    found = []
    for run_id in filter(None, run_ids):
        if not (origin := find_origin(stores, run_id)):
            raise UsageError(
                f"This rejects file was written by run {run_id}, which is not in"
                f" {stores.get().name}, so its rules are unknown. Name its database with --db, or"
                " give the file to its pipeline with `importer run PIPELINE --source FILE`. To load"
                f" it by flags alone, delete run={run_id} from its last heading."
            )
        found.append((stores.get() if stores.only else origin.store, _rules(origin, flags)))
    if not all(run_ids) or any(other != found[0] for other in found):
        raise UsageError(
            "These rejects files come from runs with different rules. Load each alone."
        )
    return found[0]


def check_target(
    stores: Stores, run_ids: list[str], options: Options, flags: Mapping[str, Any]
) -> None:
    """A pipeline must not put rejected rows in another table or scope than they were meant for."""
    for origin in filter(None, (find_origin(stores, one) for one in run_ids if one)):
        theirs, ours = (
            ", ".join(sorted(f"{name.lower()}={value}" for name, value in one.scope.items()))
            for one in (origin.options, options)
        )
        targets = {"table": (origin.run.table_name, options.table), "scope": (theirs, ours)}
        for name, (meant, given) in targets.items():
            if meant != given and name not in flags:
                raise UsageError(
                    f"This rejects file comes from a run with {name} {meant or 'none'}, and the"
                    f" pipeline has {given or 'none'}. Give the file itself to `importer run`, or"
                    f" choose with --{name}."
                )
