"""Which files a source names, judged by their names alone."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase


def within(folder: str, uri: str) -> bool:
    return uri.startswith(folder.rstrip("/") + "/")


def names(source: str, uri: str) -> bool:
    """Whether a path, a folder of parts or a glob takes in this file."""
    if uri.endswith("/"):
        return False
    if within(source, uri):
        # Spark and Hive leave markers such as _SUCCESS and .part-0.crc beside the parts.
        return not re.search(r"/[_.]", uri[len(source.rstrip("/")) :])
    return uri == source or _fits(source.split("/"), uri.split("/"))


def _fits(pattern: Sequence[str], path: Sequence[str]) -> bool:
    if not pattern or not path:
        return not pattern and not path
    if path[0].startswith(".") and not pattern[0].startswith("."):
        return pattern[0] == "**" and _fits(pattern[1:], path)
    if pattern[0] == "**":
        return _fits(pattern[1:], path) or _fits(pattern[1:], path[1:]) or _fits(pattern, path[1:])
    return (path[0] == pattern[0] or fnmatchcase(path[0], pattern[0])) and _fits(
        pattern[1:], path[1:]
    )
