"""A fresh database for each contender, and a check of what it leaves there."""

import io
import secrets
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import polars as pl

from tests.support import servers

POSTGRES = ("shared_buffers=1GB", "max_wal_size=8GB", "checkpoint_timeout=1h", "autovacuum=off")
MARIADB = ("innodb-buffer-pool-size=2G", "innodb-log-file-size=2G")


class Place(ABC):
    kind: str
    url: str

    @abstractmethod
    def client(self, *statements: str) -> list[str]:
        """The database's own command-line client, running these statements."""

    def sql(self, *statements: str) -> bytes:
        return subprocess.run(self.client(*statements), check=True, capture_output=True).stdout

    def settle(self) -> None:  # noqa: B027
        """What a database does by itself between two nights."""

    def read(self, query: str) -> pl.DataFrame:
        return pl.read_csv(io.BytesIO(self.sql(query)), infer_schema=False)


class Sqlite(Place):
    kind = "sqlite"

    def __init__(self, path: Path) -> None:
        self.path, self.url = path, f"sqlite:///{path}"

    def client(self, *statements: str) -> list[str]:
        return ["sqlite3", "-bail", "-csv", "-header", str(self.path), *statements]


class Postgres(Place):
    kind = "postgres"

    def __init__(self, url: str) -> None:
        self.url = url

    def client(self, *statements: str) -> list[str]:
        options = ["-Xq", "--csv", "-v", "ON_ERROR_STOP=1"]
        return [
            servers.program("psql"),
            self.url,
            *options,
            *(f"--command={s}" for s in statements),
        ]

    def settle(self) -> None:
        self.sql("VACUUM ANALYZE", "CHECKPOINT")


class Mariadb(Place):
    kind = "mariadb"

    def __init__(self, url: str) -> None:
        self.url = url

    def client(self, *statements: str) -> list[str]:
        parts = urlsplit(self.url)
        login = [f"--user={parts.username}", f"--password={parts.password}", f"--port={parts.port}"]
        options = [
            "--no-defaults",
            "--host=127.0.0.1",
            "--local-infile",
            "--default-character-set=utf8mb4",
        ]
        return ["mariadb", *options, *login, "--batch", parts.path[1:], "-e", ";".join(statements)]

    def read(self, query: str) -> pl.DataFrame:
        return pl.read_csv(self.sql(query), infer_schema=False, separator="\t", quote_char=None)


class Places:
    def __init__(self, kind: str, folder: Path, server: servers.Server | None) -> None:
        self.kind, self.folder, self.server = kind, folder, server

    @contextmanager
    def fresh(self) -> Iterator[Place]:
        name = f"bench_{secrets.token_hex(4)}"
        if self.server is None:
            yield Sqlite(self.folder / f"{name}.db")
            (self.folder / f"{name}.db").unlink(missing_ok=True)
            return
        place, force = (Postgres, " WITH (FORCE)") if self.kind == "postgres" else (Mariadb, "")
        admin = place(self.server.url())
        admin.sql(f"CREATE DATABASE {name}")
        yield place(self.server.url(name))
        admin.sql(f"DROP DATABASE {name}{force}")


@contextmanager
def places(kind: str, folder: Path) -> Iterator[Places]:
    if kind == "sqlite":
        yield Places(kind, folder, None)
    else:
        with (
            servers.Postgres(POSTGRES) if kind == "postgres" else servers.Mariadb(MARIADB) as server
        ):
            yield Places(kind, folder, server)


def digest(frame: pl.DataFrame) -> tuple[int, int]:
    """Equal for two sets of the same rows, however a database spells numbers and booleans."""
    spelt = pl.all().replace({"t": "1", "true": "1", "f": "0", "false": "0"})
    plain = spelt.str.replace(r"^(-?\d+)\.0*$|^(-?\d+\.\d*[1-9])0+$", "${1}${2}")
    return frame.height, int(frame.select(plain).hash_rows().sum())


def verify(place: Place, expected: pl.DataFrame, who: str) -> None:
    found = place.read(f"SELECT {', '.join(expected.columns)} FROM prices")
    if digest(found) != digest(expected):
        raise RuntimeError(f"{who} left a table that differs from the file.")
