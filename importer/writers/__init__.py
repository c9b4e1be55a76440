"""Files out of frames of canonical text. Each writer holds only a few frames at a time."""

from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from importer.settings.export import Format
from importer.writers import delimited, jsonl, parquet, xlsx
from importer.writers.rows import Rows

__all__ = ["Rows", "write"]

WRITERS: dict[Format, Callable[[Rows, BinaryIO], list[str] | None]] = {
    "csv": partial(delimited.write, delimiter=","),
    "tsv": partial(delimited.write, delimiter="\t"),
    "jsonl": jsonl.write,
    "parquet": parquet.write,
    "xlsx": xlsx.write,
}


def write(format: Format, rows: Rows, stream: BinaryIO) -> list[str]:
    """Gives notes for the summary. The stream need not seek."""
    return WRITERS[format](rows, stream) or []
