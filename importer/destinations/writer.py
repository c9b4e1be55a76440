"""Writing a table's rows in bulk, from frames of canonical text."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import polars as pl

from importer.destinations.connection import Params
from importer.destinations.rows import ADDRESS, INDEX, TableRows
from importer.errors import ImporterError
from importer.schema import TableColumn

MIN_ROWS_TO_SORT = 2_000


SKIPPED = "a trigger or a rule of the table skipped the row"
RowError = tuple[int, str | None, str]
"""A row that the database refused: its position, the columns at fault, and why."""


class StaleError(ImporterError):
    """A statement reached fewer rows than it was given."""


def sequence_number(column: TableColumn) -> pl.Expr:
    """The number that its sequence would give for each value. In text, that is the last digits."""
    digits = r"(\d+)$" if column.type.kind == "text" else r"^(-?\d+)(?:\.0*)?$"
    return pl.col(column.name).str.extract(digits).cast(pl.Int64, strict=False)


class RowWriter(ABC):
    """In the SQL, `t` is the table and `s` a staged frame."""

    key_first = False
    """Even a new table has its key from the start."""
    update_verb = "UPDATE"

    def __init__(self, rows: TableRows) -> None:
        self.rows, self.db = rows, rows.db
        self.table, self.key, self.columns = rows.table, rows.key, rows.columns

    @abstractmethod
    def insert(self, frame: pl.DataFrame) -> int:
        """Insert in order, and count the rows that went in."""

    @abstractmethod
    def write_each(
        self,
        frame: pl.DataFrame,
        operations: pl.Series,
        insert: Sequence[str],
        update: Sequence[str],
    ) -> list[RowError]:
        """Write one row after the other, so that an error costs only its row.

        An operation is `insert`, `update`, or `either`: update, and insert if that found no row.
        """

    @abstractmethod
    def keys_if_inserted(self, frame: pl.DataFrame) -> list[tuple[str | None, ...]]:
        """For each row that the table would take, its INDEX and its key as triggers leave it.

        The keys are as `as_text` gives them. A row whose key exists counts as taken. Nothing stays.
        """

    @abstractmethod
    def delete_sql(self, source: str, where: str) -> str: ...

    def reserve_ids(self, column: TableColumn, ids: pl.Series) -> None:
        """Move the column's sequence past these ids and the table's, and never backwards."""
        return

    def reserve(self, frame: pl.DataFrame, new: pl.Expr | bool = True) -> None:
        """Before the `new` rows go in, so that the application's next id is free come what may."""
        for column in (c for c in self.table.columns if c.sequence and c.name in frame.columns):
            ids = frame.filter(new).select(sequence_number(column)).to_series().drop_nulls()
            if len(ids):
                self.reserve_ids(column, ids)

    def generates_ids(self, frame: pl.DataFrame) -> bool:
        return any(c.generated and c.name not in frame.columns for c in self.table.columns)

    def in_insert_order(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Rows to insert, in the key's order where there is an index and the order cannot show."""
        table = self.table
        indexed = self.key and (self.key_first or table.unique) and frame.height >= MIN_ROWS_TO_SORT
        shows = self.generates_ids(frame) or table.triggers or table.order_dependent(self.key)
        return self.rows.in_key_order(frame) if indexed and not shows else frame

    def locators(self) -> list[str]:
        """The columns by which `update` finds a row that this transaction has fetched."""
        return [ADDRESS, *self.key] if self.table.has_row_address else list(self.key)

    def _updates(self, frame: pl.DataFrame, names: Sequence[str]) -> Iterator[tuple[str, Params]]:
        locators = self.locators()
        if self.table.has_row_address:
            frame = frame if frame[ADDRESS].is_sorted() else frame.sort(ADDRESS)
        sets = ", ".join(
            f"{self.db.quote(name)} = {self.rows.staged_sql(name, at)}"
            for at, name in enumerate(names, len(locators))
        )
        head = f"{self.update_verb} {self.table.sql} AS t SET {sets}"
        for source, params in self.rows.staged(frame[[*locators, *names]]):
            yield f"{head} FROM {source} WHERE {self.rows.match_sql(locators)}", params

    def update(self, frame: pl.DataFrame, names: Sequence[str]) -> int:
        """Set these columns, and count the rows that were still where the frame says."""
        return sum(self.db.execute(*statement) for statement in self._updates(frame, names))

    def update_unmoved(self, frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """Like `update`, but it gives back the rows that another writer has moved meanwhile."""
        if self.update(frame, names) != frame.height:
            raise StaleError
        return frame.clear()

    def delete(self, keys: pl.DataFrame) -> int:
        names = self.locators() if self.rows.by_index and ADDRESS in keys else list(self.key)
        return sum(
            self.db.execute(self.delete_sql(source, self.rows.match_sql(names)), params)
            for source, params in self.rows.staged(keys[names])
        )

    def clear(self) -> int:
        """Delete every row within the scope."""
        return self.db.execute(self.delete_sql("(SELECT 1) s", self.rows.scope_sql()))

    def trial_id(self, column: TableColumn) -> str:
        """An id that no row has, and that moves no counter."""
        return str((1 << column.type.bits - 1) - 2)

    def stored_keys(self, frame: pl.DataFrame) -> pl.DataFrame:
        """`keys_if_inserted`, as a frame of canonical text. It uses up none of the table's ids."""
        ids = (c for c in self.table.columns if c.generated and c.type.kind == "integer")
        frame = frame.with_columns(
            pl.lit(self.trial_id(c)).alias(c.name) for c in ids if c.name not in frame
        )
        schema = dict.fromkeys([INDEX, *self.key], pl.String)
        with self.db.transaction(long=True):
            found = pl.DataFrame(self.keys_if_inserted(frame), schema=schema, orient="row")
        return self.rows.canonical(found, self.key).cast({INDEX: pl.UInt32})
