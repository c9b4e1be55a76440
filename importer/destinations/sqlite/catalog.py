"""What SQLite's schema says about a table, and what its free-form type names mean."""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from importer.destinations.catalog import Catalog, Index, not_a_table, view
from importer.destinations.connection import Connection
from importer.destinations.foreign_keys import (
    PASSIVE_ACTIONS,
    ForeignKey,
    Link,
    set_null_columns,
    with_foreign_keys,
)
from importer.destinations.sqlite.connection import CACHE
from importer.errors import DatabaseError, UsageError
from importer.schema import (
    EVENTS,
    ColumnType,
    Kind,
    Table,
    TableColumn,
    constant,
    with_auto_updated,
)

FLOAT_DIGITS = 15
TIMES = ("time", "timestamp", "timestamptz")
ROLLS_BACK = (
    "a trigger that it fires has RAISE(ROLLBACK), so one bad row would take the others with it."
    " Change that to RAISE(ABORT)."
)

# A name with TEXT in it makes SQLite keep text as it is given.
DECLARED: dict[Kind, str] = {
    "boolean": "BOOLEAN",
    "integer": "INTEGER",
    "decimal": "DECIMAL",
    "float": "REAL",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
    "uuid": "UUID_TEXT",
    "binary": "BLOB",
    "text": "TEXT",
    "json": "JSON_TEXT",
    "other": "TEXT",
}
WIDE_DECIMAL = "DECIMAL_TEXT"
KINDS: dict[str, Kind] = {
    **{name: kind for kind, name in DECLARED.items() if kind != "other"},
    "": "text",
    "BOOL": "boolean",
    "NUMERIC": "decimal",
    "MONEY": "decimal",
    "DATETIME": "timestamp",
    "UUID": "uuid",
    "JSON": "json",
    "JSONB": "json",
}
# The rules by which SQLite itself reads any other name, in its order.
AFFINITIES: tuple[tuple[str, Kind], ...] = (
    ("INT", "integer"),
    ("CHAR|CLOB|TEXT", "text"),
    ("BLOB", "binary"),
    ("REAL|FLOA|DOUB", "float"),
)


def type_of(declared: str) -> ColumnType:
    name, _, limits = declared.upper().partition("(")
    name, numbers = name.strip(), [int(number) for number in re.findall(r"\d+", limits)]
    if name == WIDE_DECIMAL:
        return ColumnType("decimal")
    by_affinity = (kind for pattern, kind in AFFINITIES if re.search(pattern, name))
    kind: Kind = KINDS.get(name) or next(by_affinity, "other")
    if kind == "decimal":
        scale = [*numbers, 0][1] if numbers else None
        whole = numbers[0] - (scale or 0) if numbers else None
        return ColumnType(kind, whole_digits=whole, scale=scale, significant=FLOAT_DIGITS)
    return ColumnType(kind, length=numbers[0] if kind == "text" and numbers else None)


def _as_stored(declared: str) -> ColumnType:
    """Times and UUIDs are spelt in many ways, and a column of no type holds anything."""
    type = type_of(declared)
    return replace(type, keeps_spelling=type.kind in (*TIMES, "uuid") or not declared)


def _takes_text_for_numbers(declared: str) -> bool:
    """Whether it may be given any text, and has the affinity that turns `1.10` into 1.1."""
    return type_of(declared).kind in ("json", "other") and "TEXT" not in declared.upper()


def foreign_keys(db: Connection, name: str) -> list[ForeignKey]:
    """Those that start or end at the table, with columns spelt as their own tables spell them."""
    found = db.query(
        'SELECT m.name, f.id, f."table", f."from", coalesce((SELECT name FROM'
        ' pragma_table_xinfo(f."table") WHERE coalesce(name = f."to" COLLATE NOCASE,'
        ' pk = f.seq + 1)), f."to"), f.on_delete, f.on_update'
        " FROM sqlite_master m, pragma_foreign_key_list(m.name) f WHERE m.type = 'table'"
        ' AND ? COLLATE NOCASE IN (m.name, f."table") ORDER BY 1, 2, f.seq',
        [name.removeprefix("main.")],
    )
    links = [list(zip(*rows, strict=True)) for _, rows in groupby(found, lambda row: row[:2])]
    return [
        ForeignKey(link[0][0], link[2][0], link[3], link[4], link[5][0], link[6][0])
        for link in links
    ]


def _update_links(db: Connection, name: str) -> Iterator[tuple[str, Link]]:
    for link in foreign_keys(db, name):
        if link.parent.lower() == name and link.on_update not in PASSIVE_ACTIONS:
            for column, target in zip(link.columns, link.targets, strict=True):
                yield link.child.lower(), Link(target, column, link.on_update != "CASCADE")


def _fires(trigger: str, event: str) -> bool:
    return bool(re.search(rf"(?is)\b{event}\b.*?\bON\b.*\bBEGIN\b", trigger))


