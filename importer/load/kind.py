"""A load, as the runner sees it."""

import socket
from functools import partial

from importer import signals, storage
from importer.errors import ImporterError, InputError, SourceMissingError, describe
from importer.ledger import Ledger, chunks, owners, runs, specs, transitions
from importer.ledger.chunks import Chunk
from importer.load.context import RunContext
from importer.load.plan.planner import plan_import
from importer.load.write import atomic, creating, rejects, retry
from importer.load.write.chunk import LoadChunk
from importer.load.write.delete import DeleteChunk
from importer.model import RowCounts, Status
from importer.runner.chunk import apply
from importer.runner.kinds import ChunkedKind, ChunkWriter
from importer.runner.lease import HaltedError, Lease
from importer.runner.locks import retry_while_locked
from importer.runner.slicing import Pace
from importer.settings.values import Limit

NOT_DELETED = "Nothing was deleted: a chunk failed."


class Load(ChunkedKind):
    context: RunContext

    def check(self, ledger: Ledger) -> bool:
        run, spec = self.run, self.spec
        try:
            if not spec.files:
                if not (run.fingerprint or spec.options.dry_run):  # A missing source leaves one.
                    raise InputError(
                        f"Run {run.id} was refused {run.source}, so it has no file to resume with."
                        " Start a new run."
                    )
                raise SourceMissingError(
                    f"There is no file {run.source}. Once it is there, start a new run."
                )
            storage.check(*spec.files)
        except SourceMissingError as error:
            if spec.options.missing_source == "skip" and not run.planned:
                transitions.halt(ledger, run.id, "succeeded", error)
                return False
            if run.queued and spec.files:
                raise SourceMissingError(
                    f"{error} The worker on {socket.gethostname()} cannot see it: put it on a disk"
                    " that the workers share or on S3, or use --local."
                ) from None
            raise
        return True

    def plan(self, lease: Lease, ledger: Ledger) -> None:
        plan_import(lease, ledger, self.run, self.spec)

    def open(self, ledger: Ledger) -> None:
        self.context = RunContext.load(ledger, self.run, self.spec)

    def read(self, ledger: Ledger, chunk: Chunk) -> ChunkWriter:
        def locate(number: int) -> str:
            other = chunks.get(ledger, self.run.id, number)
            assert other
            return other.coordinates

        if chunk.kind == "delete":
            return DeleteChunk(self.context, chunk, self.context.rows(ledger))
        return LoadChunk(self.context, chunk, self.context.rows(ledger), locate)

    def pace(self, chunk: Chunk) -> Pace:
        return self.context.pace(chunk.kind)

    def keeps_work(self, counts: RowCounts) -> bool:
        return self.context.plan.retries_refused and bool(counts.rejected or counts.kept)

    def check_rejects(self, ledger: Ledger) -> None:
        if not self.context.plan.atomic and (breach := self._too_many_rejects(ledger, final=False)):
            transitions.halt(ledger, self.run.id, "failed", breach)

    def _too_many_rejects(self, ledger: Ledger, final: bool = True) -> InputError | None:
        """Until it is `final`, each row that will be deleted may make room for a rejected one."""
        limit, run = self.spec.options.max_rejected, self.run
        if limit is None:
            return None
        rejected = chunks.counts(ledger, run.id).rejected
        allowed = Limit(limit).of(run.report.read)
        if self.context.plan.retries_refused and not final:
            allowed += chunks.keys_to_delete(ledger, run.id)
        if rejected <= allowed + run.report.approved.get("max_rejected", 0):
            return None
        return InputError(f"{rejected:,} rows are rejected so far, and max_rejected is {limit}.")

    def finish(self, lease: Lease, ledger: Ledger) -> None:
        self.open(ledger)
        if self.context.plan.atomic:
            retry_while_locked(ledger, self.run, partial(self._all_at_once, lease, ledger))
        elif not chunks.pending(ledger, self.run.id):
            self._delete(lease, ledger)

    def _apply(self, lease: Lease, ledger: Ledger, numbers: list[int]) -> None:
        for count, number in enumerate(numbers):
            lease.check()
            apply(ledger, self, number)
            lease.progress = count / len(numbers), 0

    def _delete(self, lease: Lease, ledger: Ledger) -> None:
        """Nothing goes unless every other chunk has succeeded, and some row was good."""
        run, context = self.run, self.context
        if numbers := chunks.pending(ledger, run.id, deletes=True):
            rows, parts = chunks.totals(ledger, [run.id])[run.id]
            if parts.failed or rows.rejected == run.report.read:
                return
            if line := retry.clash_with_own_key(ledger, context):
                why = f"a trigger turns the key on line {line} into one that exists"
                transitions.add_notes(ledger, run.id, f"Nothing was deleted: {why}.")
                return
            if context.plan.retries_refused:
                retry.mark_final(ledger, context)
        self._apply(lease, ledger, numbers)
        if context.plan.retries_refused and not chunks.pending(ledger, run.id, deletes=True):
            signals.emit("finish.retrying")
            retry.run(ledger, context)
            if breach := self._too_many_rejects(ledger):
                raise breach

    def _all_at_once(self, lease: Lease, ledger: Ledger) -> None:
        """The plan is the staging: the chunks are read again, and commit as one."""
        run, loads = self.run, chunks.pending(ledger, self.run.id)
        if not (numbers := loads + chunks.pending(ledger, run.id, deletes=True)):
            return
        with (
            owners.writing(ledger, run, long=True, low_priority=True),
            atomic.replacing(ledger, self.context, numbers[0]),
        ):
            self._apply(lease, ledger, loads)
            self._delete(lease, ledger)
            if breach := self._too_many_rejects(ledger):
                raise breach
            if runs.get(ledger, run.id).halt:
                raise HaltedError

    def conclude(
        self, ledger: Ledger, status: Status, why: str | None
    ) -> tuple[Status, str | None]:
        run, report = self.run, self.run.report
        report.notes = [note for note in report.notes if note != NOT_DELETED]
        report.notes = [note for note in report.notes if not note.startswith(creating.CREATED)]
        report.notes += creating.created_notes(ledger, run.id)
        if run.halt == "succeeded":  # Its source is missing, and its options say to skip that.
            report.notes.append(f"Skipped: {why}")
            return status, None
        if status == "partial" and chunks.pending(ledger, run.id, deletes=True):
            report.notes.append(NOT_DELETED)
        if status == "succeeded" and run.halt and retry.is_due(ledger, run.id):
            return run.halt, run.error
        if status == "succeeded" and 0 < report.read == chunks.counts(ledger, run.id).rejected:
            return "failed", "Every row was rejected."
        return status, why

    def finalize(self, ledger: Ledger) -> None:
        run, path = self.run, self.spec.options.rejects
        if not (path and specs.has_plan(ledger, run.id)):
            return
        try:
            with storage.creating(path, ledger.db.timeout) as stream:
                rejects.write(ledger, run.id, stream)
        except (OSError, ImporterError) as error:
            note = f"The rejects file was not written: {describe(error)}"
            transitions.add_notes(
                ledger, run.id, f"{note} `importer rejects {run.id} FILE` writes it."
            )
