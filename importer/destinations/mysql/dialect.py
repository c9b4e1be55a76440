"""The ledger's SQL in MySQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from importer.destinations.dialect import LedgerDialect
from importer.destinations.mysql.connection import MysqlConnection


class MysqlDialect(LedgerDialect):
    db: MysqlConnection
    now = "(UNIX_TIMESTAMP(NOW(6)) + 0e0)"
    share = "LOCK IN SHARE MODE"
    name, text, blob = "VARCHAR(255)", "LONGTEXT", "LONGBLOB"
    options = " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin"

    def location(self, schema: str | None) -> list[str]:
        return [self.db.schema, schema or ""]

    def placeholders(self, sql: str) -> str:
        return sql.replace("?", "%s")

    def ignore_duplicate(self, column: str) -> str:
        return f"ON DUPLICATE KEY UPDATE {column} = {column}"

    def exists(self, schema: str | None) -> bool:
        sql = "SELECT 1 FROM information_schema.tables WHERE table_schema = %s AND table_name = %s"
        return bool(self.db.query(sql, [schema or self.db.schema, "_importer_format"]))

    def has_schema(self, schema: str) -> bool:
        sql = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
        return bool(self.db.query(sql, [schema]))

    def create_schema(self, schema: str | None) -> list[str]:
        return [f"CREATE DATABASE IF NOT EXISTS {self.db.quote(schema)}"] if schema else []

    @contextmanager
    def migrating(self, schema: str | None) -> Iterator[None]:
        """DDL commits here, so each statement can be run again after a crash."""
        self.db.driver.wait_at_most(None)
        self.db.query("SELECT GET_LOCK('_importer_format', 3600)")
        try:
            yield
        finally:
            self.db.execute("DO RELEASE_LOCK('_importer_format')")
            self.db.driver.wait_at_most(self.db.timeout)
