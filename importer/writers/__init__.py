"""Files out of frames of canonical text. Each writer holds only a few frames at a time."""

from collections.abc import Callable
from typing import BinaryIO

from importer.settings.export import DELIMITERS, Export, Format
from importer.writers import delimited, jsonl, parquet, xlsx
from importer.writers.rows import Rows

__all__ = ["Rows", "write"]

WRITERS: dict[Format, Callable[[Rows, BinaryIO], list[str] | None]] = {
    "jsonl": jsonl.write,
    "parquet": parquet.write,
    "xlsx": xlsx.write,
}


def write(export: Export, rows: Rows, stream: BinaryIO) -> list[str]:
    """Gives notes for the summary. The stream need not seek."""
    format = export.chosen_format()
    if format in DELIMITERS:
        return delimited.write(rows, stream, DELIMITERS[format], export.exact)
    return WRITERS[format](rows, stream) or []
