"""Plain SQL on one open connection. Values are literals, so that a statement can be printed."""

import sqlite3

import psycopg
import pymysql

REFUSALS = (
    sqlite3.IntegrityError,
    psycopg.IntegrityError,
    psycopg.errors.RaiseException,
    pymysql.IntegrityError,
)
MYSQL_REFUSALS = (1644, 1761, 1762, 3819, 4025)  # SIGNAL, a cascade's duplicate, CHECK.


def literal(value):
    return "NULL" if value is None else str(value) if isinstance(value, int) else f"'{value}'"


def equals(values, separator=" AND "):
    return separator.join(f"{name} = {literal(value)}" for name, value in values.items())


class Connection:
    def __init__(self, db):
        self.kind, self.serial, self.exact, self.blind = db.kind, db.serial, db.exact, db.blind
        self.driver = db.connect()
        self.cursor = self.driver.cursor()
        self.in_transaction = False
        if self.kind == "sqlite":
            self.sql("PRAGMA synchronous = OFF")

    def close(self):
        self.driver.close()

    def sql(self, statement):
        self.cursor.execute(statement)
        names = [column[0] for column in self.cursor.description or ()]
        rows = self.cursor.fetchall() if names else []
        return [dict(zip(names, row, strict=True)) for row in rows]

    def begin(self):
        self.sql("BEGIN")
        self.in_transaction = True

    def end(self, commit):
        self.sql("COMMIT" if commit else "ROLLBACK")
        self.in_transaction = False

    def attempt(self, statement):
        """False if the database refuses the row. Any other error is the test's own."""
        savepoint = self.in_transaction and self.kind == "postgres"
        try:
            self.sql(f"SAVEPOINT s; {statement}; RELEASE s" if savepoint else statement)
        except (*REFUSALS, pymysql.OperationalError) as error:
            if not isinstance(error, REFUSALS) and error.args[0] not in MYSQL_REFUSALS:
                raise
            if savepoint:
                self.sql("ROLLBACK TO s; RELEASE s")
            return False
        return True

    def insertion(self, table, row):
        overriding = " OVERRIDING SYSTEM VALUE" * (self.kind == "postgres" and "id" in row)
        values = ", ".join(map(literal, row.values()))
        return f"INSERT INTO {table} ({', '.join(row)}){overriding} VALUES ({values})"

    def select(self, table, values):
        return self.sql(f"SELECT * FROM {table} WHERE {equals(values)}")

    def snapshot(self, schema):
        """Each table's rows, in an order that generated ids do not affect."""
        return {
            table: sorted(
                self.sql(f"SELECT {', '.join(columns)} FROM {table}"),
                key=lambda row: str(schema.key_of(row) if table == schema.table else row),
            )
            for table, columns in schema.types.items()
        }

    def next_id(self, schema):
        if not schema.identity:
            return None
        table = schema.table
        query = {
            "sqlite": f"SELECT seq + 1 AS id FROM sqlite_sequence WHERE name = '{table}'",
            "postgres": f"SELECT last_value + is_called::int AS id FROM {table}_id_seq",
            "mariadb": "SELECT auto_increment AS id FROM information_schema.tables"
            f" WHERE table_schema = database() AND table_name = '{table}'",
        }[self.kind]
        return self.sql(query)[0]["id"]

    def drop(self, schema):
        if self.in_transaction:
            self.end(commit=False)
        self.enforce_foreign_keys(False)
        for table in schema.types:
            self.sql(f"DROP TABLE IF EXISTS {table}{' CASCADE' * (self.kind == 'postgres')}")
        self.enforce_foreign_keys(True)

    def enforce_foreign_keys(self, on):
        setting = {"sqlite": "PRAGMA foreign_keys", "mariadb": "SET foreign_key_checks"}
        if self.kind in setting:
            self.sql(f"{setting[self.kind]} = {int(on)}")
