"""Hashes of keys and of rows. Each plan has its own salt, so no collision comes back next night."""

import hashlib
from collections.abc import Callable, Sequence
from functools import reduce
from operator import xor

import polars as pl

from importer.columns import comparable
from importer.load.spec import Plan

KEY = "\0key"
"""128 bits stand for a key: among a billion keys, two collide once in 10**20 files."""
ROW = "\0row"
"""64 bits stand for the compared values. They are only ever compared with one other row's."""


def _hash(plan: Plan, names: Sequence[str], purpose: str, held: Callable[[str], str]) -> pl.Expr:
    types = {column.name: column.type for column in plan.table.columns}
    hashes = [
        comparable(held(name), types[name]).hash(_seed(f"{plan.salt}{purpose}{name}"))
        for name in names
    ] or [pl.lit(0, pl.UInt64)]
    while len(hashes) > 1:  # polars is slow to plan a deep expression.
        hashes = [reduce(xor, hashes[at : at + 2]) for at in range(0, len(hashes), 2)]
    return hashes[0]


def _seed(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def key_hash(plan: Plan) -> pl.Expr:
    high, low = (_hash(plan, plan.key, half, str).cast(pl.UInt128) for half in "hl")
    return (high * pl.lit(1 << 64, pl.UInt128) + low).alias(KEY)


def row_hash(plan: Plan, held: Callable[[str], str] = str) -> pl.Expr:
    """`held` names the frame's column that holds a table column's value."""
    return _hash(plan, plan.compared, "r", held).alias(ROW)
