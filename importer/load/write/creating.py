"""`missing: create`: adding the rows that look-ups lack, together with the rows that want them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from string import ascii_lowercase, ascii_uppercase
from typing import NoReturn

import polars as pl

from importer.destinations import rows_of, writer_of
from importer.destinations.rows import INDEX, TableRows, numbered
from importer.errors import ImporterError
from importer.ledger import Ledger, kv, records
from importer.ledger.records import Changes
from importer.load.frames import (
    ACTION,
    AT,
    COLUMN,
    ERRORS,
    GROUP,
    REASON,
    REJECTED,
    WRITTEN,
    pieces,
    unpack,
)
from importer.load.spec import Derived, Plan
from importer.load.transform import lookups, timestamps
from importer.load.transform.placeholders import (
    UNFIT,
    has_placeholders,
    is_placeholder,
    wanted,
    wanted_values,
)
from importer.load.write.classify import Classifier
from importer.load.write.duplicates import Apply
from importer.load.write.pending import Foreseen, PendingClassifier

CREATED = "Look-ups created"
LOOKUP, TABLE = "\0lookup", "\0table"
"""In the record of a created row: our column that wanted it, and its table's name."""


class _RejectedError(ImporterError):
    """A row that was counted on does not load, so the attempt is taken back."""


def lock(ledger: Ledger, tables: set[str]) -> None:
    """Until the transaction ends, no other run creates or removes looked-up rows in these."""
    for table in sorted(tables):
        kv.get(ledger, "lookup", table, lock=True)


@contextmanager
def _own_rejects(classifier: Classifier) -> Iterator[None]:
    """Rejects that are forced inside hold only there, as a slice may be tried again."""
    before = classifier.forced_rejects.clone()
    try:
        yield
    finally:
        classifier.forced_rejects = before


def _reject(classifier: Classifier, errors: pl.DataFrame) -> None:
    both = classifier.forced_rejects.vstack(errors.select(ERRORS.names()))
    classifier.forced_rejects = both.unique(AT, keep="first")


def _blamed(one: Derived, rows: pl.DataFrame, reason: pl.Expr) -> pl.DataFrame:
    return rows.select(AT, pl.lit(one.name).alias(COLUMN), reason.alias(REASON))


def _needs(plan: Plan, one: Derived) -> pl.Expr:
    """Whether a classified row would store its placeholder."""
    stores = WRITTEN
    if one.name not in plan.compared:
        new = pl.col(ACTION) == "insert"
        stores = new & (new.cum_sum().over(pl.coalesce(GROUP, AT)) == 1)
    return stores & is_placeholder(one.name)


def _unfit(one: Derived, needing: pl.DataFrame) -> pl.DataFrame:
    """The ERRORS of the rows that can create nothing, and have no row above that can."""
    why = pl.col(wanted(one, UNFIT))
    return _blamed(one, needing.filter(why.is_null().cum_sum().over(one.name) == 0), why)


def _other(rows: TableRows, one: Derived) -> TableRows:
    assert one.other
    return rows_of(rows.db, one.other, list(one.pairs), {})


def _folds_case(other: TableRows, name: str) -> bool:
    """SQLite's catalogue tells a column's collation only under a unique index."""
    column = other.columns[name]
    if column.type.kind != "text" or column.type.choices or column.inexact_collation:
        return False
    none = f"SELECT {other.column_sql(name)} FROM {other.table.sql} t WHERE 1 = 0"
    return len(other.db.query(f"{none} UNION SELECT 'a' UNION SELECT 'A'")) == 1


def _first_spellings(other: TableRows, given: pl.DataFrame) -> pl.Series:
    """Whether each row is the first of those that the table's collation holds equal."""
    given = given.with_columns(
        pl.col(name).str.replace_many(list(ascii_uppercase), list(ascii_lowercase))
        for name in other.key
        if _folds_case(other, name)
    )
    if not any(other.columns[name].inexact_collation for name in other.key):
        return given.select(pl.struct(other.key).is_first_distinct()).to_series()
    with other.db.transaction(write=False):
        spelt = other.stored_spellings(given).select(*other.key, pl.col(INDEX).cast(pl.UInt32))
    same = numbered(given).update(spelt, on=INDEX).sort(INDEX)
    return same.select(pl.struct(other.key).is_first_distinct()).to_series()


