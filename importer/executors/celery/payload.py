"""What a message holds: coordinates, and never a row, a password or a pickle."""

from typing import Any

import msgspec
from msgspec import Struct

VERSION = 1


class Payload(Struct, frozen=True, kw_only=True):
    """Every value is written out, so a later change of a default cannot change a queued job.

    `path`, `first_row` and `rows` tell people what the job is; the job reads them from the ledger.
    """

    version: int = VERSION
    run: str
    chunk: int | None = None
    path: str | None = None
    first_row: int | None = None
    rows: int | None = None
    parked: str | None = None
    """A claim whose attempt is to be handed back, as the database was down."""


def read(message: dict[str, Any]) -> Payload | None:
    """None for a version that is newer than this code."""
    return None if message["version"] > VERSION else msgspec.convert(message, Payload)
