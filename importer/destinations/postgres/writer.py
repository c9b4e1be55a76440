"""Bulk writes in PostgreSQL."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from importer.destinations.postgres import sequences, tids
from importer.destinations.postgres.connection import SERVER_ERRORS, PostgresConnection, quoted
from importer.destinations.postgres.rows import PostgresRows
from importer.destinations.rows import ADDRESS, INDEX, numbered
from importer.destinations.writer import SKIPPED, RowError, RowWriter
from importer.errors import RefusedError
from importer.schema import TableColumn

OPERATION = "\0way"
EACH_ROWS = 5_000

# The columns of each constraint and index, so that an error can name them.
CONSTRAINED = """
SELECT name::text, string_agg(attname, ',' ORDER BY attnum) FROM (
  SELECT conname AS name, conkey FROM pg_constraint WHERE conrelid = $1::regclass
  UNION SELECT relname, indkey::int2[] FROM pg_index JOIN pg_class ON oid = indexrelid
  WHERE indrelid = $1::regclass AND NOT EXISTS (SELECT FROM pg_constraint
    WHERE conindid = indexrelid AND conrelid = indrelid AND contype <> 'f')) rules
JOIN pg_attribute ON attrelid = $1::regclass AND attnum = ANY (conkey) GROUP BY name
"""


# One round trip takes many rows, each under its own savepoint, and gives back their results.
EACH = """
#variable_conflict use_column
DECLARE s record; results json[] := '{{}}'; one json; why text; col text; rule text; stack text;
BEGIN
  FOR s IN SELECT * FROM {source} LOOP BEGIN {body} END; END LOOP;
  PERFORM set_config('importer.results', to_json(results)::text, true);
END
"""

WRITE = """
  IF {operation} <> 'insert' THEN {update}; END IF;
  IF {operation} = 'insert' OR {operation} = 'either' AND NOT FOUND THEN {insert}; END IF;
  IF NOT FOUND THEN
    results := results || json_build_array({index}, '', '', {skipped}, '23', '');
  END IF;
{catch}
  GET STACKED DIAGNOSTICS why = MESSAGE_TEXT, col = COLUMN_NAME, rule = CONSTRAINT_NAME;
  results := results || json_build_array({index}, col, rule, why, SQLSTATE, stack);
