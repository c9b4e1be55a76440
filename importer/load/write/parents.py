"""Look-ups into the table being loaded, where a row's parent may stand above it in the file."""

from collections.abc import Generator

import polars as pl

from importer.columns import canonical
from importer.columns.cells import keep
from importer.load.frames import (
    ACTION,
    AT,
    COLUMN,
    DELETING,
    GROUP,
    REASON,
    WRITTEN,
    any_differs,
    conform,
    old,
)
from importer.load.spec import Derived
from importer.load.transform import lookups
from importer.load.transform.cast import REQUIRED
from importer.load.transform.lookups import MATCHES, VALUE
from importer.load.transform.placeholders import PREFIX, wanted_values
from importer.load.write.classify import Classifier
from importer.load.write.pending import Foreseen

TEXT, ROW, GONE = "\0text", "\0row", "\0gone"


def _comes_after(frame: pl.DataFrame, own: pl.Series, theirs: pl.Series) -> pl.Series:
    """Whether each row's `own` text is among `theirs` of the rows above it."""
    first = pl.DataFrame({TEXT: theirs, AT: frame[AT]}).drop_nulls().unique(TEXT, keep="first")
    found = own.to_frame(TEXT).join(first, on=TEXT, how="left", maintain_order="left")
    return (found[AT] < frame[AT]).fill_null(False)


class Levels:
    """Splits a slice into levels, each of which finds its parents in the table."""

    def __init__(self, classifier: Classifier, foreseen: Foreseen | None) -> None:
        """Only a dry run has anything `foreseen`."""
        self.classifier, self.plan, self.foreseen = classifier, classifier.plan, foreseen
        self.lookups = [one for one in self.plan.derived if one.in_own_table]
        loaded = set(self.plan.loaded)
        self.in_file = [one for one in self.lookups if set(one.pairs) <= loaded]
        """The lookups for which a row of the file tells whether it is the parent."""
        self.indexes = [index for index in self.plan.table.unique if set(index) <= loaded]

    def of(self, frame: pl.DataFrame) -> Generator[pl.DataFrame, None, None]:
        """Each level must be written before the next is asked for."""
        if not self.lookups or frame.is_empty():
            yield frame
            return
        forced = self.classifier.forced_rejects.clone()
        try:
            while frame.height:
                waits = self._waiting(frame)
                level, frame = frame.filter(~waits), frame.filter(waits)
                for one in self.lookups:
                    level = self._resolved(one, level)
                yield level
        finally:  # The slice may be tried again.
            self.classifier.forced_rejects = forced

    def _text(self, one: Derived, frame: pl.DataFrame) -> pl.Series:
        inexact = any(self.plan.table.column(name).inexact_collation for name in one.pairs)
        text = lookups.match_text(one, self.plan.table, any_case=inexact)
        return frame.select(text.alias(TEXT)).to_series()

    def _waiting(self, frame: pl.DataFrame) -> pl.Series:
        """The rows whose parent is among those above, and the rows that must not overtake them."""
        waits = pl.repeat(False, frame.height, eager=True)
        shared = [pl.concat_str(index, separator="\x1f") for index in self.indexes]
        orders = [frame.select(e).to_series() for e in (pl.col(GROUP).cast(pl.String), *shared)]
        rivals = [(text, text) for text in orders]
        for one in self.in_file:
            has = self._text(one, frame)
            wants = keep(self._text(one, wanted_values(one, frame)), ~frame[DELETING])
            waits |= _comes_after(frame, wants, has)
            rivals.append((has, wants))
        count = 0
        while count != (count := int(waits.sum())):
            for own, theirs in rivals:
                waits |= _comes_after(frame, own, keep(theirs, waits))
        return waits

    def _resolved(self, one: Derived, level: pl.DataFrame) -> pl.DataFrame:
        plan, given = self.plan, wanted_values(one, level)
        found = lookups.find(self.classifier.rows, one, given)
        if self.foreseen:
            found = self._with_foreseen(one, given, found, self.foreseen.written.get(one.name))
        else:
            found = found.with_columns(canonical(found[VALUE], one.type).alias(VALUE))
        values = keep(found[VALUE], found[MATCHES] == 1)
        why = lookups.reasons(plan, one, given, found[MATCHES])
        if one.name in plan.defaults and one.name not in plan.compared:
            values = values.fill_null(plan.defaults[one.name])
        required = not (plan.table.column(one.name).nullable or plan.table.triggers)
        if required and one.name in plan.compared and one.name not in (*plan.keep, *plan.defaults):
            why = why.set(why.is_null() & values.is_null(), REQUIRED)
        errors = level.select(AT, pl.lit(one.name).alias(COLUMN), why.alias(REASON))
        errors = errors.filter(~level[DELETING]).drop_nulls()
        both = self.classifier.forced_rejects.vstack(errors)
        self.classifier.forced_rejects = both.unique(AT, keep="first")
        return level.with_columns(values.alias(one.name))

    def _with_foreseen(
        self, one: Derived, given: pl.DataFrame, found: pl.DataFrame, written: pl.DataFrame | None
    ) -> pl.DataFrame:
        if self.classifier.context.clears:
            found = found.with_columns(pl.col(MATCHES) * 0)
        if written is None:
            return found
        text = self._text(one, given)
        stored = pl.when(text.is_in(written.filter(GONE)[TEXT].implode())).then(0)
        there = written.unique(ROW, keep="last").filter(~pl.col(GONE))
        above = there.group_by(TEXT).agg(value=pl.col(VALUE).first(), matches=pl.len())
        both = found.with_columns(text).join(above, on=TEXT, how="left", maintain_order="left")
        return both.select(
            pl.coalesce("value", VALUE).alias(VALUE),
            (stored.otherwise(MATCHES) + pl.col("matches").fill_null(0)).alias(MATCHES),
        )

    def note(self, result: pl.DataFrame) -> None:
        """In a dry run, remember the parents that a level would have added or removed."""
        if not self.foreseen or result.is_empty():
            return
        for one in self.in_file:
            assert one.lookup
            names = [name for name in one.pairs if name in self.plan.compared]
            rows = conform(result, dict.fromkeys(map(old, names), pl.String()))
            moved = (pl.col(ACTION) != "update") | any_differs(self.plan.table, names)
            rows = rows.filter(WRITTEN & moved)
            text, take = self._text(one, rows), one.lookup.take
            gone = (pl.col(ACTION) == "delete") & (not self.plan.soft_delete)
            events = rows.select(
                text,
                (rows[take] if take in self.plan.loaded else PREFIX + text).alias(VALUE),
                pl.coalesce(GROUP, AT).alias(ROW),
                gone.alias(GONE),
            ).filter(rows[ACTION] != "delete" if self.plan.soft_delete else True)
            earlier = self.foreseen.written.get(one.name, events.clear())
            self.foreseen.written[one.name] = earlier.vstack(events)
