"""Finding the row of another table that a cell names."""

import polars as pl

from importer.destinations import rows_of
from importer.destinations.rows import INDEX, TableRows, numbered
from importer.load.spec import Derived


def looked_up(rows: TableRows, derived: Derived, cells: pl.Series) -> pl.DataFrame:
    """The database says what matches, so its collation holds."""
    assert derived.lookup
    assert derived.other
    match, take = derived.lookup.match, derived.lookup.take
    distinct = cells.drop_nulls().unique().to_frame(match)
    if distinct.is_empty():
        return pl.DataFrame({"value": cells, "reason": cells})
    with rows.db.transaction(write=False):
        found = rows_of(rows.db, derived.other, [match], {}).fetch(distinct, [take])
    matches = found.group_by(INDEX).agg(value=pl.col(take).first(), matches=pl.len())
    known = numbered(distinct.rename({match: "cell"})).join(matches, on=INDEX, how="left")
    where = f"{derived.other.name}.{match}"
    reason = (
        pl.when(pl.col("matches") > 1)
        .then(pl.lit(f"matches several rows of {where}"))
        .when(pl.col("matches").is_null() & pl.col("cell").is_not_null())
        .then(pl.lit(f"matches no row of {where}"))
    )
    every = cells.to_frame("cell").join(known, on="cell", how="left", maintain_order="left")
    return every.select("value", reason=reason)