class Creator:
    """Wraps what writes rows. It guesses that they load, and tries again if one fails."""

    def __init__(
        self, ledger: Ledger, classifier: PendingClassifier, apply: Apply, changes: list[Changes]
    ) -> None:
        self.ledger, self.classifier, self.apply, self.changes = ledger, classifier, apply, changes
        self.plan, self.rows = classifier.plan, classifier.rows
        self.lookups = [one for one in self.plan.derived if one.creates]

    def write(self, frame: pl.DataFrame) -> pl.DataFrame:
        if has_placeholders(self.plan, frame):
            lock(self.ledger, {one.other.sql for one in self.lookups if one.other})
            frame = self.classifier.resolved(frame)
        if not has_placeholders(self.plan, frame):
            return self.apply(frame)
        with _own_rejects(self.classifier):
            while True:
                with suppress(_RejectedError), self.rows.db.savepoint():
                    return self._attempt(frame)

    def _again_without(self, errors: pl.DataFrame) -> NoReturn:
        _reject(self.classifier, errors)
        raise _RejectedError

    def _attempt(self, frame: pl.DataFrame) -> pl.DataFrame:
        classified = self.classifier.classify(frame, False, lock=True)
        needs = classified.select(_needs(self.plan, one).alias(one.name) for one in self.lookups)
        changes, creators = list[Changes](), [frame[AT].clear()]
        for one in self.lookups:
            if (needing := frame.filter(needs[one.name], is_placeholder(one.name))).is_empty():
                continue
            first = self._create(one, needing)
            frame = self.classifier.resolved(frame)
            if (lost := frame.filter(needs[one.name], is_placeholder(one.name))).height:
                why = (
                    "the row that was created for it cannot be found again, as a trigger may cause"
                )
                self._again_without(_blamed(one, lost, pl.lit(why)))
            creators.append(first[AT])
            changes += self._record(one, first)
        # A row that is written may have a placeholder in a column that it leaves alone.
        written = classified.select(WRITTEN).to_series()
        result = self.apply(
            frame.with_columns(
                pl.when(~(is_placeholder(one.name) & written)).then(one.name).alias(one.name)
                for one in self.lookups
            )
        )
        refused = result.filter(REJECTED)
        if refused[AT].is_in(pl.concat(creators).implode()).any():
            counted_on = frame[AT].filter(needs.select(pl.any_horizontal(pl.all())).to_series())
            self._again_without(refused.filter(pl.col(AT).is_in(counted_on.implode())))
        self.changes += changes
        return result

    def _create(self, one: Derived, needing: pl.DataFrame) -> pl.DataFrame:
        """Gives the rows whose values it took."""
        assert one.lookup
        if (unfit := _unfit(one, needing)).height:
            self._again_without(unfit)
        other, first = _other(self.rows, one), needing.unique(one.name, keep="first").sort(AT)
        given = wanted_values(one, first)
        matches = lookups.find(self.rows, one, given)[lookups.MATCHES]
        if (matches > 1).any():  # Another writer has added them since the chunk was read.
            why = lookups.reasons(self.plan, one, given, matches)
            self._again_without(_blamed(one, first, pl.lit(why)).drop_nulls())
        first = first.filter(_first_spellings(other, given))
        sources = {wanted(one, name): name for name in (*one.pairs, *one.lookup.values)}
        new = first.select(list(sources)).rename(sources)
        new = new.with_columns(timestamps.now(other.table, one.timestamps))
        writer, ways = writer_of(other), pl.repeat("insert", new.height, eager=True)
        writer.reserve(new)
        if refusals := writer.write_each(new, ways, new.columns, []):
            places, _, texts = zip(*refusals, strict=True)
            bad = first[list(places)].select(list(sources)).with_columns(pl.Series(REASON, texts))
            alike = needing.join(bad, on=list(sources), nulls_equal=True)
            start = f"{other.table.name} refused a new row for it: "
            self._again_without(_blamed(one, alike, start + pl.col(REASON)))
        return first

    def _record(self, one: Derived, first: pl.DataFrame) -> list[Changes]:
        assert one.lookup
        names = list(dict.fromkeys([*one.pairs, one.lookup.take, *one.lookup.values]))
        stored = _other(self.rows, one).fetch(wanted_values(one, first), names).select(names)
        stored = stored.with_columns(
            pl.lit(one.name).alias(LOOKUP), pl.lit(one.lookup.table).alias(TABLE)
        )
        packed = pieces(stored, self.plan.blob_size)
        return [Changes(records.CREATE, "", b"", data) for _, data in packed]


def foresee(
    classifier: PendingClassifier, apply: Apply, foreseen: Foreseen, frame: pl.DataFrame
) -> pl.DataFrame:
    """In a dry run: `apply`, and note the rows that would be created."""
    plan = classifier.plan
    creating = [one for one in plan.derived if one.creates]

    def needing(one: Derived, result: pl.DataFrame) -> pl.DataFrame:
        rows, known = result.filter(_needs(plan, one)), foreseen.created.get(one.name)
        return rows if known is None else rows.join(known, one.name, "anti", maintain_order="left")

    with _own_rejects(classifier):
        result = apply(frame)
        while (unfit := pl.concat(_unfit(one, needing(one, result)) for one in creating)).height:
            _reject(classifier, unfit)
            result = apply(frame)
    for one in creating:
        first = needing(one, result).unique(one.name, keep="first")
        new = first.select(one.name, *(wanted(one, name) for name in one.pairs))
        foreseen.created[one.name] = foreseen.created.get(one.name, new.clear()).vstack(new)
    return result


def rows_of_table(count: int, table: str) -> str:
    return f"{count:,} row{'s' * (count != 1)} of {table}"


def _notes(verb: str, counts: Mapping[str, int]) -> list[str]:
    return [f"{verb} {rows_of_table(n, table)}." for table, n in counts.items() if n]


def created_notes(ledger: Ledger, run_id: str) -> list[str]:
    counts = Counter[str]()
    for frame in map(unpack, records.created(ledger, run_id)):
        counts[frame[TABLE][0]] += frame.height
    return _notes(CREATED, counts)


def foreseen_notes(plan: Plan, rows: TableRows, foreseen: Foreseen) -> list[str]:
    """Two columns that look up the same values in one table share the rows that they create."""
    alike: dict[tuple[str, ...], list[Derived]] = {}
    for one in plan.derived:
        if one.other and len(foreseen.created.get(one.name, ())):
            alike.setdefault((one.other.sql, *one.pairs), []).append(one)
    counts = Counter[str]()
    for some in alike.values():
        other = _other(rows, some[0])
        given = pl.concat(wanted_values(one, foreseen.created[one.name]) for one in some)
        given = given.filter(lookups.match_text(some[0], other.table).is_first_distinct())
        counts[other.table.name] += int(_first_spellings(other, given).sum())
    return _notes("Look-ups would create", counts)
