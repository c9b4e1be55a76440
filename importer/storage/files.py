"""Files on this machine's disks."""

import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from importer.errors import InputError, SourceChangedError, SourceMissingError


class Pinned(Struct, frozen=True):
    """One version of one file."""

    uri: str
    size: int
    version: str

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]


def pin(path: Path) -> Pinned:
    try:
        stat = path.stat()
    except FileNotFoundError:
        raise SourceMissingError(f"There is no file {path}.") from None
    return Pinned(str(path.absolute()), stat.st_size, f"{stat.st_mtime_ns}:{stat.st_ino}")


def find(source: str) -> list[Pinned]:
    """The files that a path, a folder of parts or a glob names, in name order."""
    path = Path(source)
    if path.is_dir():
        # Spark and Hive leave markers such as _SUCCESS and .part-0.crc beside the parts.
        found = [
            part
            for part in path.rglob("*")
            if not any(name.startswith(("_", ".")) for name in part.relative_to(path).parts)
        ]
    elif path.exists() or not glob.has_magic(source):
        return [pin(path)]
    else:
        found = [Path(name) for name in glob.glob(source, recursive=True)]  # noqa: PTH207
    if files := [pin(part) for part in sorted(found) if part.is_file()]:
        return files
    raise SourceMissingError(f"No file matches {source}.")


def check(file: Pinned) -> None:
    if pin(Path(file.uri)) != file:
        raise SourceChangedError(
            f"{file.uri} changed during the run. Run it again once the file is complete."
        )


@contextmanager
def open_pinned(file: Pinned) -> Iterator[BinaryIO]:
    """A seekable stream. Leaving the block raises if the file has changed since it was pinned."""
    check(file)
    try:
        stream = Path(file.uri).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot read {file.uri}: {error.strerror}.") from error
    with stream:
        try:
            yield stream
        finally:
            check(file)


@contextmanager
def creating(place: str) -> Iterator[BinaryIO]:
    """A stream to a file that appears, or is replaced, only once it is whole."""
    path = Path(place)
    if path.exists() and not path.is_file():  # Such as /dev/stdout, or a named pipe.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:200]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as stream:
            if path.exists():
                shutil.copymode(path, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove(file: Pinned) -> bool:
    """Delete the file, unless another version has taken its place."""
    path = Path(file.uri)
    aside = path.with_name(f".{secrets.token_hex(8)}.removing")
    try:
        check(file)
        path.rename(aside)
    except (SourceChangedError, SourceMissingError, FileNotFoundError):
        return False
    if same := pin(aside).version == file.version:
        aside.unlink()
    elif not path.exists():  # A new one arrived between the check and the move.
        aside.rename(path)
    return same


def exists(place: str) -> bool:
    return Path(place).exists()


class Spool:
    """One run's folder for seekable copies of sources that cannot seek."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.folder / name).open("wb") as stream:
            yield stream

    def pin(self, name: str) -> Pinned:
        return pin(self.folder / name)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
