"""What MySQL's information schema says about a table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from importer.destinations.catalog import Catalog, Index, not_a_table, view
from importer.destinations.foreign_keys import (
    PASSIVE_ACTIONS,
    ForeignKey,
    Link,
    set_null_columns,
    with_foreign_keys,
)
from importer.destinations.mysql.connection import MysqlConnection
from importer.destinations.mysql.types import DECLARED, EXACT, IN_UTC, labels, type_of
from importer.errors import RefusedError, UsageError
from importer.schema import (
    EVENTS,
    ColumnType,
    Reference,
    Table,
    TableColumn,
    constant,
    with_auto_updated,
)

Place = tuple[str, str]
"""A table's schema and name."""
KEY_LENGTH = 255
KEY_CHARACTERS = 768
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
NO_TRANSACTIONS = "its engine, {}, has no transactions. Convert it: ALTER TABLE {} ENGINE = InnoDB;"
HIDDEN_REFERENCES = (
    "tables that this role cannot see (GRANT REFERENCES ON *.* shows it their foreign keys)"
)


def locate(db: MysqlConnection, name: str) -> Place:
    """The schema and the table that a name stands for: as typed, else whatever its case."""
    schema, _, table = name.rpartition(".")
    schema = schema or db.schema
    sql = (
        "SELECT table_name FROM information_schema.tables WHERE table_schema = %s AND"
        " lower(table_name) = lower(%s)"
    )
    found = [one for (one,) in db.query(sql, [schema, table]) if one.lower() == table.lower()]
    return schema, found[0] if found and table not in found else table


def _column(db: MysqlConnection, table: str, row: tuple[Any, ...]) -> TableColumn:
    name, declared, collation, nullable, default, extra, comment = row
    declared = _with_true_labels(db, table, name, declared)
    declared += f" {IN_UTC}" * (comment == "UTC" and declared.startswith("datetime"))
    type = type_of(declared, db.max_value_bytes or 0)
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
        inexact_collation=bool(collation) and collation not in EXACT,
        auto_updated="on update" in extra.lower(),
        sequence=sequence[1] if sequence else None,
    )


