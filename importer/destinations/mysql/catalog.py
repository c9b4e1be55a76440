"""What MySQL's information schema says about a table."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from importer.destinations.chains import Link, blanking
from importer.errors import UsageError
from importer.schema import (
    EVENTS,
    ColumnType,
    Kind,
    Reference,
    Table,
    TableColumn,
    constant,
    with_stamps,
)

if TYPE_CHECKING:
    from importer.destinations.mysql.connection import Connection

KEY_LENGTH = 255
IN_UTC = "COMMENT 'UTC'"
"""TIMESTAMP ends in 2038, so a new column of moments is a DATETIME with this mark."""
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
HERE = "table_schema = %s AND table_name = %s"
# The foreign keys that start or end at a table. An unreadable rule counts as the worst.
LINKS = """
SELECT k.table_schema, k.table_name, k.constraint_name, k.referenced_table_schema,
  k.referenced_table_name, coalesce(delete_rule, 'CASCADE'), coalesce(update_rule, 'SET'),
  k.column_name, k.referenced_column_name
FROM information_schema.key_column_usage k LEFT JOIN information_schema.referential_constraints r
  ON r.constraint_schema {0} %s AND r.constraint_schema = k.table_schema
  AND r.table_name = k.table_name AND r.constraint_name = k.constraint_name
WHERE k.table_schema {0} %s AND k.referenced_table_name IS NOT NULL
  AND %s IN (k.table_name, k.referenced_table_name) ORDER BY k.ordinal_position
"""
UNSEEN = "tables that this role cannot see (GRANT REFERENCES ON *.* shows it their foreign keys)"
HARMLESS = ("RESTRICT", "NO ACTION")
ESCAPES = {"''": "'", "\\\\": "\\", "\\n": "\n", "\\r": "\r", "\\0": "\0"}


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
        return ColumnType(
            "integer", bits=BITS.get(name) or numbers[0], unsigned=unsigned or name == "bit"
        )
    if name in ("decimal", "float", "double") and numbers:  # FLOAT(8,2) rounds without a word.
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


def declare(db: "Connection", name: str, type: ColumnType, key: bool) -> TableColumn:
    declared = DECLARED.get(type.kind, "longtext") + " unsigned" * type.unsigned
    if key and declared == "longblob":
        declared = f"varbinary({KEY_LENGTH})"
    elif key and declared in ("longtext", "char(36)"):
        declared = f"varchar({KEY_LENGTH}) COLLATE {EXACT[not db.mariadb]}"
    return TableColumn(name, type_of(declared, db.blob_size or 0), declared, nullable=not key)


def locate(db: "Connection", name: str) -> tuple[str, str]:
    """The schema and the table that a name stands for: as typed, else whatever its case."""
    schema, _, table = name.rpartition(".")
    schema = schema or db.schema
    sql = (
        "SELECT table_name FROM information_schema.tables WHERE table_schema = %s AND"
        " lower(table_name) = lower(%s)"
    )
    found = [one for (one,) in db.query(sql, [schema, table]) if one.lower() == table.lower()]
    return schema, found[0] if found and table not in found else table


def _column(db: "Connection", table: str, row: tuple[Any, ...]) -> TableColumn:
    name, declared, collation, nullable, default, extra, comment = row
    declared = _with_true_labels(db, table, name, declared)
    declared += f" {IN_UTC}" * (comment == "UTC" and declared.startswith("datetime"))
    type = type_of(declared, db.blob_size or 0)
    narrow = bool(collation) and not collation.startswith("utf8mb4")
    sequence = re.fullmatch(r"nextval\((.*)\)", default or "")  # MariaDB has sequences too.
    return TableColumn(
        name,
        type,
        declared + (f" COLLATE {collation}" if collation else ""),
        nullable=nullable == "YES",
        has_default=default not in (None, "NULL"),
        constant=constant(default) if db.mariadb else None if "DEFAULT_" in extra else default,
        generated="auto_increment" in extra
        or bool(sequence or re.search(r"(?i)uuid\w*\(", default or "")),
        computed=bool(re.search("(VIRTUAL|STORED) GENERATED|ROW (START|END)", extra)),
        parsed=narrow or declared.startswith(("char(", "binary(", "json", "set(")),
        loose=bool(collation) and collation not in EXACT,
        restamped="on update" in extra.lower(),
        sequence=sequence[1] if sequence else None,
    )


def _indexes(
    db: "Connection", place: tuple[str, str], names: list[str]
) -> tuple[list[tuple[str, ...]], list[str]]:
    found: dict[str, list[tuple[str | None, int | None]]] = defaultdict(list)
    # System versioning adds this column to each unique index, and all current rows agree in it.
    row_end = db.query(
        f"SELECT column_name FROM information_schema.columns WHERE {HERE}"
        " AND generation_expression = 'ROW END'",
        place,
    )
    for index, column, prefix in db.query(
        f"SELECT index_name, column_name, sub_part FROM information_schema.statistics WHERE {HERE}"
        " AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index",
        place,
    ):
        if (column,) not in row_end:
            found[index].append((column, prefix))
    unique, exclusive = [], []
    for parts in found.values():
        columns = [column for column, _ in parts if column]
        if len(columns) < len(parts):  # An expression may read any column.
            exclusive += names
        elif any(prefix for _, prefix in parts):
            exclusive += columns
        else:
            unique.append(tuple(columns))
    return unique, exclusive


def _checks(db: "Connection", place: tuple[str, str]) -> dict[str, str]:
    sql = "SELECT constraint_name, check_clause FROM information_schema.check_constraints c"
    if db.mariadb:
        sql += " WHERE constraint_schema = %s AND table_name = %s"
    else:
        sql += (
            " JOIN information_schema.table_constraints USING (constraint_schema,"
            f" constraint_name) WHERE {HERE}"
        )
    found = dict(db.query(sql, place))
    # MySQL escapes each clause once more, as if for a string literal.
    return found if db.mariadb else {n: re.sub(r"\\(.)", r"\1", c) for n, c in found.items()}


def rules(db: "Connection", table: Table) -> dict[str, str]:
    """For each check and index, a text in which its columns stand quoted."""
    place = locate(db, table.name)
    sql = f"SELECT index_name, column_name FROM information_schema.statistics WHERE {HERE}"
    found = _checks(db, place)
    for index, column in db.query(sql, place):
        found[index] = found.get(index, "") + db.quote(column or "")
    return found


def _links(
    db: "Connection", place: tuple[str, str], where: str
) -> dict[tuple[str, ...], list[tuple[str, ...]]]:
    """Those of the tables in this schema (`=`), or in all others (`<>`)."""
    links: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for *link, column, target in db.query(LINKS.format(where), [place[0], *place]):
        links[tuple(link)].append((column, target))
    return {link: list(zip(*pairs, strict=True)) for link, pairs in links.items()}


def distant_cascades(db: "Connection", table: Table) -> list[Reference]:
    """Those into other schemas. The server opens every table to answer, so it is asked late."""
    place = locate(db, table.name)
    return [
        Reference(
            f"{db.quote(link[0])}.{db.quote(link[1])}", columns[0], columns[1], link[5] == "CASCADE"
        )
        for link, columns in _links(db, place, "<>").items()
        if link[3:5] == place and link[5] not in HARMLESS
    ]


def _update_links(
    db: "Connection", place: tuple[str, str]
) -> Iterator[tuple[tuple[str, str], Link]]:
    """The table's columns come in lower case, as a foreign key may spell them its own way."""
    for link, columns in (_links(db, place, "=") | _links(db, place, "<>")).items():
        if link[3:5] == place and link[6] not in HARMLESS:
            for column, target in zip(*columns, strict=True):
                yield (link[0], link[1]), Link(target.lower(), column.lower(), link[6] != "CASCADE")


