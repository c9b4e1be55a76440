"""What can be done with a place, whether it is a path or an s3:// URL."""

import shutil
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol

from importer.errors import SourceMissingError
from importer.storage import files
from importer.storage.pinned import Pinned

Stream = AbstractContextManager[BinaryIO]


class Adapter(Protocol):
    def pin(self, place: str) -> Pinned: ...
    def find(self, source: str) -> list[Pinned]: ...
    def check(self, *files: Pinned) -> None: ...
    def open_pinned(self, file: Pinned) -> Stream: ...
    def creating(self, place: str) -> Stream: ...
    def scratch(self, place: str) -> Stream: ...
    def exists(self, place: str) -> bool: ...
    def remove(self, file: Pinned) -> bool: ...
    def remove_folder(self, folder: str) -> None: ...


def is_remote(place: str) -> bool:
    return place.startswith("s3://")


def _adapter(place: str) -> Adapter:
    if is_remote(place):
        from importer.storage import s3  # boto3 is slow to import.

        return s3
    return files


def pin(place: str) -> Pinned:
    """The present version of the one file with exactly this name."""
    return _adapter(place).pin(place)


def find(source: str) -> list[Pinned]:
    """The files that a path, a folder of parts or a glob names, in name order."""
    if found := _adapter(source).find(source):
        return found
    raise SourceMissingError(f"No file matches {source}.")


def check(*pinned: Pinned) -> None:
    """Raise if a file of one source has changed or gone. Many at once cost S3 one listing."""
    if pinned:
        _adapter(pinned[0].uri).check(*pinned)


def open_pinned(file: Pinned) -> Stream:
    """A seekable stream. The block raises rather than end with another version's bytes."""
    return _adapter(file.uri).open_pinned(file)


def creating(place: str) -> Stream:
    """A stream to a file that appears, or is replaced, only once it is whole."""
    return _adapter(place).creating(place)


def exists(place: str) -> bool:
    return _adapter(place).exists(place)


def remove(file: Pinned) -> bool:
    """Delete the file, unless another version has taken its place."""
    return _adapter(file.uri).remove(file)


def copy(file: Pinned, place: str) -> None:
    """Copy this version. From S3 to S3, no byte passes through this machine."""
    if is_remote(file.uri) and is_remote(place):
        from importer.storage import s3

        s3.copy(file, place)
        return
    with creating(place) as target, open_pinned(file) as original:
        shutil.copyfileobj(original, target, 8 << 20)


def move(file: Pinned, place: str) -> None:
    """Move this version. Another that has taken its place stays."""
    if is_remote(file.uri) or is_remote(place) or not files.move(file, place):
        copy(file, place)
        remove(file)


def link(place: str, seconds: float) -> str | None:
    """A URL from which anyone can fetch the file for so long. A path has none."""
    if not is_remote(place):
        return None
    from importer.storage import s3

    return s3.link(place, seconds)


class Spool:
    """One run's folder for seekable copies of sources that cannot seek."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def create(self, name: str) -> Stream:
        return _adapter(self.folder).scratch(f"{self.folder}/{name}")

    def pin(self, name: str) -> Pinned:
        return pin(f"{self.folder}/{name}")

    def remove(self) -> None:
        _adapter(self.folder).remove_folder(self.folder)
