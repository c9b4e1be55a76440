"""UTF-8 bytes as lines, whatever their line ends."""

from typing import BinaryIO

import polars as pl

from importer.errors import InputError
from importer.formats import limits


def misleading(data: bytes) -> bool:
    """Whether polars could take the first bytes for a BOM, or for a compressed stream."""
    return data[:1] in b"\xef\x1fx("


def bare_lines(data: bytes) -> pl.Series:
    """Lines that end in LF or CRLF, without those ends."""
    lead = int(misleading(data))
    return pl.read_lines(b"a\n" * lead + data).to_series().slice(lead)


def split_lines(data: bytes, name: str, first_line: int) -> pl.Series:
    """UTF-8 bytes as lines, each with its line end."""
    try:
        end = b"\r\n" if b"\r" in data else b"\n"
        if data.endswith(end) and len(data) <= limits.CHUNK_BYTES:
            # Where all lines end alike, no Python object is needed for each.
            lines = bare_lines(data) + end.decode()
            alike = end == b"\n" or count_lines(data) == len(lines)
            if alike and lines.str.len_bytes().sum() == len(data):
                return lines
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
    bare_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + bare_returns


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
