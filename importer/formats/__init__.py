"""Files as batches of text cells. The planner scans a source once; each chunk reads its spans."""

from importer.formats.batch import Batch as Batch
from importer.formats.chunks import read as read
from importer.formats.chunks import scan as scan
from importer.formats.chunks import share as share
from importer.formats.layout import Layout as Layout
from importer.formats.layout import Span as Span
from importer.formats.rejects import rejected_cells as rejected_cells
from importer.formats.rejects import write_rejects as write_rejects
from importer.formats.source import prepare as prepare