def _granted(db: "Connection", privileges: str, on: str) -> bool:
    """Whether the user or one of its roles has such a privilege on such a place. Both are regex."""
    grants = "\n".join(line.replace("\\", "") for (line,) in db.query("SHOW GRANTS"))
    return bool(re.search(rf"(?m)^GRANT .*\b(ALL|{privileges})\b.* ON {on} TO ", grants))


def _triggers(db: "Connection", place: tuple[str, str]) -> list[tuple[str, str | None]]:
    """Each one's event, and its text if the role may read that."""
    found = db.query(
        "SELECT lower(event_manipulation), action_statement FROM information_schema.triggers"
        " WHERE event_object_schema = %s AND event_object_table = %s",
        place,
    )
    if found or db.mariadb:
        return [(event, text) for event, text in found]
    # MySQL hides even their existence from a role without TRIGGER, so they must be assumed.
    on = rf"(\*|{re.escape(db.quote(place[0]))})\.(\*|{re.escape(db.quote(place[1]))})"
    return [] if _granted(db, "TRIGGER", on) else [(event, None) for event in EVENTS]


def _assigns(text: str | None, column: str) -> bool:
    """Whether a trigger's text suggests that it changes the column. It errs towards yes."""
    target = rf"new`?\s*\.\s*[`\"]?{re.escape(column)}(?!\w)"
    assigning = rf"(\bset\s|,)\s*`?{target}[`\"]?\s*:?=|\bcall\b[^;]*?\b{target}"
    selecting = rf"\bselect\b[^;]*?\binto\s[\w\s.,`]*?\b{target}"
    return not text or bool(re.search(rf"(?is){assigning}|{selecting}", text))


def labels(declared: str) -> tuple[str, ...]:
    quoted = re.findall(r"'((?:[^']|'')*)'", declared)
    return tuple(re.sub(r"''|\\[\\nr0]", lambda m: ESCAPES[m[0]], label) for label in quoted)


