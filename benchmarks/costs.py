"""What features and sizes cost, each against importer's own plain case."""

import argparse
import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

import polars as pl

from benchmarks import feed
from benchmarks.places import Place, Places, places, verify
from benchmarks.timing import Measure, measure
from tests.support import databases

IMPORTER = Path(sys.executable).with_name("importer")
SAMPLE = Path(__file__).parents[1] / "sample_data/prices.csv"
COLUMNS = (
    "sku varchar(20) PRIMARY KEY, name varchar(60), price decimal(12,2), currency varchar(3),"
    " stock bigint CHECK (stock >= 0), active boolean, valid_from date"
)


class Costs:
    def __init__(self, where: Places, rows: int, repeat: int) -> None:
        self.where, self.folder, self.rows, self.repeat = where, where.folder, rows, repeat

    def call(self, place: Place, *args: str | Path) -> Measure:
        return measure([IMPORTER, *args, "--db", place.url], self.folder, (0, 3))

    def load(self, place: Place, file: Path, *flags: str) -> Measure:
        place.settle()
        return self.call(place, "run", file, "--table", "prices", *flags)

    def saved(self, frame: pl.DataFrame, name: str) -> Path:
        frame.write_csv(self.folder / name)
        return self.folder / name

    def show(self, what: str, ours: float, base: float, against: str) -> None:
        print(
            f"| {self.where.kind} | {what} | {ours:.2f} s | {ours / base:.2f}x {against} |",
            flush=True,
        )

    def quick(self, action: Callable[[], Measure]) -> float:
        return median(action().seconds for _ in range(3 * self.repeat))

    def nights(self, files: list[Path], *flags: str) -> list[Measure]:
        with self.where.fresh() as place:
            return [self.load(place, file, *flags) for file in files]

    def recording(self) -> None:
        files = feed.write(self.folder, self.rows)
        runs = [
            [self.nights(files, *flags) for flags in ((), ("--no-record",))]
            for _ in range(self.repeat)
        ]
        for number, night in enumerate(feed.NIGHTS):
            kept, bare = (median(run[way][number].seconds for run in runs) for way in (0, 1))
            self.show(f"{night}, with its undo record", kept, bare, "--no-record")

    def safety(self) -> None:
        first, nightly, _ = feed.write(self.folder, self.rows)
        fewer = self.saved(feed.night(self.rows, 1).head(self.rows * 98 // 100), "fewer.csv")
        times: dict[str, list[float]] = {
            "nightly": [],
            "dry run": [],
            "sync, 2% gone": [],
            "undo of that": [],
        }
        with self.where.fresh() as place:
            self.load(place, first)
            for _ in range(self.repeat):
                times["dry run"].append(self.load(place, nightly, "--dry-run").seconds)
                times["nightly"].append(self.load(place, nightly).seconds)
                self.call(place, "undo", "last")
                times["sync, 2% gone"].append(self.load(place, fewer, "--mode", "sync").seconds)
                times["undo of that"].append(self.call(place, "undo", "last").seconds)
            verify(place, feed.night(self.rows, 0), "undo")
            base = median(times.pop("nightly"))
            for what, seconds in times.items():
                self.show(what, median(seconds), base, "the nightly run")
            night = feed.night(self.rows, 0)
            for number in range(
                29 - 4 * self.repeat
            ):  # Each changes another 2%, and the first row.
                changed = pl.concat([night.head(1), night.slice(1).gather_every(50, number)])
                self.call(
                    place,
                    "run",
                    self.saved(changed.with_columns(stock=pl.lit(str(number))), "some.csv"),
                    "--table",
                    "prices",
                )
            history = self.quick(lambda: self.call(place, "history", "prices", night["sku"][0]))
            self.show(
                "history, 30 runs",
                history,
                self.quick(lambda: self.call(place, "status")),
                "status",
            )

    def refusals(self) -> None:
        clean = feed.night(self.rows, 0)
        refused = pl.int_range(pl.len()) % 100 == 0
        dirty = clean.with_columns(stock=pl.when(refused).then(pl.lit("-1")).otherwise("stock"))
        times = []
        for frame in (clean, dirty) * self.repeat:
            with self.where.fresh() as place:
                place.sql(f"CREATE TABLE prices ({COLUMNS})")
                times.append(self.load(place, self.saved(frame, "feed.csv")).seconds)
                verify(place, frame.filter(pl.col("stock") != "-1"), "importer")
        self.show(
            "a constraint refuses 1%", median(times[1::2]), median(times[::2]), "the clean file"
        )

    def beside_a_writer(self, place: Place, file: Path) -> tuple[float, float]:
        """The run's seconds, and the longest wait of a client that updates 100 rows a second."""
        waits, over = [], threading.Event()
        kinds = {"postgres": databases.Postgresql, "mariadb": databases.Mysql}
        db = kinds.get(place.kind, lambda url: databases.Sqlite(url[10:]))(place.url)

        def sell() -> None:
            with closing(db.connect()) as connection:
                while not over.wait(0.01):
                    sku, start = f"SKU-{random.randrange(self.rows):09}", time.perf_counter()
                    connection.cursor().execute(
                        f"UPDATE prices SET active = active WHERE sku = '{sku}'"
                    )
                    waits.append(time.perf_counter() - start)

        place.settle()
        seller = threading.Thread(target=sell)
        seller.start()
        seconds = self.call(place, "run", file, "--table", "prices").seconds
        over.set()
        seller.join()
        return seconds, max(waits)

    def sharing(self) -> None:
        first, _, changed = feed.write(self.folder, self.rows)
        alone, shared = [], []
        for _ in range(self.repeat):
            alone.append(self.nights([first, changed])[1].seconds)
            with self.where.fresh() as place:
                self.load(place, first)
                shared.append(self.beside_a_writer(place, changed))
                verify(place, feed.night(self.rows, 2), "importer")
        seconds, waits = zip(*shared, strict=True)
        what = f"all changed, beside a writer that waited at most {max(waits):.2f} s"
        self.show(what, median(seconds), median(alone), "the run alone")

    def scale(self) -> None:
        million = self.rows // 2
        small = self.nights(feed.write(self.folder, million))
        thousand = [self.saved(feed.night(1000, number), f"small{number}.csv") for number in (0, 2)]
        lookups = []
        for rows in (1000, 10 * million):
            with self.where.fresh() as place:
                large = [self.load(place, file) for file in feed.write(self.folder, rows)]
                place.settle()
                turns = iter(thousand * 3 * self.repeat)
                lookups.append(
                    self.quick(
                        lambda p=place, t=turns: self.call(p, "run", next(t), "--table", "prices")
                    )
                )
        for night, one, ten in zip(feed.NIGHTS, small, large, strict=True):
            self.show(
                f"{night}, ten times the rows, {ten.megabytes:.0f} MB",
                ten.seconds,
                one.seconds,
                f"{million:,} rows",
            )
        self.show(f"1,000 rows into {10 * million:,}", lookups[1], lookups[0], "into 1,000")

    def start(self) -> None:
        def sample() -> Measure:
            with self.where.fresh() as place:
                return self.call(place, "run", SAMPLE)

        base = self.quick(
            lambda: measure([sys.executable, "-c", "import polars, pyarrow.parquet"], self.folder)
        )
        with self.where.fresh() as place:
            self.call(place, "run", SAMPLE)
            actions = {
                "--help": lambda: measure([IMPORTER, "--help"], self.folder),
                "status": lambda: self.call(place, "status"),
                "the sample": sample,
            }
            for what, action in actions.items():
                self.show(what, self.quick(action), base, "importing polars and pyarrow")


PARTS = ("start", "recording", "safety", "refusals", "sharing", "scale")


def main(costs: type[Costs], parts: tuple[str, ...], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--databases", nargs="+", default=["postgres", "sqlite", "mariadb"])
    args = parser.parse_args()
    os.environ.pop("IMPORTER_BROKER", None)
    for kind in args.databases:
        with tempfile.TemporaryDirectory() as scratch, places(kind, Path(scratch)) as where:
            for part in args.parts:
                getattr(costs(where, args.rows, args.repeat), part)()


if __name__ == "__main__":
    main(Costs, PARTS, __doc__)
