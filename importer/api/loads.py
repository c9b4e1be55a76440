"""Submitting a load: pinning its files, and the fingerprint that tells a repeat of it."""

import hashlib
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import to_builtins
from msgspec.structs import asdict, replace

from importer.api import sources
from importer.api.submit import OnRecord, RunHandle, new_id, spool_folder, submit, use_queue
from importer.errors import ImporterError, InputError, SourceMissingError, UsageError
from importer.ledger import Ledger, Store, runs
from importer.ledger.runs import Run
from importer.ledger.stored import Report
from importer.settings.config import anchored
from importer.settings.modes import APPENDING
from importer.settings.options import LoadOptions, Options
from importer.settings.values import dump
from importer.storage import Pinned, Spool, is_remote, writers

if TYPE_CHECKING:
    from importer.api.client import Client

WRITER_POLL = 0.2


def fingerprint(identity: list[str], options: Options) -> str:
    """Equal for two loads of one table that have the same result.

    Ledgers hold these, so it must stay what 0.1.0 computed, down to the order of the options.
    """
    what = {name: getattr(options, name) for name in LoadOptions.__struct_fields__}
    del what["table"]
    if options.mode in APPENDING:  # A wider limit resumes the run that the old one stopped.
        what = {name: value for name, value in what.items() if not name.startswith("max_")}
    if options.quote == '"':  # The default in 0.1.0.
        del what["quote"]
    what["columns"] = to_builtins(options.columns)
    for rule in what["columns"].values():  # 0.1.0 wrote this default out.
        rule.get("lookup", {}).setdefault("take", "id")
    defaults = asdict(Options())
    same = [identity, {name: value for name, value in what.items() if value != defaults[name]}]
    return hashlib.sha256(dump(same).encode()).hexdigest()


def _old_fingerprint(ledger: Ledger, files: list[Pinned], options: Options) -> str | None:
    """0.1.0 knew an object by its ETag. An append that it left must resume, and not start over."""
    old = fingerprint([f"{file.size} {file.version}" for file in files], options)
    return old if runs.recent(ledger, 1, fingerprint=old) else None


def _wait_for_writers(files: list[Pinned], seconds: float) -> bool:
    """Whether it had to wait. A caller that keeps its own file open is waiting for this run."""
    deadline, waited = time.monotonic() + seconds, False
    while writing := writers.find(file.uri for file in files):
        import psutil

        callers = {parent.pid for parent in psutil.Process().parents()} - {writers.HIDDEN}
        busy = [(uri, pid) for uri, pids in writing.items() for pid in pids - callers]
        if not busy:
            break
        uri, pid = busy[0]
        writer = "another process" if pid == writers.HIDDEN else f"process {pid}"
        problem = f"{uri} is still being written, by {writer}."
        if time.monotonic() > deadline:
            raise InputError(f"{problem} Run it again once the file is closed, or load a copy.")
        if not waited:
            logging.getLogger("importer").warning("Waiting. %s", problem)
        waited = True
        time.sleep(WRITER_POLL)
    return waited


def _pinned(
    source: sources.Source, options: Options, spool: Spool, pipeline: str | None
) -> tuple[list[Pinned], ImporterError | None]:
    """The files, or why they were refused. Where hooks may be waiting, a run is recorded anyway."""
    watched = pipeline or options.catch or options.finally_
    try:
        files = sources.pin(source, spool)
        if _wait_for_writers(files, spool.timeout):
            files = sources.pin(source, spool)
        return files, None
    except SourceMissingError:
        if watched or options.missing_source == "skip":
            return [], None
        raise
    except (InputError, UsageError) as refusal:
        if watched:
            return [], refusal
        raise


def submit_load(
    client: "Client",
    store: Store,
    source: sources.Source,
    options: Options,
    pipeline: str | None = None,
    only: Pinned | None = None,
    on_record: OnRecord | None = None,
) -> RunHandle:
    """`only` is one file of the source."""
    options = replace(options, queued=use_queue(client, options))
    table = options.table or sources.table_name(source, pipeline)
    if table.endswith("."):
        raise UsageError(f"The table's name {table!r} ends in a dot.")
    if table.rpartition(".")[2].lower().startswith("_importer"):
        raise UsageError("Tables named _importer… are the ledger's own. Choose another --table.")
    folder = spool_folder(store.config, run_id := new_id())
    spool, handle = Spool(folder, store.config.timeouts.io.amount), None
    try:
        files, error = ([only], None) if only else _pinned(source, options, spool, pipeline)
        if options.rejects:
            options = replace(options, rejects=(rejects := anchored(options.rejects, Path())))
            if sources.among(rejects, files):
                raise UsageError("--rejects names the source itself, which it would overwrite.")
            store.refuse_overwrite(rejects)
        # An append must know its file again even when that has been copied or fetched anew.
        spooled = any(file.uri.startswith(folder) for file in files)
        by_content = options.mode in APPENDING or spooled
        same = fingerprint(sources.identity(files, by_content), options)
        store.allow_creation()
        with store.session() as ledger:
            target = ledger.catalog.resolve(table)
            if by_content and files and not spooled and is_remote(files[0].uri):
                same = _old_fingerprint(ledger, files, options) or same
        request = Run(
            id=run_id,
            target=target,
            table_name=table,
            scope=dump({name: str(value) for name, value in options.scope.items()}),
            mode=options.mode,
            source=only.uri if only else sources.shown(source),
            pipeline=pipeline,
            fingerprint=same,
            report=Report(),
        )
        handle = submit(store, request, options, on_record, error, files=tuple(files))
    finally:
        if not handle or handle.joined:
            spool.remove()
    return handle
