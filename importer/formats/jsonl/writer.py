"""JSON Lines. Numbers keep their digits, and never pass through a float."""

import json
from typing import BinaryIO

import polars as pl

from importer.formats.writing import NUMBER, NUMBERS, RowSource, encoded
from importer.schema import ColumnType
from importer.settings.export import Export


def write(rows: RowSource, stream: BinaryIO, export: Export) -> None:
    pieces = []
    for at, (name, type) in enumerate(rows.types.items()):
        key = f"{',' if at else '{'}{json.dumps(name, ensure_ascii=False)}:"
        pieces += [pl.lit(key), _value(pl.nth(at), type)]
    for frame in rows.frames():
        stream.write(encoded(frame.select(pl.concat_str(*pieces, pl.lit("}")))))


def _value(text: pl.Expr, type: ColumnType) -> pl.Expr:
    if type.kind in NUMBERS:
        bare = text.str.contains(NUMBER)
    elif type.kind == "boolean":
        bare = text.is_in(["true", "false"])
    elif type.kind == "json":
        # Any other document stays a string: nested, its `null` would be NULL and its lines joined.
        one_line = text.str.contains(r"^[\[{](?:[^\r\n]*[\]}])$")
        bare = one_line & text.str.json_path_match("$").is_not_null()
    else:
        return _string(text)
    return pl.when(bare).then(text).otherwise(_string(pl.when(~bare).then(text)))


def _string(text: pl.Expr) -> pl.Expr:
    whole = pl.struct(text.alias("v")).struct.json_encode()
    return whole.str.strip_prefix('{"v":').str.strip_suffix("}")
