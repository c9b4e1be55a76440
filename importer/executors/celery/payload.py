"""What a message holds: coordinates, and never a row, a password or a pickle."""

import json
from typing import Any

import msgspec
from msgspec import Struct

VERSION = 1
PATH_BYTES = 100


class Payload(Struct, frozen=True):
    """Every value is written out, so a later change of a default cannot change a queued job.

    `path`, `first_row` and `rows` tell people what the job is; the job reads them from the ledger.
    """

    version: int
    run: str
    chunk: int | None
    path: str | None
    first_row: int | None
    rows: int | None
    parked: str | None
    """A claim whose attempt is to be handed back, as the database was down."""

    @classmethod
    def of(
        cls,
        run: str,
        chunk: int | None = None,
        path: str | None = None,
        first_row: int | None = None,
        rows: int | None = None,
    ) -> "Payload":
        while path and len(json.dumps(path)) > PATH_BYTES:
            path = path[max(1, len(path) - PATH_BYTES) :]
        return cls(VERSION, run, chunk, path, first_row, rows, None)

    def message(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


def read(message: dict[str, Any]) -> Payload | None:
    """None for a version that is newer than this code."""
    return None if message["version"] > VERSION else msgspec.convert(message, Payload)
