"""Where files live. A source is pinned to one version, and every read checks that version."""

from importer.storage.pinned import Pinned
from importer.storage.places import (
    Spool,
    check,
    copy,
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
from importer.storage.timeout import set_timeout

__all__ = [
    "Pinned",
    "Spool",
    "check",
    "copy",
    "creating",
    "exists",
    "find",
    "is_remote",
    "link",
    "move",
    "open_pinned",
    "pin",
    "remove",
    "set_timeout",
]
