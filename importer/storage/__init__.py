"""Where files live. A source is pinned to one version, and every read checks that version."""

from importer.storage.pinned import Pinned
from importer.storage.places import (
    Spool,
    check,
    content_hash,
    creating,
    exists,
    find,
    is_remote,
    link,
    move,
    open_pinned,
    pin,
    remove,
)

__all__ = [
    "Pinned",
    "Spool",
    "check",
    "content_hash",
    "creating",
    "exists",
    "find",
    "is_remote",
    "link",
    "move",
    "open_pinned",
    "pin",
    "remove",
]
