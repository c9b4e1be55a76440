"""Database URLs, printed without their secrets."""

import re
import zlib
from collections.abc import Collection

from importer.errors import UsageError, nearest

PASSWORD_ONWARDS = r"(?is)[?&]\w*password=.*"
# Parameters that other tools put in a URL.
ADVICE = {
    "pgbouncer": "Remove it: a pooler needs no setting.",
    "schema": "Remove it, and name the schema in --table SCHEMA.NAME.",
    "ssl": "Remove it, or ask for TLS with sslmode (PostgreSQL) or ssl_mode (MySQL).",
}


def public_url(url: str) -> str:
    """The URL with no password and no parameters. It holds even where the URL is malformed."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite":
        return url
    rest = re.sub(PASSWORD_ONWARDS, "", rest)
    login, at, place = rest.rpartition("@")
    user = login.partition(":")[0]
    return f"{scheme}://{user}{at if user else ''}{place.partition('?')[0]}"


def check_parameters(url: str, known: Collection[str]) -> None:
    """Name a parameter that is not known, unless its text could be part of a password."""
    query = re.sub(PASSWORD_ONWARDS, "", url).rpartition("@")[2].partition("?")[2]
    names = [pair.partition("=")[0] for pair in query.split("&") if pair]
    names += [name for name in ADVICE if f"&{name}=" in url.rpartition("@")[2]]
    for name in names:
        if name not in known:
            advice = ADVICE.get(name) or f"Remove it.{nearest(name, known)}"
            raise UsageError(f"The URL of {public_url(url)} takes no parameter {name!r}. {advice}")


def identity(url: str) -> str:
    """The public URL, told apart from one with other parameters, such as a host or a schema."""
    parameters = sorted(re.findall(r"(?i)[?&](?!\w*password=)(\w+=[^&]*)", url.rpartition("@")[2]))
    checksum = f"#{zlib.crc32('&'.join(parameters).encode()):08x}" if parameters else ""
    return public_url(url) + checksum
