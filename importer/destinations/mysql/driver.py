"""PyMySQL, opened from a URL, and never handing the server a file that was not offered."""

import math
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from importer.destinations.address import check_parameters, public_url
from importer.errors import UsageError

try:
    import pymysql
    from pymysql.constants import CLIENT
except ImportError:
    raise UsageError(
        "MySQL and MariaDB need the `mysql` extra. In importer's checkout: pip install '.[mysql]'"
    ) from None

Error = pymysql.Error
FILES = ("ssl_ca", "ssl_cert", "ssl_key", "unix_socket")
MODES: dict[str, dict[str, Any]] = {
    "disabled": {"ssl_disabled": True},
    "preferred": {},
    "required": {"ssl": {"verify_mode": False}},
    "verify_ca": {"ssl_verify_cert": True},
    "verify_identity": {"ssl_verify_cert": True, "ssl_verify_identity": True},
}


class Driver(pymysql.Connection):  # type: ignore[misc]
    """In LOAD DATA LOCAL it is the server that names the file, so each request is checked."""

    offered: bytes | None = None

    def offer(self, path: str | None) -> None:
        self.offered, self._local_infile = path.encode() if path else None, bool(path)

    def wait_at_most(self, seconds: float | None) -> None:
        self._read_timeout = self._write_timeout = seconds

    def fields(self) -> list[Any]:
        """The columns of the last result."""
        return list(self._result.fields)

    def stream(self, sql: str, size: int) -> Iterator[list[tuple[bytes | None, ...]]]:
        """A query's rows as the server spells them, about so many bytes at a time."""
        cursor, count = self.cursor(pymysql.cursors.SSCursor), 16
        usual: tuple[object, bool] = self.decoders, self.use_unicode
        self.decoders: object = {}
        self.use_unicode: bool = False
        try:
            cursor.execute(sql)  # This settles how the result is decoded.
        finally:
            self.decoders, self.use_unicode = usual
        while rows := cursor.fetchmany(count):
            yield rows
            last = sum(len(cell or b"") + 50 for cell in rows[-1])
            count = max(1, min(2 * count, size // last))

    def _read_packet(self, *args: Any) -> Any:
        packet = super()._read_packet(*args)
        if (
            self.offered
            and packet.is_load_local_packet()
            and packet.get_all_data()[1:] != self.offered
        ):
            self._force_close()
            raise pymysql.OperationalError(2068, "the server asked for a file that was not offered")
        return packet


def connect(url: str, timeout: float) -> Driver:
    try:
        parts = urlsplit(url)
        port = parts.port or 3306
        if "@" in parts.path + parts.query + parts.fragment or not parts.path.strip("/"):
            raise ValueError
    except ValueError:
        raise UsageError(
            f"The URL of {public_url(url)} is malformed: it looks like"
            " mysql://user:password@host/name."
            " In a password, write @ as %40, / as %2F and % as %25."
        ) from None
    known = [*FILES, "ssl_mode", "charset"]
    check_parameters(url, known + [name.replace("_", "-") for name in known])
    given = {name.replace("-", "_"): value for name, value in parse_qsl(parts.query)}
    given.pop("charset", None)  # Always utf8mb4.
    mode = given.pop("ssl_mode", "verify_identity" if "ssl_ca" in given else "preferred").lower()
    if given.keys() - FILES:  # All that is left unnamed is a password, and what follows it.
        raise UsageError("A mysql:// URL takes its password as in mysql://user:password@host/name.")
    if mode not in MODES:
        raise UsageError(f"ssl_mode is one of {', '.join(MODES)}.")
    if mode == "verify_identity" and "ssl_ca" not in given:  # PyMySQL would skip the name.
        raise UsageError("ssl_mode=verify_identity needs ssl_ca, the file of trusted authorities.")
    driver = Driver(
        host=parts.hostname or "localhost",
        port=port,
        user=unquote(parts.username or "") or None,
        password=unquote(parts.password or "").encode(),
        database=unquote(parts.path.strip("/")),
        charset="utf8mb4",
        autocommit=True,
        local_infile=True,
        client_flag=CLIENT.FOUND_ROWS,
        connect_timeout=math.ceil(timeout),
        read_timeout=timeout,
        write_timeout=timeout,
        **MODES[mode] | given,
    )
    driver.offer(None)
    return driver
