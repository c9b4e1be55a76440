"""A test's own view of a database, through the plain drivers."""

import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from urllib.parse import urlsplit

import psycopg
import pymysql


def comparable(value):
    """Equal across databases for equal values."""
    if isinstance(value, float):
        return Decimal(repr(value))
    return value.isoformat() if type(value) is date else value


class Scratch:
    """`serial` spells a generated primary key; `exact` and `blind`, text that minds case or not."""

    exact = "TEXT"

    def sql(self, *statements):
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            rows = cursor.fetchall() if cursor.description else []
        return [tuple(map(comparable, row)) for row in rows]

    def rows(self, table, columns="*"):
        return sorted(
            self.sql(f"SELECT {columns} FROM {table}"), key=lambda row: list(map(str, row))
        )

    def quoted(self, name):
        return f'"{name}"'

    def count(self, table, where="1 = 1"):
        return self.sql(f"SELECT count(*) FROM {table} WHERE {where}")[0][0]


class Sqlite(Scratch):
    kind = "sqlite"
    serial = "INTEGER PRIMARY KEY AUTOINCREMENT"
    blind = "TEXT COLLATE NOCASE"

    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def connect(self):
        connection = sqlite3.connect(self.path, isolation_level=None, timeout=30)
        connection.execute("PRAGMA foreign_keys = ON")
        return connection

    def tables(self):
        return {name for (name,) in self.sql("SELECT name FROM sqlite_master WHERE type = 'table'")}


class Postgresql(Scratch):
    kind = "postgres"
    serial = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"

    def __init__(self, url):
        self.url = url

    @property
    def blind(self):
        self.sql(
            "CREATE COLLATION IF NOT EXISTS blind"
            " (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
        return "TEXT COLLATE blind"

    def connect(self):
        return psycopg.connect(self.url, autocommit=True)

    def tables(self):
        return {name for (name,) in self.sql("SELECT relname FROM pg_stat_user_tables")}


class Mysql(Scratch):
    kind = "mariadb"
    serial = "BIGINT AUTO_INCREMENT PRIMARY KEY"
    exact = "VARCHAR(100) COLLATE utf8mb4_bin"
    blind = "VARCHAR(100) COLLATE utf8mb4_unicode_ci"

    def __init__(self, url):
        self.url = url

    def connect(self):
        parts = urlsplit(self.url)
        return pymysql.connect(
            host=parts.hostname,
            port=parts.port,
            user=parts.username,
            password=parts.password,
            database=parts.path[1:],
            autocommit=True,
            init_command="SET sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES'), time_zone = '+00:00'"
            " /*!80003 , information_schema_stats_expiry = 0 */",  # MySQL caches the next id.
        )

    def tables(self):
        return {name for (name,) in self.sql("SHOW TABLES")}