"""
TRY_INSERT = """
  {insert} ON CONFLICT ({key}) DO UPDATE SET {first} = EXCLUDED.{first}
    RETURNING json_build_array({index}, {texts}) INTO one;
  IF FOUND THEN results := results || one; END IF;
  RAISE 'only a trial';
{catch}
"""

# The server's own trouble, such as a lock, ends the loop at once.
CATCH = f"""EXCEPTION WHEN OTHERS OR assert_failure THEN
  GET STACKED DIAGNOSTICS stack = PG_EXCEPTION_CONTEXT;
  IF SQLSTATE ~ '^({"|".join(SERVER_ERRORS)})' AND split_part(stack, chr(10), 1) !~ 'RAISE$' THEN
    RAISE;
  END IF;"""


class PostgresWriter(RowWriter):
    db: PostgresConnection
    rows: PostgresRows

    def insert(self, frame: pl.DataFrame) -> int:
        data = io.BytesIO()
        # Alone on a line, an unquoted \. would end the data.
        style = "non_numeric" if frame.width == 1 else "necessary"
        self.rows.encoded(self.in_insert_order(frame)).write_csv(
            data, include_header=False, quote_style=style
        )  # type: ignore[call-overload]
        sql = f"COPY {self.table.sql} ({self.db.listed(frame.columns)}) FROM STDIN (FORMAT csv)"
        with self.db.translating_errors(), self.db.driver.cursor() as cursor:
            with cursor.copy(sql.encode()) as copy:
                copy.write(data.getbuffer())
            return cursor.rowcount

    def reserve_ids(self, column: TableColumn, ids: pl.Series) -> None:
        sequences.reserve(self.db, self.table, column, ids)

    def delete_sql(self, source: str, where: str) -> str:
        return f"DELETE FROM {self.table.sql} t USING {source} WHERE {where}"

    def _each(self, frame: pl.DataFrame, body: str) -> list[list[Any]]:
        results = []
        for piece in frame.iter_slices(EACH_ROWS):
            ((source, params),) = self.rows.staged(piece)
            # A DO block takes no parameters, so they wait in settings of this transaction.
            self.db.query(
                "SELECT count(set_config('importer.p' || n, value, true))"
                " FROM unnest($1::text[]) WITH ORDINALITY given(value, n)",
                [params],
            )
            source = re.sub(r"\$(\d+)", r"current_setting('importer.p\1')", source)
            self.db.execute(f"DO {quoted(EACH.format(source=source, body=body))}")
            results += json.loads(self.db.query("SELECT current_setting('importer.results')")[0][0])
        return results

    def _insert_sql(self, names: Sequence[str], value: Mapping[str, str]) -> str:
        return (
            f"INSERT INTO {self.table.sql} AS t ({self.db.listed(names)}) OVERRIDING SYSTEM VALUE"
            f" VALUES ({', '.join(value[name] for name in names)})"
        )

    def write_each(
        self,
        frame: pl.DataFrame,
        operations: pl.Series,
        insert: Sequence[str],
        update: Sequence[str],
    ) -> list[RowError]:
        names = list(dict.fromkeys([*self.key, *insert, *update]))
        frame = numbered(frame[names].with_columns(operations.cast(pl.String).alias(OPERATION)))
        value = {name: self.rows.staged_sql(name, at) for at, name in enumerate(frame.columns)}
        sets = ", ".join(f"{self.db.quote(name)} = {value[name]}" for name in update or self.key)
        changing = f"UPDATE {self.table.sql} t SET {sets} WHERE {self.rows.match_sql(self.key)}"
        body = WRITE.format(
            operation=value[OPERATION],
            index=value[INDEX],
            update=changing if self.key else "NULL",
            insert=self._insert_sql(insert, value) if insert else "NULL",
            skipped=quoted(SKIPPED),
            catch=CATCH,
        )
        errors = self._each(frame, body)
        columns = dict(self.db.query(CONSTRAINED, [self.table.sql])) if errors else {}
        refused: list[RowError] = []
        for index, column, rule, why, code, context in errors:
            error = self.db.error_from(code, why, context, column)
            if not isinstance(error, RefusedError):
                raise error
            refused.append((int(index), column or columns.get(rule), str(error)))
        return refused

    def update_unmoved(self, frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        if not self.table.has_row_address or self.table.triggers:  # A rule forbids the WITH.
            return super().update_unmoved(frame, names)
        ((sql, params),) = self._updates(frame, names)
        found = (
            f"CASE WHEN count(*) < {frame.height} THEN coalesce({tids.concat('column1')}, '') END"
        )
        ((done,),) = self.db.query(
            f"WITH done AS ({sql} RETURNING s.column1) SELECT {found} FROM done", params
        )
        if done is None:
            return frame.clear()
        return frame.filter(~pl.col(ADDRESS).is_in(tids.split(done).implode()))

    def keys_if_inserted(self, frame: pl.DataFrame) -> list[tuple[str | None, ...]]:
        names, frame = frame.columns, numbered(frame)
        value = {name: self.rows.staged_sql(name, at) for at, name in enumerate(frame.columns)}
        index = next(index for index in self.table.unique if set(index) <= set(self.key))
        body = TRY_INSERT.format(
            insert=self._insert_sql(names, value),
            key=self.db.listed(index),
            first=self.db.quote(index[0]),
            index=value[INDEX],
            texts=", ".join(self.rows.as_text(name) for name in self.key),
            catch=CATCH,
        )
        return list(map(tuple, self._each(frame, body)))
