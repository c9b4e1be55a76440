"""Types as `--type` spells them, and the wider ones that `--evolve` may move to."""

import re

from msgspec.structs import replace

from importer.errors import UsageError, nearest
from importer.schema import ColumnType, Kind

_SPELLINGS: dict[Kind, tuple[str, ...]] = {
    "text": ("string", "str", "varchar"),
    "integer": ("int", "bigint"),
    "decimal": ("numeric", "number"),
    "float": ("double", "real"),
    "boolean": ("bool",),
    "date": (),
    "time": (),
    "timestamp": ("datetime",),
    "timestamptz": (),
    "uuid": (),
    "json": ("jsonb",),
    "binary": ("bytes", "blob", "bytea"),
}
SECOND_PLACES = 6


def new_type(kind: Kind) -> ColumnType:
    """The widest type of a kind that every database has."""
    timed = kind in ("time", "timestamp", "timestamptz")
    return ColumnType(kind, scale=SECOND_PLACES if timed else None)


def parse_type(spelling: str) -> ColumnType:
    found = re.fullmatch(r"(\w+)(?:\((\d+)(?:,(\d+))?\))?", spelling.lower().replace(" ", ""))
    word, size, places = found.groups() if found else ("", None, None)
    for kind, others in _SPELLINGS.items():
        if word != kind and word not in others:
            continue
        if not size:
            return new_type(kind)
        if kind == "decimal" and int(size) >= max(1, scale := int(places or 0)):
            return ColumnType(kind, whole_digits=int(size) - scale, scale=scale)
        if kind == "text" and not places and int(size):
            return ColumnType(kind, length=int(size))
    raise UsageError(
        f"--type does not know {spelling!r}. It takes {', '.join(_SPELLINGS)}, decimal(12,2) or "
        f"text(40).{nearest(spelling, _SPELLINGS)}"
    )


def wider(type: ColumnType) -> list[ColumnType]:
    """The type, then each that holds all its values and more. A stray word never makes text."""
    steps = [type]
    match type.kind:
        case "integer":
            if type.bits < 64:
                steps.append(ColumnType("integer"))
            if type.bits < 64 or not type.unsigned:
                steps.append(ColumnType("decimal", significant=15))
            steps.append(ColumnType("decimal"))
        case "decimal":
            steps += [ColumnType("decimal", significant=type.significant), ColumnType("decimal")]
        case "float":
            steps.append(ColumnType("float"))
        case "date":
            steps.append(new_type("timestamp"))
        case "time" | "timestamp" | "timestamptz" if type.scale is not None:
            steps.append(replace(type, scale=max(type.scale, SECOND_PLACES)))
        case "text" | "binary" if type.choices is None:
            steps.append(ColumnType(type.kind))
    return list(dict.fromkeys(steps))
