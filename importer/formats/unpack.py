"""Seekable UTF-8 copies of files that are compressed, or in another encoding."""

import bz2
import codecs
import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import IO, BinaryIO, cast

from importer.errors import InputError, UsageError
from importer.formats import limits
from importer.formats.lines import count_lines, not_encoded
from importer.formats.xlsx.package import Package
from importer.storage import Pinned, Spool, open_pinned

ZIP = b"PK\x03\x04"
_GZIP, _ZSTD, _XZ = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ\0"
_BZIP2 = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def head(file: Pinned) -> bytes:
    with open_pinned(file) as stream:
        return stream.read(1024)


def unpacked(file: Pinned, spool: Spool, copy: str) -> Pinned:
    """The file itself, or the one that it holds, compressed or in a tar archive."""
    name = file.name
    if _is_packed(file, name):
        file = _decompress(file, name, spool, f"{copy}.unpacked")
        if _is_packed(file, name):
            raise InputError(f"{name} is compressed twice. Unpack it first.")
    if _is_tar(file):
        file = _untar(file, name, spool, f"{copy}.member")
        if _is_packed(file, name) or _is_tar(file):
            raise InputError(f"{name} is a tar archive of another archive. Unpack it first.")
    return file


def _is_packed(file: Pinned, name: str) -> bool:
    """A workbook is a zip archive too, but is read as it is."""
    if not (start := head(file)).startswith(ZIP):
        return start.startswith((_GZIP, _ZSTD, _XZ, *_BZIP2))
    with open_pinned(file) as stream, translating_errors(name):
        return not Package(zipfile.ZipFile(stream)).is_workbook


@contextmanager
def translating_errors(name: str, kinds: tuple[type[Exception], ...] = DAMAGE) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        raise InputError(f"{name} is damaged or cut off, and cannot be read: {error}") from error


def _decompress(file: Pinned, name: str, spool: Spool, copy: str) -> Pinned:
    with open_pinned(file) as stream, spool.create(copy) as target:
        size = 0
        for block in _blocks(stream, name):
            size += len(block)
            limits.check_unpacked(size, file.size, name)
            target.write(block)
    return spool.pin(copy)


def _blocks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    with translating_errors(name), closing(_open(stream, name)) as inner:
        while block := inner.read(limits.BLOCK_BYTES):
            yield block


def _open(stream: BinaryIO, name: str) -> IO[bytes]:
    magic = stream.read(10)
    stream.seek(0)
    if magic.startswith(_GZIP):
        return cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    if magic.startswith(_XZ):
        return lzma.LZMAFile(stream)
    if magic.startswith(_BZIP2):
        return bz2.BZ2File(stream)
    if magic.startswith(_ZSTD):
        import pyarrow as pa

        return cast(IO[bytes], pa.CompressedInputStream(stream, "zstd"))
    archive = zipfile.ZipFile(stream)
    paths = [member.filename for member in archive.infolist() if not member.is_dir()]
    return archive.open(_only(paths, name, "zip"))


def _only(paths: Sequence[str], name: str, kind: str) -> str:
    """An archive's one file, apart from hidden ones such as macOS adds."""
    visible = [path for path in paths if not path.rpartition("/")[2].startswith(".")]
    if len(visible) != 1:
        raise InputError(
            f"{name} holds {len(visible)} files, and a {kind} must hold one. Unpack it, and name "
            "the file or a glob."
        )
    return visible[0]


def _is_tar(file: Pinned) -> bool:
    return head(file)[257:265] in (b"ustar\x0000", b"ustar  \0")


def _untar(file: Pinned, name: str, spool: Spool, copy: str) -> Pinned:
    with (
        open_pinned(file) as stream,
        spool.create(copy) as target,
        translating_errors(name, (tarfile.TarError,)),
        tarfile.open(fileobj=stream, mode="r:") as archive,
    ):
        paths = [member.name for member in archive if member.isfile()]
        member = archive.getmember(_only(paths, name, "tar archive"))
        limits.check_unpacked(member.size, file.size, name)  # It may be sparse.
        shutil.copyfileobj(cast(IO[bytes], archive.extractfile(member)), target)
    return spool.pin(copy)


def transcode(file: Pinned, name: str, encoding: str, spool: Spool, copy: str) -> Pinned:
    """The file itself if `encoding` is UTF-8, else a copy that is."""
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise UsageError(f"--encoding does not know {encoding!r}. Try cp1252 or utf-16.") from None
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return file
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    with open_pinned(file) as stream, spool.create(copy) as target:
        while True:
            block = stream.read(limits.BLOCK_BYTES)
            try:
                data = decoder.decode(block, final=not block).encode()
            except UnicodeError as error:
                good = block[: getattr(error, "start", 0)].decode(encoding, "ignore")
                raise not_encoded(name, line + count_lines(good.encode()), encoding) from None
            target.write(data)
            line += count_lines(data)
            if not block:
                break
    return spool.pin(copy)