def _indexes(
    db: MysqlConnection, place: Place, names: list[str]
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


def _checks(db: MysqlConnection, place: Place) -> dict[str, str]:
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


def rules(db: MysqlConnection, table: Table) -> dict[str, str]:
    """For each check and index, a text in which its columns stand quoted."""
    place = locate(db, table.name)
    sql = f"SELECT index_name, column_name FROM information_schema.statistics WHERE {HERE}"
    found = _checks(db, place)
    for index, column in db.query(sql, place):
        found[index] = found.get(index, "") + db.quote(column or "")
    return found


def _foreign_keys(db: MysqlConnection, place: Place, where: str) -> dict[ForeignKey, Place]:
    """Each with its child's place. Those in this schema (`=`), or in all others (`<>`)."""
    pairs: dict[tuple[str, ...], list[tuple[str, str]]] = defaultdict(list)
    for *row, column, target in db.query(LINKS.format(where), [place[0], *place]):
        pairs[tuple(row)].append((column, target))
    keys = {}
    for key, columns in pairs.items():
        sources, targets = zip(*columns, strict=True)
        child, parent = _sql(db, key[:2]), _sql(db, key[3:5])
        keys[ForeignKey(child, parent, sources, targets, key[5], key[6])] = key[0], key[1]
    return keys


def _sql(db: MysqlConnection, place: Sequence[str]) -> str:
    return ".".join(map(db.quote, place))


def distant_cascades(db: MysqlConnection, table: Table) -> tuple[Reference, ...]:
    """Those into other schemas. The server opens every table to answer, so it is asked late."""
    return with_foreign_keys(table, list(_foreign_keys(db, locate(db, table.name), "<>"))).cascades


def _update_links(db: MysqlConnection, place: Place) -> Iterator[tuple[Place, Link]]:
    """The table's columns come in lower case, as a foreign key may spell them its own way."""
    for key, child in (_foreign_keys(db, place, "=") | _foreign_keys(db, place, "<>")).items():
        if key.parent == _sql(db, place) and key.on_update not in PASSIVE_ACTIONS:
            for column, target in zip(key.columns, key.targets, strict=True):
                yield child, Link(target.lower(), column.lower(), key.on_update != "CASCADE")


def _granted(db: MysqlConnection, privileges: str, on: str) -> bool:
    """Whether the user or one of its roles has such a privilege on such a place. Both are regex."""
    grants = "\n".join(line.replace("\\", "") for (line,) in db.query("SHOW GRANTS"))
    return bool(re.search(rf"(?m)^GRANT .*\b(ALL|{privileges})\b.* ON {on} TO ", grants))


def _triggers(db: MysqlConnection, place: Place) -> list[tuple[str, str | None]]:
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


def _with_true_labels(db: MysqlConnection, table: str, name: str, declared: str) -> str:
    """The catalogue prints `?` for an emoji. In MariaDB, a variable of the column's type tells."""
    if not (db.mariadb and "?" in declared):
        return declared
    kind = declared.partition("(")[0]
    numbers = [1 << n if kind == "set" else n + 1 for n in range(len(labels(declared)))]
    variables = "".join(
        f"DECLARE v{n} TYPE OF {table}.{db.quote(name)} DEFAULT {n};" for n in numbers
    )
    texts = ", ".join(f"CONVERT(v{n} USING utf8mb4)" for n in numbers)
    (found,) = db.query(f"BEGIN NOT ATOMIC {variables} SELECT {texts}; END")
    spelt = (label.replace("\\", "\\\\").replace("'", "''") for label in found)
    return kind + "('" + "','".join(spelt) + "')"


class MysqlCatalog(Catalog):
    db: MysqlConnection

    def resolve(self, name: str) -> str:
        return _sql(self.db, locate(self.db, name))

    def describe(self, name: str, views: bool = False) -> Table | None:
        db = self.db
        place = locate(db, name)
        found = db.query(
            f"SELECT table_type, engine, table_rows FROM information_schema.tables WHERE {HERE}",
            place,
        )
        if not found:
            return None
        kind, engine, estimate = found[0]
        sql = _sql(db, place)
        if "VIEW" in kind and not views:
            raise not_a_table(name)
        columns = [
            _column(db, sql, row)
            for row in db.query(
                "SELECT column_name, column_type, collation_name, is_nullable, column_default,"
                f" extra, column_comment FROM information_schema.columns WHERE {HERE}"
                " ORDER BY ordinal_position",
                place,
            )
        ]
        if "VIEW" in kind:
            return view(name, sql, columns)
        unique, exclusive = _indexes(db, place, [column.name for column in columns])
        spelt = {column.name.lower(): column.name for column in columns}
        # A foreign key refers to an index, and no run updates the key that it goes by.
        listed = f"SELECT column_name FROM information_schema.statistics WHERE {HERE}"
        indexed = {name for (name,) in db.query(listed, place)}
        several = len(unique) > 1 or indexed.difference(*unique)
        keys = [
            key._replace(targets=tuple(spelt.get(one.lower(), one) for one in key.targets))
            if key.parent == sql
            else key
            for where in (("=", "<>") if several else ("=",))
            for key in _foreign_keys(db, place, where)
        ]
        follows = any(key.parent == sql and key.on_update not in PASSIVE_ACTIONS for key in keys)
        set_null = (
            set_null_columns(place, partial(_update_links, db)) if several and follows else ()
        )
        # A role sees a foreign key only with rights on the table that has it, in whatever database.
        partly_hidden = not _granted(db, "REFERENCES|SELECT|INSERT|UPDATE|DELETE", r"\*\.\*")
        triggers = _triggers(db, place)

        def assigned(wanted: str) -> tuple[str, ...]:
            texts = [text for event, text in triggers if event == wanted]
            return tuple(c.name for c in columns if any(_assigns(text, c.name) for text in texts))

        table = Table(
            name,
            sql,
            with_auto_updated(columns, assigned("update")),
            unique=tuple(unique),
            exclusive=tuple(exclusive),
            triggers=tuple(event for event in EVENTS if event in dict(triggers)),
            set_by_insert_trigger=assigned("insert"),
            set_by_update_trigger=assigned("update"),
            hidden_references=HIDDEN_REFERENCES if partly_hidden else None,
            set_null_on_update=tuple(spelt[name] for name in set_null),
            maybe_set_null_on_update=tuple(
                name for index in unique for name in index if partly_hidden
            ),
            checks=tuple(_checks(db, place).values()),
            estimate=estimate or 0,
            unsupported_reason=None if engine == "InnoDB" else NO_TRANSACTIONS.format(engine, sql),
        )
        return with_foreign_keys(table, keys)

    def indexes(self, table: Table) -> list[Index]:
        found: dict[tuple[str, bool], list[str | None]] = defaultdict(list)
        for name, repeats, column in self.db.query(
            "SELECT index_name, non_unique, column_name FROM information_schema.statistics"
            f" WHERE {HERE} ORDER BY index_name, seq_in_index",
            locate(self.db, table.name),
        ):
            found[name, not int(repeats)].append(column)
        drop = f"ALTER TABLE {table.sql} DROP INDEX"
        return [
            Index(tuple(columns), unique, None, f"{drop} {self.db.quote(name)}")
            for (name, unique), columns in found.items()
        ]

    def open_index(self, table: Table, key: Sequence[str], end: str) -> str:
        """There are no partial indexes, so it cannot be unique."""
        return f"ALTER TABLE {table.sql} ADD INDEX ({self.db.listed([*key, end])})"

    def create_versioned(self, table: Table, key: Sequence[str], start: str, end: str) -> None:
        """A key's versions lie side by side, so the primary key finds the open one."""
        self.create(table, [*key, start])

    def declare(self, name: str, type: ColumnType, key: bool = False) -> TableColumn:
        declared = DECLARED.get(type.kind, "longtext") + " unsigned" * type.unsigned
        if key and declared == "longblob":
            declared = f"varbinary({KEY_LENGTH})"
        elif key and declared in ("longtext", "char(36)"):
            declared = f"varchar({KEY_LENGTH}) COLLATE {EXACT[not self.db.mariadb]}"
        stored = type_of(declared, self.db.max_value_bytes or 0)
        return TableColumn(name, stored, declared, nullable=not key)

    def create(self, table: Table, key: Sequence[str]) -> None:
        """Rows are stored in the key's order, so here the key comes first."""
        most = min(KEY_LENGTH, KEY_CHARACTERS // max(len(key), 1) - 10 * (len(key) > 3))

        def keyed(column: TableColumn) -> TableColumn:
            new = self.declare(column.name, column.type, key=True)
            return replace(new, declared=new.declared.replace(str(KEY_LENGTH), str(most)))

        columns = tuple(keyed(c) if c.name in key else c for c in table.columns)
        parts = [self.definitions(replace(table, columns=columns))]
        parts += [f"PRIMARY KEY ({self.db.listed(key)})"] if key else []
        sql = (
            f"CREATE TABLE {table.sql} ({', '.join(parts)}) ENGINE = InnoDB"
            " DEFAULT CHARSET = utf8mb4"
        )
        try:
            self.db.execute(sql)
        except RefusedError:
            # Strict mode wants room for the longest row there could be: about 200 text columns.
            # Without it, the server refuses only a row that really is too long.
            self.db.set_session(innodb_strict_mode=0)
            try:
                self.db.execute(f"{sql} ROW_FORMAT = DYNAMIC")
            finally:
                self.db.set_session(innodb_strict_mode="DEFAULT")

    def add_key(self, name: str, key: Sequence[str]) -> None:
        """The table has had it from the start."""

    def widen(self, table: Table, column: TableColumn) -> None:
        """MODIFY drops whatever is not said again."""
        name, old = self.db.quote(column.name), table.column(column.name)
        lines = self.db.query(f"SHOW CREATE TABLE {table.sql}")[0][1].splitlines()
        line: str = next(one for one in lines if one.startswith(f"  {name} ")).strip().rstrip(",")
        bare = re.sub(f" COLLATE \\w+$| {IN_UTC}$", "", old.declared)
        if column.type.kind == "text" and any(column.name in index for index in table.unique):
            raise UsageError(
                f"{table.name}.{old.name} is too short for the file, and has an index, so it cannot"
                f" become {column.declared}. Lengthen it yourself, or leave --evolve out."
            )
        wider = column.declared.removesuffix(f" {IN_UTC}")
        line = line.replace(f"{name} {bare}", f"{name} {wider}", 1)
        self.db.execute(f"ALTER TABLE {table.sql} MODIFY {line}")
