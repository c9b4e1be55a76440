"""What PostgreSQL's type names mean, and those that new columns get."""

from typing import cast

from importer.schema import ColumnType, Kind

NAME_BYTES = 63
DECLARED: dict[Kind, str] = {
    "integer": "bigint",
    "decimal": "numeric",
    "float": "double precision",
    "binary": "bytea",
    "other": "text",
}
"""Every other kind has its type's name."""
PLAIN = {
    "bool": ColumnType("boolean"),
    "int2": ColumnType("integer", bits=16),
    "int4": ColumnType("integer", bits=32),
    "int8": ColumnType("integer"),
    "oid": ColumnType("integer", bits=32, unsigned=True),
    "float4": ColumnType("float", bits=32),
    "float8": ColumnType("float"),
    "date": ColumnType("date"),
    "uuid": ColumnType("uuid"),
    "bytea": ColumnType("binary"),
    "text": ColumnType("text"),
    "citext": ColumnType("text"),
    "name": ColumnType("text", size=NAME_BYTES),
    "char": ColumnType("text", size=1),
    "json": ColumnType("json"),
    "jsonb": ColumnType("json"),
}


def type_of(name: str, typmod: int) -> ColumnType:
    if name in ("varchar", "bpchar"):
        return ColumnType("text", length=typmod - 4 if typmod >= 0 else None)
    if name in ("time", "timestamp", "timestamptz"):
        return ColumnType(cast("Kind", name), scale=typmod if typmod >= 0 else 6)
    if name == "numeric":
        if typmod < 0:
            return ColumnType("decimal")
        digits, scale = (typmod - 4) >> 16, ((typmod - 4 & 0x7FF) ^ 0x400) - 0x400
        if 0 <= scale <= digits:
            return ColumnType("decimal", whole_digits=digits - scale, scale=scale)
    return PLAIN.get(name, ColumnType("other"))
