"""Files as batches of text cells. The planner scans a source once; each chunk reads its spans."""

from importer.formats.batch import Batch
from importer.formats.chunks import read, scan, share
from importer.formats.layout import Layout, Span
from importer.formats.rejects import rejected_cells, write_rejects
from importer.formats.source import prepare

__all__ = [
    "Batch",
    "Layout",
    "Span",
    "prepare",
    "read",
    "rejected_cells",
    "scan",
    "share",
    "write_rejects",
]
