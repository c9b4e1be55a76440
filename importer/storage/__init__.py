"""Where files live. A source is pinned to one version, and every read checks that version."""

from importer.storage.files import Pinned, Spool, check, creating, exists, find, open_pinned, remove

__all__ = ["Pinned", "Spool", "check", "creating", "exists", "find", "open_pinned", "remove"]
