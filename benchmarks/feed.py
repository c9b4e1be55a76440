"""A supplier's price list over three nights: first load, 2% changed, all changed."""

from pathlib import Path

import polars as pl

NIGHTS = ("first load", "nightly", "all changed")
WORDS = ["Oak", "Steel", "Brass", "Garden", "Kitchen", "Copper", "Linen", "Walnut", "Café"]
THINGS = ["shelf", "hinge", "hose, green", "kettle", "lamp", "bracket", "spade", "tray", "valve"]


def _random(seed: int, below: int) -> pl.Expr:
    return (pl.col("n").hash(seed) % below).cast(pl.Int64)


def _pick(seed: int, choices: list[str]) -> pl.Expr:
    return pl.lit(pl.Series(choices)).gather(_random(seed, len(choices)))


def night(rows: int, number: int) -> pl.DataFrame:
    """Seven columns of text, with a unique text key in random order."""
    raised = [pl.lit(0), (_random(9, 50) == 0).cast(pl.Int64) * 10, pl.lit(25)][number]
    cents = _random(2, 99_000) + 100 + raised
    order = pl.int_range(rows, eager=True).shuffle(seed=1)
    return pl.DataFrame({"n": order}).select(
        sku="SKU-" + pl.col("n").cast(pl.String).str.zfill(9),
        name=pl.format("{} {} {}", _pick(3, WORDS), _pick(4, THINGS), _random(5, 10_000)),
        price=pl.format("{}.{}", cents // 100, (cents % 100).cast(pl.String).str.zfill(2)),
        currency=_pick(6, ["EUR", "GBP", "USD"]),
        stock=(_random(7, 5000) + (number == 2)).cast(pl.String),
        active=_pick(8, ["true", "true", "true", "false"]),
        valid_from=(_random(10, 700) + 20_000).cast(pl.Date).cast(pl.String),
    )


def write(folder: Path, rows: int) -> list[Path]:
    paths = [folder / f"night{number}.csv" for number in range(len(NIGHTS))]
    for number, path in enumerate(paths):
        night(rows, number).write_csv(path)
    return paths
