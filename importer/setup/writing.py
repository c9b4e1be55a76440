"""Putting a user's text into a generated file, where it must stay text and hold no secret."""

import os
import sys
from pathlib import Path

import yaml

from importer.destinations import public_url
from importer.settings.config import Config

WITHHELD = "The --database URL may hold a secret, so it is left out. Set it as IMPORTER_DATABASE."


def comment(text: str, mark: str = "#") -> str:
    """One line, whatever line breaks the text holds."""
    return f"{mark} " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def inline(value: object) -> str:
    """A value as YAML, on one line."""
    plain = str(value).isprintable() and "\\" not in repr(value)
    text = yaml.safe_dump(
        [value],
        default_flow_style=True,
        default_style=None if plain else '"',
        allow_unicode=True,
        sort_keys=False,
        width=sys.maxsize,
    )
    return text.strip()[1:-1]


def shareable(config: Config, database: str | None) -> str | None:
    """A database's name or URL, unless writing it down could give a password away."""
    if not database:
        return None
    url = config.url(database)
    if "://" not in database:
        return database
    return url if url == public_url(url) else None


def create(path: Path, text: str, mode: int = 0o666) -> None:
    """Raises if there is anything of that name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    with os.fdopen(descriptor, "w", encoding="utf-8") as stream:
        stream.write(text)
