"""The planner's pass over the source, and what it finds."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import replace

from importer import formats, signals
from importer.columns import Column
from importer.destinations.capacity import WIDE
from importer.destinations.writer import sequence_number
from importer.errors import DatabaseError, InputError
from importer.formats.chunks import is_oversized
from importer.ledger import Ledger
from importer.ledger.runs import Run
from importer.load.diff.cache import HashCache
from importer.load.diff.diff import Diff, compare
from importer.load.diff.source import SourceHashes
from importer.load.diff.target import TargetHashes
from importer.load.modes import MODES
from importer.load.plan import keys, mapping
from importer.load.plan.inferring import Inferring
from importer.load.plan.lookups import with_lookups
from importer.load.plan.row_rules import with_row_rules
from importer.load.spec import Coordinates, Plan
from importer.load.transform import rekeying
from importer.load.transform.cast import Typed, digest, typed
from importer.load.transform.function import Transform, Transformed
from importer.load.transform.placeholders import has_placeholders, hidden
from importer.load.transform.rules import Rules
from importer.prefetch import prefetch
from importer.runner.lease import Lease
from importer.schema import Table
from importer.settings.options import Options, names

LOOKUP_SHARE = 10
"""A file this many times smaller than its table looks its keys up, and never reads the table."""


@dataclass
class ScanResult:
    plan: Plan
    chunks: list[Coordinates] = field(default_factory=list)
    invalid: list[int] = field(default_factory=list)
    """How many of each chunk's rows are bad in themselves."""
    skipped: int = 0
    """How many rows `where` leaves out."""
    unreadable: int | None = None
    """The line of the first record whose key cannot be read."""
    oversized: bool = False
    """Some record is larger than a chunk should be."""
    pending: bool = False
    """Some row has a placeholder."""
    diff: Diff = field(default_factory=Diff)
    notes: list[str] = field(default_factory=list)
    ids: list[pl.DataFrame] = field(default_factory=list)
    """Each chunk's least and greatest values in the columns that a sequence fills."""

    @property
    def read(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)


