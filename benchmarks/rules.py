"""What the row rules cost against a plain run, and `versions` against dlt's scd2."""

import json
import sys
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks import feed
from benchmarks.costs import IMPORTER, Costs, main
from benchmarks.places import Place, digest, verify
from benchmarks.timing import Command, measure

CURRENCIES = {"EUR": "1", "GBP": "2", "USD": "3"}
TABLES = (
    "CREATE TABLE currencies (id integer PRIMARY KEY, code varchar(3) NOT NULL UNIQUE)",
    "INSERT INTO currencies VALUES " + ", ".join(f"({n}, '{c}')" for c, n in CURRENCIES.items()),
    "CREATE TABLE prices (sku varchar(20) PRIMARY KEY, name varchar(60), price decimal(12,2),"
    " currency_id integer, stock bigint, active boolean, valid_from date,"
    " FOREIGN KEY (currency_id) REFERENCES currencies (id))",
)
RULES = {
    "where": "name <> 'sample'",
    "newer": "valid_from",
    "columns": {
        "active": {"map": {"J": "true", "N": "false"}},
        "stock": {"default": "0"},
        "currency_id": {"from": "currency", "lookup": {"table": "currencies", "match": "code"}},
    },
}
VERSIONS = {"key": ["sku"], "mode": "sync", "versions": {"from": "opened_at", "to": "closed_at"}}
# dlt hashes no Arrow rows by itself. Its own helper goes through pandas, so it gets polars' hash.
SCD2 = """
import sys, dlt, polars as pl, pyarrow.csv as csv, pyarrow as pa
url, path = sys.argv[1:]
options = csv.ConvertOptions(column_types={"price": pa.decimal128(12, 2)})
batches = csv.open_csv(path, csv.ReadOptions(block_size=32 << 20), convert_options=options)
def hashed(batch):
    hashes = pl.from_arrow(batch).hash_rows().reinterpret(signed=True)
    return batch.append_column("row_hash", hashes.to_arrow())
disposition = {
    "disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash",
    "validity_column_names": ["opened_at", "closed_at"],
}
prices = dlt.resource(map(hashed, batches), name="prices", write_disposition=disposition)
destination = dlt.destinations.postgres(url)
pipeline = dlt.pipeline(url[-14:], "dlt", destination=destination, dataset_name="public")
pipeline.run(prices, loader_file_format="parquet")
"""


def _supplied(night: pl.DataFrame) -> pl.DataFrame:
    """The night as a supplier writes it: 1% samples, 1% with no stock, and J or N."""
    place = pl.int_range(pl.len()) % 100
    return night.with_columns(
        name=pl.when(place == 0).then(pl.lit("sample")).otherwise("name"),
        stock=pl.when(place != 1).then("stock"),
        active=pl.col("active").replace({"true": "J", "false": "N"}),
    )


def _cleaned(supplied: pl.DataFrame) -> pl.DataFrame:
    """What RULES make of that, which is the plain run's file."""
    kept = supplied.filter(pl.col("name") != "sample").rename({"currency": "currency_id"})
    return kept.with_columns(
        pl.col("currency_id").replace(CURRENCIES),
        pl.col("stock").fill_null("0"),
        pl.col("active").replace({"J": "true", "N": "false"}),
    )


class RuleCosts(Costs):
    def pipeline(self, place: Place, file: Path, keys: dict[str, object]) -> Command:
        path = self.folder / "pipelines/feed.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"source": str(file), "table": "prices", **keys}))
        return [IMPORTER, "run", "feed", "--db", place.url]

    def timed(self, place: Place, command: Command) -> float:
        place.settle()
        return measure(command, self.folder).seconds

    def rules(self) -> None:
        supplied = [_supplied(feed.night(self.rows, number)) for number in (0, 1)]
        cleaned = list(map(_cleaned, supplied))
        ways = {"plain": (cleaned, {}), "rules": (supplied, RULES)}
        times: dict[tuple[str, int], list[float]] = {}
        for way, (frames, keys) in [*ways.items()] * self.repeat:
            with self.where.fresh() as place:
                place.sql(*TABLES)
                for number, frame in enumerate(frames):
                    command = self.pipeline(place, self.saved(frame, f"night{number}.csv"), keys)
                    times.setdefault((way, number), []).append(self.timed(place, command))
                    verify(place, cleaned[number], f"The {way} run")
        for number, night in enumerate(feed.NIGHTS[:2]):
            ours, plain = (median(times[way, number]) for way in ("rules", "plain"))
            self.show(f"{night}, with five rules", ours, plain, "the plain run")

    def versions(self) -> None:
        if self.where.kind != "postgres":
            return
        nights = [feed.night(self.rows, number) for number in (0, 1)]
        files = [self.saved(frame, f"night{number}.csv") for number, frame in enumerate(nights)]
        replaced = nights[0].join(nights[1], on=nights[0].columns, how="anti")
        expected = {"closed_at IS NULL": nights[1], "closed_at IS NOT NULL": replaced}
        times: dict[tuple[str, int], list[float]] = {}
        for who in ("importer", "dlt") * self.repeat:
            with self.where.fresh() as place:
                for number, file in enumerate(files):
                    command: Command = [sys.executable, "-c", SCD2, place.url, file]
                    if who == "importer":
                        command = self.pipeline(place, file, VERSIONS)
                    times.setdefault((who, number), []).append(self.timed(place, command))
                for which, rows in expected.items():
                    found = place.read(
                        f"SELECT {', '.join(rows.columns)} FROM prices WHERE {which}"
                    )
                    if digest(found) != digest(rows):
                        raise RuntimeError(f"{who} left the wrong rows where {which}.")
        for number, night in enumerate(feed.NIGHTS[:2]):
            ours, theirs = (median(times[who, number]) for who in ("importer", "dlt"))
            self.show(f"{night}, with versions", ours, theirs, f"dlt's scd2 ({theirs:.2f} s)")


if __name__ == "__main__":
    main(RuleCosts, ("rules", "versions"), __doc__)
