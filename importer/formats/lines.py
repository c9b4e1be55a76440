"""UTF-8 bytes as lines, whatever their line ends."""

from typing import BinaryIO

import polars as pl

from importer.errors import InputError
from importer.formats import limits


def split_lines(data: bytes, name: str, first_line: int) -> pl.Series:
    """UTF-8 bytes as lines, each with its line end."""
    try:
        return pl.Series(data.splitlines(keepends=True), dtype=pl.Binary).cast(pl.String)
    except pl.exceptions.ComputeError:
        try:
            data.decode()  # Python says where.
        except UnicodeDecodeError as error:
            first_line += count_lines(data[: error.start])
        raise not_encoded(name, first_line, "UTF-8") from None


def not_encoded(name: str, line: int, encoding: str) -> InputError:
    return InputError(
        f"{name}, line {line}: the text is not {encoding}. Name the file's encoding with "
        "--encoding, such as cp1252 (Excel's CSV on Windows) or utf-16 (its Unicode text)."
    )


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def read_block(stream: BinaryIO, rest: bytes) -> bytes:
    """What was left over, and more. As a rule it ends with a line, which saves cutting it."""
    block = stream.read(max(limits.BLOCK_BYTES, len(rest) // 2))
    within_line = b"\n" not in block and b"\r" not in block
    more = limits.RECORD_BYTES if within_line else limits.BLOCK_BYTES // 64
    return b"".join([rest, block, stream.readline(more)])


def whole_lines(data: bytes) -> bytes:
    """Up to the last line end. A closing CR does not count: its LF may be yet to come."""
    feed = data.rfind(b"\n")
    return data[: max(feed, data.rfind(b"\r", feed + 1, -1)) + 1]