class Scanner:
    """Reads the source once in the usual case, and again only where later rows change its mind."""

    found: ScanResult
    rules: Rules

    def __init__(
        self, lease: Lease, ledger: Ledger, options: Options, layout: formats.Layout, run: Run
    ) -> None:
        self.lease, self.db, self.options, self.layout = lease, ledger.db, options, layout
        self.run_id = run.id
        self.transform = Transform(options, layout) if options.transform else None
        self.name = name = run.table_name
        self.table = mapping.describe(ledger.db, name, options)
        self.before = self.table or Table(name, ledger.catalog.resolve(name), ())
        self.hash_cache = HashCache(ledger, run, keeps=not options.dry_run)
        self.stack = ExitStack()
        self.file = SourceHashes(compare=False)
        self.stored: TargetHashes | None = None
        self.mode = MODES[options.mode]
        self.deletes = self.mode.deletes and not layout.is_rejects_file

    def _draft(self, columns: Sequence[Column], key: Sequence[str]) -> Plan:
        plan = mapping.draft(self.db, self.before, self.layout, columns, self.rules, key)
        return replace(
            with_lookups(with_row_rules(self.db, plan, self.options)),
            salt=self.hash_cache.manifest.salt,
        )

    def _read(self, chunk: Coordinates) -> formats.Batch:
        """A chunk that the first pass has seen."""
        batch = formats.read(self.layout, chunk.spans)
        if self.transform:
            batch = self.transform.apply(batch)
            self.transform.verify(batch, chunk.transform_digest, self.run_id)
        return batch

    def _first_pass(self) -> Iterator[tuple[Coordinates, formats.Batch]]:
        scanned = formats.scan(self.layout, self.options.chunk_rows)
        for spans, batch in prefetch(scanned, lambda chunk: is_oversized(chunk[1])):
            self.lease.check()
            if self.transform:
                made = self.transform.apply(batch, check=True)
                yield Coordinates(spans, transform_digest=made.digest), made
            else:
                yield Coordinates(spans), batch

    def _start(self, plan: Plan, expected: float) -> None:
        """Begin a pass under this plan."""
        self.close()
        self.found = ScanResult(plan)
        self.rows = plan.rows(self.db, self.before)
        comparing = bool(
            self.table and plan.key and {*plan.key, *plan.scope} <= set(self.before.names)
        )
        self.file = SourceHashes(comparing)
        self.stored = None
        if comparing:
            whole = self.deletes or expected * LOOKUP_SHARE >= self.before.estimate
            side = TargetHashes(
                self.lease.store, plan, self.before, self.hash_cache, whole=whole, keys=self.deletes
            )
            self.stored = self.stack.enter_context(closing(side))

    def _add(self, chunk: Coordinates, batch: formats.Batch) -> None:
        signals.emit("plan.scanning")
        self.lease.check()
        found, plan = self.found, self.found.plan
        read = typed(batch, plan, self.rows)
        unknown = rekeying.as_stored(read, plan, self.rows)
        self.file.rows += len(batch)
        if counted := [c for c in self.before.columns if c.sequence and c.name in plan.loaded]:
            ids = read.values.filter(read.loading).select(map(sequence_number, counted))
            found.ids += [ids.min().cast(pl.String), ids.max().cast(pl.String)]
        if plan.key:
            self.file.add(len(found.chunks), read, plan.with_lookups_in_order())
        found.pending |= has_placeholders(plan, read.values)
        read.values = hidden(plan, read.values)
        if self.stored:
            self.stored.meet(self.rows, read)
        if self.deletes and found.unreadable is None:
            found.unreadable = _unreadable(batch, read, plan)
        if self.deletes and found.unreadable is None and len(unknown):
            found.unreadable = int(batch.lines[unknown[0]])
        found.chunks.append(
            replace(chunk, clean=read.clean, errors_digest=digest(read.errors["row"]))
        )
        found.invalid.append(read.errors.height)
        found.skipped += int(read.skipped.sum())
        found.oversized |= is_oversized(batch)
        self.lease.progress = formats.share(self.layout, chunk.spans[-1]), self.file.rows

    def _again(self, plan: Plan, chunks: Sequence[Coordinates]) -> None:
        self._start(plan, sum(chunk.rows for chunk in chunks))
        for chunk in chunks:
            self._add(chunk, self._read(chunk))

    def first(self) -> ScanResult:
        """Settle the columns, the key and the chunks, and compare."""
        options = self.options
        layout, dropped = self.transform.output_layout() if self.transform else (self.layout, ())
        self.rules = Rules(self.db, options, layout, self.before, dropped)
        left_out = mapping.left_out(self.table, options)
        inferring = Inferring(self.rules, left_out)
        inference = inferring.types
        if not inference.names:
            raise InputError(
                f"No header of the file ({', '.join(self.layout.header[:8])}) matches a column of"
                f" {self.name}. --rename OLD=NEW maps one."
            )
        choosing = not (self.table or names(options.key)) and self.mode.needs_key
        usable = [name for name in inference.names if name not in self.rules.only_read]
        key = keys.usual(usable)[:1] if choosing else []
        spans: list[Coordinates] = []
        distinct, steady = [], True
        for chunk, batch in self._first_pass():
            cells = inferring.add(batch)
            if not spans:
                expected = len(batch) / max(formats.share(self.layout, chunk.spans[-1]), 1e-9)
                columns = inference.provisional(names(options.key) or key)
                self._start(self._draft(columns, key), expected)
                if choosing:
                    sample = cells.head(2000)
                    unique = [c.name for c in columns if sample[:, c.position].is_unique().all()]
                    distinct = [name for name in unique if name in usable]
            spans.append(chunk)
            if steady := steady and inference.provisional(names(options.key) or key) == columns:
                self._add(chunk, batch)
        if inferring.misled:
            inferring = Inferring(self.rules, left_out, inferring.deciding)
            inference = inferring.types
            for chunk in spans:
                self.lease.check()
                inferring.add(self._read(chunk))

        def hashed(key: Sequence[str]) -> SourceHashes:
            columns, _ = inference.settle(names(options.key) or key)
            self.rules.verify(columns)
            plan = self._draft(columns, key)
            if not spans or len(self.found.chunks) < len(spans) or plan != self.found.plan:
                self._again(plan, spans)
            return self.file

        chosen = []
        if choosing:
            # As a key a decimal is text, which the expressions that read it might refuse.
            decimals = {c.name for c in inference.provisional() if c.type.kind == "decimal"}
            distinct = [name for name in distinct if name not in decimals & self.rules.reads]
            key = [keys.choose(usable, distinct, inferring.rows, lambda name: hashed([name]))]
            chosen.append(f"The key is {key[0]}, which is unique in the whole file.")
        hashed(key)
        _, notes = inference.settle(names(options.key) or key)
        self.found.notes = [*self.layout.notes, *notes, *chosen]
        self._check_capacity()
        return self._compare(ordered=None)

    def _check_capacity(self) -> None:
        table = self.found.plan.table
        if not self.table and len(table.columns) >= WIDE and (capacity := self.rows.capacity()):
            capacity.check(table, next(self.valid_rows(), pl.DataFrame()))

    def rescan(self, plan: Plan, chunks: Sequence[Coordinates]) -> ScanResult:
        """Compare again for a run that has begun to write. Its plan and its chunks stand."""
        if missing := [n for n in (*plan.loaded, *plan.timestamps) if n not in self.before.names]:
            lost = f"the column {missing[0]}" if self.table else "the table"
            raise DatabaseError(
                f"{self.name}: {lost} is gone since the run began. Run the file anew."
            )
        self._again(replace(plan, layout=self.layout, table=self.before), chunks)
        return self._compare(plan.ordered)

    def _compare(self, ordered: bool | None) -> ScanResult:
        found, plan, file = self.found, self.found.plan, self.file
        respelt = False
        if self.stored:
            self.stored.wait()
            if any(plan.table.column(name).inexact_collation for name in plan.key):
                respelt = keys.unify(file, self.stored, plan, self.rows, self._values)
        self.lease.check()
        if ordered is None:
            own = any(one.in_own_table for one in plan.derived)
            plan = replace(plan, pending=found.pending or own)
            # Here a key's last row alone would not give what its rows give one after the other.
            fixed = set(plan.loaded) - {*plan.key, *plan.compared, *plan.scope}
            each_counts = (
                bool(respelt or fixed or file.short or plan.depends_on_stored)
                or not self.mode.last_wins
            )
            ordered = plan.interacts or (each_counts and file.has_repeats())
        found.plan = replace(plan, ordered=ordered, oversized=found.oversized)
        if plan.key:
            deletes = self.options.chunk_rows if self.deletes else None
            found.diff = compare(file, self.stored, found.plan, self.mode, deletes)
        return found

    def _values(self, number: int) -> Typed:
        chunk, plan = self.found.chunks[number], self.found.plan
        read = typed(self._read(chunk), plan, self.rows, chunk.clean)
        rekeying.as_stored(read, plan, self.rows)
        read.values = hidden(plan, read.values)
        return read

    def valid_rows(self) -> Iterator[pl.DataFrame]:
        """Another pass over the source."""
        for read in map(self._values, range(len(self.found.chunks))):
            yield read.values.filter(read.loading)

    def close(self) -> None:
        self.stack.close()
        self.file.buffer.close()


def _unreadable(batch: formats.Batch, read: Typed, plan: Plan) -> int | None:
    """The line of a record that may stand for a row of the table, without saying which."""
    rows, doubtful = read.errors["row"], read.errors["broken"]
    sound = batch.all_shape_errors()["reason"][rows].is_null()
    cells, changed = batch.cells, frozenset[int]()
    if isinstance(batch, Transformed):
        cells, changed = batch.output, batch.changed
    for column in plan.columns:
        if column.name in plan.key:
            given = cells.to_series(column.position)[rows].str.contains(r"\S").fill_null(False)
            lost = read.values[column.name][rows].is_null()
            # A transform may have emptied the key, and is not given a malformed record.
            doubtful |= lost if column.position in changed else sound & given & lost
    for name in {one.name for one in plan.derived} & set(plan.key):
        doubtful |= sound & read.values[name][rows].is_null()
    return int(batch.lines[rows.filter(doubtful)[0]]) if doubtful.any() else None
