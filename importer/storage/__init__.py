"""Where files live: what can be done with a place, whether it is a path or a URL.

A source is pinned to one version, and every read checks that version.
`timeout` is the seconds to wait for a silent server. A pinned file carries its own.
"""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import BinaryIO, Protocol

from importer.errors import SourceMissingError
from importer.storage import local
from importer.storage.pinned import Pinned as Pinned

Stream = AbstractContextManager[BinaryIO]


class Backend(Protocol):
    def pin(self, place: str) -> Pinned: ...
    def find(self, source: str) -> list[Pinned]: ...
    def check(self, *files: Pinned) -> None: ...
    def open_pinned(self, file: Pinned) -> Stream: ...
    def content_hash(self, file: Pinned) -> str: ...
    def creating(self, place: str) -> Stream: ...
    def scratch(self, place: str) -> Stream: ...
    def link(self, place: str, seconds: float) -> str | None: ...
    def remove(self, file: Pinned) -> bool: ...
    def remove_folder(self, folder: str) -> None: ...

    def move(self, file: Pinned, place: str) -> bool:
        """Move a file within this storage, without reading it. False if that cannot be done."""


def _s3(timeout: float) -> Backend:
    from importer.storage.s3 import S3  # boto3 is slow to import.

    return S3(timeout)


SCHEMES: dict[str, Callable[[float], Backend]] = {"": lambda _: local, "s3": _s3}


def _scheme(place: str) -> str:
    scheme, separator, _ = place.partition("://")
    return scheme if separator and scheme in SCHEMES else ""


def is_remote(place: str) -> bool:
    return bool(_scheme(place))


def _backend(place: str, timeout: float) -> Backend:
    return SCHEMES[_scheme(place)](timeout)


def pin(place: str, timeout: float) -> Pinned:
    """The present version of the one file with exactly this name."""
    return _backend(place, timeout).pin(place)


def find(source: str, timeout: float) -> list[Pinned]:
    """The files that a path, a folder of parts or a glob names, in name order."""
    if found := _backend(source, timeout).find(source):
        return found
    raise SourceMissingError(f"No file matches {source}.")


def check(*files: Pinned) -> None:
    """Raise if a file of one source has changed or gone. Many at once cost S3 one listing."""
    if files:
        _backend(files[0].uri, files[0].timeout).check(*files)


def open_pinned(file: Pinned) -> Stream:
    """A seekable stream. The block raises rather than end with another version's bytes."""
    return _backend(file.uri, file.timeout).open_pinned(file)


def content_hash(file: Pinned) -> str:
    """Equal for equal bytes in one kind of storage, however they got there."""
    return _backend(file.uri, file.timeout).content_hash(file)


def creating(place: str, timeout: float) -> Stream:
    """A stream to a file that appears, or is replaced, only once it is whole."""
    return _backend(place, timeout).creating(place)


def exists(place: str, timeout: float) -> bool:
    with suppress(SourceMissingError, NotADirectoryError):
        return bool(pin(place, timeout))
    return False


def remove(file: Pinned) -> bool:
    """Delete the file, unless another version has taken its place."""
    return _backend(file.uri, file.timeout).remove(file)


def move(file: Pinned, place: str) -> None:
    """Move this version. Another that has taken its place stays."""
    if _scheme(file.uri) == _scheme(place) and _backend(place, file.timeout).move(file, place):
        return
    with creating(place, file.timeout) as target, open_pinned(file) as original:
        shutil.copyfileobj(original, target, 8 << 20)
    remove(file)


def link(place: str, seconds: float, timeout: float) -> str | None:
    """A URL from which anyone can fetch the file for so long. A path has none."""
    return _backend(place, timeout).link(place, seconds)


class Spool:
    """One run's folder for seekable copies of sources that cannot seek."""

    def __init__(self, folder: str, timeout: float) -> None:
        self.folder, self.timeout = folder, timeout

    def create(self, name: str) -> Stream:
        return _backend(self.folder, self.timeout).scratch(f"{self.folder}/{name}")

    def pin(self, name: str) -> Pinned:
        return pin(f"{self.folder}/{name}", self.timeout)

    def remove(self) -> None:
        _backend(self.folder, self.timeout).remove_folder(self.folder)
