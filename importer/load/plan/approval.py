"""Which rows an approval covers, so that it cannot pass to as many other rows."""

from collections.abc import Sequence

import polars as pl

SAMPLE_SIZE = 1_000


class RowSamples(dict[str, list[int]]):
    """For each guard, the smallest hashes of the rows that count towards it: a bottom-k sketch."""

    def add(self, guard: str, rows: pl.DataFrame, columns: Sequence[str]) -> None:
        if rows.height:
            hashes = rows.select(columns).hash_rows().bottom_k(SAMPLE_SIZE)
            self[guard] = sorted({*self.get(guard, ()), *hashes})[:SAMPLE_SIZE]

    def within(self, guard: str, approved: Sequence[int]) -> bool:
        """Whether the guard's rows are all among the approved ones, as far as the sample tells."""
        new = set(self.get(guard, ())) - set(approved)
        return not new or (len(approved) == SAMPLE_SIZE and min(new) > approved[-1])
