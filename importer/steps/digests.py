"""Hashes of keys and of rows. Each plan has its own salt, so no collision comes back next night."""

import random
from collections.abc import Callable, Sequence
from functools import reduce
from operator import xor

import polars as pl

from importer.columns import comparable
from importer.steps.shape import Plan

KEY = "\0key"
"""128 bits stand for a key: among a billion keys, two collide once in 10**20 files."""
ROW = "\0row"
"""64 bits stand for the compared values. They are only ever set against one other row's."""
STORED = "\0stored"
"""The ROW of the table's row with the same key, when the plan was made."""


def _hash(plan: Plan, names: Sequence[str], purpose: str, held: Callable[[str], str]) -> pl.Expr:
    hashes = (
        comparable(held(name), plan.table.column(name).type).hash(
            random.Random(f"{plan.salt}{purpose}{name}").getrandbits(64)
        )
        for name in names
    )
    return reduce(xor, hashes, pl.lit(0, pl.UInt64))


def key_hash(plan: Plan) -> pl.Expr:
    high, low = (_hash(plan, plan.key, half, str).cast(pl.UInt128) for half in "hl")
    return (high * pl.lit(1 << 64, pl.UInt128) + low).alias(KEY)


def row_hash(plan: Plan, held: Callable[[str], str] = str) -> pl.Expr:
    """`held` names the frame's column that holds a table column's value."""
    return _hash(plan, plan.compared, "r", held).alias(ROW)
