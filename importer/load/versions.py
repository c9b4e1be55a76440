"""Writing to a table that keeps versions: a change closes the open row, and adds another."""

from collections.abc import Sequence

import polars as pl

from importer.columns import comparable
from importer.destinations import rows_of, writer_of
from importer.destinations.rows import ADDRESS, INDEX, INSIDE, TableRows, numbered
from importer.destinations.writer import SKIPPED, RowError
from importer.errors import ImporterError, RefusedError
from importer.load.frames import AT, GROUP, any_differs, old
from importer.load.spec import Plan

PLACE, OPERATION = "\0place", "\0operation"
LATER = "its open row starts after this run began"


class RowsRefusedError(ImporterError):
    """Some new rows were refused. Each is named by its PLACE."""

    def __init__(self, errors: list[RowError]) -> None:
        super().__init__(errors[0][2])
        self.errors = errors


def _expect(count: int, frame: pl.DataFrame) -> None:
    if count != frame.height:
        raise RefusedError(SKIPPED)


class VersionWriter:
    """It stands in for a RowWriter. After an error, the caller must roll back.

    A version that starts at the run's moment is the run's own, which it may still change or remove.
    """

    def __init__(self, rows: TableRows, plan: Plan) -> None:
        assert plan.period
        self.rows, self.plan, self.period = rows, plan, plan.period
        self.writer, self.table = writer_of(rows), rows.table
        self.held = [c.name for c in self.table.columns if not c.computed]
        renewed = {
            c.name for c in self.table.columns if c.generated or (c.auto_updated and c.has_default)
        }
        self.carried = [
            name
            for name in self.held
            if name in plan.key or name not in {*renewed, self.period.start, self.period.end}
        ]

    def against_moment(self, name: str) -> tuple[pl.Expr, pl.Expr]:
        """A column of times, and the run's moment, in a form that orders them."""
        type = self.table.column(self.period.start).type
        moment = pl.DataFrame({name: [self.period.moment]}).select(comparable(name, type)).item()
        return comparable(name, type), pl.lit(moment)

    def is_moment(self, name: str) -> pl.Expr:
        time, moment = self.against_moment(name)
        return time.eq_missing(moment)

    def is_later(self, name: str) -> pl.Expr:
        time, moment = self.against_moment(name)
        return (time > moment).fill_null(False)

    def reserve(self, frame: pl.DataFrame, new: pl.Expr | bool = True) -> None:
        self.writer.reserve(frame, new)

    def _open(self, keys: pl.DataFrame) -> pl.DataFrame:
        return self.rows.fetch(keys, self.held, lock=True).drop(INSIDE).sort(INDEX)

    def _add(self, frame: pl.DataFrame) -> None:
        """With a PLACE, the rows go in one by one, so that each refusal is known."""
        if frame.is_empty():
            return
        start, end = self.period.start, self.period.end
        frame = frame.with_columns(
            pl.lit(self.period.moment).alias(start), pl.lit(None, pl.String).alias(end)
        )
        if not (PLACE in frame or self.table.triggers):
            _expect(self.writer.insert(frame), frame)
            return
        names = [name for name in frame.columns if name != PLACE]
        ways = pl.repeat("insert", frame.height, eager=True)
        errors = self.writer.write_each(frame, ways, names, [])
        if errors and PLACE in frame:
            raise RowsRefusedError([(frame[PLACE][at], column, why) for at, column, why in errors])
        if errors:
            raise RefusedError(errors[0][2])

    def _close(self, stored: pl.DataFrame) -> None:
        if stored.is_empty():
            return
        if stored.select(self.is_later(self.period.start).any()).item():
            raise RefusedError(LATER, self.period.start)
        closed = stored.with_columns(pl.lit(self.period.moment).alias(self.period.end))
        _expect(self.writer.update(closed, [self.period.end]), closed)

    def _replace(self, stored: pl.DataFrame, frame: pl.DataFrame, names: Sequence[str]) -> None:
        """`stored` are open rows, each with the INDEX of its new values in the frame."""
        names = [name for name in names if name != self.period.start]
        given = [*names, PLACE] if PLACE in frame else names
        new = stored.with_columns(frame[name].gather(stored[INDEX]) for name in given)
        own = self.is_moment(self.period.start)
        if names and (changed := new.filter(own)).height:
            _expect(self.writer.update(changed, names), changed)
        self._close(stored.filter(~own))
        self._add(new.filter(~own).select(list(dict.fromkeys([*self.carried, *given]))))

    def insert(self, frame: pl.DataFrame) -> int:
        self._add(frame)
        return frame.height

    def update(self, frame: pl.DataFrame, names: Sequence[str]) -> int:
        stored = self._open(frame)
        self._replace(stored, frame, names)
        return stored.height

    def update_unmoved(self, frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        stored = self._open(frame)
        if self.table.has_row_address:
            stored = stored.filter(stored[ADDRESS] == frame[ADDRESS].gather(stored[INDEX]))
        self._replace(stored, frame, names)
        return numbered(frame).join(stored, on=INDEX, how="anti").drop(INDEX)

    def delete(self, keys: pl.DataFrame) -> int:
        stored, own = self._open(keys), self.is_moment(self.period.start)
        if (added := stored.filter(own)).height:
            _expect(self.writer.delete(added), added)
        self._close(stored.filter(~own))
        return stored.height

    def write_each(
        self,
        frame: pl.DataFrame,
        operations: pl.Series,
        insert: Sequence[str],
        update: Sequence[str],
    ) -> list[RowError]:
        """Rows that cannot affect each other still go together."""
        frame = frame.with_row_index(PLACE).with_columns(
            operations.cast(pl.String).alias(OPERATION), pl.coalesce(GROUP, AT).alias(GROUP)
        )
        rounds = [frame]
        if not self.plan.order_dependent:
            ranked = frame.with_columns(pl.int_range(pl.len()).over(GROUP).alias(INDEX))
            rounds = ranked.partition_by(INDEX, include_key=False)
        return [error for some in rounds for error in self._bisect(some, insert, update)]

    def _bisect(
        self, frame: pl.DataFrame, insert: Sequence[str], update: Sequence[str]
    ) -> list[RowError]:
        shared = [name for name in self.plan.order_dependent if name in update]
        # A row must not get a unique value that only a row below it gives up.
        frees = (pl.col(OPERATION) != "insert") & any_differs(self.table, shared)
        if not (frame[GROUP].is_duplicated().any() or frame[1:].filter(frees).height):
            try:
                with self.rows.db.savepoint():
                    return self._write(frame, insert, update)
            except RowsRefusedError as refused:
                if frame.height == 1:
                    return refused.errors
                if not self.plan.order_dependent:
                    rest = frame.filter(~pl.col(PLACE).is_in([at for at, *_ in refused.errors]))
                    return refused.errors + (
                        self._bisect(rest, insert, update) if rest.height else []
                    )
            except RefusedError as error:
                if frame.height == 1:
                    return [(frame[PLACE][0], error.column, str(error))]
        halves = frame[: frame.height // 2], frame[frame.height // 2 :]
        return [error for half in halves for error in self._bisect(half, insert, update)]

    def _write(
        self, frame: pl.DataFrame, insert: Sequence[str], update: Sequence[str]
    ) -> list[RowError]:
        stored = self._open(frame)
        stored = stored.filter(frame[OPERATION].gather(stored[INDEX]) != "insert")
        self._replace(stored, frame, update)
        others = numbered(frame).join(stored, on=INDEX, how="anti", maintain_order="left")
        gone = pl.col(OPERATION) == "update"
        self._add(others.filter(~gone).select(*dict.fromkeys(insert), PLACE))
        return [(place, None, SKIPPED) for place in others.filter(gone)[PLACE]]

    def _closed_rows(self) -> TableRows:
        rows, end = rows_of(self.rows.db, self.table, self.plan.key, {}), self.period.end
        moment = rows.literal(rows.columns[end], self.period.moment)
        # Seeing a value that its statistics lack, a server would plan for a single row.
        rows.only = f"coalesce({rows.column_sql(end)} = {moment}, false)"
        return rows

    def closed(self, keys: pl.DataFrame) -> pl.DataFrame:
        """The versions of these keys that the run has closed, with INDEX."""
        with self.rows.any_join_method():  # The table's index may hold only open rows.
            return self._closed_rows().fetch(keys, self.held).drop(INSIDE)

    def reopen(self, keys: pl.DataFrame) -> int:
        opened = self.closed(keys).with_columns(pl.lit(None, pl.String).alias(self.period.end))
        if opened.is_empty():
            return 0
        with self.rows.any_join_method():
            return writer_of(self._closed_rows()).update(opened, [self.period.end])

    def drop_needless(self, frame: pl.DataFrame) -> None:
        """Where a repeated key has come back to the values that it had, its old version goes on."""
        closed, compared = self.closed(frame), self.plan.compared
        both = frame[closed[INDEX]].with_columns(closed[n].alias(old(n)) for n in compared)
        if (same := both.filter(~any_differs(self.table, compared))).height:
            _expect(self.delete(same), same)
            _expect(self.reopen(same), same)
