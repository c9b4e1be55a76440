"""Files on this machine's disks."""

import errno
import glob
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from importer.errors import InputError, SourceChangedError, SourceMissingError
from importer.storage import patterns, writers
from importer.storage.pinned import Pinned

OPEN_FILES = Path("/proc/self/fd")


def pin(place: str | Path) -> Pinned:
    path = Path(place)
    try:
        stat = path.stat()
    except FileNotFoundError:
        raise SourceMissingError(f"There is no file {path}.") from None
    version = f"{stat.st_mtime_ns}:{stat.st_ino}"
    return Pinned(str(path.absolute()), stat.st_size, version, stat.st_mtime)


def find(source: str) -> list[Pinned]:
    path = Path(source)
    if path.is_dir():
        root = path.absolute()
        found = [part for part in root.rglob("*") if patterns.names(str(root), str(part))]
    elif path.exists() or not glob.has_magic(source):
        return [pin(path)]
    else:
        found = [Path(name) for name in glob.glob(source, recursive=True)]  # noqa: PTH207
    files = []
    for part in sorted(found):
        with suppress(SourceMissingError):  # Another run's cleanup has just taken it.
            files += [pin(part)] if part.is_file() else []
    return files


def check(*files: Pinned) -> None:
    for file in files:
        if not pin(file.uri).same(file):
            raise file.changed()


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


def _nameless(folder: Path) -> int | None:
    """A new file that goes with its process, unless it is given a name. Linux has them."""
    with suppress(AttributeError, OSError):
        if OPEN_FILES.is_dir():
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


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
    nameless = _nameless(path.parent)
    draft = partial if nameless is None else OPEN_FILES / str(nameless)
    try:
        with partial.open("wb") if nameless is None else os.fdopen(nameless, "wb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if nameless is not None:  # Only with a dir_fd does Python follow the link in /proc.
                os.link(draft, partial, src_dir_fd=nameless)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _check_closed(file: Pinned, path: Path) -> None:
    if writers.find([str(path)]):
        raise InputError(f"{file.uri} is open for writing, so it stays where it is.")


def _take_away(file: Pinned, place: Path) -> None:
    """Rename the file. It is put back if a writer came between the check and the move."""
    path = Path(file.uri)
    check(file)
    _check_closed(file, path)
    path.rename(place)
    try:
        _check_closed(file, place)
        if not pin(place).same(file):
            raise file.changed()
    except InputError:
        if path.exists():
            raise InputError(f"{path} changed as it was moved. Load {place} by hand.") from None
        place.rename(path)
        raise


def move(file: Pinned, place: str) -> bool:
    """Rename this version, so that even an unseen writer's bytes follow it. False if it cannot be.

    A link's target is not the pipeline's to move, and a relative link would break.
    """
    if Path(file.uri).is_symlink():
        return False
    Path(place).parent.mkdir(parents=True, exist_ok=True)
    try:
        _take_away(file, Path(place))
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.ENOENT):
            raise
        return False
    return True


def remove(file: Pinned) -> bool:
    """Delete the file, unless another version has taken its place."""
    aside = Path(file.uri).with_name(f".{secrets.token_hex(8)}.removing")
    try:
        _take_away(file, aside)
    except (SourceChangedError, SourceMissingError, FileNotFoundError):
        return False
    aside.unlink()
    return True


def content_hash(file: Pinned) -> str:
    with open_pinned(file) as stream:
        return cast(str, hashlib.file_digest(stream, "sha256").hexdigest())  # type: ignore[call-overload]


def link(place: str, seconds: float) -> None:
    return None


@contextmanager
def scratch(place: str) -> Iterator[BinaryIO]:
    """A private file that need not outlive a crash."""
    Path(place).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Path(place).open("wb") as stream:
        yield stream


def remove_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
