"""An export, as the runner sees it."""

import gzip
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import BinaryIO, cast

import polars as pl

from importer import signals, storage
from importer.destinations import Connection, snapshot_of
from importer.destinations.snapshot import Columns, Snapshot, strip_semicolon
from importer.errors import DisplacedError, ImporterError, TransientError, UsageError
from importer.export import endpoints
from importer.formats.registry import FORMATS
from importer.formats.writing import RowSource
from importer.ledger import Ledger, Store, owners, runs, transitions
from importer.ledger.runs import Run
from importer.ledger.stored import Report
from importer.model import Summary
from importer.runner.kinds import RunKind
from importer.runner.lease import HaltedError, Lease
from importer.schema import ColumnType
from importer.settings.export import STDOUT, Export

POLL = 0.1


class ExportRun(RunKind):
    """It has no chunks: the plan job streams one snapshot into the file."""

    def plan(self, lease: Lease, ledger: Ledger) -> None:
        run, export = self.run, self.spec.export
        assert export
        stream = endpoints.is_stream(export)
        if export.to == STDOUT and (run.started_at or run.queued):
            raise UsageError("An export to standard output cannot be resumed. Run it again.")
        try:
            report = _write(lease, ledger, export)
        except TransientError as error:
            if stream:  # A second attempt would repeat the rows that are out already.
                raise ImporterError(str(error)) from error
            raise
        with ledger.transaction():
            owners.release(ledger, run)
            _still_held(lease, runs.get(ledger, run.id, lock=True))
            transitions.end(ledger, run.id, "succeeded", report=report, planned=1, error=None)

    def for_hook(self, summary: Summary, store: Store, sql: bool) -> tuple[Summary, Store]:
        export = self.spec.export
        assert export
        summary = endpoints.with_link(summary, export, store.config.timeouts.io.amount)
        return summary, endpoints.source(store, export) if sql else store


def _still_held(lease: Lease, run: Run) -> None:
    if run.holder != lease.holder:
        raise DisplacedError(f"Another process has taken run {run.id} over.")


def _write(lease: Lease, ledger: Ledger, export: Export) -> Report:
    source = endpoints.source(lease.store, export)
    endpoints.check_place(export, source, lease.store)
    with closing(source.connect()) as db, _interruptible(lease, db):
        snapshot = snapshot_of(db)
        held = (
            snapshot.of_query(strip_semicolon(ledger.signer.decrypt(export.query)))
            if export.query
            else snapshot.of_table(export.table or "")
        )
        with held as columns, _creating(export, lease.store.config.timeouts.io.amount) as stream:
            with closing(_SnapshotRows(lease, snapshot, columns)) as rows:
                notes = FORMATS[export.chosen_format()].writer().write(rows, stream, export) or []
            # The heartbeat may be behind, and this is the last moment at which no file appears.
            current = runs.get(ledger, lease.run_id)
            _still_held(lease, current)
            if current.halt:
                raise HaltedError
    return Report(read=rows.count, notes=[*snapshot.notes, *notes])


class _SnapshotRows(RowSource):
    def __init__(self, lease: Lease, snapshot: Snapshot, columns: Columns) -> None:
        if not columns:
            raise UsageError("There are no columns to export.")
        self.lease, self.snapshot, self.count = lease, snapshot, 0
        self.strictly_typed = snapshot.strictly_typed
        self.types: dict[str, ColumnType] = {}
        for name, type in columns:
            free, number = name, 1
            while free in self.types:
                free = f"{name}_{(number := number + 1)}"
            self.types[free] = type
        self._cursor = ExitStack()

    def frames(self) -> Iterator[pl.DataFrame]:
        self.close()
        self.count = 0
        for frame, share in self._cursor.enter_context(closing(self.snapshot.pages())):
            signals.emit("export.writing")
            self.lease.check()
            self.count += frame.height
            self.lease.progress = share, self.count
            if frame.height:
                yield frame

    def close(self) -> None:
        self._cursor.close()


@contextmanager
def _creating(export: Export, timeout: float) -> Iterator[BinaryIO]:
    if export.to == STDOUT:
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.flush()
        return
    with storage.creating(export.to, timeout) as stream:
        if export.gzipped:
            with gzip.GzipFile("", "wb", 3, stream) as packed:
                yield cast(BinaryIO, packed)
        else:
            yield stream


@contextmanager
def _interruptible(lease: Lease, db: Connection) -> Iterator[None]:
    """Lets a cancel stop a query that has not given a row yet."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(POLL):
            if lease.stop.is_set():
                db.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    except ImporterError:
        lease.check()
        raise
    finally:
        over.set()
        watcher.join()