def _rewritten(name: str, columns: list[str], triggers: list[str]) -> tuple[str, ...]:
    """A trigger cannot assign to NEW here, so it changes a row by updating its own table."""
    update = rf"(?is)\bupdate\b[^;]*?(?<!\w){re.escape(name)}\W+set\b(.*?);"
    last_where = r"(?is)\bwhere\b(?:[^()]|\([^()]*\))*$"
    statements = (found for text in triggers for found in re.findall(update, text))
    sets = " ".join(re.sub(last_where, "", statement) for statement in statements)
    return tuple(c for c in columns if re.search(rf"(?i)(?<![\w.]){re.escape(c)}(?!\w)", sets))


def collations(db: Connection, name: str) -> dict[str, str]:
    """The collation of each column under a unique index."""
    return dict(
        db.query(
            "SELECT x.name, upper(x.coll) FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) x"
            ' WHERE i."unique" AND NOT i.partial AND x.key AND x.name IS NOT NULL'
            " ORDER BY upper(x.coll) <> 'BINARY'",
            [name.removeprefix("main.")],
        )
    )


def _indexes(
    db: Connection, name: str, columns: list[str]
) -> tuple[list[tuple[str, ...]], set[str]]:
    unique, exclusive = [], set()
    for index, is_partial, sql in db.query(
        "SELECT i.name, partial, sql FROM pragma_index_list(?) i"
        " LEFT JOIN sqlite_master m ON m.name = i.name WHERE \"unique\" ORDER BY origin <> 'pk'",
        [name],
    ):
        parts = [row[0] for row in db.query("SELECT name FROM pragma_index_info(?)", [index])]
        if is_partial or None in parts:
            exclusive |= {c for c in columns if c.lower() in sql.partition("(")[2].lower()}
        else:
            unique.append(tuple(parts))
    return unique, exclusive


def _rolls_back(db: Connection, sql: str, columns: list[str]) -> bool:
    """Whether a write can end the transaction. Its program holds all the triggers that it fires."""
    sets = ", ".join(f"{name} = {name}" for name in map(db.quote, columns))
    ((version,),) = db.query("PRAGMA schema_version")  # A cached EXPLAIN never sees a new schema.
    steps = []
    for write in (
        f"INSERT OR ABORT INTO {sql} DEFAULT VALUES",
        f"UPDATE OR ABORT {sql} SET {sets}",
    ):
        with suppress(DatabaseError):  # The write itself will say what is wrong.
            steps += db.query(f"EXPLAIN {write} -- {version}")
    return any(opcode == "Halt" and action == 1 for _, opcode, _, action, *_ in steps)


def _checks(definition: str) -> Iterator[str]:
    """What stands in the brackets of each CHECK."""
    tokens = re.finditer(r"""(?is)'.*?'|".*?"|--.*?\n|/\*.*?\*/|\bCHECK\s*\(|[()]""", definition)
    for opening in (token for token in tokens if token[0].upper().startswith("CHECK")):
        depth = 1
        for token in tokens:
            if not (depth := depth + (token[0] == "(") - (token[0] == ")")):
                yield definition[opening.end() : token.start()]
                break


