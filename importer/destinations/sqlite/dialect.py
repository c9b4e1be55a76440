"""The ledger's SQL in SQLite."""

from contextlib import AbstractContextManager

from importer.destinations.dialect import LedgerDialect


class SqliteDialect(LedgerDialect):
    now = "((julianday('now') - 2440587.5) * 86400)"
    share = lock = ""

    def location(self, schema: str | None) -> list[str]:
        return self.db.files(self.db.name)[:1]

    def prefix(self, schema: str | None) -> str:
        return ""

    def exists(self, schema: str | None) -> bool:
        return bool(self.db.query("SELECT 1 FROM sqlite_master WHERE name = '_importer_format'"))

    def migrating(self, schema: str | None) -> AbstractContextManager[None]:
        return self.db.transaction()
