"""The geometry of what the templates draw."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from importer.model import Summary

WIDTH, HEIGHT = 300, 110
FEWEST_SLOTS = 12
MOST_CELLS = 240
URGENCY = ("failed", "retrying", "working", "waiting", "rejects", "done")


class Bar(NamedTuple):
    run: Summary
    value: float
    x: str
    height: str


class Plot(NamedTuple):
    top: float
    width: str
    """Of each bar."""
    bars: list[Bar]


class Cell(NamedTuple):
    state: str
    first: int
    last: int


def _round_up(value: float) -> float:
    scale: float = 10 ** math.floor(math.log10(max(value, 1)))
    return next(step * scale for step in (1, 2, 4, 6, 8, 10) if step * scale >= value)


def plot(runs: Sequence[Summary], field: str) -> Plot:
    """A bar for each run, given newest first. The newest stands at the right."""
    values = list(map(attrgetter(field), runs))
    top, slot = _round_up(max(values)), WIDTH / max(len(runs), FEWEST_SLOTS)
    bars = [
        Bar(run, value, f"{WIDTH - slot * (n + 0.88):.1f}", f"{max(value / top * HEIGHT, 1):.1f}")
        for n, (run, value) in enumerate(zip(runs, values, strict=True))
    ]
    return Plot(top, f"{slot * 0.76:.1f}", bars)


def chunk_map(states: Sequence[str]) -> list[Cell]:
    """Where chunks are many, neighbours share a cell, which shows the most urgent of them."""
    step = math.ceil(len(states) / MOST_CELLS) or 1
    return [
        Cell(min(states[n : n + step], key=URGENCY.index), n, min(n + step, len(states)) - 1)
        for n in range(0, len(states), step)
    ]