class SqliteCatalog(Catalog):
    def resolve(self, name: str) -> str:
        # Names ignore the case of ASCII letters only.
        return self.db.quote(name.removeprefix("main.").encode().lower().decode())

    def describe(self, given: str, views: bool = False) -> Table | None:
        db = self.db
        name, sql = given.removeprefix("main."), self.resolve(given)
        objects = db.query(
            "SELECT type, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE"
            " AND type <> 'index'",
            [name],
        )
        if any(kind == "view" for kind, _ in objects):
            if not views:
                raise not_a_table(given)
            shown = db.query("SELECT name, type FROM pragma_table_info(?)", [name])
            return view(given, sql, (TableColumn(n, _as_stored(type), type) for n, type in shown))
        if not objects:
            return None
        found = db.query(
            'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?)',
            [name],
        )
        names = [row[0] for row in found]
        unique, exclusive = _indexes(db, name, names)
        primary = [row[0] for row in found if row[4]]
        indexed = db.query("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [name])
        rowid = primary[0] if primary and not indexed else None
        collation = collations(db, name)
        definition = next(text for kind, text in objects if kind == "table")
        without_rowid = re.search(r"(?i)WITHOUT\s+ROWID[\w\s,]*$", definition)
        has_row_address = not without_rowid and "_rowid_" not in map(str.lower, names)
        triggers = [text for kind, text in objects if kind == "trigger"]

        def table_sql(other: str) -> str:
            return sql if self.resolve(other) == sql else db.quote(other)

        keys = [
            key._replace(child=table_sql(key.child), parent=table_sql(key.parent))
            for key in foreign_keys(db, name)
        ]
        span = f"coalesce(max(_rowid_) - (SELECT min(_rowid_) FROM {sql}) + 1, 0)"
        columns = (
            TableColumn(
                column,
                _as_stored(declared),
                declared,
                nullable=not required and not pk,
                has_default=default is not None,
                constant=constant(default),
                generated=column == rowid or "randomblob" in (default or "").lower(),
                computed=hidden > 0,
                parsed=_takes_text_for_numbers(declared),
                inexact_collation=collation.get(column, "BINARY") != "BINARY",
            )
            for column, declared, required, default, pk, hidden in found
        )
        rewritten = _rewritten(name, names, triggers)
        rolls_back = _rolls_back(db, sql, [row[0] for row in found if not row[5]])
        table = Table(
            given,
            sql,
            with_auto_updated(columns, rewritten),
            unique=(*([(rowid,)] if rowid else []), *unique),
            exclusive=tuple(sorted(exclusive)),
            triggers=tuple(event for event in EVENTS if any(_fires(t, event) for t in triggers)),
            set_by_insert_trigger=rewritten,
            set_by_update_trigger=rewritten,
            set_null_on_update=set_null_columns(name.lower(), partial(_update_links, db)),
            checks=tuple(_checks(definition)),
            unsupported_reason=ROLLS_BACK if rolls_back else None,
            has_row_address=has_row_address,
            estimate=db.query(f"SELECT {span if has_row_address else 'count(*)'} FROM {sql}")[0][0],
        )
        return with_foreign_keys(table, keys)

    def indexes(self, table: Table) -> list[Index]:
        db, name, found = self.db, table.name.removeprefix("main."), []
        rebuild = f"CREATE TABLE {table.sql} anew without it, as SQLite cannot drop a constraint"
        listed = db.query(
            'SELECT i.name, "unique", partial, sql, origin FROM pragma_index_list(?) i'
            " LEFT JOIN sqlite_master m ON m.name = i.name",
            [name],
        )
        for index, unique, is_partial, sql, _ in listed:
            columns = db.query("SELECT name FROM pragma_index_info(?)", [index])
            where = re.split(r"(?i)\bWHERE\b", sql)[-1] if is_partial else None
            drop = f"DROP INDEX {db.quote(index)}" if sql else rebuild
            found.append(Index(tuple(one for (one,) in columns), bool(unique), where, drop))
        rowid = db.query("SELECT name FROM pragma_table_xinfo(?) WHERE pk", [name])
        if rowid and all(origin != "pk" for *_, origin in listed):
            found.append(Index(rowid[0], True, None, rebuild))
        return found

    def declare(self, name: str, type: ColumnType, key: bool = False) -> TableColumn:
        wide = type.significant is None if type.kind == "decimal" else type.unsigned
        declared = WIDE_DECIMAL if wide else DECLARED[type.kind]
        return TableColumn(name, _as_stored(declared), declared, nullable=not key)

    def create(self, table: Table, key: Sequence[str]) -> None:
        self.db.execute(f"CREATE TABLE {self.new_name(table)} ({self.definitions(table)})")

    def new_name(self, table: Table) -> str:
        return self.db.quote(table.name.removeprefix("main."))

    def add_key(self, name: str, key: Sequence[str]) -> None:
        index = f"{name}_key"
        if self.db.query("SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE", [index]):
            index += secrets.token_hex(3)
        table = self.resolve(name)
        self.db.execute("PRAGMA cache_size = -2000")  # Small batches let several threads sort.
        self.db.execute(
            f"CREATE UNIQUE INDEX {self.db.quote(index)} ON {table} ({self.db.listed(key)})"
        )
        self.db.execute(f"PRAGMA cache_size = {CACHE}")

    def widen(self, table: Table, column: TableColumn) -> None:
        """Change a column's type in place, as SQLite's manual does for edits that move no data."""
        db = self.db
        where = "WHERE type = 'table' AND name = ? COLLATE NOCASE"
        name, old = table.name.removeprefix("main."), table.column(column.name)
        ((definition,),) = db.query(f"SELECT sql FROM sqlite_master {where}", [name])
        pattern = rf"(?i)([(,]\s*[\"`\[]?{re.escape(old.name)}[\"`\]]?\s+){re.escape(old.declared)}"
        changed, found = re.subn(pattern, lambda match: match[1] + column.declared, definition)
        if found != 1 or old.generated:
            raise UsageError(
                f"Cannot widen {table.name}.{old.name}. Change it to {column.declared}."
            )
        ((version,),) = db.query("PRAGMA schema_version")
        db.execute("PRAGMA writable_schema = ON")
        try:
            db.execute(f"UPDATE sqlite_master SET sql = ? {where}", [changed, name])
            db.execute(f"PRAGMA schema_version = {version + 1}")
        finally:
            db.execute("PRAGMA writable_schema = RESET")
        # Storing each value again gives it the new type's storage class.
        db.execute(f"UPDATE {table.sql} SET {db.quote(old.name)} = {db.quote(old.name)}")