def _with_true_labels(db: "Connection", table: str, name: str, declared: str) -> str:
    """The catalogue prints `?` for an emoji. In MariaDB, a variable of the column's type tells."""
    if not (db.mariadb and "?" in declared):
        return declared
    kind = declared.partition("(")[0]
    numbers = [1 << n if kind == "set" else n + 1 for n in range(len(labels(declared)))]
    variables = "".join(
        f"DECLARE v{n} TYPE OF {table}.{db.quote(name)} DEFAULT {n};" for n in numbers
    )
    shown = ", ".join(f"CONVERT(v{n} USING utf8mb4)" for n in numbers)
    (found,) = db.query(f"BEGIN NOT ATOMIC {variables} SELECT {shown}; END")
    spelt = (label.replace("\\", "\\\\").replace("'", "''") for label in found)
    return kind + "('" + "','".join(spelt) + "')"


def describe(db: "Connection", name: str) -> Table | None:
    place = locate(db, name)
    found = db.query(
        f"SELECT table_type, engine, table_rows FROM information_schema.tables WHERE {HERE}", place
    )
    if not found:
        return None
    kind, engine, estimate = found[0]
    sql = ".".join(map(db.quote, place))
    if "VIEW" in kind:
        raise UsageError(f"{name} is a view. Name the table that holds its rows with --table.")
    columns = [
        _column(db, sql, row)
        for row in db.query(
            "SELECT column_name, column_type, collation_name, is_nullable, column_default, extra,"
            f" column_comment FROM information_schema.columns WHERE {HERE}"
            " ORDER BY ordinal_position",
            place,
        )
    ]
    unique, exclusive = _indexes(db, place, [column.name for column in columns])
    spelt = {column.name.lower(): column.name for column in columns}
    # A foreign key refers to an index, and no run updates the key that it goes by.
    listed = f"SELECT column_name FROM information_schema.statistics WHERE {HERE}"
    several = len(unique) > 1 or {name for (name,) in db.query(listed, place)}.difference(*unique)
    links = _links(db, place, "=") | (_links(db, place, "<>") if several else {})
    parents, referrers, cascades, followers = [], [], [], []
    for link, (sources, targets) in links.items():
        child, parent = (".".join(map(db.quote, pair)) for pair in (link[:2], link[3:5]))
        if child == sql:
            parents.append(Reference(parent, sources, targets))
        if parent == sql:
            found_as = tuple(spelt.get(target.lower(), target) for target in targets)
            referrers.append(Reference(child, sources, found_as, link[5] == "CASCADE"))
            cascades += referrers[-1:] * (link[5] not in HARMLESS)
            followers += referrers[-1:] * (link[6] not in HARMLESS)
    tree = [link for link in referrers if link.table == sql]
    fragile = blanking(place, partial(_update_links, db)) if several and followers else ()
    # A role sees a foreign key only with rights on the table that has it, in whatever database.
    blind = not _granted(db, "REFERENCES|SELECT|INSERT|UPDATE|DELETE", r"\*\.\*")
    triggers = _triggers(db, place)

    def assigned(wanted: str) -> tuple[str, ...]:
        texts = [text for event, text in triggers if event == wanted]
        return tuple(c.name for c in columns if any(_assigns(text, c.name) for text in texts))

    return Table(
        name,
        sql,
        with_stamps(columns, assigned("update")),
        unique=tuple(unique),
        exclusive=tuple(exclusive),
        self_references=tuple(name for link in tree for name in (*link.columns, *link.targets)),
        tree=tuple(tree),
        triggers=tuple(event for event in EVENTS if event in dict(triggers)),
        rewritten=assigned("insert"),
        reassigned=assigned("update"),
        referrers=tuple(referrers),
        cascades=tuple(cascades),
        unseen=UNSEEN if blind else None,
        fragile=tuple(spelt[name] for name in fragile),
        maybe_fragile=tuple(name for index in unique for name in index if blind),
        followers=tuple(followers),
        parents=tuple(parents),
        checks=tuple(_checks(db, place).values()),
        estimate=estimate or 0,
        unfit=None
        if engine == "InnoDB"
        else f"its engine, {engine}, has no transactions. Convert it: ALTER TABLE"
        f" {sql} ENGINE = InnoDB;",
    )


def redefined(db: "Connection", table: Table, column: TableColumn) -> str:
    """The column's definition with its new type. MODIFY drops whatever is not said again."""
    name, old = db.quote(column.name), table.column(column.name)
    lines = db.query(f"SHOW CREATE TABLE {table.sql}")[0][1].splitlines()
    line: str = next(line.strip().rstrip(",") for line in lines if line.startswith(f"  {name} "))
    bare = re.sub(f" COLLATE \\w+$| {IN_UTC}$", "", old.declared)
    if column.type.kind == "text" and any(column.name in index for index in table.unique):
        raise UsageError(
            f"{table.name}.{old.name} is too short for the file, and has an index, so it cannot"
            f" become {column.declared}. Lengthen it yourself, or leave --evolve out."
        )
    return line.replace(f"{name} {bare}", f"{name} {column.declared.removesuffix(f' {IN_UTC}')}", 1)
