"""Connections to one database and its ledger."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from importer.destinations import Connection, adapter, catalog_of, dialect_of, public_url
from importer.errors import DatabaseError, UnreachableError, UsageError
from importer.ledger import migrations
from importer.ledger.signing import Signer
from importer.settings.config import Config

TOO_MANY_CONNECTIONS = "(?i)too many (?:connections|clients)|connection slots|max_user_connections"


def isoformat(seconds: float) -> str:
    """One of the ledger's times, in ISO 8601."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


class Ledger:
    """One connection, which fills in the table names and dialect words of the ledger's SQL."""

    def __init__(self, db: Connection, config: Config) -> None:
        self.db, self.schema = db, config.ledger_schema
        self.signer = Signer(config, db)
        self.transaction = db.transaction
        self.dialect, self.catalog = dialect_of(db), catalog_of(db)
        prefix = self.dialect.prefix(self.schema)
        tables = {name: f"{prefix}_importer_{name}" for name in migrations.TABLES}
        self.words = self.dialect.fragments() | tables

    def sql(self, template: str) -> str:
        return self.dialect.placeholders(template).format_map(self.words)

    def storable(self, value: Any) -> Any:
        """A character that the database's encoding lacks is stored as its JSON escape."""
        if not self.db.unicode and isinstance(value, str) and not value.isascii():
            foreign = {one for one in value if not one.isascii()}
            for character in self.db.unsupported_characters(foreign):
                value = value.replace(character, json.dumps(character)[1:-1])
        return value

    def query(self, template: str, *params: object) -> list[tuple[Any, ...]]:
        return self.db.query(self.sql(template), list(map(self.storable, params)))

    def value(self, template: str, *params: object) -> Any:
        rows = self.query(template, *params)
        return rows[0][0] if rows else None

    def execute(self, template: str, *params: object) -> int:
        with self.transaction():
            return self.db.execute(self.sql(template), list(map(self.storable, params)))

    def insert_missing(self, template: str, column: str, *params: object) -> None:
        """Insert a row, unless its key is there. `column` is any one of the key's."""
        self.execute(f"{template} {self.dialect.ignore_duplicate(column)}", *params)

    def round_trip(self) -> float:
        start = time.monotonic()
        self.query("SELECT 1")
        return time.monotonic() - start

    def version(self) -> int:
        if not self.dialect.exists(self.schema):
            return 0
        found: int = self.value("SELECT max(version) FROM {format}") or 0
        if found > len(migrations.MIGRATIONS):
            raise DatabaseError(
                f"The ledger in {self.db.name} has format {found}, and this importer knows"
                f" format {len(migrations.MIGRATIONS)}. Upgrade importer."
            )
        return found

    def statements(self, since: int) -> list[str]:
        """The SQL that brings a ledger from this format version to the present one."""
        found = []
        if self.schema and not self.dialect.has_schema(self.schema):
            found += self.dialect.create_schema(self.schema)
            found += self.dialect.revoke_all("SCHEMA", [self.db.quote(self.schema)])
        for version, migration in enumerate(migrations.MIGRATIONS[since:], since + 1):
            found += [self.dialect.adapt_ddl(self.sql(statement)) for statement in migration]
            new = re.findall(r"CREATE TABLE [A-Z ]*\{(\w+)\}", " ".join(migration))
            found += self.dialect.revoke_all("TABLE", [self.words[name] for name in new])
            found.append(self.sql(f"INSERT INTO {{format}} VALUES ({version})"))
        return found

    def publications(self) -> list[str]:
        return self.catalog.publications(self.words["format"])

    def check_replication(self) -> None:
        if found := self.publications():
            raise DatabaseError(
                f"The publication {', '.join(found)} would send the ledger's tables to subscribers"
                " that lack them, and so stop them. Set `ledger_schema` to a schema that is not"
                " published or, under FOR ALL TABLES, create the tables on each subscriber first."
            )

    def migrate(self) -> None:
        try:
            with self.dialect.migrating(self.schema):
                if statements := self.statements(self.version()):
                    self.check_replication()
                for statement in statements:
                    self.db.execute(statement)
        except DatabaseError as error:
            raise DatabaseError(
                f"Cannot set up the ledger. {error} `importer init --sql` prints the statements"
                " for the database's owner to apply."
            ) from error


class Store:
    """A pool of connections. Without `create`, it leaves a database with no ledger as it is."""

    def __init__(self, config: Config, database: str | None = None, create: bool = True) -> None:
        self.config, self.create = config, create
        self.url = config.url(database)
        self.name = public_url(self.url)
        self.adapter = adapter(self.url)
        self._idle: list[Ledger] = []
        self._ready = False
        self._lock = threading.Condition()

    def connect(self) -> Connection:
        return self.adapter(self.url, self.config.timeouts.io.amount, self.create)

    def _take(self) -> Ledger:
        """Where the server allows no more connections, threads take turns with those there are."""
        with self._lock:
            if self._idle:
                return self._idle.pop()
        try:
            return Ledger(self.connect(), self.config)
        except UnreachableError as error:
            if self._ready and re.search(TOO_MANY_CONNECTIONS, str(error)):
                with self._lock:
                    if self._lock.wait_for(lambda: self._idle, self.config.timeouts.io.amount):
                        return self._idle.pop()
            raise

    @contextmanager
    def session(self) -> Iterator[Ledger]:
        ledger = self._take()
        try:
            if not self._ready:
                version = ledger.version()
                if (version or self.create) and version < len(migrations.MIGRATIONS):
                    ledger.migrate()
                self._ready = bool(version or self.create)
            yield ledger
        except BaseException as error:
            ledger.db.close()
            if isinstance(error, UnreachableError):
                self.close()  # The others are as dead.
            raise
        with self._lock:
            self._idle.append(ledger)
            self._lock.notify()

    def refuse_overwrite(self, path: str) -> None:
        """Refuse to write a file over the database."""
        if str(Path(path).resolve()) in self.adapter.files(self.url):
            raise UsageError(f"{path} holds the database itself. Choose another name.")

    def allow_creation(self) -> None:
        if not self._ready:
            self.close()
        self.create = True

    def exists(self) -> bool:
        """Whether the database has a ledger. Only a store that may create one makes it."""
        if not self._ready:
            self.close()
            with self.session():
                pass
        return self._ready

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for ledger in idle:
            ledger.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
