"""What MySQL's type names mean, and those that new columns get."""

import re

from importer.schema import ColumnType, Kind, TableColumn

IN_UTC = "COMMENT 'UTC'"
"""TIMESTAMP ends in 2038, so a new timestamptz column is a DATETIME with this comment."""
EXACT = ("utf8mb4_nopad_bin", "utf8mb4_0900_bin")
"""MariaDB's and MySQL's collations under which only equal texts are equal."""
BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
SIZES = {"tiny": (1 << 8) - 1, "": (1 << 16) - 1, "medium": (1 << 24) - 1, "long": (1 << 32) - 1}
DECLARED: dict[Kind, str] = {
    "boolean": "tinyint(1)",
    "integer": "bigint",
    "decimal": "decimal(65,30)",
    "float": "double",
    "date": "date",
    "time": "time(6)",
    "timestamp": "datetime(6)",
    "timestamptz": f"datetime(6) {IN_UTC}",
    "uuid": "char(36)",
    "binary": "longblob",
}
ESCAPES = {"''": "'", "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\0": "\0"}


def labels(declared: str) -> tuple[str, ...]:
    quoted = re.findall(r"'((?:[^']|'')*)'", declared)
    return tuple(re.sub(r"''|\\[\\nr0]", lambda m: ESCAPES[m[0]], label) for label in quoted)


def type_of(declared: str, most: int) -> ColumnType:
    """`most` is the largest value that a statement can carry."""
    name, limits = re.findall(r"(?s)^(\w+)(?:\((.*)\))?", declared)[0]
    numbers = [int(number) for number in re.findall(r"\d+", limits)]
    unsigned = "unsigned" in declared.rpartition(")")[2]
    if name == "enum":
        return ColumnType("text", choices=labels(declared))
    if declared in ("tinyint(1)", "bit(1)"):
        return ColumnType("boolean")
    if name in BITS or name == "bit":
        bits = BITS.get(name) or numbers[0]
        return ColumnType("integer", bits=bits, unsigned=unsigned or name == "bit")
    if name in ("decimal", "float", "double") and numbers:  # FLOAT(8,2) rounds silently.
        significant = {"float": 6, "double": 15}.get(name)
        digits, scale = numbers
        return ColumnType(
            "decimal",
            unsigned=unsigned,
            whole_digits=digits - scale,
            scale=scale,
            significant=significant,
        )
    if name in ("float", "double"):
        return ColumnType("float", bits=32 if name == "float" else 64)
    if name in ("time", "datetime", "timestamp"):
        zoned = name == "timestamp" or IN_UTC in declared
        kind: Kind = "time" if name == "time" else "timestamptz" if zoned else "timestamp"
        return ColumnType(kind, scale=numbers[0] if numbers else 0)
    if name == "year":  # It would read 69 as 2069.
        return ColumnType("text", choices=tuple(map(str, range(1901, 2156))))
    if name in ("char", "varchar"):
        return ColumnType("text", length=numbers[0])
    if name.endswith(("text", "blob")):
        return ColumnType("text" if "text" in name else "binary", size=min(SIZES[name[:-4]], most))
    if name in ("date", "uuid", "json"):
        return ColumnType(name)
    if name in ("set", "inet4", "inet6"):
        return ColumnType("text")
    if name == "vector":  # Its limit counts floats of four bytes.
        return ColumnType("binary", size=4 * numbers[0] if numbers else None)
    return ColumnType("binary", size=numbers[0] if numbers else None)


def collation_of(column: TableColumn) -> str | None:
    found = re.search(r" COLLATE (\w+)$", column.declared)
    return found[1] if found else None
